"""A distance between two sets of episodes' states in which no single column, or mix of columns, can hide."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from irl_lib.state_space.closeness import squared_distances

#: Added to the variance along a direction, so that one in which neither side moves cannot magnify a tiny offset.
_LEAST_VARIANCE = 0.1
#: Standardised states are clipped here, so that a spiky column counts no more than any other that differs.
_CLIP = 5.0
_MOST_ROWS, _NEAREST_ROWS, _QUANTILES, _STRETCHES = 2000, 600, 50, 10
#: What chance explains is this multiple of the distance to be expected, judging by at most so many episodes.
CHANCE, _MOST_EPISODES = 1.5, 32

Episodes = Sequence[np.ndarray]


def state_distance(ours: Episodes, theirs: Episodes, chance: float = CHANCE) -> float:
    """The 1-Wasserstein distance along the direction in which two sets of standardised states differ most.

    The direction is chosen on half of each side's episodes and measured on the other half, and then the reverse. The
    unit is the two sides' deviation along it. Two samples of episodes differ by chance, most of all in their goals.
    So `chance` times what follows from the differences among `theirs` is taken off.
    """
    halves = [[_parts(side)[half::2] for side in (ours, theirs)] for half in (0, 1)]
    found = [
        _distances(own, other, worst_direction(chosen[0], chosen[1], chance)[:, None], chance)[0]
        for chosen, (own, other) in (halves, halves[::-1])
    ]
    return max(float(np.mean(found)), 0.0)


def worst_direction(ours: Episodes, theirs: Episodes, chance: float = CHANCE) -> np.ndarray:
    """The (columns,) unit vector along which the two sides differ most.

    It is a column, the line between the means, or an axis along which one side spreads most beyond the other.
    """
    sides = _rows(ours), _rows(theirs)
    size = sides[0].shape[1]
    moments = [rows.T @ rows / len(rows) + _LEAST_VARIANCE * np.eye(size) for rows in sides]
    whiten = np.linalg.inv(np.linalg.cholesky(moments[1]))
    axes = whiten.T @ np.linalg.eigh(whiten @ moments[0] @ whiten.T)[1][:, [0, -1]]
    directions = np.c_[np.eye(size), axes, sides[0].mean(axis=0) - sides[1].mean(axis=0)]
    directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-12)
    return directions[:, _distances(ours, theirs, directions, chance).argmax()]


def held_out_distance(episodes: Episodes, chance: float = CHANCE) -> float:
    """The mean `state_distance` between random halves of these episodes, or between stretches of a single one."""
    parts, rng = _parts(episodes), np.random.default_rng(0)
    orders = [rng.permutation(len(parts)) for _ in range(3 if len(parts) > 2 else 1)]
    sides = [[[parts[index] for index in order[side::2]] for side in (0, 1)] for order in orders]
    return float(np.mean([state_distance(ours, theirs, chance) for ours, theirs in sides]))


def nearest_distance(ours: Episodes | None, theirs: Episodes) -> float:
    """The mean distance from one of our states to the nearest in half of their episodes. None is their other half.

    No direction shows that a policy has left a curved path, such as a circle or a gait, for one beside it.
    """
    halves = [_parts(theirs)[half::2] for half in (0, 1)]
    pairs = [(_rows(ours or other, _NEAREST_ROWS), _rows(half)) for half, other in (halves, halves[::-1])]
    return float(np.mean([np.sqrt(squared_distances(*pair).min(axis=1)).mean() for pair in pairs]))


def _parts(episodes: Episodes) -> Episodes:
    """At least two episodes, or stretches of the only one."""
    if len(episodes) > 1:
        return episodes
    (rows,) = episodes
    return np.array_split(rows, min(_STRETCHES, len(rows))) if len(rows) > 1 else [rows, rows]


def _rows(episodes: Episodes, most: int = _MOST_ROWS) -> np.ndarray:
    rows = np.concatenate(episodes)
    if len(rows) > most:
        # Not every n-th row, which could keep step with a gait or with the episodes' length.
        rows = rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    return np.clip(rows, -_CLIP, _CLIP).astype(float)


def _distances(ours: Episodes, theirs: Episodes, directions: np.ndarray, chance: float) -> np.ndarray:
    def quantiles(episodes: Episodes, most: int = _MOST_ROWS) -> np.ndarray:
        values = np.sort(directions.T @ _rows(episodes, most).T, axis=1)
        return values[:, ((np.arange(_QUANTILES) + 0.5) / _QUANTILES * values.shape[1]).astype(int)]

    first, second = quantiles(ours), quantiles(theirs)
    of_one = np.mean([abs(quantiles([rows], 400) - second).mean(axis=1) for rows in theirs[:_MOST_EPISODES]], axis=0)
    excess = abs(first - second).mean(axis=1) - chance * of_one * np.sqrt(1 / len(ours) + 1 / len(theirs))
    return excess / np.sqrt((first.var(axis=1) + second.var(axis=1)) / 2 + _LEAST_VARIANCE)
