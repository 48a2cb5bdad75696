"""A reward that is a kernel density estimate of the demonstrations."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import absorbed_steps
from irl_lib.discriminators.fitted import FittedReward
from irl_lib.envs.spaces import Spaces
from irl_lib.nn.ops import Arrays
from irl_lib.settings import count, optional, positive
from irl_lib.state_space.closeness import squared_distances

_DISTANCES_AT_ONCE = 500_000
_STATE = ("mean", "std", "points", "width", "poor_reward", "finishing_reward")


class DensityReward(FittedReward):
    """log mean exp(−‖x − xᵢ‖²/2h²) over the demonstrated rows xᵢ, in units of their deviations.

    That is the logarithm of a Gaussian kernel density estimate, less a constant. It is at most 0.
    """

    bandwidth: float | None = optional(
        positive(None, doc="The kernel's deviation h. None is Scott's rule, rows^(−1/(columns + 4)).")
    )
    max_rows: int = count(
        1000, doc="The most demonstrated rows that are kept. More are sampled down to this.", most=1_000_000
    )

    method_name = "density"

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self._rng = rng
        self.mean, self.std, self.points = np.zeros(self.size), np.ones(self.size), np.zeros((1, self.size))
        self.width, self.poor_reward = 1.0, 0.0
        #: The usual reward of the expert's last step if it finishes early. Otherwise it is empty.
        self.finishing_reward = np.zeros(0)

    def fit(self, rows: Arrays, finishing_rows: Arrays | None) -> None:
        """Take the demonstrated rows, and the last rows of the episodes in which the expert has finished the task."""
        points = self.features(**rows)
        self.mean, std = points.mean(axis=0, dtype=float), points.std(axis=0, dtype=float)
        self.std = np.where(std > 0, std, 1.0)
        kept = self._rng.permutation(len(points))[: self.max_rows]
        self.points = ((points[kept] - self.mean) / self.std).astype(np.float32)
        self.width = self.bandwidth or len(kept) ** (-1 / (self.size + 4))
        self.poor_reward = float(self.get_reward(**{name: values[kept] for name, values in rows.items()}).min())
        if finishing_rows:
            self.finishing_reward = np.median(self.get_reward(**finishing_rows), keepdims=True)

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        rows = ((self.features(observations, actions, next_observations) - self.mean) / self.std).astype(np.float32)
        parts = min(-(-len(rows) * len(self.points) // _DISTANCES_AT_ONCE), len(rows))
        return np.concatenate([self._log_mean_kernel(part) for part in np.array_split(rows, parts)])

    def _log_mean_kernel(self, rows: np.ndarray) -> np.ndarray:
        exponents = squared_distances(rows, self.points) * np.float32(-0.5 / self.width**2)
        largest = exponents.max(axis=1)
        # Smaller terms add nothing, and denormal numbers are slow.
        return largest + np.log(np.exp(np.maximum(exponents - largest[:, None], -30)).mean(axis=1))

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        """Every step costs something, so an ending must cost more, unless it is like the expert's."""
        last = self.get_reward(**rows)
        if len(self.finishing_reward):
            cost = np.minimum(last - self.finishing_reward, 0)
        else:
            cost = np.minimum(last, self.poor_reward)
        return absorbed_steps(gamma, self.spaces.max_pathlength) * 2 * cost

    def get_state(self) -> Arrays:
        return {name: np.asarray(getattr(self, name)) for name in _STATE}

    def set_state(self, state: Arrays) -> None:
        for name in _STATE:
            setattr(self, name, state[name])
