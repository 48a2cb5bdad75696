"""Behaviour of graded quality, made by weakening a finished policy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.envs.spaces import Space
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path


class Level(NamedTuple):
    """One way to weaken a policy, and how good the result is taken to be, with the expert at 1.

    A Box action is `strength`·π(s) + `noise`·N(0, 1), in units in which the space is ±1. A discrete action is the
    policy's own with the probability `strength`. Else it is a random one, drawn anew with the probability `noise`.
    """

    grade: float
    strength: float
    noise: float


#: The last level hardly acts at all, so that standing still earns nothing.
LEVELS = (
    Level(0.9, 1.0, 0.1),
    Level(0.7, 0.85, 0.3),
    Level(0.55, 0.7, 0.45),
    Level(0.4, 0.55, 0.6),
    Level(0.2, 0.35, 0.7),
    Level(0.0, 0.0, 0.7),
    Level(0.0, 0.0, 0.1),
)


class _Weakened:
    """Changes the policy's actions as a level says."""

    def __init__(self, space: Space, level: Level, rng: np.random.Generator) -> None:
        self._space, self._level, self._rng = space, level, rng
        # Some environments write "unbounded" as the largest float.
        bounded = (space.high < 1e6) & (space.low > -1e6)
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self._random: Any = None

    def __call__(self, action: Any) -> np.ndarray:
        space, level, rng = self._space, self._level, self._rng
        if space.kind == "Box":
            noise = level.noise * self._radius * rng.standard_normal(space.size)
            action = self._centre + level.strength * (np.ravel(action) - self._centre) + noise
        elif rng.random() >= level.strength:
            if self._random is None or rng.random() < level.noise:
                self._random = rng.integers(space.low.astype(int), space.high.astype(int), endpoint=True)
            action = self._random
        return space.clip(np.reshape(action, (1, -1)))[0]


def graded_paths(
    policy: Policy, env: Env, level: Level, steps: int, rng: np.random.Generator, episodes: int = 1
) -> list[Path]:
    """Whole episodes as paths of flat rows, with at least so many steps and episodes in all.

    The environment's reward is in `true_rewards` alone, and `seed` is that of the episode's reset.
    """
    weaken = _Weakened(env.spaces.action, level, rng)
    paths: list[Path] = []
    while steps > 0 or len(paths) < episodes:
        paths.append(_episode(policy, env, weaken, int(rng.integers(2**31))))
        steps -= len(paths[-1]["actions"])
    return paths


def _episode(policy: Policy, env: Env, weaken: _Weakened, seed: int) -> Path:
    policy.reset()
    observation, flatten = env.reset(seed), env.spaces.observation.flatten_one
    states, actions, rewards = [flatten(observation)], [], []
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(weaken(policy.act(observation, deterministic=True)[0]))
        observation, reward, terminated, truncated = env.step(actions[-1].copy())
        states.append(flatten(observation))
        rewards.append(reward)
    rows = np.array(states)
    if not np.isfinite(rows).all():
        raise FloatingPointError("The environment gave the weakened policy a NaN or infinite observation.")
    path = {"observations": rows[:-1], "next_observations": rows[1:], "actions": np.array(actions)}
    return {**path, "true_rewards": np.array(rewards), "terminated": terminated, "seed": seed}
