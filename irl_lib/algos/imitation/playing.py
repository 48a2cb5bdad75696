"""The judge's noiseless episodes, which the samplers play."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np

from irl_lib.algos.imitation.nearness import Projection, Trace
from irl_lib.envs.adapter import Env
from irl_lib.policies.base import Policy


def play(env: Env, policy: Policy, seeds: Sequence[int], horizon: int, project: Projection) -> list[Trace]:
    """A noiseless episode from each seed, of at most `horizon` steps. One that yields NaN has ended there."""
    return [trace for trace in play_stepwise(env, policy, seeds, horizon, project) if trace]


def play_stepwise(
    env: Env, policy: Policy, seeds: Sequence[int], horizon: int, project: Projection
) -> Iterator[Trace | None]:
    """`play`, with an item for each step: None, or at an episode's last step its trace."""
    flatten, step = env.spaces.observation.flatten_one, policy.step
    for seed in seeds:
        rows, memory = [flatten(env.reset(seed))], np.zeros((1, policy.memory_size), np.float32)
        earned = 0.0
        while True:
            actions, _, memory = step(rows[-1][None].astype(policy.row_dtype, copy=False), memory, None)
            if not np.isfinite(actions).all():
                terminated = True
                break
            observation, reward, terminated, truncated = env.step(env.spaces.action.clip(actions)[0])
            earned += env.reported(reward)
            if terminated or truncated or len(rows) == horizon:
                break
            rows.append(flatten(observation))
            yield None
        yield project(np.nan_to_num(np.array(rows)), terminated)._replace(true_return=earned)
