"""One BLAS thread per process: idle BLAS threads spin, and take the samplers' cores."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from typing import Iterator

from threadpoolctl import ThreadpoolController

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_limiting = threading.Lock()


def one_thread_environment() -> dict[str, str]:
    """The variables for a new worker, or none if the user has set one."""
    return {} if any(name in os.environ for name in _VARIABLES) else dict.fromkeys(_VARIABLES, "1")


@functools.lru_cache(maxsize=None)
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The same limit on this process for a block."""
    # A block that began within another thread's would take that limit for the user's own, and restore it for good.
    with contextlib.ExitStack() as stack:
        if one_thread_environment() and _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
