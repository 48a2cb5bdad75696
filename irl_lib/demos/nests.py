"""Columns of values: an array with a row per step, or a dict or tuple of such columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from irl_lib.demos.limits import check_size, count_values
from irl_lib.errors import DemonstrationError

_MAX_RANK = 32


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    """Apply `function` to the matching leaves of nests that share a structure."""
    first = nests[0]
    if isinstance(first, dict):
        return {key: map_leaves(function, *(nest[key] for nest in nests)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*nests))
    return function(*nests)


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, (dict, tuple)):
        return [leaf for part in (nest.values() if isinstance(nest, dict) else nest) for leaf in leaves(part)]
    return [nest]


def count_rows(nest: Any) -> int:
    return len(leaves(nest)[0])


def take(nest: Any, rows: Any) -> Any:
    return nest[rows] if isinstance(nest, np.ndarray) else map_leaves(lambda leaf: leaf[rows], nest)


def concatenate(nests: list[Any]) -> Any:
    return map_leaves(lambda *parts: np.concatenate(parts), *nests)


def equal_rows(first: Any, second: Any) -> np.ndarray:
    """For each row, whether two columns of the same shape agree."""
    matches = map_leaves(lambda a, b: (a == b).all(axis=tuple(range(1, a.ndim))), first, second)
    return np.all(leaves(matches), axis=0)


def row_shape(nest: Any) -> Any:
    """The shape of one row, in the structure of the nest."""
    return map_leaves(lambda leaf: list(leaf.shape[1:]), nest)


def shape_text(nest: Any) -> str:
    return str(map_leaves(lambda leaf: leaf.shape[1:], nest))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def unwrap(value: Any) -> Any:
    """The Python objects inside an object array."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value


def as_nest(value: Any, steps: int | None = None) -> Any:
    """Bring dicts and tuples to the outside, so that a list of dicts becomes a dict of lists.

    `steps`, if known, tells a tuple of rows, as `zip(*steps)` makes, from the parts of a Tuple space.
    """
    value = unwrap(value)
    if isinstance(value, Mapping):
        if not len(value):
            raise DemonstrationError("the observations are an empty dict.")
        return {key: as_nest(value[key], steps) for key in value}
    if isinstance(value, tuple):
        if _holds_parts(value, steps):
            return tuple(as_nest(part, steps) for part in value)
        value = list(value)
    if not (isinstance(value, list) and value):
        return value
    if isinstance(value[0], list) and value[0] and _is_composite(value[0][0]):
        value = [as_nest(list(episode)) for episode in value]
    first = value[0]
    if not _is_composite(first):
        return value
    if isinstance(first, Mapping):
        if all(isinstance(row, Mapping) and row.keys() == first.keys() for row in value):
            return as_nest({key: [row[key] for row in value] for key in first})
    elif all(isinstance(row, tuple) and len(row) == len(first) for row in value):
        return tuple(as_nest(list(part)) for part in zip(*value))
    raise DemonstrationError("the observations do not all have the same parts.")


def _is_composite(value: Any) -> bool:
    # A tuple of plain numbers is simply a row.
    return isinstance(value, Mapping) or (
        isinstance(value, tuple) and any(is_sequence(part) or isinstance(part, Mapping) for part in value)
    )


def _holds_parts(value: tuple[Any, ...], steps: int | None) -> bool:
    if not value or not all(is_sequence(part) or isinstance(part, Mapping) for part in value):
        return False
    if steps is None or len(value) - steps not in (0, 1):
        return True
    return any(_is_composite(part) or len(part) - steps in (0, 1) for part in value)


def leading_shape(value: Any) -> tuple[int, ...]:
    """The shape that nested lists would have if every item were like the first."""
    shape: list[int] = []
    while isinstance(value, (list, tuple)) or (is_sequence(value) and value.dtype == object):
        shape.append(len(value))
        if not len(value) or len(shape) > _MAX_RANK:
            return tuple(shape)
        value = value[0]
    return (*shape, *getattr(value, "shape", ()))


def as_numbers(value: Any, name: str) -> np.ndarray:
    """`value` as an array of booleans, integers or floats."""
    value = unwrap(value)
    if isinstance(value, (list, tuple)):
        # A pickle can repeat one list at no cost, so its size on disk says nothing.
        check_size(4 * count_values(leading_shape(value)), f"'{name}'")
        if value and is_sequence(value[0]):
            _check_even(value, name)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DemonstrationError(f"the rows of '{name}' differ in shape.") from error
    if array.dtype == object and array.size and all(isinstance(item, (int, float, np.number)) for item in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        what = "text" if array.dtype.kind in "SU" else "something else"
        raise DemonstrationError(f"'{name}' must hold only numbers, in rows of one shape, but holds {what}.")
    return array


def _check_even(rows: Any, name: str) -> None:
    width = len(rows[0])
    for step, row in enumerate(rows):
        found = len(row) if is_sequence(row) else "no list of"
        if found != width:
            raise DemonstrationError(f"row {step} of '{name}' has {found} values, but row 0 has {width}.")
