"""The demonstrations as a course to follow, and how far a forward model's states are off it."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.imitation.exploring import MOST_EXPERT_ROWS
from irl_lib.algos.imitation.forward_model import ForwardModel, stretches
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.nn.ops import Array, Arrays

_LANDMARKS = 1000


class Course:
    """Demonstrated states, each with the expert's next `length` states, all as the `model`'s.

    Columns that change slowly count for more in its distances. An error in them lasts, whereas an expert's jitter in
    the fast ones cannot be followed and need not be.
    """

    def __init__(self, demos: Transitions, model: ForwardModel, length: int) -> None:
        self._demos, self._model, self._length = demos, model, length
        self._firsts = _evenly(len(demos.observations), MOST_EXPERT_ROWS)
        self.starts = model.standard(demos.observations[self._firsts])
        #: Fewer of the starts, among which the nearest is quickly found.
        self.landmarks = self.starts[_evenly(len(self.starts), _LANDMARKS)]
        #: What each column counts. Their mean is 1.
        self.weights = 1 / model.pace / np.mean(1 / model.pace)
        self._shares = self.weights**2 / np.sum(self.weights**2)

    def paths(self) -> Arrays:
        """(starts, length, columns) `paths`, and (starts, length) `counts` with 1 within the start's episode.

        They are large and most runs never rehearse, so they are made only when asked for.
        """
        before, after = self._demos.observations, self._demos.next_observations
        assert after is not None
        rows, counts = stretches(before, after, self._firsts, self._length)
        return {"paths": self._model.standard(after[rows]), "counts": counts}

    def remoteness(self, states: Array, others: np.ndarray) -> Array:
        """(states, others) squared distances, less each state's own squared length, which changes no order."""
        return others**2 @ self._shares - states @ (2 * others * self._shares).T

    def nearest_starts(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each state the number of the nearest start, and its distance in deviations."""
        nearest = self.remoteness(states, self.starts).argmin(axis=1)
        return nearest, np.sqrt((states - self.starts[nearest]) ** 2 @ self._shares)

    def off_course(self, states: np.ndarray) -> np.ndarray:
        """Each state's mean difference from the nearest landmark."""
        nearest = self.remoteness(states, self.landmarks).argmin(axis=1)
        return (abs(states - self.landmarks[nearest]) * self.weights).mean(axis=1)


def _evenly(rows: int, most: int) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(int)
