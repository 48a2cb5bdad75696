"""Rows of replay pools as a trainer sees them, for off-policy imitation (Kostrikov et al. 2019)."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.envs.spaces import as_rows
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.samplers.replay import ReplayPool


def pool_paths(
    pools: Sequence[ReplayPool], rng: np.random.Generator, samples: int, with_rewards: bool = False
) -> list[Path]:
    """A batch for the discriminator. It is uniform over all rows, since priorities would bend the reward."""
    counts = rng.multinomial(samples, np.array([len(pool) for pool in pools]) / sum(map(len, pools)))
    parts = [pool.rows(rng.integers(len(pool), size=count)) for pool, count in zip(pools, counts)]
    return _as_paths({name: concatenate(parts, name) for name in parts[0]}, with_rewards)


def learned_rewards(trainer: RewardSource, rows: Arrays) -> np.ndarray:
    """What the trainer now pays for these rows, with the worth of the absorbing state after terminal ones."""
    return concatenate(trainer.scorer()(_as_paths(rows, trainer.uses_environment_reward)), "rewards")


def _as_paths(rows: Arrays, with_rewards: bool) -> list[Path]:
    """The rows in their order, with the environment's reward or without. A path ends at each terminal row."""
    terminated = rows["terminated"]
    names = ["observations", "actions", "next_observations", "timesteps", *(["rewards"] if with_rewards else [])]
    ends = [*(np.flatnonzero(terminated[:-1]) + 1), len(terminated)]
    rows = {**rows, **{name: as_rows(rows[name]) for name in ("observations", "next_observations")}}
    return [
        {**{name: rows[name][start:end] for name in names}, "terminated": bool(terminated[end - 1])}
        for start, end in zip([0, *ends], ends)
    ]
