"""Spaces as plain data, and the one transform from their values to the rows that networks see."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from irl_lib.errors import UsageError

_LEAVES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
_NESTS = ("Dict", "Tuple")
#: From here on float32 rounds by more than 0.003, which may be all that a value varies by.
FAR_FROM_ZERO = 1e5
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def as_rows(values: Any, copy: bool = False) -> np.ndarray:
    """Numbers as float32, or as float64 if they lie as far from zero as a timestamp or a map coordinate does.

    Those keep their precision until a filter has subtracted their mean.
    """
    array = np.asarray(values)
    if array.dtype.char not in "f?bBhHe":  # the types that float32 holds exactly
        array = array.astype(np.float64, copy=False)
        # The sum of squares is a quick way to rule it out.
        if np.vdot(array, array) > FAR_FROM_ZERO**2 and FAR_FROM_ZERO < np.abs(array).max() < _LARGEST_FLOAT32:
            return array.astype(np.float64, copy=copy)
    return array.astype(np.float32, copy=copy)


class Space:
    """A gym or gymnasium space, without the package that defined it.

    Attributes:
        kind: the name of the space's class in gymnasium.
        shape, dtype, low, high: of one value of a leaf space. The bounds are flat and inclusive.
        parts: the subspaces of a Dict (by key) or a Tuple (by position), in order.
        size: the width of a flat row, in which every discrete choice is one-hot.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.kind: str = description["kind"]
        self.parts = {key: Space(part) for key, part in description.get("parts", [])}
        self.shape = tuple(description.get("shape", ()))
        self.dtype = np.dtype(description.get("dtype", "float32"))
        self.low = self._bound(description.get("low", 0))
        self.high = self._bound(description.get("high", 0))
        self.categorical = self.kind in ("Discrete", "MultiDiscrete")
        self._box_shape = self.shape if self.kind == "Box" else None
        if self.kind in _NESTS:
            self.size: int = sum(part.size for part in self.parts.values())
        else:
            self.size = sum(self.choices) if self.categorical else self.low.size

    def _bound(self, values: Any) -> np.ndarray:
        return np.broadcast_to(np.array(values, np.float64), (int(np.prod(self.shape)),))

    @classmethod
    def of(cls, space: Any) -> Space:
        """Describe a space of either package."""
        return cls(_describe(space))

    @property
    def choices(self) -> list[int]:
        """The number of values that each entry of a discrete space can take."""
        return [int(count) for count in self.high - self.low + 1]

    def flatten(self, values: Any) -> np.ndarray:
        """Turn N values into (N, size) rows. A Dict or Tuple comes as a dict or tuple of N-row arrays.

        The rows are float32, unless that would lose the values: see `as_rows`.
        """
        if self.kind in _NESTS:
            return np.concatenate([part.flatten(values[key]) for key, part in self.parts.items()], axis=1)
        rows = np.asarray(values).reshape(len(values), self.low.size)
        if not self.categorical:
            return as_rows(rows, copy=True)
        if ((rows < self.low) | (rows > self.high)).any():
            raise UsageError(f"A value from {rows.min()} to {rows.max()} lies outside the space {self}.")
        columns = (rows - self.low).astype(np.int64) + np.cumsum([0, *self.choices[:-1]])
        one_hot = np.zeros((len(rows), self.size), np.float32)
        np.put_along_axis(one_hot, columns, 1.0, axis=1)
        return one_hot

    def stack(self, values: Any) -> Any:
        """Turn a list of single values into the batched form that `flatten` takes."""
        if self.kind not in _NESTS:
            return np.array(values)
        stacked = {key: part.stack([value[key] for value in values]) for key, part in self.parts.items()}
        return stacked if self.kind == "Dict" else tuple(stacked.values())

    def batch_size(self, values: Any) -> int | None:
        """How many values these are along a first axis, or None if they are the size of one value."""
        if self.parts:
            key, part = next(iter(self.parts.items()))
            has_part = key in values if isinstance(values, Mapping) else isinstance(values, tuple) and values
            return part.batch_size(values[key]) if has_part else None
        shape = values.shape if isinstance(values, np.ndarray) else np.asarray(values, object).shape
        # Some environments give one observation a leading axis of length 1.
        return shape[0] if shape[1:] in (self.shape, (self.low.size,)) and shape[:1] > (1,) else None

    def unflatten(self, rows: np.ndarray) -> list[Any]:
        """Turn (N, size) rows back into N values of this space."""
        if self.parts:
            ends = np.cumsum([part.size for part in self.parts.values()])[:-1]
            columns = [part.unflatten(own) for part, own in zip(self.parts.values(), np.split(rows, ends, axis=1))]
            return [dict(zip(self.parts, parts)) if self.kind == "Dict" else parts for parts in zip(*columns)]
        if self.categorical:
            entries = np.split(rows, np.cumsum(self.choices)[:-1], axis=1)
            rows = np.stack([entry.argmax(axis=1) for entry in entries], axis=1) + self.low
        return list(rows.astype(self.dtype).reshape(len(rows), *self.shape))

    def flatten_one(self, value: Any) -> np.ndarray:
        """One observation as a new (size,) row."""
        try:
            if self.kind == "Box" and value is not None:
                return as_rows(np.asarray(value).reshape(self.size), copy=True)
            self._check_parts(value)
            return self.flatten(self.stack([value]))[0]
        except UsageError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UsageError(f"An observation must be a value of {self}, but this is {_sketch(value)}.") from error

    def _check_parts(self, value: Any) -> None:
        if value is None:
            raise TypeError("None is no value")
        for key, part in self.parts.items():
            part._check_parts(value[key])

    def write_row(self, rows: np.ndarray, index: int, value: Any) -> None:
        """Put one observation in `rows[index]`. An array goes there directly, so a frame of bytes stays bytes."""
        if type(value) is np.ndarray and value.shape == self._box_shape:
            rows[index] = value if value.ndim == 1 else value.ravel()
        else:
            rows[index] = self.flatten_one(value)

    def flatten_all(self, values: Any, count: int, dtype: Any = None) -> np.ndarray:
        """A vector environment's `count` observations as new rows, of `dtype` if one is given."""
        try:
            if self.kind == "Box" and dtype is not None:
                return np.array(values, dtype).reshape(count, self.size)
            rows = self.flatten(values).reshape(count, self.size)
        except UsageError:
            raise
        except (TypeError, ValueError, LookupError) as error:
            raise UsageError(
                f"The observations must be {count} values of {self}, but these are {_sketch(values)}."
            ) from error
        return rows if dtype is None else rows.astype(dtype, copy=False)

    def clip(self, actions: np.ndarray) -> np.ndarray:
        """Turn N actions into the nearest values of this space, with its bounds, shape and type."""
        rows = np.asarray(actions).reshape(len(actions), self.low.size)
        rows = np.minimum(np.maximum(rows, self.low), self.high)
        if self.dtype.kind != "f":
            rows = np.rint(rows)
        return rows.astype(self.dtype).reshape(len(rows), *self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.description == other.description

    def __repr__(self) -> str:
        if self.kind in _NESTS:
            return f"{self.kind}({', '.join(f'{key}: {part}' for key, part in self.parts.items())})"
        return f"{self.kind}({', '.join(map(str, self.choices if self.categorical else self.shape))})"


def is_image(space: Space) -> bool:
    """Whether the values are frames or stacks of frames: bytes from 0 to 255, on two to four axes."""
    return space.kind == "Box" and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4 and space.high.max() == 255


def row_dtype_for(space: Space) -> Any:
    """Bytes if every part of the space is an image, else float32, since a flat row has only one type."""
    if space.parts:
        return np.uint8 if all(row_dtype_for(part) is np.uint8 for part in space.parts.values()) else np.float32
    return np.uint8 if is_image(space) else np.float32


class Spaces(NamedTuple):
    """All that a network needs to know of an environment."""

    observation: Space
    action: Space
    max_pathlength: int


def spaces_of(env: Any, max_pathlength: int) -> Spaces:
    """The spaces of `env`. Refuses those that no learner supports."""
    action = Space.of(env.action_space)
    if action.kind in _NESTS:
        raise UsageError(
            f"{action.kind} actions are not supported. Wrap the environment in one of {', '.join(_LEAVES)}."
        )
    return Spaces(Space.of(env.observation_space), action, max_pathlength)


def _sketch(value: Any) -> str:
    """What a value looks like, for a message."""
    if isinstance(value, Mapping):
        return "a dict of " + ", ".join(f"{key}: {_sketch(part)}" for key, part in value.items())
    return f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else reprlib.repr(value)


def _describe(space: Any) -> dict[str, Any]:
    # By name, since gym and gymnasium share no base class.
    kind = next((base.__name__ for base in type(space).__mro__ if base.__name__ in _LEAVES + _NESTS), None)
    if kind is None:
        raise UsageError(f"The space {type(space).__name__} is not supported. Use {', '.join(_LEAVES + _NESTS)}.")
    if kind in _NESTS:
        parts = space.spaces.items() if isinstance(space.spaces, Mapping) else enumerate(space.spaces)
        return {"kind": kind, "parts": [[key, _describe(part)] for key, part in parts]}
    if kind == "Box":
        low, high = space.low, space.high
    elif kind == "MultiBinary":
        low, high = 0, 1
    else:
        low = getattr(space, "start", 0)
        high = low + (space.n if kind == "Discrete" else space.nvec) - 1
    return {
        "kind": kind,
        "shape": [int(length) for length in space.shape],
        "dtype": np.dtype(space.dtype).name,
        "low": _plain_bound(low),
        "high": _plain_bound(high),
    }


def _plain_bound(bound: Any) -> Any:
    """A bound for JSON, which has no infinity. An image's bound is one number, not thousands."""
    values = [value if np.isfinite(value) else str(value) for value in np.ravel(bound).astype(float).tolist()]
    return values[0] if len(set(values)) == 1 else values
