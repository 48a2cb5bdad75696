"""What an object has learned, as a tree of arrays and JSON values, for checkpoints.

A class lists the attributes that change in training as `checkpointed`. A subclass lists only those that it adds.
An attribute may hold arrays, JSON values, a random generator, an object with `checkpointed` or with `get_state` and
`set_state`, or lists and dicts (by text keys) of these. The names are part of the checkpoint's format.
"""

from __future__ import annotations

import collections
import copy
from typing import Any

import numpy as np

from irl_lib.errors import UsageError

_OWN_STATE = "@state"


def _names(value: Any) -> list[str]:
    return [name for base in reversed(type(value).__mro__) for name in vars(base).get("checkpointed", ())]


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "checkpointed") or hasattr(value, "get_state")


def snapshot(value: Any) -> Any:
    """The tree for `value`. It shares its arrays with it."""
    if _is_stateful(value):
        own = {_OWN_STATE: snapshot(value.get_state())} if hasattr(value, "get_state") else {}
        return {**own, **{name: snapshot(getattr(value, name)) for name in _names(value)}}
    if isinstance(value, np.random.Generator):
        return snapshot(value.bit_generator.state)
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: snapshot(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple, collections.deque)):
        return [snapshot(entry) for entry in value]
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind != "O":
        return np.asarray(value) if isinstance(value, np.ndarray) else value.item()
    if value is None or isinstance(value, (str, int, float)):
        return value
    raise UsageError(
        f"A checkpoint cannot hold this {type(value).__name__}. Use arrays, numbers, text, lists and dicts."
    )


def restore(target: Any, tree: Any) -> Any:
    """Put a snapshot into `target`, which was made with the same settings. Returns the value that it stands for.

    An attribute that the snapshot lacks keeps its value, so that a class may add one and still open older files.
    """
    if tree is None:
        return None
    if _is_stateful(target):
        if _OWN_STATE in tree:
            target.set_state(tree[_OWN_STATE])
        for name in _names(target):
            if name in tree:
                setattr(target, name, restore(getattr(target, name), tree[name]))
        return target
    if isinstance(target, np.random.Generator):
        target.bit_generator.state = tree
        return target
    if isinstance(target, dict):
        restored = copy.copy(target)  # a defaultdict or a Counter stays one
        restored.clear()
        restored.update({key: restore(target.get(key), entry) for key, entry in tree.items()})
        return restored
    if isinstance(target, collections.deque):
        return collections.deque(tree, target.maxlen)
    if isinstance(target, (list, tuple)):
        entries = [restore(old, entry) for old, entry in zip([*target, *[None] * len(tree)], tree)]
        return getattr(target, "_make", type(target))(entries)
    return tree
