"""The parts of a saved run that a reward is fitted and judged with."""

from __future__ import annotations

import contextlib
import os
import pathlib
from typing import Any, Sequence

import numpy as np

from irl_lib.demos import bundled_demonstrations, load_expert_rollouts
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.demos.native import from_groups
from irl_lib.discriminators.base import Discriminator, row_names
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs import folder as run_folder
from irl_lib.runs.checkpoint import read_checkpoint
from irl_lib.runs.learned_reward import config_of, run_features
from irl_lib.samplers.evaluation import check_same_spaces
from irl_lib.samplers.graded import Level, graded_paths
from irl_lib.samplers.paths import Path

#: The methods in config.json that imitate nobody.
NO_IMITATION = (None, "curiosity", "fixed-reward", "prefer")


class SavedRun:
    """What a reward is fitted and judged with: a run's environment, policy and demonstrations, or the user's own.

    The arguments are those of `fit_reward`. The folder need not hold a run.
    """

    def __init__(
        self, run: PathLike, env: Any = None, env_kwargs: Any = None, experts: Any = None, demo_features: Any = None
    ) -> None:
        self.name, self.folder, self._experts = run, pathlib.Path(run).expanduser(), experts
        if self.folder.is_file():
            raise UsageError(f"{run} is a file. Name the run's folder.")
        self.config = config_of(self.folder)
        self.settings = self.config["settings"]
        if not self.settings and env is None:
            run_folder.read_config(run)  # which says what is missing
            raise UsageError(f"{run} holds no run, so name the environment (env, --env).")
        self.source = run_folder.source_of(self.config, env, env_kwargs)
        self.features = run_features(self.folder, demo_features) or Features(None, self.source.spaces)

    @property
    def imitates(self) -> bool:
        """Whether the folder holds an imitation run, or the user has given demonstrations."""
        return self.config.get("method") not in NO_IMITATION or self._experts is not None

    def graded(self, levels: Sequence[Level], steps: int, rng: np.random.Generator, episodes: int = 1) -> list[Any]:
        """For each level, paths of the run's policy with at least that many steps and episodes."""
        policy = run_folder.load_policy(self.name)
        check_same_spaces(policy, self.source)
        with contextlib.closing(self.source.make()) as env:
            return [graded_paths(policy, env, level, steps, rng, episodes) for level in levels]

    def experts(self) -> list[Path]:
        """The demonstrations. There may be none, as where the run asked an expert for labels."""
        return demonstrations_of(self.folder) if self._experts is None else episodes_in(self._experts)

    def exploits(self) -> list[list[Path]]:
        """The episodes of each agent that has been found to exploit the run's reward."""
        return [load_expert_rollouts(file) for file in sorted((self.folder / run_folder.EXPLOITS).glob("*.npz"))]

    def transitions(self, episodes: Any, network: Discriminator) -> Transitions:
        """The steps of demonstrations, with what the network looks at."""
        need_actions = "actions" in row_names(network)
        return self.features.transitions(episodes, need_actions=need_actions, need_next=network.needs_next_observations)


def demonstrations_of(folder: pathlib.Path) -> list[Path]:
    """The demonstrations in a run's checkpoint, or else in the files that it names."""
    if any((folder / name).exists() for name in (run_folder.CHECKPOINT, run_folder.PREVIOUS_CHECKPOINT)):
        return from_groups(read_checkpoint(folder)["demos"])
    config = config_of(folder)
    if "demos" not in config:
        raise UsageError(f"{folder} has no checkpoint to take its demonstrations from. Give experts (--demos).")
    return load_expert_rollouts(
        config["demos"] or bundled_demonstrations(config["env"]), **config.get("demo_options", {})
    )


def episodes_in(given: Any) -> list[Path]:
    """The episodes in a file, a list of files, one path or a list of paths."""
    listed = list(given) if isinstance(given, (list, tuple)) else [given]
    if listed and all(isinstance(each, (str, os.PathLike)) for each in listed):
        return load_expert_rollouts(listed)
    return check_paths(given, need_actions=False)
