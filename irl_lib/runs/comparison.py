"""Several runs side by side: each experiment's means over its repeats."""

from __future__ import annotations

import os
import pathlib
import warnings
from typing import Any, Sequence

import numpy as np

from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.runs import folder as run_folder
from irl_lib.runs.plots import Run, group_by_settings
from irl_lib.samplers.evaluation import evaluate_policy

# What is taken from the end of a run's log, and from which column.
_LOGGED = {
    "training_return": "RecentTrueReturn",
    "steps": "TotalTimesteps",
    "seconds": "ElapsedSeconds",
}
#: What `compare` gives for each experiment.
MEASURES = ("return", "success_rate", *_LOGGED)


def sources_of(runs: Any) -> list[Any]:
    """Folders and models as a list, with each once. A folder of seed-N folders stands for those."""
    found = []
    for run in [runs] if isinstance(runs, (str, os.PathLike)) or hasattr(runs, "history") else runs:
        if hasattr(run, "history"):
            found.append(run)
            continue
        folder = pathlib.Path(run).expanduser()
        if os.path.isfile(folder):
            raise UsageError(f"{folder} is a file. Name the run's folder.")
        seeds = [] if run_folder.has_config(folder) else filter(run_folder.has_config, folder.glob("seed-*"))
        found += sorted(seeds, key=lambda path: (len(path.name), path.name)) or [folder]
    if not found:
        raise UsageError("Name at least one run.")
    return list({run.resolve() if isinstance(run, pathlib.Path) else id(run): run for run in found}.values())


def read_run(source: Any) -> Run:
    """The settings and the log of a folder or a model."""
    return Run.read(source) if isinstance(source, pathlib.Path) else Run.of(source)


def compare(runs: Any, episodes: int = 10) -> list[dict[str, Any]]:
    """One entry for each group of run folders with the same settings: `name`, `runs`, and each of `MEASURES`.

    A measure is None, or has the `values` of the runs, their `mean` and its 95% `interval`. `return` and
    `success_rate` are those of `episodes` episodes of the saved policy without noise, as in `irl-lib eval`.
    """
    folders = sources_of(runs)
    read = [Run.read(folder) for folder in folders]
    folder_of = {id(run): folder for run, folder in zip(read, folders)}
    entries = []
    for name, repeats in group_by_settings(read).items():
        measured = [_measure(folder_of[id(run)], run, episodes) for run in repeats]
        entry = {"name": name, "runs": [str(folder_of[id(run)]) for run in repeats]}
        entries.append({**entry, **{key: summary([each.get(key) for each in measured]) for key in MEASURES}})
    return entries


def _measure(folder: pathlib.Path, run: Run, episodes: int) -> dict[str, Any]:
    measured = {name: run.curve(column, column)[1][-1] for name, column in _LOGGED.items() if run.has(column)}
    if episodes:
        try:
            limit = run.config["settings"].get("algo.max_pathlength")
            source = EnvSource(*run_folder.environment_of(run.config, None, None), limit)
            result = evaluate_policy(run_folder.load_policy(folder), source, episodes)
            measured.update({"return": result["mean_return"], "success_rate": result.get("success_rate")})
        except UsageError as cause:
            warnings.warn(f"{folder} is compared by its log alone. {cause}", stacklevel=3)
    return measured


def summary(values: Sequence[float | None]) -> dict[str, Any] | None:
    """The mean of the finite values, and Student's 95% interval for it, which is None for one value."""
    from scipy.special import stdtrit

    plain = [float(value) if value is not None and np.isfinite(value) else None for value in values]
    known = np.array([value for value in plain if value is not None])
    if not len(known):
        return None
    mean, interval = float(known.mean()), None
    if len(known) > 1:
        radius = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / np.sqrt(len(known)))
        interval = [mean - radius, mean + radius]
    return {"mean": mean, "interval": interval, "values": plain}
