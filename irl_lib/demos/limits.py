"""How much data one file may declare."""

from __future__ import annotations

from typing import Iterable

from irl_lib.errors import DemonstrationError

MAX_BYTES = 16 * 2**30


def count_values(shape: Iterable[int]) -> int:
    """The product of a declared shape, which could overflow NumPy's integers."""
    count = 1
    for length in shape:
        count *= int(length)
    return count


def check_size(nbytes: int, what: str) -> None:
    """Call before allocating."""
    if nbytes > MAX_BYTES:
        raise DemonstrationError(
            f"{what} declares {nbytes / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB a file."
        )
