"""How much data one file may declare."""

from __future__ import annotations

from irl_lib.errors import DemonstrationError

MAX_BYTES = 16 * 2**30


def check_size(nbytes: int, what: str) -> None:
    """Call before allocating."""
    if nbytes > MAX_BYTES:
        raise DemonstrationError(
            f"{what} declares {nbytes / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB a file."
        )
