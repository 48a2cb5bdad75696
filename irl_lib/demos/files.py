"""Choosing the reader for each file or folder, by what it holds."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import numpy as np

from irl_lib.demos.fields import FIELDS, natural_order
from irl_lib.demos.layouts import to_paths
from irl_lib.demos.limits import check_size
from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers import arrow, hdf5, minari, npz, pickles, table
from irl_lib.errors import DemonstrationError

_PICKLES = (".pkl", ".pickle", ".p")
_BINARY = (".npz", ".npy", ".h5", ".hdf5", ".arrow", ".parquet")
_SUFFIXES = (*_PICKLES, *_BINARY, ".csv", ".tsv")
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# How protocols 0 and 1, which have no signature, open a list, a dict or an object.
_OLD_PICKLE = re.compile(rb"\([ld]p[0-9]|[\]}]q[\0\1]|c[a-z_][\w.]*\n[A-Za-z_]\w*\n[pq(]")


def read_paths(names: list[str], episode_length: int | None) -> list[Path]:
    """The paths of every file, in order."""
    found: list[tuple[str, Any]] = []
    for source in [source for name in names for source in _expand(name)]:
        with _reading(source), ExitStack() as stack:
            data = _open(source, stack)
            # A bare array waits for the files that hold its actions and rewards.
            is_bare = isinstance(data, np.ndarray) and data.dtype != object
            found.append((source, data if is_bare else to_paths(data, source, episode_length)))
    joined = _join_bare_arrays({source: data for source, data in found if isinstance(data, np.ndarray)})
    paths: list[Path] = []
    for source, data in found:
        if isinstance(data, list):
            paths += data
        elif source in joined:
            files, fields = joined[source]
            with _reading(" and ".join(files)):
                paths += to_paths(fields, source, episode_length)
    return paths


@contextmanager
def _reading(source: str) -> Iterator[None]:
    with naming(source):
        try:
            yield
        except (DemonstrationError, UserWarning):
            raise
        except MemoryError as error:
            raise DemonstrationError("there is not enough memory to load it.") from error
        except (PermissionError, FileNotFoundError) as error:
            raise DemonstrationError(f"cannot open {error.filename or 'it'}: {error.strerror}.") from error
        except Exception as error:
            # zipfile, zlib, h5py, pyarrow and pickle each raise many kinds of error for bad bytes.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:160]
            raise DemonstrationError(f"the file is cut off or damaged ({cause}).") from error


def _expand(name: str) -> list[str]:
    """The files and dataset folders that a name stands for."""
    location = os.path.expanduser(name)
    with _reading(name):
        if not os.path.exists(location):
            return [minari.locate(name)]
        if not os.path.isdir(location) or minari.is_dataset(location) or arrow.is_dataset(location):
            return [location]
        entries = [os.path.join(location, entry) for entry in os.listdir(location) if not entry.startswith(".")]
        files = [entry for entry in entries if entry.lower().endswith(_SUFFIXES) or arrow.is_dataset(entry)]
        if not files:
            raise DemonstrationError(f"this folder is no dataset, and has no files that end in {', '.join(_SUFFIXES)}.")
        return sorted(files, key=natural_order)


def check_file(filepath: str) -> bytes:
    """Refuse a file that no reader should open, and return its first bytes."""
    if not os.path.isfile(filepath):
        raise DemonstrationError("it is not a regular file.")
    check_size(os.path.getsize(filepath), "the file")
    with open(filepath, "rb") as file:
        start = file.read(520)
    if not start:
        raise DemonstrationError("the file is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise DemonstrationError("this is a Git LFS pointer, not the data. Fetch that with 'git lfs pull'.")
    return start


def _open(source: str, stack: ExitStack) -> Any:
    if os.path.isdir(source):
        reader = minari if minari.is_dataset(source) else arrow
        for filepath in reader.data_files(source):
            with naming(os.path.relpath(filepath, source)):
                check_file(filepath)
        return stack.enter_context(minari.open_dataset(source)) if reader is minari else arrow.read_dataset(source)
    start = check_file(source)
    suffix = os.path.splitext(source)[1].lower()
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return stack.enter_context(npz.open_npz(source))
    if start.startswith(b"\x93NUMPY"):
        return npz.read_npy(source)
    if hdf5.SIGNATURE in (start[:8], start[512:]):
        return stack.enter_context(hdf5.open_file(source))
    if start.startswith(arrow.SIGNATURES):
        return arrow.read_files([source])
    if start.startswith(_COMPRESSED):
        raise DemonstrationError("the file is compressed. Unpack it first.")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise DemonstrationError("this is a web page, not the data. Download the raw file.")
    if start.startswith(b"\x80") or _OLD_PICKLE.match(start) or suffix in _PICKLES:
        return pickles.read(source)
    if suffix in _BINARY:
        raise DemonstrationError(f"it does not start as a {suffix} file does, so it is cut off or damaged.")
    return table.read(source, any_header=_role(source)[0] is not None)


def _role(source: str) -> tuple[str | None, tuple[str, ...]]:
    """The field that a file's name gives it, and the rest of the name: run1_actions.csv holds the actions of run1."""
    folder, name = os.path.split(os.path.abspath(source))
    words = re.findall(r"[a-z]+|[0-9]+", os.path.splitext(name)[0].lower())
    for width in (2, 1):
        for index in range(len(words) - width + 1):
            name = "_".join(words[index : index + width])
            if name in FIELDS and name not in ("episode", "timesteps"):  # as in episode_3.csv
                return FIELDS[name], (folder, *words[:index], *words[index + width :])
    return None, (folder, *words)


def _join_bare_arrays(arrays: dict[str, np.ndarray]) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """For each file of observations, the files that belong with it, and their arrays by field."""
    roles = {source: _role(source) for source in arrays}
    joined = {
        source: ([source], {"observations": arrays[source]})
        for source, (field, _) in roles.items()
        if field in (None, "observations")
    }
    for source, (field, rest) in roles.items():
        if source in joined:
            continue
        owners = [owner for owner in joined if roles[owner][1] == rest] or list(joined)
        if len(owners) != 1 or field in joined[owners[0]][1]:
            raise DemonstrationError(
                f"{source}: by its name it holds only {field}. Give the file of observations too, named alike, "
                "as in run1_observations.csv and run1_actions.csv."
            )
        files, fields = joined[owners[0]]
        files.append(source)
        fields[str(field)] = arrays[source]
    return joined
