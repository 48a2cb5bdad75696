"""What a run's pictures show beyond its logs: the options, on the demonstrations or in an episode."""

from __future__ import annotations

import contextlib
import os
import pathlib
from typing import Any, Sequence

import numpy as np

from irl_lib.demos.native import from_groups
from irl_lib.demos.transitions import to_transitions
from irl_lib.discriminators import Discriminator
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs import folder as run_folder
from irl_lib.runs import plots
from irl_lib.runs.checkpoint import read_checkpoint
from irl_lib.samplers.evaluation import episode_steps, option_weights

_EPISODE_STEPS = 300


def plot(runs: PathLike | Sequence[PathLike], out: PathLike | None = None) -> pathlib.Path:
    """Draw one run, or compare several. Returns the file: by default plot.png, in the run's folder or the current."""
    folders = [pathlib.Path(run).expanduser() for run in ([runs] if isinstance(runs, (str, os.PathLike)) else runs)]
    for folder in folders:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name the run's folder.")
    if not folders:
        raise UsageError("Name at least one run.")
    read = [plots.Run.read(folder) for folder in folders]
    path = pathlib.Path(out or (folders[0] / run_folder.PLOT if len(read) == 1 else run_folder.PLOT)).expanduser()
    run_folder.make_folder(path.parent)
    if len(read) == 1:
        plots.draw_run(read[0], _option_panels(folders[0], read[0]), path)
    else:
        plots.draw_runs(read, path)
    return path


def _option_panels(folder: pathlib.Path, run: plots.Run) -> list[plots.Panel]:
    settings = run.config["settings"]
    if "discriminator.num_options" in settings and (folder / run_folder.CHECKPOINT).exists():
        return _on_demonstrations(folder)
    if "policy.num_options" not in settings or not run.config["env"] or not (folder / run_folder.POLICY).exists():
        return []
    policy = run_folder.load_policy(folder)
    source = EnvSource(*run_folder.environment_of(run.config, None, None), settings.get("algo.max_pathlength"))
    with contextlib.closing(source.make()) as env:
        steps = zip(range(_EPISODE_STEPS), episode_steps(policy, env, seed=0))
        weights = np.array([option_weights(info, settings["policy.num_options"]) for _, (_, info) in steps])
    return [plots.episode_panel(weights, "Options along an episode")]


def _on_demonstrations(folder: pathlib.Path) -> list[plots.Panel]:
    discriminator = run_folder.read_network(folder, run_folder.DISCRIMINATOR, Discriminator)
    gate = discriminator.get_external_parameters()
    by_file: dict[str, list[Any]] = {}
    for path in from_groups(read_checkpoint(folder)["demos"]):
        by_file.setdefault(path["source"], []).append(path)

    def weights(paths: list[Any]) -> np.ndarray:
        return gate(to_transitions(paths, discriminator.spaces, need_actions=False, need_next=False).observations)

    # Pictures get published, so they leave out the folders that all files share.
    shared = os.path.commonprefix(list(by_file)).rfind(os.sep) + 1  # noqa: RUF071 (commonpath refuses mixed paths)
    return [
        plots.episode_panel(weights(next(iter(by_file.values()))[:1]), "Gate weights along a demonstration"),
        plots.files_panel(
            {source[shared:] or source: weights(paths).mean(axis=0) for source, paths in by_file.items()}
        ),
    ]
