"""One BLAS thread per process: idle BLAS threads spin, and take the samplers' cores."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

from threadpoolctl import ThreadpoolController

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def one_thread_environment() -> dict[str, str]:
    """The variables for a new worker, or none if the user has set one."""
    return {} if any(name in os.environ for name in _VARIABLES) else dict.fromkeys(_VARIABLES, "1")


@functools.lru_cache(maxsize=None)
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> Any:
    """A context with the same limit on this process."""
    return _controller().limit(limits=1, user_api="blas") if one_thread_environment() else contextlib.nullcontext()
