"""Pools of past steps, in preallocated arrays."""

from __future__ import annotations

import numpy as np

from irl_lib.envs.spaces import Space, Spaces, as_rows
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path

_LEAST_PRIORITY = 1e-6


def path_rows(path: Path) -> Arrays:
    """A path's steps as a pool holds them. Only a terminal state is marked: a time limit is bootstrapped."""
    rows = {name: path[name] for name in ("observations", "actions", "rewards", "next_observations", "timesteps")}
    steps = len(path["observations"])
    return {**rows, "terminated": (np.arange(steps) == steps - 1) & bool(path["terminated"])}


def _byte_columns(space: Space) -> np.ndarray:
    """For each column of a flat observation, whether it comes from a Box of bytes, such as a frame."""
    if space.parts:
        return np.concatenate([_byte_columns(part) for part in space.parts.values()])
    return np.full(space.size, space.kind == "Box" and space.dtype == np.uint8)


def _observation_array(capacity: int, space: Space) -> np.ndarray:
    """Room for flat observations, in which frames stay bytes. Frames beside other numbers make a record of the two."""
    is_byte = _byte_columns(space)
    if is_byte.all() or not is_byte.any():
        return np.zeros((capacity, space.size), np.uint8 if is_byte.all() else np.float32)
    return np.zeros(capacity, [("bytes", np.uint8, (is_byte.sum(),)), ("floats", np.float32, ((~is_byte).sum(),))])


class ReplayPool:
    """The last `capacity` steps, drawn uniformly.

    A row has `observations`, `actions`, `rewards`, `next_observations`, `timesteps` and `terminated`. Box actions are
    flat, and discrete ones have their space's shape.
    """

    def __init__(self, capacity: int, spaces: Spaces) -> None:
        self.capacity = capacity
        #: How many rows have ever been added.
        self.added = 0
        self._is_byte = _byte_columns(spaces.observation)
        action = spaces.action
        shape, dtype = ((action.size,), np.float32) if action.kind == "Box" else (action.shape, np.int32)
        # The system gives these arrays memory only as they fill.
        self.arrays = {
            "observations": _observation_array(capacity, spaces.observation),
            "actions": np.zeros((capacity, *shape), dtype),
            "rewards": np.zeros(capacity, np.float32),
            "next_observations": _observation_array(capacity, spaces.observation),
            "timesteps": np.zeros(capacity, np.int32),
            "terminated": np.zeros(capacity, bool),
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Arrays) -> np.ndarray:
        """Store rows over the oldest ones. Returns where they went."""
        count = len(rows["observations"])
        indices = np.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        for name in self.arrays:
            self._write(name, indices, rows[name][-self.capacity :])
        self.added += count
        return indices

    def _write(self, name: str, indices: np.ndarray, values: np.ndarray) -> None:
        array = self.arrays[name]
        if name.endswith("observations") and not self._holds_exactly(array, values):
            wider = np.zeros((self.capacity, len(self._is_byte)), as_rows(values).dtype)
            wider[: len(self)] = self._flat(array[: len(self)])
            array = self.arrays[name] = wider
        if array.dtype.names:
            array["bytes"][indices], array["floats"][indices] = values[:, self._is_byte], values[:, ~self._is_byte]
        else:
            array[indices] = values

    def _holds_exactly(self, array: np.ndarray, observations: np.ndarray) -> bool:
        """It may not: a wrapper can scale frames and leave their space as it was, and timestamps need float64."""
        if array.dtype == np.float64:
            return True
        frames = observations[:, self._is_byte & (array.dtype != np.float32)]
        return as_rows(observations).dtype == np.float32 and np.array_equal(frames.astype(np.uint8), frames)

    def _flat(self, stored: np.ndarray) -> np.ndarray:
        """Records of frames and numbers as flat observations. Any other array is returned as it is."""
        if not stored.dtype.names:
            return stored
        rows = np.empty((*stored.shape, len(self._is_byte)), np.float32)
        rows[..., self._is_byte], rows[..., ~self._is_byte] = stored["bytes"], stored["floats"]
        return rows

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], beta: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """(batches, batch size) row numbers, and the importance weights that go with them."""
        return rng.integers(len(self), size=shape), np.ones(shape, np.float32)

    def rows(self, indices: np.ndarray) -> Arrays:
        """Copies of those rows. Observations are bytes if they are nothing but frames, and otherwise floats."""
        return {name: self._flat(array.take(indices, axis=0)) for name, array in self.arrays.items()}

    def report_errors(self, indices: np.ndarray, errors: np.ndarray) -> None:
        """Take the critic's errors on drawn rows. Only priorities have a use for them."""

    def get_state(self) -> Arrays:
        """The filled part."""
        return {**{name: array[: len(self)] for name, array in self.arrays.items()}, "added": np.asarray(self.added)}

    def set_state(self, state: Arrays) -> None:
        """Take the arrays from `get_state`."""
        self.added = int(state["added"])
        for name, array in self.arrays.items():
            if state[name].dtype == array.dtype:
                array[: len(self)] = state[name]
            else:
                self._write(name, np.arange(len(self)), state[name])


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
