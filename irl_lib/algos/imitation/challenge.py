"""Challenging a ranked reward: a new agent shows what else it pays for, and that is then graded too.

A weakened walker falls, so no graded group shows one that merely stands, and the reward is left to guess there.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from irl_lib.algos.imitation.nearness import Nearness
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.discriminators.base import replace_rewards
from irl_lib.envs.source import EnvSource
from irl_lib.runs.learned_reward import LearnedReward
from irl_lib.samplers.paths import Path


def challenger_paths(reward: LearnedReward, source: EnvSource, steps: int, seed: int) -> list[Path]:
    """The last batch of a new TRPO agent that takes so many steps on the reward alone."""

    def pay(paths: list[Path]) -> list[Path]:
        return replace_rewards(paths, reward.score_paths(paths)[0])

    with TRPO(source, seed=seed, workers=0) as agent, agent.scheduled(0, steps):
        while True:
            _, paths = agent.step(paths_processor=pay)
            if agent.total_timesteps >= steps:
                return paths


def grade_of(states: np.ndarray, demos: Transitions, worst: Sequence[np.ndarray], time_limit: int) -> float:
    """How much of the way from the nearest of the `worst` groups of states to the demonstrations these have come."""
    nearness = Nearness(demos, time_limit)

    def distance(rows: np.ndarray) -> float:
        parts = np.array_split(rows, -(-len(rows) // nearness.horizon))  # a longer episode would be cut
        return nearness([nearness.project(part, False) for part in parts])

    return max(1 - distance(states) / max(min(map(distance, worst)), 1e-6), 0.0)
