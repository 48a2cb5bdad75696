"""Matching a file's named columns to the parts of a Dict space, whatever their order."""

from __future__ import annotations

import functools
import re

from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers.fields import OBSERVATIONS, natural_order
from irl_lib.envs.spaces import Space
from irl_lib.errors import DemonstrationError


def in_order_of(space: Space, paths: list[Path]) -> list[Path]:
    """`paths`, with the columns of joined observations in the order of the space's keys, where they name those."""
    if space.kind != "Dict":
        return paths
    order = functools.lru_cache(None)(lambda names: _order(names, space))
    ordered = []
    for path in paths:
        names = path.get("column_names", {})
        path = {key: value for key, value in path.items() if key != "column_names"}
        for field in OBSERVATIONS if names else ():
            with naming(path["source"]):
                columns = order(tuple(names.get(field, names["observations"])))
            if columns and field in path and getattr(path[field], "shape", ())[1:] == (len(columns),):
                path[field] = path[field][:, columns]
        ordered.append(path)
    return ordered


def _words(name: str) -> str:
    return "".join(f"<{word.lower()}>" for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name))


def _leaves(space: Space, prefix: str = "") -> dict[str, Space]:
    if space.kind != "Dict":
        return {prefix: space}
    inner = (_leaves(part, f"{prefix}/{key}".lstrip("/")) for key, part in space.parts.items())
    return {name: leaf for leaves in inner for name, leaf in leaves.items()}


def _order(names: tuple[str, ...], space: Space) -> list[int]:
    """Empty where the names do not say, and the file's order stands."""
    leaves = _leaves(space)
    last_keys = [key.rpartition("/")[2] for key in leaves]
    spellings = {_words(key): key for key in leaves}
    spellings.update({_words(last): key for key, last in zip(leaves, last_keys) if last_keys.count(last) == 1})
    columns: dict[str | None, list[int]] = {}
    for at, words in enumerate(map(_words, names)):
        # In observation.desired_goal the key is the name that ends last, and it is not `goal`.
        found = [(words.rfind(each) + len(each), len(each), key) for each, key in spellings.items() if each in words]
        columns.setdefault(max(found)[2] if found else None, []).append(at)
    missing = [key for key in leaves if key not in columns]
    if len(missing) == 1 and len(leaves) > 1 and None in columns:
        columns[missing.pop()] = columns.pop(None)
    if len(names) != space.size and (missing or None in columns):
        return []  # the shapes will be reported
    start, order = 0, []
    for key, leaf in leaves.items():
        own = columns.get(key, [])
        if missing and own and own != list(range(start, start + leaf.size)) and len(own) == leaf.size:
            raise DemonstrationError(
                f"its parts are in another order than the environment's, {', '.join(leaves)}, and it does not name "
                f"{' and '.join(missing)}. List them in that order: --fields observations=…"
            )
        if not missing and len(own) not in (leaf.size, leaf.low.size):
            raise DemonstrationError(f"its part '{key}' has {len(own)} columns, but the environment's is {leaf}.")
        is_numbered = len({re.sub(r"[0-9]+", "", names[at]) for at in own}) == 1
        order += sorted(own, key=lambda at: natural_order(names[at])) if is_numbered else own
        start += leaf.size
    return [] if missing or None in columns else order
