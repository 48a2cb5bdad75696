"""Columns of values: an array with a row per step, or a dict or tuple of such columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from irl_lib.demos.limits import check_depth, check_size, count_values
from irl_lib.errors import DemonstrationError


class Joined(dict):
    """The parts of one observation or action, to be laid side by side once it is known which axis counts steps."""


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    """Apply `function` to the matching leaves of nests that share a structure."""
    first = nests[0]
    if isinstance(first, dict):
        return _like(first, {key: map_leaves(function, *(nest[key] for nest in nests)) for key in first})
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*nests))
    return function(*nests)


def _like(model: Any, parts: dict[Any, Any]) -> dict[Any, Any]:
    return Joined(parts) if isinstance(model, Joined) else parts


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


def by_column(array: Any) -> Any:
    """A structured array as a dict of plain ones."""
    names = getattr(getattr(array, "dtype", None), "names", None)
    return {name: by_column(array[name]) for name in names} if names else array


def as_nest(value: Any, steps: int | None = None, depth: int = 0) -> Any:
    """Bring dicts and tuples to the outside, so that a list of dicts becomes a dict of lists.

    `steps`, if known, tells a tuple of rows, as `zip(*steps)` makes, from the parts of a Tuple space.
    """
    check_depth(depth)
    value = unwrap(value)
    if isinstance(value, Mapping):
        if not len(value):
            raise DemonstrationError("the observations are an empty dict.")
        return _like(value, {key: as_nest(value[key], steps, depth + 1) for key in value})
    if isinstance(value, tuple):
        if _holds_parts(value, steps):
            return tuple(as_nest(part, steps, depth + 1) for part in value)
        value = list(value)
    if not (isinstance(value, list) and value):
        return value
    if isinstance(value[0], tuple) and _are_tuples_of_rows(value):
        value = [list(episode) for episode in value]
    if isinstance(value[0], list) and value[0] and _is_composite(value[0][0]):
        value = [as_nest(list(episode), None, depth + 1) for episode in value]
    first = value[0]
    if not _is_composite(first):
        return value
    if isinstance(first, Mapping):
        if all(isinstance(row, Mapping) and row.keys() == first.keys() for row in value):
            return as_nest({key: [row[key] for row in value] for key in first}, None, depth)
    elif all(isinstance(row, tuple) and len(row) == len(first) for row in value):
        return tuple(as_nest(list(part), None, depth + 1) for part in zip(*value))
    raise DemonstrationError("the observations do not all have the same parts.")


def _are_tuples_of_rows(items: list[Any]) -> bool:
    """The values of a Tuple space have few parts, and always as many."""
    if not all(isinstance(item, tuple) for item in items) or not _is_composite(items[0]):
        return False
    return len({leading_shape(row) for row in items[0]}) == 1 and (len(items[0]) > 8 or len(set(map(len, items))) > 1)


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
        check_depth(len(shape))
        if not len(value):
            return tuple(shape)
        value = value[0]
    return (*shape, *getattr(value, "shape", ()))


def first_item(value: Any) -> Any:
    """What lies at the bottom of nested lists: an array, a dict or a single value."""
    for _ in leading_shape(value):
        if not is_sequence(value) or not len(value) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
            break
        value = value[0]
    return value


def is_text(value: Any) -> bool:
    item = first_item(value)
    return isinstance(item, (str, bytes)) or (isinstance(item, np.ndarray) and item.dtype.kind in "SU")


def shape_of(value: Any) -> tuple[int, ...]:
    """The leading shape. For a dict it is that of the part with the fewest axes, text and None aside."""
    if not isinstance(value, Mapping):
        return leading_shape(value)
    parts = [part for part in leaves(as_nest(value)) if part is not None and not is_text(part)]
    return min(map(leading_shape, parts), key=len, default=())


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
        raise DemonstrationError(
            f"'{name}' does not hold plain numbers. It needs rows of only numbers, but holds {what}."
        )
    return array


def whole_numbers(value: Any, name: str) -> np.ndarray:
    array = as_numbers(value, name).reshape(-1)
    in_range = not len(array) or 0 <= array.min() <= array.max() < 2.0**53
    if not in_range or (array.dtype.kind == "f" and (array % 1).any()):
        raise DemonstrationError(f"'{name}' must hold whole numbers from 0 up.")
    return array.astype(np.int64, copy=False)


def as_discrete(array: np.ndarray) -> np.ndarray:
    """A table stores everything as floats, but one column of whole numbers holds discrete values."""
    whole = array.dtype.kind == "f" and array.shape[-1] == 1 and (abs(array) < 2**31).all() and not (array % 1).any()
    return array.astype(np.int64) if whole else array


def _check_even(rows: Any, name: str) -> None:
    width = len(rows[0])
    for step, row in enumerate(rows):
        found = len(row) if is_sequence(row) else "no list of"
        if found != width:
            raise DemonstrationError(f"row {step} of '{name}' has {found} values, but row 0 has {width}.")
