"""Reading NumPy's .npz and .npy, with object arrays going through the checked unpickler."""

from __future__ import annotations

import os
import zipfile
from typing import IO, Any

import numpy as np

from irl_lib.demos import native, nests
from irl_lib.demos.limits import check_size, count_values
from irl_lib.demos.readers.fields import listing
from irl_lib.demos.readers.tree import Episodes, Lazy
from irl_lib.errors import DemonstrationError


def read_npz(archive: zipfile.ZipFile) -> Any:
    members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if archive.namelist() and not members:
        raise DemonstrationError(f"this zip file holds no NumPy arrays, but {listing(archive.namelist())}.")

    def read(key: str) -> Any:
        with archive.open(members[key]) as file:
            return _read_array(file, members[key].file_size, f"'{key}'")

    arrays = Lazy(members, read)
    return Episodes(native.unpack(arrays)) if native.VERSION_KEY in arrays else arrays


def read_npy(filepath: str) -> Any:
    with open(filepath, "rb") as file:
        return _read_array(file, os.path.getsize(filepath), "the array")


def _read_array(file: IO[bytes], file_size: int, name: str) -> Any:
    formats: Any = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    nbytes = count_values(shape) * dtype.itemsize
    check_size(nbytes, name)
    if dtype.hasobject:
        from irl_lib.demos.readers.pickles import load_all

        array = load_all(file.read())[0]
        # np.savez wraps a dict, or None, in an array with no axes.
        return array.item() if isinstance(array, np.ndarray) and array.ndim == 0 else array
    if nbytes > file_size - file.tell():
        raise DemonstrationError(f"{name} is cut off: it declares the shape {shape}, which its data does not fill.")
    file.seek(0)
    return nests.by_column(formats.read_array(file, allow_pickle=False))
