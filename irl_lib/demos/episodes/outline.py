"""A file's tree with its shapes, and a guess at `fields`, for a user whose layout is not known."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from typing import Any, Iterator, NamedTuple

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes import records
from irl_lib.demos.limits import LimitError, check_depth
from irl_lib.demos.readers import columns
from irl_lib.demos.readers.fields import without_number
from irl_lib.demos.readers.tree import Episodes
from irl_lib.errors import DemonstrationError

_MAX_LINES = 200
_EACH = "each episode, such as the first"
# Parts of keys, in the order in which they are tried.
_HINTS = {
    "": r"(^|/)(infos?|meta(data)?)/|next(?!\.)|prime",
    "episode_ids": r"(episode|trial|traj|run|demo)[a-z]*[_ ]?(id|index|no|number|nr)?$",
    "rewards": r"rew|score|(^|/)r$",
    "actions": r"(?<![a-z])(act|acs?(?![a-z]))|command|cmd|control|ctrl|torque|(^|/)[au]_?[0-9]*$",
    "done": r"done|termin|finish|(?<![a-z])(end|last)",
}


class Outline(NamedTuple):
    """`lines` draw the tree, after the file's name, and `fields` are NAME=SOURCE texts to start from."""

    lines: list[str]
    fields: list[str]


def outline(tree: Any) -> Outline:
    lines: list[str] = []
    arrays: dict[str, tuple[int, ...]] = {}
    if isinstance(tree, Episodes):
        tree = {_EACH: next(iter(tree.items))}
    _walk(tree, "", "", 0, lines, arrays)
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = ["and more"]
    if records.is_bare(tree):
        width = nests.leading_shape(tree)[-1]
        return Outline(
            lines, suggest_for_array(tree) or [f"observations=0:{width - 1}", f"actions={width - 1}"][: 2 * (width > 1)]
        )
    return Outline(lines, _suggest(arrays))


def _walk(
    node: Any,
    name: str,
    path: str,
    depth: int,
    lines: list[str],
    arrays: dict[str, Any],
    rows: tuple[int, ...] = (),
    is_field: bool = False,
) -> None:
    """`path` is how `fields` names the node, and `rows` the length of the list of records that it lies in."""
    check_depth(depth)
    node, indent = nests.unwrap(node), "  " * depth
    if len(lines) > _MAX_LINES:
        return
    if isinstance(node, Mapping) or records.is_record(node):
        lines.append(f"{indent}{name}")
        entries = list(_entries(node, path))
        for key, label, inner in entries:
            child = _child(node, key)
            # A list with nothing as long beside it holds whole episodes, and paths start inside one.
            others = (_child(node, other) for other, _, _ in entries if other != key)
            is_field = isinstance(child, (list, tuple)) and any(
                nests.is_sequence(other) and abs(len(other) - len(child)) < 2 and not nests.is_text(other)
                for other in others
            )
            is_field = is_field and not re.search(r"train|test|val", str(key))
            _walk(child, label, inner, depth + 1, lines, arrays, rows, is_field)
    elif isinstance(node, (list, tuple)) and node and not records.is_bare(node) and not nests.is_text(node):
        name = f"{name}: a list of {len(node):,}, each like this"
        path, rows = (path, (*rows, len(node))) if is_field else ("", (len(node),))
        _walk(node[len(node) > 2], name, path, depth, lines, arrays, rows, is_field)
    else:
        shape, item = nests.leading_shape(node), nests.first_item(node)
        kind = "text" if nests.is_text(node) else getattr(item, "dtype", type(item).__name__)
        lines.append(f"{indent}{name}: {kind}{f' {shape}' if shape else ''}")
        if kind != "text" and item is not None:
            arrays[path] = (*rows, *shape)


def _entries(node: Any, path: str) -> Iterator[tuple[Any, str, str]]:
    """The keys to show, each with its label and its path. One of the keys that number episodes stands for all."""
    alike = collections.defaultdict(list)
    for key in node if isinstance(node, Mapping) else range(len(node)):
        alike[re.sub(r"[0-9]+", "0", str(key)) if isinstance(node, Mapping) else key].append(key)
    ranks = [len(nests.leading_shape(_child(node, keys[0]))) for keys in alike.values() if len(keys) > 1]
    # As in x_0, u_0, x_1, u_1. Single columns are numbered too, and so are the arrays of np.savez(file, a, b).
    has_suffixes = len(ranks) > 1 and max(ranks) > 1
    for keys in alike.values():
        is_group = len(keys) > 1 and isinstance(nests.first_item(_child(node, keys[0])), Mapping)
        if is_group or (len(keys) > 1 and has_suffixes):
            yield (
                keys[0],
                f"{keys[0]} (and {len(keys) - 1:,} more like it)",
                "" if is_group else without_number(keys[0])[1],
            )
        else:
            yield from ((key, str(key), "" if key == _EACH else f"{path}/{key}".lstrip("/")) for key in keys)


def _child(node: Any, key: Any) -> Any:
    try:
        return nests.unwrap(node[key])
    except LimitError:
        raise
    except DemonstrationError:
        return None


def _suggest(arrays: dict[str, tuple[int, ...]]) -> list[str]:
    """Guess by their names what the arrays with the most common number of rows hold."""
    counts = collections.Counter(shape[0] for shape in arrays.values() if shape)
    rows = max(counts, key=lambda count: (counts[count] + counts[count + 1], count), default=0)
    found = collections.defaultdict(list)
    for path, shape in arrays.items():
        if shape and shape[0] - rows in (0, 1) and not columns.is_bookkeeping(path.rpartition("/")[2]):
            hint = next(
                (field for field, pattern in _HINTS.items() if re.search(pattern, path.lower())), "observations"
            )
            found[hint].append(path)
    named = [path for path in found["observations"] if re.search(r"obs|state", path.lower())]
    found["observations"] = named or found["observations"]
    if not found["actions"] and len(found["observations"]) > 1:
        found["actions"].append(found["observations"].pop())
    return [
        f"{field}={','.join(found[field][: None if field in ('observations', 'actions') else 1])}"
        for field in ("observations", "actions", "rewards", "done", "episode_ids")
        if found[field]
    ]


def suggest_for_array(value: Any) -> list[str]:
    """The fields of a bare array whose last columns, unlike its first, hold only whole numbers."""
    shape = nests.leading_shape(value)
    if not 2 <= len(shape) <= 3 or nests.is_text(value):
        return []
    rows = np.asarray(value[0] if len(shape) == 3 else value[:1000], np.float64)
    fractional = np.flatnonzero((rows % 1 != 0).any(axis=0))
    first = fractional[-1] + 1 if len(fractional) and len(rows) >= 20 else shape[-1]
    others = [f"{name}={column}" for name, column in zip(("actions", "rewards", "done"), range(first, shape[-1]))]
    return [f"observations=0:{first}", *others] if others else []
