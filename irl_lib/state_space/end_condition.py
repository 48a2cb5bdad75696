"""The end condition: what the last states of the demonstrations have in common, and their first states do not."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

#: With fewer episodes, chance agreement cannot be told from a goal.
FEWEST_EPISODES = 5
#: A feature is kept if it varies at the ends by less than this share of its distance from there at the starts.
#: A relation is the best of very many, so it must be tighter than a single column.
_SPREAD, _RELATION_SPREAD = 0.25, 0.08
#: That distance must be this many of the column's deviations, or the feature hardly changes.
_LEAST_TRAVEL = 0.3
#: A relation predicts a column from at most 3 others, and from one for every 8 episodes.
_MOST_PREDICTORS, _EPISODES_PER_PREDICTOR = 3, 8
_MOST_COLUMNS, _MOST_EPISODES, _FOLDS = 200, 500, 5


class EndCondition(NamedTuple):
    """Linear features of a state, `states @ weights − offsets`, that are 0 at the ends and about 1 at the starts.

    A feature is one column, or a relation among a few, such as an object's position less its goal's.

    Attributes:
        weights, offsets: (columns, features) and (features,).
        held_out: each demonstration's last distance, under a condition that was fitted without it.
    """

    weights: np.ndarray
    offsets: np.ndarray
    held_out: np.ndarray

    def distance(self, states: np.ndarray) -> np.ndarray:
        """The root mean square of the features, for (N, columns) states."""
        return np.sqrt(np.mean((states @ self.weights - self.offsets) ** 2, axis=-1))

    def reward(self, states: np.ndarray) -> np.ndarray:
        """exp(−d) + exp(−d/0.15), from 0 to 2. The first term leads there from afar, and the second asks for care."""
        distance = self.distance(states)
        return np.exp(-distance) + np.exp(-distance / 0.15)

    @property
    def relations(self) -> np.ndarray:
        """The (columns, relations) weights of the features that have several columns."""
        return self.weights[:, np.count_nonzero(self.weights, axis=0) > 1]


def fit_end_condition(episodes: Sequence[np.ndarray], finished: bool) -> EndCondition | None:
    """The end condition of these (steps, columns) episodes, or None if none holds on held-out ones.

    Unless the episodes `finished` by themselves, their last step is arbitrary, and the last 5% must meet it. That
    keeps the phase of a gait out of it.
    """
    episodes = episodes[:_MOST_EPISODES]
    if len(episodes) < FEWEST_EPISODES or episodes[0].shape[1] > _MOST_COLUMNS:
        return None
    scale = np.concatenate(episodes).std(axis=0, dtype=float)
    scale[scale == 0] = 1
    starts = np.array([rows[0] for rows in episodes]) / scale
    ends = [rows[-1 if finished else -max(len(rows) // 20, 1) :] / scale for rows in episodes]
    predictors = min(len(episodes) // _EPISODES_PER_PREDICTOR, _MOST_PREDICTORS)

    def fit(chosen: np.ndarray) -> EndCondition:
        weights, offsets = _features(starts[chosen], np.concatenate([ends[index] for index in chosen]), predictors)
        return EndCondition(weights / scale[:, None], offsets, np.zeros(0))

    numbers, held_out = np.arange(len(episodes)), np.zeros(len(episodes))
    for fold in range(_FOLDS):
        condition, left_out = fit(numbers[numbers % _FOLDS != fold]), numbers[fold::_FOLDS]
        if not condition.offsets.size:
            return None
        held_out[left_out] = condition.distance(np.array([episodes[index][-1] for index in left_out]))
    condition = fit(numbers)._replace(held_out=held_out)
    return condition if condition.offsets.size and np.median(held_out) < _SPREAD else None


def _features(starts: np.ndarray, ends: np.ndarray, predictors: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offsets of at most one feature for each column."""
    mean = ends.mean(axis=0)
    at_ends, at_starts = ((rows - mean).T @ (rows - mean) / len(rows) for rows in (ends, starts))
    kept = []
    for column in range(len(mean)):
        found = _regressions(column, at_ends, at_starts, predictors)
        travels = np.sqrt([max(each @ at_starts @ each, 0) for each in found])
        spreads = np.sqrt([max(each @ at_ends @ each, 0) for each in found]) / np.maximum(travels, 1e-9)
        # A further column always fits a little better, so it must halve the spread to be taken.
        good = spreads <= max(2 * spreads.min(), _RELATION_SPREAD)
        good &= (travels > _LEAST_TRAVEL) & (spreads < np.where(np.arange(len(found)), _RELATION_SPREAD, _SPREAD))
        if good.any():
            kept.append(found[good.argmax()] / travels[good.argmax()])
    weights = np.reshape(kept, (len(kept), len(mean))).T
    return weights, mean @ weights


def _regressions(column: int, at_ends: np.ndarray, at_starts: np.ndarray, predictors: int) -> list[np.ndarray]:
    """The weights of a column's residual at the ends, after forward selection of 0, 1, … `predictors` others.

    The next is the one that leaves the least at the ends, compared with the starts. So a relation that always holds,
    as between two copies of a sensor, is passed over.
    """
    residuals = np.eye(len(at_ends))
    found = [residuals[column]]
    for _ in range(predictors):
        variances = np.diag(at_ends)
        usable = (variances > _SPREAD**2) & (np.arange(len(at_ends)) != column)
        if not usable.any():
            break
        slopes = at_ends[column] / np.where(usable, variances, 1)
        left_at_ends, left_at_starts = (
            moments[column, column] - 2 * slopes * moments[column] + slopes**2 * np.diag(moments) + 1e-3
            for moments in (at_ends, at_starts)
        )
        best = np.where(usable, left_at_ends / left_at_starts, np.inf).argmin()
        # Take the chosen column out of all others.
        shares = at_ends[best] / variances[best]
        residuals = residuals - np.outer(shares, residuals[best])
        at_ends, at_starts = (
            moments - np.outer(shares, moments[best]) - np.outer(moments[best] - shares * moments[best, best], shares)
            for moments in (at_ends, at_starts)
        )
        found.append(residuals[column])
    return found
