"""What an object has learned, as a tree of arrays and JSON values, for checkpoints.

A class lists the attributes that change in training as `checkpointed`. A subclass lists only those that it adds.
An attribute may hold arrays, JSON values, a random generator, an object with `checkpointed` or with `get_state` and
`set_state`, or lists and dicts (by text keys) of these.

Each is stored under a key, which is part of the checkpoint's format: its name without leading underscores. An attribute
that is renamed keeps its key with an entry such as "_optimizer as adam". Other changes need `runs/migration.py`.
"""

from __future__ import annotations

import collections
import copy
from typing import Any

import numpy as np

from irl_lib.errors import UsageError

_OWN_STATE = "@state"


def stored_keys(value: Any) -> dict[str, str]:
    """The key of each attribute in `checkpointed`. Beside a subclass's `rng`, a base's `_rng` keeps its underscore."""
    entries = [entry for base in reversed(type(value).__mro__) for entry in vars(base).get("checkpointed", ())]
    wanted = {name: key or name.lstrip("_") for name, _, key in (entry.partition(" as ") for entry in entries)}
    keys = list(wanted.values())
    return {name: key if keys.count(key) == 1 else name for name, key in wanted.items()}


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "checkpointed") or hasattr(value, "get_state")


def snapshot(value: Any) -> Any:
    """The tree for `value`. It shares its arrays with it."""
    if _is_stateful(value):
        own = {_OWN_STATE: snapshot(value.get_state())} if hasattr(value, "get_state") else {}
        return {**own, **{key: snapshot(getattr(value, name)) for name, key in stored_keys(value).items()}}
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
        for name, key in stored_keys(target).items():
            # A migration cannot tell a user's own objects from dicts, so it leaves their attributes' names as keys.
            found = key if key in tree else name
            if found in tree:
                setattr(target, name, restore(getattr(target, name), tree[found]))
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
