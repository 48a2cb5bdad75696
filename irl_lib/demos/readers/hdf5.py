"""Reading HDF5 files as nested mappings of arrays."""

from __future__ import annotations

import functools
import os
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.limits import Allowance, check_depth, count_values
from irl_lib.demos.readers.tree import Lazy
from irl_lib.errors import DemonstrationError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def open_file(filepath: str) -> Iterator[Mapping[str, Any]]:
    """The file's groups as mappings, whose datasets are read only when they are asked for."""
    import h5py

    with h5py.File(filepath, "r") as file:
        yield _read(file, Allowance(os.path.getsize(filepath)), 0)


@functools.lru_cache(maxsize=1)
def _plain_types() -> list[Any]:
    import h5py

    numbers = [order + code for order in "<>" for code in "fdqibBhHIQe"]
    # Minari keeps JPEG frames as runs of bytes, and PyTables keeps booleans as bit fields.
    dtypes = ["bool", *numbers, h5py.vlen_dtype("uint8")]
    return [*(h5py.h5t.py_create(dtype, logical=True) for dtype in dtypes), h5py.h5t.STD_B8LE]


def _is_plain(kind: Any) -> bool:
    """Older h5py crashes while turning a damaged type into a dtype, so types are compared before that."""
    import h5py

    if isinstance(kind, h5py.h5t.TypeCompoundID):
        return all(_is_plain(kind.get_member_type(index)) for index in range(kind.get_nmembers()))
    return _is_plain(kind.get_super()) if isinstance(kind, h5py.h5t.TypeArrayID) else kind in _plain_types()


def _member(group: Any, key: str) -> Any:
    import h5py

    if isinstance(group.get(key, getlink=True), h5py.ExternalLink):
        raise DemonstrationError(f"'{key}' is a link to another file, which is not followed.")
    return group[key]


def _is_struct_field(item: Any) -> bool:
    """In MATLAB's array of structs, each field is a list of references, which unlike a cell has no class."""
    import h5py

    is_list = isinstance(item, h5py.Dataset) and item.id.get_type() == h5py.h5t.STD_REF_OBJ
    return bool(is_list and item.file.userblock_size and "MATLAB_class" not in item.attrs)


def _read(item: Any, allowance: Allowance, depth: int) -> Any:
    import h5py

    check_depth(depth)
    if isinstance(item, h5py.Group):
        keys = [key for key in item if key != "#refs#"]  # where MATLAB keeps the contents of its cells
        group = Lazy(keys, lambda key: _read(_member(item, key), allowance, depth + 1))
        if item.attrs.get("MATLAB_class") == b"struct" and any(_is_struct_field(_member(item, key)) for key in keys):
            return [dict(zip(keys, values)) for values in zip(*group.values())]
        # Minari's way to store a Tuple space.
        positions = [f"_index_{index}" for index in range(len(group))]
        return tuple(group[name] for name in positions) if positions and set(positions) == set(group) else group
    if item.is_virtual or item.external:
        raise DemonstrationError(f"{item.name!r} is stored in another file, which is not opened.")
    kind = item.id.get_type()
    is_matlab = item.file.userblock_size and "MATLAB_class" in item.attrs
    if isinstance(kind, h5py.h5t.TypeStringID) or (is_matlab and item.attrs["MATLAB_class"] == b"char"):
        return np.broadcast_to("text", item.shape)  # never used, so never read
    if is_matlab and "MATLAB_empty" in item.attrs:
        return np.zeros(0)  # it stores its shape in place of values
    is_cell = (is_matlab and kind == h5py.h5t.STD_REF_OBJ) or _is_struct_field(item)
    if not (is_cell or _is_plain(kind)):
        raise DemonstrationError(f"{item.name!r} does not hold plain numbers, or is damaged.")
    allowance.spend(count_values(item.shape) * item.dtype.itemsize, f"{item.name!r}, of shape {item.shape},")
    if is_cell:
        return [_read(item.file[reference], allowance, depth + 1) for reference in item[()].flat]
    # MATLAB writes its axes in reverse.
    return np.squeeze(item[()].T) if is_matlab else nests.by_column(item[()])
