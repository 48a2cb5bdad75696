"""Reading Minari datasets in any of their three storage formats, without the minari package."""

from __future__ import annotations

import glob
import json
import os
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.readers import arrow, hdf5
from irl_lib.demos.readers.fields import natural_order
from irl_lib.demos.readers.tree import Episodes
from irl_lib.errors import DemonstrationError

_HDF5 = "main_data.hdf5"
_PER_STEP = ("actions", "rewards", "terminations", "truncations")


def locate(dataset_id: str) -> str:
    """The folder of a local dataset, for a name that is no file."""
    root = os.environ.get("MINARI_DATASETS_PATH") or os.path.expanduser(os.path.join("~", ".minari", "datasets"))
    folder = os.path.join(root, dataset_id)
    if is_dataset(folder):
        return folder
    if dataset_id.rpartition("-v")[2].isdigit():
        raise DemonstrationError(f"no such file, and no such Minari dataset in {root}. 'minari download' fetches one.")
    raise DemonstrationError("no such file or folder.")


def _data_folder(folder: str) -> str:
    inner = os.path.join(folder, "data")
    return inner if os.path.isdir(inner) else folder


def is_dataset(folder: str) -> bool:
    return bool(data_files(folder))


def data_files(folder: str) -> list[str]:
    data = glob.escape(_data_folder(folder))
    if glob.glob(os.path.join(data, "metadata.json")) and not glob.glob(os.path.join(data, _HDF5)):
        return sorted(glob.glob(os.path.join(data, "[0-9]*", "part-*")), key=natural_order)
    return glob.glob(os.path.join(data, _HDF5))


@contextmanager
def open_dataset(folder: str) -> Iterator[Episodes]:
    spaces = _spaces(os.path.join(_data_folder(folder), "metadata.json"))
    files = data_files(folder)
    if os.path.basename(files[0]) == _HDF5:
        with hdf5.open_file(files[0]) as groups:
            yield Episodes(_decode_episode(groups[key], spaces) for key in sorted(groups, key=natural_order))
    else:
        by_episode: dict[str, list[str]] = {}
        for filepath in files:
            by_episode.setdefault(os.path.dirname(filepath), []).append(filepath)
        yield Episodes(_decode_episode(_read_arrow(parts), spaces) for parts in by_episode.values())


def _spaces(filepath: str) -> dict[str, Any]:
    # Early versions kept the spaces inside the HDF5 file, whose arrays need no decoding.
    if not os.path.exists(filepath):
        return {}
    with open(filepath, "rb") as file:
        metadata = json.load(file)
    keys = {"observations": "observation_space", "actions": "action_space"}
    return {name: json.loads(metadata[key]) for name, key in keys.items() if key in metadata}


def _read_arrow(filepaths: list[str]) -> dict[str, Any]:
    table = arrow.Table(filepaths)
    columns = {name: arrow.to_numpy(table[name]) for name in ("observations", *_PER_STEP)}
    # The final observation's row is padded in the other columns.
    return {name: nests.take(rows, slice(-1)) if name in _PER_STEP else rows for name, rows in columns.items()}


def _decode_episode(episode: Mapping[str, Any], spaces: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _decode(episode[name], spaces.get(name, {})) for name in ("observations", *_PER_STEP)}
    # The episodes are given, even where a task went on after reaching its goal.
    return {**fields, **{name: np.any(fields[name][-1:]) for name in _PER_STEP[2:]}}


def _decode(rows: Any, space: dict[str, Any]) -> Any:
    """Undo what storage did to the values of a space: Arrow flattens them, and images may be JPEG files."""
    if space.get("type") == "Dict":
        return {key: _decode(rows[key], part) for key, part in space["subspaces"].items()}
    if space.get("type") == "Tuple":
        parts = rows if isinstance(rows, tuple) else [rows[str(index)] for index in range(len(rows))]
        return tuple(map(_decode, parts, space["subspaces"]))
    if space.get("type") != "Box":
        return rows
    if space["dtype"] == "uint8" and len(space["shape"]) > 1 and rows.ndim < 3 and _is_jpeg(rows[0]):
        rows = arrow.decode_frames(rows)
    return rows.reshape(len(rows), *space["shape"])


def _is_jpeg(row: Any) -> bool:
    data = bytes(row)
    return data.startswith(b"\xff\xd8\xff") and data.endswith(b"\xff\xd9")
