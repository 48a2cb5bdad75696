"""Reading zarr, from a folder or a zip file, through the zarr package."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager
from typing import Any, Callable, Iterator

import numpy as np

from irl_lib.demos.limits import Allowance, check_depth, count_values
from irl_lib.demos.readers.fields import FLAGS, OBSERVATIONS, field_in
from irl_lib.demos.readers.tree import Lazy
from irl_lib.errors import DemonstrationError

MARKERS = (".zgroup", ".zarray", "zarr.json")
# A file names its own codecs, and numcodecs has one that unpickles.
_CODECS = {"blosc", "zlib", "gzip", "bz2", "lzma", "zstd", "lz4", "delta", "shuffle", "packbits", "astype"}
_CODECS |= {"quantize", "fixedscaleoffset", "bitround", "crc32", "crc32c", "adler32", "fletcher32"}


def is_dataset(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in MARKERS)


@contextmanager
def open_store(location: str, note: Callable[[str], None], inner: str = "") -> Iterator[Any]:
    """The tree of a folder, or of a zip file whose root group is at `inner`."""
    try:
        import zarr
    except ImportError as error:
        raise DemonstrationError("reading it needs zarr: pip install 'irl_lib[zarr]'") from error
    if os.path.isdir(location):
        size = sum(os.path.getsize(os.path.join(home, name)) for home, _, names in os.walk(location) for name in names)
        # Given a name alone, zarr would take some for addresses.
        local = getattr(zarr.storage, "LocalStore" if hasattr(zarr.storage, "LocalStore") else "DirectoryStore")
        yield _read(zarr.open(store=local(location), mode="r"), Allowance(size), note, 0)
    else:
        with closing(zarr.storage.ZipStore(location, mode="r")) as store:
            yield _read(zarr.open(store=store, mode="r", path=inner), Allowance(os.path.getsize(location)), note, 0)


def _read(item: Any, allowance: Allowance, note: Callable[[str], None], depth: int) -> Any:
    check_depth(depth)
    if not hasattr(item, "shape"):
        return Lazy(sorted(item.keys()), lambda key: _read(item[key], allowance, note, depth + 1))
    if item.dtype.kind not in "biuf":
        return np.broadcast_to("text", item.shape)  # never used, so never decoded
    metadata = getattr(item, "metadata", item)
    for codec in (getattr(metadata, "compressor", None), *(getattr(metadata, "filters", None) or ())):
        if codec is not None and codec.codec_id not in _CODECS and not codec.codec_id.startswith("imagecodecs_"):
            raise DemonstrationError(
                f"{item.name!r} needs the codec {codec.codec_id!r}, which is not on the allow-list."
            )
    allowance.spend(count_values(item.shape) * item.dtype.itemsize, f"{item.name!r}, of shape {item.shape},")
    values = np.asarray(item[...])
    if item.nchunks_initialized < item.nchunks and values.ndim:
        _check_missing_chunks(item, values, note)
    return values


def _check_missing_chunks(item: Any, values: np.ndarray, note: Callable[[str], None]) -> None:
    """zarr fills in a chunk that is lost. It also leaves out one that would be all fill, as with sparse flags."""
    is_fill = (values == (item.fill_value or 0)) | (values != values)
    stored = item.nchunks_initialized / item.nchunks
    if 1 - is_fill.mean() < stored / 2 or (not stored and field_in(item.name)[0] not in (*OBSERVATIONS, "actions")):
        return
    text = f"{item.name!r} lacks {item.nchunks - item.nchunks_initialized:,} of its {item.nchunks:,} chunks"
    # A buffer that was never filled lacks its last chunks, and a still arm may have no actions for a while.
    used = np.flatnonzero(~is_fill.reshape(len(values), -1).all(axis=1))
    last_chunk = -(-(used.max(initial=-1) + 1) // item.chunks[0])
    is_only_the_end = item.nchunks_initialized >= last_chunk * item.nchunks // -(-len(values) // item.chunks[0])
    if not is_only_the_end and field_in(item.name)[0] not in ("actions", "rewards", *FLAGS):
        raise DemonstrationError(f"{text}, which would be read as {item.fill_value or 0}. Copy the store again.")
    note(f"{text}, which are read as {item.fill_value or 0}. If they are lost, copy the store again.")
