"""Choosing the reader for a file or a dataset's folder, by what it holds."""

from __future__ import annotations

import bz2
import lzma
import os
import re
import zipfile
import zlib
from contextlib import ExitStack
from typing import Any, Callable

from irl_lib.demos.limits import Allowance, check_size
from irl_lib.demos.paths import naming
from irl_lib.demos.readers import arrow, hdf5, json_text, lerobot, matlab, minari, ml_agents, npz, pickles, zarr_store
from irl_lib.demos.readers.reading import Reading
from irl_lib.errors import DemonstrationError

PICKLES = (".pkl", ".pickle", ".p")
BINARY = (".npz", ".npy", ".h5", ".hdf5", ".arrow", ".parquet")
OTHER_BINARY = (".pt", ".pth", ".joblib", ".jblb", ".mat", ".demo")
_UNPACKERS: dict[tuple[bytes, ...], Callable[[], Any]] = {
    (b"\x1f\x8b", b"x\x01", b"x^", b"x\x9c", b"x\xda"): lambda: zlib.decompressobj(wbits=47),  # gzip or zlib
    (b"BZh",): bz2.BZ2Decompressor,
    (b"\xfd7zXZ", b"]\0\0"): lzma.LZMADecompressor,
}
_OTHER_COMPRESSION = (b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
# How protocols 0 and 1, which have no signature, open a list, a dict or an object.
_PICKLE = re.compile(rb"\x80|\([ld]p[0-9]|[\]}]q[\0\1]|c[a-z_][\w.]*\n[A-Za-z_]\w*\n[pq(]")
_RLDS = (
    "this is TFRecord data, as RLDS keeps it, which is not read. Convert it: open it with tensorflow_datasets' "
    "builder_from_directory, and give its episodes to save_rollouts, as docs/demonstrations.md shows."
)


def is_dataset(folder: str) -> bool:
    """Whether a folder is one dataset, and not a collection of files."""
    return any(reader.is_dataset(folder) for reader in (zarr_store, lerobot, minari, arrow)) or _is_rlds(folder)


def _is_rlds(folder: str) -> bool:
    return os.path.isdir(folder) and any(".tfrecord" in name for name in os.listdir(folder))


def open_tree(source: str, stack: ExitStack, reading: Reading, read_table: Callable[[bytes], Any]) -> Any:
    """The tree in a file or dataset. It may be read from until `stack` closes."""
    if os.path.isdir(source):
        return _open_dataset(source, stack, reading)
    start = _check_file(source)
    suffix = os.path.splitext(source)[1].lower()
    if ".tfrecord" in os.path.basename(source):
        raise DemonstrationError(_RLDS)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _open_zip(source, stack, reading, read_table)
    if start.startswith(b"\x93NUMPY"):
        return npz.read_npy(source)
    if hdf5.SIGNATURE in (start[:8], start[512:]):
        tree = stack.enter_context(hdf5.open_file(source))
        return matlab.with_steps_first(tree) if start.startswith(b"MATLAB") else tree
    if start.startswith(b"MATLAB 5") or (suffix == ".mat" and b"\0" in start):
        return matlab.read(source)
    if start.startswith(arrow.SIGNATURES):
        return arrow.read_files([source])
    if suffix == ".demo":
        return ml_agents.read(_contents(source))
    for signatures, unpacker in _UNPACKERS.items():
        # One of zlib's signatures could also start a table's header.
        if start.startswith(signatures) and not (start.startswith(b"x^") and start.isascii()):
            return _read_contents(_unpacked(_contents(source), unpacker), os.path.splitext(source)[0], read_table)
    if start.startswith(_OTHER_COMPRESSION):
        raise DemonstrationError("the file is compressed with zstd or LZ4. Unpack it first.")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise DemonstrationError("this is a web page, not the data. Download the raw file.")
    return _read_contents(_contents(source), source, read_table)


def _read_contents(data: bytes, name: str, read_table: Callable[[bytes], Any]) -> Any:
    """A pickle, JSON or a table, each of which may have been compressed."""
    suffix = os.path.splitext(name)[1].lower()
    if _PICKLE.match(data) or suffix in PICKLES:
        return pickles.read(data)
    if suffix in (*BINARY, *OTHER_BINARY):
        raise DemonstrationError(f"it does not start as a {suffix} file does, so it is compressed, cut off or damaged.")
    if suffix in json_text.SUFFIXES or (json_text.looks_like(data) and suffix not in (".csv", ".tsv")):
        return json_text.read(data)
    return read_table(data)


def _contents(filepath: str) -> bytes:
    with open(filepath, "rb") as file:
        return file.read()


def _check_file(filepath: str) -> bytes:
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


def _open_dataset(folder: str, stack: ExitStack, reading: Reading) -> Any:
    if zarr_store.is_dataset(folder):
        return stack.enter_context(zarr_store.open_store(folder, reading.note))
    reader: Any = next((reader for reader in (lerobot, minari, arrow) if reader.is_dataset(folder)), None)
    if reader is None:
        raise DemonstrationError(_RLDS)
    for filepath in reader.data_files(folder):
        with naming(os.path.relpath(filepath, folder)):
            _check_file(filepath)
    if reader is minari:
        return stack.enter_context(minari.open_dataset(folder))
    return lerobot.read_dataset(folder, reading) if reader is lerobot else arrow.read_files(arrow.data_files(folder))


def _open_zip(source: str, stack: ExitStack, reading: Reading, read_table: Callable[[bytes], Any]) -> Any:
    archive = stack.enter_context(zipfile.ZipFile(source))
    check_size(sum(info.file_size for info in archive.infolist()), "the archive")
    for name in sorted(archive.namelist(), key=lambda name: name.count("/")):
        folder, _, last = name.rpartition("/")
        if last in zarr_store.MARKERS:
            return stack.enter_context(zarr_store.open_store(source, reading.note, folder))
        if folder and last == "data.pkl":
            return pickles.read_torch(archive, name)
        if name == "xl/workbook.xml":
            raise DemonstrationError("this is an Excel workbook. Save its sheet as CSV.")
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/") and not name.endswith("/")]
    if len(names) == 1 and names[0].lower().endswith((".csv", ".tsv", ".dat", *json_text.SUFFIXES, *PICKLES)):
        return _read_contents(archive.read(names[0]), names[0], read_table)
    return npz.read_npz(archive)


def _unpacked(packed: bytes, make_unpacker: Callable[[], Any]) -> bytes:
    """In pieces, to keep to the limits. joblib's bare zlib has no file object that would do this."""
    allowance, pieces = Allowance(len(packed)), []
    unpacker, position, waiting = make_unpacker(), 0, b""
    while True:
        pieces.append(unpacker.decompress(waiting, 2**24))
        allowance.spend(len(pieces[-1]), "the file")
        waiting = getattr(unpacker, "unconsumed_tail", b"")
        if unpacker.eof:  # a file that was appended to has several streams
            position -= len(unpacker.unused_data)
            if position >= len(packed):
                break
            unpacker, waiting = make_unpacker(), b""
        elif not waiting and not pieces[-1]:
            if position >= len(packed):
                raise DemonstrationError("the compressed file is cut off.")
            waiting = packed[position : position + 2**20]
            position += len(waiting)
    return b"".join(pieces)
