"""Reading zarr, from a folder or a zip file, through the zarr package."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager
from typing import Any, Iterator

import numpy as np

from irl_lib.demos.limits import Allowance, check_depth, count_values
from irl_lib.demos.readers.tree import Lazy
from irl_lib.errors import DemonstrationError

MARKERS = (".zgroup", ".zarray", "zarr.json")
# A file names its own codecs, and numcodecs has one that unpickles.
_CODECS = {"blosc", "zlib", "gzip", "bz2", "lzma", "zstd", "lz4", "delta", "shuffle", "packbits", "astype"}
_CODECS |= {"quantize", "fixedscaleoffset", "bitround", "crc32", "crc32c", "adler32", "fletcher32"}


def is_dataset(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in MARKERS)


@contextmanager
def open_store(location: str, inner: str = "") -> Iterator[Any]:
    """The tree of a folder, or of a zip file whose root group is at `inner`."""
    try:
        import zarr
    except ImportError as error:
        raise DemonstrationError("reading it needs zarr: pip install 'irl_lib[zarr]'") from error
    if os.path.isdir(location):
        size = sum(os.path.getsize(os.path.join(home, name)) for home, _, names in os.walk(location) for name in names)
        # Given a name alone, zarr would take some for addresses.
        local = getattr(zarr.storage, "LocalStore" if hasattr(zarr.storage, "LocalStore") else "DirectoryStore")
        yield _read(zarr.open(store=local(location), mode="r"), Allowance(size), 0)
    else:
        with closing(zarr.storage.ZipStore(location, mode="r")) as store:
            yield _read(zarr.open(store=store, mode="r", path=inner), Allowance(os.path.getsize(location)), 0)


def _read(item: Any, allowance: Allowance, depth: int) -> Any:
    check_depth(depth)
    if not hasattr(item, "shape"):
        return Lazy(sorted(item.keys()), lambda key: _read(item[key], allowance, depth + 1))
    if item.dtype.kind not in "biuf":
        return np.broadcast_to("text", item.shape)  # never used, so never decoded
    metadata = getattr(item, "metadata", item)
    for codec in (getattr(metadata, "compressor", None), *(getattr(metadata, "filters", None) or ())):
        if codec is not None and codec.codec_id not in _CODECS and not codec.codec_id.startswith("imagecodecs_"):
            raise DemonstrationError(
                f"{item.name!r} needs the codec {codec.codec_id!r}, which is not on the allow-list."
            )
    allowance.spend(count_values(item.shape) * item.dtype.itemsize, f"{item.name!r}, of shape {item.shape},")
    return np.asarray(item[...])
