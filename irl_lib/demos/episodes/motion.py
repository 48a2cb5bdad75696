"""Telling a step from a reset, by how the observations move."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests

_MAX_COLUMNS = 64
_MIN_ROWS = 30
_SAMPLE = 4000
_CHUNK = 2**16
# A surprise of 1 is what nine steps in ten stay under. In MuJoCo's tasks, contacts reach 5 and resets 4 to 70.
_SMOOTH = 1.5
_JUMP = 4.0


def features(arrays: list[np.ndarray], index: Any, axes: int = 1) -> np.ndarray:
    """The rows at `index` as finite floats, with at most 64 columns after the first `axes` axes."""
    parts = []
    for array in arrays:
        rows = array[index]
        rows = rows.reshape(*rows.shape[:axes], -1)
        # Long vectors tend to start with positions. Frames are sampled all over.
        stride = rows.shape[-1] // _MAX_COLUMNS | 1 if array.ndim > axes + 1 else 1
        parts.append(rows[..., ::stride][..., :_MAX_COLUMNS])
    joined = np.concatenate(parts, axis=-1)[..., :_MAX_COLUMNS].astype(np.float64)
    return np.where(abs(joined) < 1e30, joined, 0.0)


def roughness(values: np.ndarray, lag: int = 1) -> np.ndarray:
    """For each column, how far apart rows `lag` apart are, as a share of how far any two are.

    It is about 1 for rows in no order, and near 0 for a position over time. A constant column gives 1.
    """
    others = tuple(range(values.ndim - 1))
    spread = np.sqrt(2) * abs(values - values.mean(axis=0)).mean(axis=others)
    if len(values) <= lag:
        return np.ones_like(spread)
    change = abs(values[lag:] - values[:-lag]).mean(axis=others)
    return np.divide(change, spread, out=np.ones_like(spread), where=spread > 1e-9 * abs(values).max(axis=others))


class Motion:
    """A linear model of how each observation leads to the next. A reset is a change that it cannot explain.

    A `row` stands for the change from that row to the one after it.

    Args:
        observations: a column of consecutive observations, over any number of episodes.
        following: the stored next observations, if any. One that differs from the next row proves a jump.
        starts: the rows at which episodes are known to start.
    """

    def __init__(self, observations: Any, following: Any = None, starts: Any = (0,)) -> None:
        self.changes = nests.count_rows(observations) - 1
        #: Whether steps are so much smaller than resets that a missing jump means something.
        self.is_telling = False
        self._breaks = self._find_breaks(observations, following)
        # Frames change too unevenly to judge.
        self._arrays = [array for array in nests.leaves(observations) if array.ndim < 3 or array[0].size <= 256]
        self._columns = np.zeros(0, int)
        if self._arrays and self.changes >= _MIN_ROWS:
            self._fit(np.asarray(starts)[:200])

    def _find_breaks(self, observations: Any, following: Any) -> np.ndarray:
        if following is not None and self.changes >= _MIN_ROWS:
            later = nests.take(observations, slice(1, None))
            breaks = ~nests.equal_rows(nests.take(following, slice(self.changes)), later)
            if breaks.mean() < 0.25:  # or else the rows were shuffled or thinned
                return breaks
        return np.zeros(self.changes, bool)

    def _fit(self, starts: np.ndarray) -> None:
        random = np.random.default_rng(0)
        rows = random.integers(self.changes, size=_SAMPLE) if self.changes > _SAMPLE else np.arange(self.changes)
        before = features(self._arrays, rows)
        # A column with two values is a switch, such as a contact or a gripper, which flips in any step.
        self._columns = np.flatnonzero(((before > before.min(axis=0)) & (before < before.max(axis=0))).any(axis=0))
        if not len(self._columns):
            return
        before, after = before[:, self._columns], self._states(rows + 1)
        self._mean, self._deviation = before.mean(axis=0), np.maximum(before.std(axis=0), 1e-30)
        span = np.ptp(before, axis=0)
        self._periods = np.select([abs(span / period - 1) < 0.05 for period in (2 * np.pi, 360)], [2 * np.pi, 360])
        change = self._change(before, after)
        usual = np.maximum(np.quantile(abs(change), 0.9, axis=0), 0.02 * self._deviation)
        sizes = _size(change / usual)
        ordinary = sizes <= _SMOOTH * np.quantile(sizes, 0.9)
        inputs = self._inputs(before)
        self._weights = np.zeros((inputs.shape[1], change.shape[1]))
        if ordinary.sum() >= 5 * inputs.shape[1]:
            self._weights = np.linalg.lstsq(inputs[ordinary], change[ordinary], rcond=1e-6)[0]
        errors = abs(change - inputs @ self._weights)
        self._scale = np.maximum(np.quantile(errors, 0.9, axis=0), 0.05 * usual)
        self._scale *= max(np.quantile(_size(errors / self._scale), 0.9), 0.2)
        # On a grid, a move of one cell is no surprise, however seldom it is made.
        self._scale = np.maximum(self._scale, 0.5 * (before % 1 == 0).all(axis=0))
        self._starts = self._states(starts)
        # The usual size of a leap to a random row, and of one to a start.
        self._anywhere, to_start = (
            float(np.median(_size(self._errors(before, targets[random.integers(len(targets), size=len(before))]))))
            for targets in (after, self._starts)
        )
        self.is_telling = max(self._anywhere, to_start) > 1.5 * _JUMP

    def _states(self, rows: np.ndarray) -> np.ndarray:
        return features(self._arrays, rows)[:, self._columns]

    def _inputs(self, states: np.ndarray) -> np.ndarray:
        return np.column_stack([(states - self._mean) / self._deviation, np.ones(len(states))])

    def _change(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """An angle that wraps around has hardly changed."""
        change = after - before
        return change - np.sign(change) * self._periods * (abs(change) > 0.75 * self._periods)

    def _errors(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (self._change(before, after) - self._inputs(before) @ self._weights) / self._scale

    def surprise(self, rows: np.ndarray) -> np.ndarray:
        """The model's error at each row, where an ordinary step's is under 1. Zero where it cannot judge."""
        values = np.zeros(len(rows))
        inside = np.flatnonzero((rows >= 0) & (rows < self.changes))
        for start in range(0, len(inside) if len(self._columns) else 0, _CHUNK):
            part = inside[start : start + _CHUNK]
            values[part] = _size(self._errors(self._states(rows[part]), self._states(rows[part] + 1)))
        values[inside[self._breaks[rows[inside]]]] = 1e30
        return values

    def stands_out(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether its change is larger than ordinary steps and than the step before it."""
        return self.surprise(rows) > np.maximum(_SMOOTH, 2 * self.surprise(rows - 1))

    def is_smooth(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether the data shows that no reset follows it."""
        return ~self.stands_out(rows) & self.is_telling

    def sudden(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` whose change is far larger than ordinary steps and than its neighbours'."""
        rows = rows[self.surprise(rows) > _JUMP]
        return rows[self.surprise(rows) > 3 * np.maximum(self.surprise(rows - 1), self.surprise(rows + 1))]

    def jumps(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Those of `rows`, by default all, that a reset clearly follows."""
        rows = np.arange(self.changes) if rows is None else rows[rows < self.changes]
        proven = rows[self._breaks[rows]]
        rows = self.sudden(rows)
        if not len(rows) or not len(self._columns):
            return proven
        before, after = self._states(rows), self._states(rows + 1)
        # A collision is sudden too, but it neither leads back to a start nor moves most columns far.
        errors = abs(self._errors(before, after))
        is_reset = (np.median(errors, axis=1) > _JUMP) & (_size(errors) > 0.2 * self._anywhere)
        is_reset |= (self._from_start(after) < 0.5 * self._from_start(before)) & self.is_telling
        return np.union1d(proven, rows[is_reset])

    def _from_start(self, states: np.ndarray) -> np.ndarray:
        return np.min([_size((states - start) / self._deviation) for start in self._starts], axis=0)


def with_regular_ends(ends: np.ndarray, steps: int) -> np.ndarray:
    """Where most episodes have one length, also the ends that were missed between them, as a reset may land nearby."""
    bounds = np.unique([0, *ends, steps])
    lengths, counts = np.unique(np.diff(bounds), return_counts=True)
    usual = lengths[counts.argmax()]
    if counts.max() < max(3, counts.sum() / 2):
        return ends
    missed = [np.arange(start, end, usual) for start, end in zip(bounds, bounds[1:]) if (end - start) % usual == 0]
    return np.union1d(ends, np.concatenate(missed)).astype(int)[1 if missed[0][0] == 0 else 0 :]


def mostly(flags: np.ndarray) -> bool:
    """Whether four in five are set. A reset may land near the last state by chance, so not all need be."""
    return len(flags) > 0 and flags.mean() >= 0.8


def _size(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(rows).mean(axis=1))
