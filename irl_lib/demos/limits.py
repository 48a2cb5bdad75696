"""How large and how deeply nested the data of one file may be."""

from __future__ import annotations

from typing import Iterable

from irl_lib.errors import DemonstrationError

MAX_BYTES = 16 * 2**30
MAX_DEPTH = 32
# Deflate shrinks data 1,032 times at most. The rest is room for arrays of flags that were never written.
_MAX_RATIO, _FREE_BYTES = 2000, 2**26


class LimitError(DemonstrationError):
    """A file that may be sound, but passes a limit."""


def count_values(shape: Iterable[int]) -> int:
    """The product of a declared shape, which could overflow NumPy's integers."""
    count = 1
    for length in shape:
        count *= int(length)
    return count


def check_size(nbytes: int, what: str) -> None:
    """Call before allocating."""
    if nbytes > MAX_BYTES:
        raise LimitError(
            f"{what} declares {nbytes / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB a file."
        )


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"its lists, dicts or groups are nested deeper than the limit of {MAX_DEPTH} levels.")


class Allowance:
    """The bytes unpacked from one file. HDF5 and zarr fill in whatever an array declares and does not store."""

    def __init__(self, file_size: int) -> None:
        self._limit = _MAX_RATIO * file_size + _FREE_BYTES
        self._spent = 0

    def spend(self, nbytes: int, what: str) -> None:
        """Call before allocating."""
        self._spent += nbytes
        check_size(self._spent, what)
        if self._spent > self._limit:
            raise LimitError(
                f"{what} unpacks to far more than the file holds, over the limit of {_MAX_RATIO:,} times its size "
                f"plus {_FREE_BYTES // 2**20} MiB. Save it without its unused rows, or uncompressed."
            )
