"""What stands in for the environment where there are only demonstrations."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from irl_lib.errors import UsageError

_MOST_CHOICES, _FEW_CHOICES = 1000, 20


class AbsentEnvironment:
    """Has the spaces that recorded values lie in, and cannot be run.

    Args:
        observations, actions: a column for each episode: an array with a row per step, or a dict or tuple of those.
        longest: the most steps of an episode.
    """

    def __init__(self, observations: list[Any], actions: list[np.ndarray], longest: int) -> None:
        self.observation_space = _observation_space(observations)
        self.action_space = _action_space(np.concatenate([rows.reshape(len(rows), -1) for rows in actions]))
        self._max_episode_steps = longest

    def reset(self, **_: Any) -> NoReturn:
        raise UsageError("This policy was cloned with no environment. To run it in one, use evaluate_policy.")

    def step(self, action: Any) -> NoReturn:
        self.reset()


def _observation_space(columns: list[Any]) -> Any:
    first = columns[0]
    if isinstance(first, dict):
        return spaces.Dict({key: _observation_space([column[key] for column in columns]) for key in first})
    if isinstance(first, tuple):
        return spaces.Tuple([_observation_space(list(parts)) for parts in zip(*columns)])
    least, most = min(rows.min() for rows in columns), max(rows.max() for rows in columns)
    if first.ndim == 1 and first.dtype.kind != "f" and least >= 0 and most < _MOST_CHOICES:
        return spaces.Discrete(int(most) + 1)
    if first.dtype == np.uint8:
        return spaces.Box(0, 255, first.shape[1:] or (1,), np.uint8)
    return spaces.Box(-np.inf, np.inf, first.shape[1:] or (1,))


def _action_space(rows: np.ndarray) -> Any:
    """Small whole numbers from 0 up are choices. Other actions are bounded by their recorded range."""
    low, high = rows.min(axis=0).astype(np.float32), rows.max(axis=0).astype(np.float32)
    # Positions in pixels are whole numbers too.
    most = _MOST_CHOICES if rows.shape[1] == 1 and rows.dtype.kind != "f" else _FEW_CHOICES
    if not (rows % 1).any() and low.min() >= 0 and high.max() < most:
        if rows.shape[1] == 1:
            return spaces.Discrete(max(int(high[0]) + 1, 2))
        if (rows.sum(axis=1) == 1).all():
            return spaces.Discrete(rows.shape[1])
        return spaces.MultiDiscrete(np.maximum(high + 1, 2).astype(int))
    return spaces.Box(low, np.where(high > low, high, low + 1e-6 * np.maximum(abs(low), 1)))
