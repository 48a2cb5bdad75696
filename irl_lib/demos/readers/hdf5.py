"""Reading HDF5 files as nested mappings of arrays."""

from __future__ import annotations

import functools
import os
from contextlib import contextmanager
from typing import Any, Iterator, Mapping

from irl_lib.demos.fields import find_fields
from irl_lib.demos.limits import check_size, count_values
from irl_lib.errors import DemonstrationError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def open_file(filepath: str) -> Iterator[Mapping[str, Any]]:
    import h5py

    with h5py.File(filepath, "r") as file:
        yield _Group(file, _Allowance(os.path.getsize(filepath)))


@functools.lru_cache(maxsize=1)
def _plain_types() -> list[Any]:
    import h5py

    numbers = [order + code for order in "<>" for code in "fdqibBhHIQe"]
    # Minari keeps JPEG frames as runs of bytes, and PyTables keeps booleans as bit fields.
    dtypes = ["bool", *numbers, h5py.vlen_dtype("uint8")]
    return [*(h5py.h5t.py_create(dtype, logical=True) for dtype in dtypes), h5py.h5t.STD_B8LE]


class _Allowance:
    """The bytes read from one file. HDF5 fills in whatever a dataset declares and does not store."""

    def __init__(self, file_size: int) -> None:
        # Deflate shrinks data 1,032 times at most. The rest is room for arrays of flags that were never written.
        self._plausible = 2000 * file_size + 2**26
        self._spent = 0

    def spend(self, dataset: Any) -> None:
        self._spent += count_values(dataset.shape) * dataset.dtype.itemsize
        check_size(self._spent, repr(dataset.name))
        if self._spent > self._plausible:
            raise DemonstrationError(f"{dataset.name!r} declares the shape {dataset.shape}, more than the file holds.")


class _Group(Mapping[str, Any]):
    """A group whose datasets are read only when they are asked for."""

    def __init__(self, group: Any, allowance: _Allowance) -> None:
        self._group = group
        self._allowance = allowance
        self._keys = list(group)

    def __getitem__(self, key: str) -> Any:
        import h5py

        if isinstance(self._group.get(key, getlink=True), h5py.ExternalLink):
            raise DemonstrationError(f"'{key}' is a link to another file, which is not followed.")
        item = self._group[key]
        if isinstance(item, h5py.Group):
            group = _Group(item, self._allowance)
            # Minari's way to store a Tuple space.
            positions = [f"_index_{index}" for index in range(len(group))]
            if positions and set(positions) == set(group):
                return tuple(group[name] for name in positions)
            # Observations are used more than once, so they are read now.
            return _read_all(group) if set(find_fields([key])) & {"observations", "next_observations"} else group
        if item.is_virtual or item.external:
            raise DemonstrationError(f"{item.name!r} is stored in another file, which is not opened.")
        # Older h5py crashes while turning a damaged type into a dtype.
        if item.id.get_type() not in _plain_types():
            raise DemonstrationError(f"{item.name!r} does not hold plain numbers, or is damaged.")
        self._allowance.spend(item)
        return item[()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def _read_all(item: Any) -> Any:
    return {key: _read_all(part) for key, part in item.items()} if isinstance(item, _Group) else item
