"""Several runs side by side: each experiment's means over its repeats."""

from __future__ import annotations

import os
import pathlib
import warnings
from typing import Any, Sequence

import numpy as np

from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.policies.mlp import CategoricalMLPPolicy, GaussianMLPPolicy
from irl_lib.runs import folder as run_folder
from irl_lib.runs.curves import Run
from irl_lib.runs.experiments import group_by_settings
from irl_lib.samplers.evaluation import evaluate_policy

# What is taken from the end of a run's log, and from which column.
_LOGGED = {
    "training_return": "RecentTrueReturn",
    "steps": "TotalTimesteps",
    "seconds": "ElapsedSeconds",
}
#: What `compare` gives for each experiment.
MEASURES = ("return", "score", "success_rate", *_LOGGED, "expert_return", "untrained_return")
_BOOTSTRAP_SAMPLES = 10_000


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


def compare(runs: Any, episodes: int = 10, labels: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """One entry for each group of run folders with the same settings, as `irl-lib compare --json` prints it.

    Each of `MEASURES` is None, or has the `values` of the runs, their `mean` and its 95% `interval`. `return` and
    `success_rate` are those of `episodes` episodes of the saved policy without noise, as in `irl-lib eval`.
    """
    folders = sources_of(runs)
    read = [Run.read(folder, lambda name: name in _LOGGED.values()) for folder in folders]
    folder_of = {id(run): folder for run, folder in zip(read, folders)}
    experiments = group_by_settings(read, labels)
    measures: dict[int, dict[str, Any]] = {}
    for task in dict.fromkeys(each.task for each in experiments):
        of_task = [run for each in experiments if each.task == task for run in each.runs]
        measures.update(
            zip(map(id, of_task), _measure_task([folder_of[id(run)] for run in of_task], of_task, episodes))
        )
    entries: list[dict[str, Any]] = [
        {
            "name": each.name,
            "task": each.task,
            "method": each.method_name,
            "runs": [str(folder_of[id(run)]) for run in each.runs],
            "verdicts": [run.verdict for run in each.runs],
            **{key: summary([measures[id(run)].get(key) for run in each.runs]) for key in MEASURES},
        }
        for each in experiments
    ]
    for method in dict.fromkeys(entry["method"] for entry in entries):
        own = [entry for entry in entries if entry["method"] == method]
        scored = {entry["task"]: entry["score"]["values"] for entry in own if entry["score"]}
        scores = [[value for value in values if value is not None] for values in scored.values()]
        over_tasks = {"tasks": list(scored), **interquartile_mean(scores)} if len(scored) > 1 else None
        for entry in own:
            entry["over_tasks"] = over_tasks
    return entries


def _measure_task(folders: list[pathlib.Path], runs: list[Run], episodes: int) -> list[dict[str, Any]]:
    """The measures of one task's runs. A run that lacks either end of the score's scale takes that of the others."""
    experts, floors = [run.expert_return for run in runs], [run.result("untrained_return") for run in runs]
    expert, floor = _mean(experts), _mean(floors)
    measures = []
    for folder, run, own_expert in zip(folders, runs, experts):
        measured = {name: run.curve(column, column)[1][-1] for name, column in _LOGGED.items() if run.has(column)}
        measured.update({"return": run.result("mean_return"), "success_rate": run.result("success_rate")})
        measured["expert_return"] = expert if own_expert is None else own_expert
        if episodes:
            try:
                source = _environment(run)
                result = evaluate_policy(run_folder.load_policy(folder), source, episodes)
                measured.update({"return": result["mean_return"], "success_rate": result.get("success_rate")})
                if floor is None and expert is not None:
                    floor = _untrained_return(source, episodes)
            except UsageError as cause:
                warnings.warn(f"{folder} is compared by its log alone. {cause}", stacklevel=3)
        measures.append(measured)
    for measured, own_floor in zip(measures, floors):
        low, high = floor if own_floor is None else own_floor, measured["expert_return"]
        measured["untrained_return"] = low
        if low is not None and high is not None and measured["return"] is not None and high > low:
            measured["score"] = (measured["return"] - low) / (high - low)
    return measures


def _environment(run: Run) -> EnvSource:
    limit = run.config["settings"].get("algo.max_pathlength")
    return EnvSource(*run_folder.environment_of(run.config, None, None), limit)


def _untrained_return(source: EnvSource, episodes: int) -> float:
    """That of the default policy, so that it is the same for every method on the task."""
    policy = GaussianMLPPolicy() if source.spaces.action.kind == "Box" else CategoricalMLPPolicy()
    policy.setup(source.spaces, np.random.default_rng(0))
    return evaluate_policy(policy, source, episodes)["mean_return"]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def interquartile_mean(scores: Sequence[Sequence[float]]) -> dict[str, Any]:
    """The mean of the middle half of all scores, given as a list for each task (Agarwal et al., 2021).

    Its 95% `interval` comes from a percentile bootstrap that redraws the runs within each task. It is None if there
    is nothing to redraw.
    """

    def of(pooled: np.ndarray) -> np.ndarray:
        count = pooled.shape[-1]
        return np.sort(pooled)[..., count // 4 : count - count // 4].mean(axis=-1)

    rng, interval = np.random.default_rng(0), None
    if any(len(task) > 1 for task in scores):
        redrawn = np.hstack([rng.choice(task, (_BOOTSTRAP_SAMPLES, len(task))) for task in scores])
        interval = np.percentile(of(redrawn), [2.5, 97.5]).tolist()
    return {"iqm": float(of(np.concatenate(scores))), "interval": interval}


def summary(values: Sequence[float | None]) -> dict[str, Any] | None:
    """The mean of the finite values, and Student's 95% interval for it, which is None for one value."""
    plain = [float(value) if value is not None and np.isfinite(value) else None for value in values]
    known = np.array([value for value in plain if value is not None])
    if not len(known):
        return None
    mean, interval = float(known.mean()), None
    if len(known) > 1:
        from scipy.special import stdtrit

        radius = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / np.sqrt(len(known)))
        interval = [mean - radius, mean + radius]
    return {"mean": mean, "interval": interval, "values": plain}
