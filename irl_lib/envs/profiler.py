"""Switching off MuJoCo's built-in profiler."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Any


def stop_mujoco_profiler() -> None:
    """Stop MuJoCo from timing each stage of each step, in this whole process. The physics stay the same.

    Recent bindings read the clock hundreds of times for one step of a small robot, to fill `MjData.timer`.
    Some start again with each new `MjData`, so call this after making environments. A user's own clock stays.
    """
    mujoco: Any = sys.modules.get("mujoco")
    if not hasattr(mujoco, "get_mjcb_time") or mujoco.get_mjcb_time() is not None:
        return
    # `set_mjcb_time(None)` only restores the default clock. The C variable is public, and null means no profiler.
    bindings = ctypes.CDLL(sys.modules[mujoco.set_mjcb_time.__module__].__file__)
    with contextlib.suppress(ValueError):  # Windows does not search the libraries that the bindings link to
        ctypes.c_void_p.in_dll(bindings, "mjcb_time").value = None
