"""What an agent sees that acts at random."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Space
from irl_lib.errors import UsageError
from irl_lib.nn.running import RunningMeanStd
from irl_lib.settings import count

# Frames are large, so they are not all kept.
_ROWS_AT_ONCE = 500


def random_actions(space: Space, rng: np.random.Generator, steps: int) -> np.ndarray:
    """Uniform over the space, or standard normal where a Box is unbounded."""
    shape = steps, space.low.size
    if space.kind != "Box":
        return space.clip(rng.integers(space.low.astype(int), space.high.astype(int) + 1, shape))
    bounded = (space.low > -1e6) & (space.high < 1e6)
    uniform = rng.uniform(np.where(bounded, space.low, 0), np.where(bounded, space.high, 0), shape)
    return space.clip(np.where(bounded, uniform, rng.standard_normal(shape)))


def random_agent_statistics(env: Any, steps: int, seed: int) -> RunningMeanStd:
    """The statistics of the flat observations that follow `steps` random actions."""
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    space, rng = source.spaces.observation, np.random.default_rng([seed, 0, 0, 7])
    actions, statistics = random_actions(source.spaces.action, rng, steps), RunningMeanStd(space.size)
    with contextlib.closing(source.make()) as made:
        made.reset(int(rng.integers(2**31)))
        for start in range(0, steps, _ROWS_AT_ONCE):
            rows = []
            for action in actions[start : start + _ROWS_AT_ONCE]:
                observation, _, terminated, truncated = made.step(action)
                rows.append(space.flatten_one(observation))
                if terminated or truncated:
                    made.reset()
            if not np.isfinite(rows).all():
                raise UsageError("The environment gave a NaN or infinite observation after a random action.")
            statistics.update(np.array(rows))
    return statistics


def random_agent_ob_mean_std(env: Any, nsteps: int = 10_000, seed: int = 0) -> tuple[np.ndarray, float]:
    """Each element's mean over `nsteps` random steps, and the mean of the elements' deviations.

    The mean has the shape of a Box observation, and is otherwise a flat row.
    """
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    statistics = random_agent_statistics(source, count(1).check("nsteps", nsteps), count(0, 0).check("seed", seed))
    space = source.spaces.observation
    return statistics.mean.reshape(space.shape if space.kind == "Box" else -1), float(np.sqrt(statistics.var).mean())
