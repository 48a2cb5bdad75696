"""Filling in what a recording lacks, such as velocities or every second state, together with its actions.

The learner's own steps are put through the same loss: only the recorded columns are kept, at the recorded rate.
A network then learns the action and the whole states from a few such rows on either side of a step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irl_lib.algos.pretraining.exploring import MOST_EXPERT_ROWS, Explorer
from irl_lib.algos.pretraining.inverse_model import HUBER_CUT, InverseModel, squeezed
from irl_lib.algos.pretraining.labels import Labels, huber
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.rates import as_recorded
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.spaces import Space
from irl_lib.nn.ops import Array, Arrays, Ops

_NOISY_COPIES = 4


class Recording(NamedTuple):
    """Demonstrations that hold only the `features` of states, or were recorded at a `rate` under 1."""

    demos: Transitions
    features: Features
    rate: float

    def first_guess(self) -> Transitions:
        """The demonstrations as whole observations, with 0 in the columns that they lack."""
        demos = self.demos
        assert demos.next_observations is not None
        return demos._replace(
            observations=self.placed(demos.observations), next_observations=self.placed(demos.next_observations)
        )

    def placed(self, rows: np.ndarray) -> np.ndarray:
        """Rows of features in their columns of the observation. What a function has computed has no column."""
        whole = np.zeros((len(rows), self.features.env_spaces.observation.size), np.float32)
        if self.features.columns is not None:
            whole[:, self.features.columns] = rows
        return whole

    def windows(self, before: np.ndarray, after: np.ndarray, rate: float = 1.0) -> np.ndarray:
        """For N steps as features, the (N, rows, features + 1) windows, after recording the steps at `rate`.

        The last column says how far a row lies between two recorded ones.
        """
        breaks, windows = np.flatnonzero((after[:-1] != before[1:]).any(axis=1)) + 1, []
        reach = int(np.ceil(1 / self.rate)) + 1  # one recorded row and one step, on either side
        for firsts, lasts in zip(np.split(before, breaks), np.split(after, breaks)):
            states = as_recorded(np.vstack([firsts, lasts[-1:]]), rate)
            states = np.column_stack([states, (np.arange(len(states)) * self.rate + 1e-6) % 1])
            windows.append(
                states[np.clip(np.arange(len(firsts))[:, None] + np.arange(-reach, reach + 2), 0, len(firsts))]
            )
        return np.concatenate(windows).astype(np.float32)

    def own_windows(self, steps: Arrays) -> np.ndarray:
        """The windows that a recording of the explorer's consecutive `steps` would have."""
        return self.windows(self.features(steps["before"]), self.features(steps["after"]), self.rate)


class CompletingModel(InverseModel):
    """An inverse model that sees windows, and also gives the whole states before and after the step."""

    def __init__(
        self, recording: Recording, explorer: Explorer, space: Space, hidden_sizes: tuple[int, ...], updates: int
    ) -> None:
        super().__init__(explorer, space, hidden_sizes, updates)
        self._recording, demos = recording, recording.demos
        assert demos.next_observations is not None
        self._windows = recording.windows(demos.observations, demos.next_observations)
        #: The demonstrations' whole states before and after each step, as the last round has estimated them.
        self.completed: list[np.ndarray] = []

    def label(self, rng: np.random.Generator) -> tuple[Labels, float]:
        steps, drawn = self._explorer.steps, self._explorer.draw()
        own, expert = _differences(steps["windows"]), _differences(self._windows)
        mean = expert.mean(axis=0)
        scale = np.maximum(expert.std(axis=0), np.sqrt(np.mean((own - mean) ** 2, axis=0))) + 1e-9
        lacking = np.hstack([steps["before"], steps["after"]]) - self._known(steps["windows"])
        centre, spread = lacking.mean(axis=0), lacking.std(axis=0)
        targets = (lacking - centre) / (spread + 1e-9)
        own = squeezed((own - mean) / scale)
        loss = self._fit(own[drawn], steps["actions"][drawn], rng, states=targets[drawn])

        outputs, size = self._outputs(squeezed((expert - mean) / scale)), lacking.shape[1]
        before, after = np.hsplit(self._known(self._windows) + centre + spread * outputs[:, -size:], 2)
        demos = self._recording.demos
        goes_on = np.flatnonzero((demos.next_observations[:-1] == demos.observations[1:]).all(axis=1))  # type: ignore[index]
        after[goes_on] = before[goes_on + 1]
        self.completed = [before.astype(np.float32), after.astype(np.float32)]

        # Noise of the model's own error keeps a clone from leaning on a column that the recording says little about.
        some, rows = drawn[:MOST_EXPERT_ROWS], np.tile(np.arange(len(before)), _NOISY_COPIES)
        errors = (spread * (self._outputs(own[some])[:, -size:] - targets[some]))[:, : size // 2]
        noise = np.median(abs(errors), axis=0) * rng.standard_normal((len(rows), size // 2))
        return self._labels((before[rows] + noise).astype(np.float32), outputs[rows, :-size]), loss

    def _known(self, windows: np.ndarray) -> np.ndarray:
        middle = windows.shape[1] // 2
        return np.hstack([self._recording.placed(windows[:, row, :-1]) for row in (middle - 1, middle)])

    def _error(self, ops: Ops, outputs: Array, batch: Arrays) -> Array:
        size = 2 * len(self._explorer.state_std)
        states = ops.mean(huber(ops, outputs[:, -size:] - batch["states"], HUBER_CUT)) / HUBER_CUT
        return super()._error(ops, outputs[:, :-size], batch) + states


def _differences(windows: np.ndarray) -> np.ndarray:
    """A step's first row, and the changes from each row of its window to the next."""
    changes = np.diff(windows[:, :, :-1], axis=1).reshape(len(windows), -1)
    return np.hstack([windows[:, windows.shape[1] // 2 - 1], changes])
