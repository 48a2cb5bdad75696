"""The noiseless episodes on which a policy is checked. The samplers play them."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np

from irl_lib.demos.checking.spread import deviations
from irl_lib.envs.adapter import Env
from irl_lib.policies.base import Policy
from irl_lib.samplers.faults import checked_row
from irl_lib.samplers.paths import Path
from irl_lib.samplers.random_agent import random_actions

#: Wider states, such as frames, are compared along this many random directions.
_MOST_COLUMNS, _DIRECTIONS = 512, 64


class View(NamedTuple):
    """Turns flat observations into the standardised states that the checks compare. It can be sent to a worker."""

    features: Callable[[np.ndarray], np.ndarray]
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, features: Callable[[np.ndarray], np.ndarray]) -> View:
        """The view for these demonstrated rows, which hold what `features` makes of an observation."""
        return cls(features, rows.mean(axis=0, dtype=float), deviations(rows))

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        return self.standard(self.features(observations))

    def standard(self, rows: np.ndarray) -> np.ndarray:
        """The states for rows like the demonstrations'."""
        states = ((rows - self.mean) / self.std).astype(np.float32)
        if len(self.mean) <= _MOST_COLUMNS:
            return states
        directions = np.random.default_rng(0).standard_normal((len(self.mean), _DIRECTIONS), np.float32)
        return np.clip(states, -5, 5) @ directions / np.float32(np.sqrt(len(self.mean)))


class Episode(NamedTuple):
    """Its states, the one after the last step included, and how it ended. No check sees `true_return` or `success`."""

    states: np.ndarray
    terminated: bool
    truncated: bool
    true_return: float
    success: bool | None
    path: Path | None


def play(
    env: Env, policy: Policy | None, seeds: Sequence[int], horizon: int, view: View, keep_paths: bool
) -> list[Episode]:
    """An episode of at most `horizon` steps from each seed.

    No `policy` stands for an untrained one, which takes the middle of a Box, or discrete actions at random.
    """
    space, episodes = env.spaces.action, []
    for seed in seeds:
        rows, earned = [checked_row(env, env.reset(seed))], 0.0
        actions: list[np.ndarray] = []
        memory, rng = np.zeros((1, policy.memory_size if policy else 0), np.float32), np.random.default_rng(seed)
        terminated = truncated = False
        while not (terminated or truncated or len(actions) == horizon):
            if policy:
                action, _, memory = policy.step(rows[-1][None].astype(policy.row_dtype, copy=False), memory, None)
            elif space.kind == "Box":
                action = np.where(space.high - space.low < 1e6, np.clip([space.low, space.high], -1e6, 1e6), 0).mean(0)
            else:
                action = random_actions(space, rng, 1)
            actions.append(space.clip(action.reshape(1, -1))[0])
            observation, reward, terminated, truncated = env.step(actions[-1])
            earned += env.reported(reward)
            rows.append(checked_row(env, observation))
        seen = np.array(rows)
        path = {
            "observations": seen[:-1],
            "next_observations": seen[1:],
            "actions": np.array(actions),
            "rewards": np.zeros(len(actions)),
            "timesteps": np.arange(len(actions)),
            "terminated": terminated,
            "truncated": not terminated,
        }
        episodes.append(Episode(view(seen), terminated, truncated, earned, env.success, path if keep_paths else None))
    return episodes
