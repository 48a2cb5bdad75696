"""Pools of past steps, in preallocated arrays."""

from __future__ import annotations

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path

_LEAST_PRIORITY = 1e-6


def path_rows(path: Path) -> Arrays:
    """A path's steps as a pool holds them. Only a terminal state is marked: a time limit is bootstrapped."""
    rows = {name: path[name] for name in ("observations", "actions", "rewards", "next_observations", "timesteps")}
    steps = len(path["observations"])
    return {**rows, "terminated": (np.arange(steps) == steps - 1) & bool(path["terminated"])}


class ReplayPool:
    """The last `capacity` steps, drawn uniformly."""

    def __init__(self, capacity: int, spaces: Spaces) -> None:
        self.capacity = capacity
        #: How many rows have ever been added.
        self.added = 0
        # The system gives these arrays memory only as they fill.
        self.arrays = {
            "observations": np.zeros((capacity, spaces.observation.size), np.float32),
            "actions": np.zeros((capacity, spaces.action.size), np.float32),
            "rewards": np.zeros(capacity, np.float32),
            "next_observations": np.zeros((capacity, spaces.observation.size), np.float32),
            "timesteps": np.zeros(capacity, np.int32),
            "terminated": np.zeros(capacity, bool),
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Arrays) -> np.ndarray:
        """Store rows over the oldest ones. Returns where they went."""
        count = len(rows["observations"])
        indices = np.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        for name, array in self.arrays.items():
            array[indices] = rows[name][-self.capacity :]
        self.added += count
        return indices

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], beta: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """(batches, batch size) row numbers, and the importance weights that go with them."""
        return rng.integers(len(self), size=shape), np.ones(shape, np.float32)

    def rows(self, indices: np.ndarray) -> Arrays:
        """Copies of those rows."""
        return {name: array.take(indices, axis=0) for name, array in self.arrays.items()}

    def report_errors(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Take the critic's errors on drawn rows. Only priorities have a use for them."""

    def get_state(self) -> Arrays:
        """The filled part."""
        return {**{name: array[: len(self)] for name, array in self.arrays.items()}, "added": np.asarray(self.added)}

    def set_state(self, state: Arrays) -> None:
        """Take the arrays from `get_state`."""
        self.added = int(state["added"])
        for name, array in self.arrays.items():
            array[: len(self)] = state[name]


class SumTree:
    """Sums of non-negative leaves. Node i has the children 2i and 2i + 1, and every call takes whole arrays."""

    def __init__(self, leaves: int) -> None:
        self._depth = (leaves - 1).bit_length()
        self._nodes = np.zeros(2 << self._depth)

    @property
    def leaves(self) -> np.ndarray:
        return self._nodes[1 << self._depth :]

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        """Change leaves. Their ancestors are summed anew, so rounding errors never add up."""
        nodes = indices + (1 << self._depth)
        self._nodes[nodes] = values
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._nodes[nodes] = self._nodes[2 * nodes] + self._nodes[2 * nodes + 1]

    def find(self, sums: np.ndarray) -> np.ndarray:
        """For each number in [0, total], the leaf in whose part of the running sum it lies."""
        nodes = np.ones(sums.shape, np.int64)
        for _ in range(self._depth):
            left = self._nodes[2 * nodes]
            # Rounding must not lead into an empty branch.
            right = (sums >= left) & (self._nodes[2 * nodes + 1] > 0)
            sums, nodes = sums - left * right, 2 * nodes + right
        return nodes - (1 << self._depth)


class PrioritizedReplayPool(ReplayPool):
    """Draws a row in proportion to |its last error|^`alpha` (Schaul et al. 2016). New rows get the highest so far."""

    def __init__(self, capacity: int, spaces: Spaces, alpha: float) -> None:
        super().__init__(capacity, spaces)
        self._alpha = alpha
        self._tree = SumTree(capacity)
        self._highest = 1.0

    def add(self, rows: Arrays) -> np.ndarray:
        indices = super().add(rows)
        self._tree.set(indices, self._highest)
        return indices

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], beta: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """The weights are (N·P)^−`beta`, divided by the largest of their batch."""
        indices = self._tree.find(rng.random(shape) * self._tree.total)
        priorities = self._tree.leaves[indices]
        return indices, ((priorities.min(axis=1, keepdims=True) / priorities) ** beta).astype(np.float32)

    def report_errors(self, indices: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors, dtype=float).ravel() + _LEAST_PRIORITY) ** self._alpha
        self._tree.set(indices.ravel(), priorities)
        self._highest = max(self._highest, float(priorities.max()))

    def get_state(self) -> Arrays:
        priorities = self._tree.leaves[: len(self)]
        return {**super().get_state(), "priorities": priorities, "highest": np.asarray(self._highest)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self._tree, self._highest = SumTree(self.capacity), float(state["highest"])
        self._tree.set(np.arange(len(self)), state["priorities"])
