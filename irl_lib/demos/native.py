"""Our own .npz: each field's rows end to end, with the number that each episode has."""

from __future__ import annotations

import itertools
import json
import os
import uuid
from typing import Any, Iterable, Iterator, Mapping

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.layouts import check_paths, to_paths
from irl_lib.demos.paths import STEP_FIELDS, Path, is_consecutive
from irl_lib.errors import DemonstrationError

VERSION_KEY = "irl_lib_format"
VERSION = 1


def save_rollouts(filepath: str | os.PathLike[str], paths: Any) -> None:
    """Write paths to a compressed .npz, under exactly this name. A failure leaves an earlier file as it was."""
    arrays = _pack(check_paths(paths))
    target = os.path.realpath(os.path.expanduser(filepath))
    scratch = f"{target}.{uuid.uuid4().hex[:8]}.tmp"
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(scratch, "xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        raise DemonstrationError(f"{os.fspath(filepath)}: cannot write it: {error.strerror}.") from error
    finally:
        if os.path.exists(scratch):
            os.remove(scratch)


def to_groups(paths: Iterable[Path]) -> list[dict[str, Any]]:
    """Checked paths for a checkpoint: the arrays of one file for each run of paths with the same source and shapes."""

    def kind(path: Path) -> tuple[str, list[Any]]:
        return path["source"], [nests.row_shape(path[name]) for name in STEP_FIELDS if name in path]

    return [
        {"source": source, "arrays": {name: np.asarray(value) for name, value in _pack(list(group)).items()}}
        for (source, _), group in itertools.groupby(paths, kind)
    ]


def from_groups(groups: list[dict[str, Any]]) -> list[Path]:
    """The inverse of `to_groups`. The mark keeps a loaded run from comparing them with the simulator again."""
    paths = [path for group in groups for path in to_paths(unpack(group["arrays"]), group["source"])]
    return [{**path, "from_checkpoint": True} for path in paths]


def _pack(paths: list[Path]) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        VERSION_KEY: VERSION,
        "structure": json.dumps(_structure(paths[0]["observations"], itertools.count())),
        "terminated": [path["terminated"] for path in paths],
        "truncated": [path["truncated"] for path in paths],
        "episode_length": [path.get("episode_length", 0) for path in paths],
        "episode_return": [path.get("episode_return", np.nan) for path in paths],
    }
    if any("column_names" in path for path in paths):
        arrays["column_names"] = json.dumps([path.get("column_names", {}) for path in paths])
    for name in STEP_FIELDS:
        columns = [_rows_to_store(path, name) for path in paths]
        arrays[f"{name}_rows"] = [0 if column is None else nests.count_rows(column) for column in columns]
        stored = [column for column in columns if column is not None]
        for column in stored:
            if nests.row_shape(column) != nests.row_shape(stored[0]):
                raise DemonstrationError(
                    f"One file cannot hold {name} of shapes {nests.shape_text(stored[0])} "
                    f"and {nests.shape_text(column)}."
                )
        if stored:
            # map_leaves follows the first path's order of keys, as the structure does.
            joined = nests.concatenate(stored)
            if name == "next_observations":
                joined = nests.map_leaves(lambda _, leaf: leaf, paths[0]["observations"], joined)
            for index, leaf in enumerate(nests.leaves(joined)):
                arrays[name if leaf is joined else f"{name}_{index}"] = leaf
    return arrays


def _rows_to_store(path: Path, name: str) -> Any:
    """The rows of a field that cannot be worked out from the others."""
    if name not in path or (name == "timesteps" and path[name][-1] == len(path[name]) - 1):
        return None
    if name == "next_observations" and is_consecutive(path):
        return nests.take(path[name], slice(-1, None))
    return path[name]


def _structure(nest: Any, numbers: Iterator[int]) -> Any:
    """The nest for JSON, with a number in place of each array. Pairs keep keys that are not text."""
    if isinstance(nest, dict):
        return {"dict": [[key, _structure(part, numbers)] for key, part in nest.items()]}
    if isinstance(nest, tuple):
        return {"tuple": [_structure(part, numbers) for part in nest]}
    return next(numbers)


def _assemble(structure: Any, arrays: Mapping[str, Any], name: str) -> Any:
    if isinstance(structure, int):
        return arrays[f"{name}_{structure}"]
    if "dict" in structure:
        return {key: _assemble(part, arrays, name) for key, part in structure["dict"]}
    return tuple(_assemble(part, arrays, name) for part in structure["tuple"])


def unpack(arrays: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The episodes in the arrays that `save_rollouts` wrote."""
    version = int(arrays[VERSION_KEY])
    if version > VERSION:
        raise DemonstrationError(f"it is in format {version}, and this irl_lib reads up to {VERSION}. Upgrade irl_lib.")
    names = ("terminated", "truncated", "episode_length", "episode_return")
    episodes = [dict(zip(names, values)) for values in zip(*(arrays[name].tolist() for name in names))]
    structure = json.loads(str(arrays["structure"]))
    for name in STEP_FIELDS:
        counts = nests.whole_numbers(arrays[f"{name}_rows"], f"{name}_rows").tolist()
        if not any(counts):
            continue
        column = arrays[name] if name in arrays else _assemble(structure, arrays, name)
        if len(counts) != len(episodes) or any(len(leaf) != sum(counts) for leaf in nests.leaves(column)):
            raise DemonstrationError(f"the arrays are of unequal length: '{name}' does not match '{name}_rows'.")
        for episode, count, end in zip(episodes, counts, itertools.accumulate(counts)):
            if count:
                episode[name] = nests.take(column, slice(end - count, end))
    for episode, own in zip(episodes, json.loads(str(arrays.get("column_names", "[]")))):
        episode["column_names"] = own
    for episode in episodes:
        if not episode["episode_length"]:
            del episode["episode_length"]
        if "next_observations" in episode and nests.count_rows(episode["next_observations"]) == 1:
            later = nests.take(episode["observations"], slice(1, None))
            episode["next_observations"] = nests.concatenate([later, episode["next_observations"]])
    return episodes
