"""Running statistics."""

from __future__ import annotations

import numpy as np

from irl_lib.nn.ops import NUMPY, Array, Arrays


class RunningMeanStd:
    """The mean and deviation of all rows so far. Calling it standardises rows and clips them to ±`clip`.

    `min_std` keeps a column that hardly varies from being blown up.
    """

    def __init__(self, shape: int | tuple[int, ...] = (), clip: float = 5.0, min_std: Array = 1e-4) -> None:
        self.clip = clip
        self.min_std = min_std
        self.set_state({"count": np.zeros(()), "mean": np.zeros(shape), "var": np.ones(shape)})

    def update(self, rows: np.ndarray) -> None:
        """Take in (N, *shape) rows, by Chan's formula for merging variances."""
        if len(rows) == 0:
            return
        rows = np.asarray(rows, np.float64)
        count = self.count + len(rows)
        share = len(rows) / count
        shift = rows.mean(axis=0) - self._mean
        var = (1 - share) * self.var + share * rows.var(axis=0) + share * (1 - share) * shift**2
        self.set_state({"count": count, "mean": self._mean + share * shift, "var": var})

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return NUMPY.clip((rows - self.mean) / self.std, -self.clip, self.clip)

    def get_state(self) -> Arrays:
        """The statistics, for saving or sending."""
        return {"count": np.asarray(self.count), "mean": self._mean, "var": self.var}

    def set_state(self, state: Arrays) -> None:
        """Take the statistics from `get_state`."""
        self.count, self._mean, self.var = float(state["count"]), state["mean"], state["var"]
        self.mean = np.asarray(self._mean, np.float32)
        self.std = np.maximum(np.sqrt(self.var), self.min_std).astype(np.float32)
