"""How close a state is to the nearest demonstrated ones, whatever the episode's goal."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

_NEIGHBOURS, _MOST_STATES, _MOST_NUMBERS, _ROWS_AT_ONCE = 5, 1000, 250_000, 2000
#: This share of the poor behaviour's variance is added to a feature's, since the expert may hold it constant.
_POOR_VARIANCE_SHARE = 0.1
#: This share of an episode is its start, and as much is its end, where the expert has reached any goal.
_EDGE_SHARE = 0.2


class Closeness(NamedTuple):
    """exp(−d), d being the root mean square distance from a state's features to those of 5 demonstrated states.

    The features are the columns, and any relations among them. The demonstrations' own spread is the unit of d.

    Attributes:
        relations: (columns, relations) weights.
        centre, scale: (features,) each.
        states: (M, features), a sample of the demonstrated states, less `centre` and times `scale`.
    """

    relations: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    states: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """The closeness, from 0 to 1, of (N, columns) states."""
        features = (_features(states, self.relations) - self.centre) * self.scale
        nearest = min(_NEIGHBOURS, len(self.states))
        squares = [
            np.partition(squared_distances(part, self.states), nearest - 1, axis=1)[:, :nearest].mean(axis=1)
            for part in np.array_split(features.astype(np.float32), -(-len(states) // _ROWS_AT_ONCE))
        ]
        return np.exp(-np.sqrt(np.concatenate(squares)))


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """‖x − y‖² for each of (N, size) rows and each of (M, size) others: (N, M)."""
    squares = rows @ (-2 * others.T)
    squares += (rows * rows).sum(axis=1)[:, None]
    squares += (others * others).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def fit_closeness(
    episodes: Sequence[np.ndarray], poor_states: np.ndarray, relations: np.ndarray | None, rng: np.random.Generator
) -> Closeness:
    """Closeness to these (steps, columns) episodes. `poor_states` show how far the other columns can move.

    A feature counts less as it settles at another value in each episode. So a goal, and the pose that reaches it, do
    not count, while a relation between the two does, and a goal that nobody demonstrated is as close as the others.
    The episodes' starts are left out, or an agent that never sets out would be close.
    """
    relations = np.zeros((poor_states.shape[1], 0)) if relations is None else relations
    features = [_features(rows, relations) for rows in episodes]
    every = np.concatenate(features)
    centre, variance = every.mean(axis=0), every.var(axis=0)
    settled = np.array([rows[-max(int(_EDGE_SHARE * len(rows)), 1) :].mean(axis=0) for rows in features])
    weight = np.clip(1 - _ratio(settled.var(axis=0), variance), 0, 1)
    precision = _ratio(weight, variance + _POOR_VARIANCE_SHARE * _features(poor_states, relations).var(axis=0))
    scale = np.sqrt(precision / max(precision @ variance, 1))
    later = np.concatenate([rows[int(_EDGE_SHARE * len(rows)) :] for rows in features])
    kept = rng.permutation(len(later))[: min(_MOST_STATES, max(_MOST_NUMBERS // len(centre), _NEIGHBOURS))]
    return Closeness(relations, centre, scale, ((later[kept] - centre) * scale).astype(np.float32))


def _features(states: np.ndarray, relations: np.ndarray) -> np.ndarray:
    return np.hstack([states, states @ relations]).astype(np.float64)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
