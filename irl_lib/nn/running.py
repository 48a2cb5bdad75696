"""Running statistics."""

from __future__ import annotations

import numpy as np

from irl_lib.nn.ops import NUMPY, Array, Arrays

_USUAL_FLOOR = 1e-4
# A column this much smaller than the largest one is rounding noise.
_NOISE_RATIO = 1e-9
# Beyond this, as for timestamps, float32 might round the mean by more than the rows vary.
_LARGEST_FLOAT32_MEAN = 1e5
# A filter that has counted this many rows no longer moves.
_FROZEN_COUNT = 1e15


class RunningMeanStd:
    """The mean and deviation of all rows so far. Calling it standardises rows and clips them to ±`clip`.

    `min_std` is a floor under the deviation, which keeps a column that hardly varies from being blown up. None is 1e-4,
    except that a column whose first rows are smaller than that gets a hundredth of their size.
    """

    def __init__(self, shape: int | tuple[int, ...] = (), clip: float = 5.0, min_std: Array = None) -> None:
        self.clip = clip
        self.min_std = _USUAL_FLOOR if min_std is None else min_std
        self._floor_follows_data = min_std is None
        self.set_state({"count": np.zeros(()), "mean": np.zeros(shape), "var": np.ones(shape)})

    def update(self, rows: np.ndarray) -> None:
        """Take in (N, *shape) rows, by Chan's formula for merging variances."""
        if len(rows) == 0:
            return
        rows = np.asarray(rows, np.float64)
        # The floor is chosen once, since weights that have trained under one floor do not fit another.
        floor = self._own_floor if self.count else self._floor_for(rows)
        count = self.count + len(rows)
        share = len(rows) / count
        shift = rows.mean(axis=0) - self._mean
        var = (1 - share) * self.var + share * rows.var(axis=0) + share * (1 - share) * shift**2
        self.set_state({"count": count, "mean": self._mean + share * shift, "var": var, **floor})

    def freeze(self, rows: np.ndarray) -> None:
        """Take the statistics of these (N, *shape) rows for good. A column that is constant in them is only shifted."""
        floor = self._floor_for(np.asarray(rows, np.float64))
        mean, var = rows.mean(axis=0, dtype=float), rows.var(axis=0, dtype=float)
        # Nothing is learned about a constant column, so it must not be blown up when it does move.
        var = np.where(var > self._least_std(floor) ** 2, var, 1.0)
        self.set_state({"count": _FROZEN_COUNT, "mean": mean, "var": var, **floor})

    def _least_std(self, state: Arrays) -> Array:
        return state.get("floor", self.min_std)

    def _floor_for(self, rows: np.ndarray) -> Arrays:
        """The state's entry `floor`, if any column needs a lower one than usual."""
        sizes = np.sqrt(np.mean(rows * rows, axis=0))
        tiny = (sizes < _USUAL_FLOOR) & (sizes > _NOISE_RATIO * np.minimum(sizes.max(initial=0), 1))
        return {"floor": np.where(tiny, sizes / 100, _USUAL_FLOOR)} if self._floor_follows_data and tiny.any() else {}

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        standard = NUMPY.clip((rows - self.mean) / self.std, -self.clip, self.clip)
        return standard if self.mean.dtype == np.float32 else standard.astype(np.float32)

    def get_state(self) -> Arrays:
        """The statistics, for saving or sending."""
        return {"count": np.asarray(self.count), "mean": self._mean, "var": self.var, **self._own_floor}

    def set_state(self, state: Arrays) -> None:
        """Take the statistics from `get_state`."""
        self.count, self._mean, self.var = float(state["count"]), state["mean"], state["var"]
        self._own_floor = {"floor": state["floor"]} if "floor" in state else {}
        far = np.abs(self._mean).max(initial=0) > _LARGEST_FLOAT32_MEAN
        self.mean = np.asarray(self._mean, np.float64 if far else np.float32)
        self.std = np.maximum(np.sqrt(self.var), self._least_std(state)).astype(np.float32)
