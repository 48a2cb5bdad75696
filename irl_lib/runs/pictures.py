"""`plot`, and what it shows beyond the logs: the options, on the demonstrations or in an episode."""

from __future__ import annotations

import contextlib
import copy
import pathlib
import warnings
from typing import Any, Sequence, Union, overload

import numpy as np

from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.demos.native import from_groups
from irl_lib.discriminators import Discriminator
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs import folder as run_folder
from irl_lib.runs import plots
from irl_lib.runs.checkpoint import read_checkpoint
from irl_lib.runs.comparison import sources_of
from irl_lib.runs.curves import Run, logged_names
from irl_lib.runs.experiments import file_name, group_by_settings
from irl_lib.samplers.evaluation import episode_steps, option_weights

Names = Union[str, Sequence[str], None]

_EPISODE_STEPS = 300


@overload
def plot(runs: Any, out: PathLike | None = None, *, metrics: Names = None, labels: Names = None) -> pathlib.Path: ...
@overload
def plot(
    runs: Any, out: PathLike | None = None, *, figure: bool, metrics: Names = None, labels: Names = None
) -> Any: ...
def plot(
    runs: Any, out: PathLike | None = None, *, figure: bool = False, metrics: Names = None, labels: Names = None
) -> Any:
    """Draw one run, or compare several.

    Args:
        runs: a folder, a model, or a list of either.
        out: the file. By default it is plot.png, in the run's folder if one folder is given, else in the current one.
        figure: return the matplotlib figure in place of the file's path, and write a file only if `out` is given.
        metrics: columns of the log, to draw in place of the usual panels.
        labels: a name for each experiment, in the order of their first runs.
    """
    sources, metrics, labels = sources_of(runs), _listed(metrics), _listed(labels)
    read = [_read(source, metrics) for source in sources]
    if metrics:
        names = [
            logged_names(each) if isinstance(each, pathlib.Path) else run.columns for each, run in zip(sources, read)
        ]
        plots.check_metrics(metrics, read, [name for own in names for name in own])
    experiments = group_by_settings(read, labels or None)
    if out is None and not figure:
        in_its_folder = len(sources) == 1 and isinstance(sources[0], pathlib.Path)
        out = run_folder.picture_path(sources[0] if in_its_folder else pathlib.Path())
    if len(read) == 1 and not metrics:
        drawn = plots.draw_run(read[0], _option_panels(sources[0], read[0]), out, experiments[0].name)
    else:
        drawn = plots.draw_runs(experiments, metrics, out)
    return drawn if figure else pathlib.Path(out or "").expanduser()


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _read(source: Any, metrics: Sequence[str]) -> Run:
    if not isinstance(source, pathlib.Path):
        return Run.of(source)
    # The log of an `auto` run is short, and its own picture has panels of its own.
    whole = Run(run_folder.read_config(source), {}).method == "auto"
    return Run.read(source, metrics.__contains__ if metrics else lambda name: whole or plots.is_drawn(name))


def _option_panels(source: Any, run: Run) -> list[plots.Panel]:
    folder = source if isinstance(source, pathlib.Path) else None
    settings = run.config["settings"]
    if run.method == "auto" and not run.has("MeanGateDist_0"):
        return []  # without the game, the options are all alike
    try:
        if "discriminator.num_options" in settings and not folder:
            return _on_demonstrations(source.discriminator, source.experts)
        if "discriminator.num_options" in settings and folder and (folder / run_folder.CHECKPOINT).exists():
            discriminator = run_folder.read_network(folder, run_folder.DISCRIMINATOR, Discriminator)
            return _on_demonstrations(discriminator, from_groups(read_checkpoint(folder)["demos"]))
        if "policy.num_options" not in settings or not run.config["env"]:
            return []
        if not folder:
            return _in_an_episode(copy.deepcopy(source.algo.trained_policy), run.config)
        return (
            _in_an_episode(run_folder.load_policy(folder), run.config) if (folder / run_folder.POLICY).exists() else []
        )
    except UsageError as cause:  # the curves need only the logs
        warnings.warn(f"The picture lacks the options. {cause}", stacklevel=3)
        return []


def _in_an_episode(policy: Any, config: dict[str, Any]) -> list[plots.Panel]:
    settings = config["settings"]
    source = EnvSource(*run_folder.environment_of(config, None, None), settings.get("algo.max_pathlength"))
    with contextlib.closing(source.make()) as env:
        steps = zip(range(_EPISODE_STEPS), episode_steps(policy, env, seed=0))
        weights = np.array([option_weights(info, settings["policy.num_options"]) for _, (_, info) in steps])
    return [plots.episode_panel(weights, "Options along an episode")]


def _on_demonstrations(discriminator: Any, demos: Sequence[Any]) -> list[plots.Panel]:
    gate = discriminator.get_external_parameters()
    by_file: dict[str, list[Any]] = {}
    for path in demos:
        by_file.setdefault(path["source"], []).append(path)

    def weights(paths: list[Any]) -> np.ndarray:
        return gate(to_transitions(paths, discriminator.spaces, need_actions=False, need_next=False).observations)

    # Pictures get published, so they leave out the files' folders.
    names = list(map(file_name, by_file))
    names = [
        f"{name} #{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]
    return [
        plots.episode_panel(weights(next(iter(by_file.values()))[:1]), "Gate weights along a demonstration"),
        plots.files_panel({name: weights(paths).mean(axis=0) for name, paths in zip(names, by_file.values())}),
    ]
