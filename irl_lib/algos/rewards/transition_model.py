"""The transitions among discrete states, from an environment's table or from counts.

State s + S stands for "the episode has ended in s". Every action stays there.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from irl_lib.envs.adapter import wrappers
from irl_lib.envs.source import EnvSource

#: Wrappers that change neither observations, nor actions, nor endings.
_TRANSPARENT = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RewardWrapper"}


def table_of(source: EnvSource) -> np.ndarray | None:
    """Rows (state·A + action, next state, probability) from the `P` of gymnasium's text tasks.

    None if there is no such table, or if a wrapper may have made it untrue. Its rewards are not read.
    """
    observation, action, _ = source.spaces
    if observation.kind != "Discrete" or observation.low[0] or action.low[0]:
        return None
    with contextlib.closing(source.make()) as env:
        *layers, inner = wrappers(env.raw)
        if not all(_TRANSPARENT & {base.__name__ for base in type(layer).__mro__} for layer in layers):
            return None
        try:
            rows = np.array(
                [
                    (state * action.size + choice, following + observation.size * bool(ends), chance)
                    for state in range(observation.size)
                    for choice in range(action.size)
                    for chance, following, _, ends in inner.P[state][choice]
                ],
                float,
            ).reshape(-1, 3)
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
    totals = np.bincount(rows[:, 0].astype(int), rows[:, 2], observation.size * action.size)
    inside = (rows[:, 1] >= 0) & (rows[:, 1] < 2 * observation.size) & (rows[:, 2] >= 0)
    return rows if np.allclose(totals, 1) and inside.all() else None


def merged(rows: np.ndarray) -> np.ndarray:
    """Rows (from, to, weight), with one for each pair."""
    pairs, places = np.unique(rows[:, :2], axis=0, return_inverse=True)
    return np.column_stack([pairs, np.bincount(places.ravel(), rows[:, 2])])


def transition_matrix(rows: np.ndarray, states: int, actions: int) -> Any:
    """The sparse (2S·A, 2S) probabilities for rows (state·A + action, next state, weight). Any other action stays."""
    from scipy.sparse import csr_matrix  # slow to import

    pairs, following = rows[:, :2].astype(int).T
    totals = np.bincount(pairs, rows[:, 2], 2 * states * actions)
    unknown = np.flatnonzero(totals == 0)
    chances = np.concatenate([rows[:, 2] / totals[pairs], np.ones(len(unknown))])
    places = np.concatenate([pairs, unknown]), np.concatenate([following, unknown // actions])
    return csr_matrix((chances, places), shape=(len(totals), 2 * states))
