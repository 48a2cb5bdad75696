"""A whole run as a tree of JSON values and arrays. The demonstrations never change, so they are stored apart."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pathlib
import warnings
from typing import Any, Iterator

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.files import DamagedFile, read_archive, reading, replacing, write_archive
from irl_lib.runs.folder import (
    CHECKPOINT,
    CHECKPOINT_DEMOS,
    PREVIOUS_CHECKPOINT,
    has_config,
    saved_steps,
    steps_reached,
)
from irl_lib.runs.migration import migrate

_ARRAY = "@array"


def leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a tree, with its path."""
    if isinstance(tree, (dict, list)):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, f"{name}/{key}")
    else:
        yield name, tree


def write_checkpoint(folder: pathlib.Path, content: dict[str, Any], keep_previous: bool) -> None:
    """Replace the folder's checkpoint, which may be kept as the previous one. If cut short, it leaves a whole one."""
    arrays: dict[str, np.ndarray] = {}
    demos = content["demos"] and _write_demos(folder / CHECKPOINT_DEMOS, content["demos"])
    header = {**content, "state": _without_arrays(content["state"], arrays), "demos": demos}
    with replacing(folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT if keep_previous else None) as file:
        write_archive(file, header, arrays)


def _write_demos(path: pathlib.Path, demos: list[Any]) -> str:
    """Write them unless the file has them whole already. Returns the digest by which a checkpoint names them."""
    hashed = hashlib.sha256()
    for _, value in leaves(demos):
        hashed.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    digest = hashed.hexdigest()
    with contextlib.suppress(UsageError), reading(path, CHECKPOINT_DEMOS):
        if read_archive(path, header_only=True)[0]["digest"] == digest:
            return digest
    arrays: dict[str, np.ndarray] = {}
    header = {"digest": digest, "demos": _without_arrays(demos, arrays)}
    with replacing(path) as file:
        write_archive(file, header, arrays)
    return digest


def _without_arrays(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The tree with a reference in the place of each array, which is added to `arrays`."""
    if isinstance(tree, np.ndarray):
        arrays[str(len(arrays))] = tree
        return {_ARRAY: str(len(arrays) - 1)}
    if isinstance(tree, dict):
        return {key: _without_arrays(branch, arrays) for key, branch in tree.items()}
    return [_without_arrays(branch, arrays) for branch in tree] if isinstance(tree, list) else tree


def _with_arrays(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(tree, dict):
        return arrays[tree[_ARRAY]] if _ARRAY in tree else {key: _with_arrays(tree[key], arrays) for key in tree}
    return [_with_arrays(branch, arrays) for branch in tree] if isinstance(tree, list) else tree


def read_checkpoint(run: PathLike) -> dict[str, Any]:
    """The newest whole checkpoint of a folder, or the one in a file, in today's format and with its demonstrations."""
    path = pathlib.Path(run).expanduser()
    content = _newest(run, path)
    if isinstance(content["demos"], str):
        content["demos"] = _read_demos(path if path.is_dir() else path.parent, content["demos"])
    return content


def _read_demos(folder: pathlib.Path, digest: str) -> list[Any]:
    if not os.path.exists(folder / CHECKPOINT_DEMOS):
        raise UsageError(f"{folder} has no {CHECKPOINT_DEMOS}, which holds its checkpoint's demonstrations.")
    with reading(folder, CHECKPOINT_DEMOS) as path:
        header, arrays = read_archive(path)
        if header["digest"] != digest:
            raise UsageError(f"{path} holds other demonstrations than those of the checkpoint beside it.")
        return _with_arrays(header["demos"], arrays)


def _newest(run: PathLike, path: pathlib.Path) -> dict[str, Any]:
    found = [path / name for name in (CHECKPOINT, PREVIOUS_CHECKPOINT) if os.path.exists(path / name)]
    if not found and has_config(path):
        raise UsageError(
            f"{run} has no {CHECKPOINT}, so it cannot go on. Its policy needs none (eval, load_policy), "
            "and --config starts a new run with its settings."
        )
    try:
        content = _read(found[0] if found else run)
        if not found or found[0].name == CHECKPOINT:
            return content
        cause = f"{path / CHECKPOINT} is missing."
        saved = saved_steps(path)
        if (steps_reached(path) if saved is None else saved) <= steps_of(content):
            return content  # the run was killed between its two renamings
    except DamagedFile as error:
        if len(found) < 2:
            raise
        try:
            content, cause = _read(found[1]), str(error)
        except DamagedFile:
            raise DamagedFile(f"{error} {PREVIOUS_CHECKPOINT} is damaged too.") from error
    steps, reached = steps_of(content), steps_reached(path)
    back = f", which is {reached - steps:,} steps back" if reached > steps else ""
    warnings.warn(f"{cause} Going on from {PREVIOUS_CHECKPOINT} at {steps:,} steps{back}.", stacklevel=4)
    return content


def steps_of(content: dict[str, Any]) -> int:
    """The steps that a checkpoint's run had taken."""
    return content["state"]["algo"]["total_timesteps"]


def _read(run: PathLike) -> dict[str, Any]:
    with reading(run, CHECKPOINT) as path:
        header, arrays = read_archive(path)
        return migrate({**header, **{part: _with_arrays(header[part], arrays) for part in ("state", "demos")}})
