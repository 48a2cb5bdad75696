"""A whole run in one .npz: a tree of JSON values whose arrays lie beside it."""

from __future__ import annotations

import os
import pathlib
import warnings
from typing import Any, Iterator

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.files import DamagedFile, read_archive, reading, replacing, write_archive
from irl_lib.runs.folder import CHECKPOINT, PREVIOUS_CHECKPOINT, has_config, saved_steps, steps_reached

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

    def without_arrays(tree: Any) -> Any:
        if isinstance(tree, np.ndarray):
            arrays[str(len(arrays))] = tree
            return {_ARRAY: str(len(arrays) - 1)}
        if isinstance(tree, dict):
            return {key: without_arrays(branch) for key, branch in tree.items()}
        return [without_arrays(branch) for branch in tree] if isinstance(tree, list) else tree

    header = {**content, "state": without_arrays(content["state"]), "demos": without_arrays(content["demos"])}
    with replacing(folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT if keep_previous else None) as file:
        write_archive(file, header, arrays)


def read_checkpoint(run: PathLike) -> dict[str, Any]:
    """The newest whole checkpoint of a folder, or the one in a file."""
    path = pathlib.Path(run).expanduser()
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
    warnings.warn(f"{cause} Going on from {PREVIOUS_CHECKPOINT} at {steps:,} steps{back}.", stacklevel=3)
    return content


def steps_of(content: dict[str, Any]) -> int:
    """The steps that a checkpoint's run had taken."""
    return content["state"]["algo"]["total_timesteps"]


def _read(run: PathLike) -> dict[str, Any]:
    def with_arrays(tree: Any) -> Any:
        if isinstance(tree, dict):
            return arrays[tree[_ARRAY]] if _ARRAY in tree else {key: with_arrays(tree[key]) for key in tree}
        return [with_arrays(branch) for branch in tree] if isinstance(tree, list) else tree

    with reading(run, CHECKPOINT) as path:
        header, arrays = read_archive(path)
        return {**header, "state": with_arrays(header["state"]), "demos": with_arrays(header["demos"])}
