"""Giving workers equal shares of cores whose speeds differ."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Sequence


def rotate_cores(pids: Sequence[int], turn: int) -> None:
    """Move process i to core i + `turn`, counting round, if there is exactly one process for each core.

    Linux leaves a busy process where it is, so the one on the slowest core would hold up every batch.
    Afterwards each may again run anywhere. Processes that the user has tied to cores are left alone.
    """
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as release:  # one may have died
        cores = os.sched_getaffinity(0)
        if len(pids) != len(cores) or any(os.sched_getaffinity(pid) != cores for pid in pids):
            return
        for place, pid in enumerate(pids, turn):
            release.callback(os.sched_setaffinity, pid, cores)
            os.sched_setaffinity(pid, [sorted(cores)[place % len(cores)]])
