"""What irl_lib changes only in a process of its own: the command's, a worker's or a sampling rank's."""

from __future__ import annotations

import contextlib
import gc
import os
from typing import Iterator

#: Read by TensorFlow once, when a process makes its first session. Without it, that session's threads serve all others.
OWN_THREADS = "TF_OVERRIDE_GLOBAL_THREADPOOL"
# oneDNN doubles the cost of an update on networks this small.
_VARIABLES = {OWN_THREADS: "1", "TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}

_is_ours = False


def claim_process() -> None:
    """Declare that no user's program runs this process. Variables that the user has set stay."""
    global _is_ours
    _is_ours = True
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)


def owns_process() -> bool:
    """Whether `claim_process` was called."""
    return _is_ours


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For a block that makes very many lasting objects, which the garbage collector would search again and again."""
    if not (_is_ours and gc.isenabled()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation unsearched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
