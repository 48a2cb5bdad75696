"""Frames of an environment that renders to arrays."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

import numpy as np

from irl_lib.errors import UsageError

VIDEO_EXTRA = "irl_lib's 'video' extra brings it."


def draw_without_screen() -> None:
    """Have MuJoCo render through EGL where there is no screen. This is only for a process of our own."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def follow_the_body(env: Any) -> None:
    """Newer gymnasium leaves MuJoCo's camera standing, and the body runs out of the picture."""
    env = getattr(env, "unwrapped", env)
    if hasattr(getattr(env, "mujoco_renderer", None), "camera_id"):
        with contextlib.suppress(KeyError):
            env.mujoco_renderer.camera_id = env.model.camera("track").id


def render(env: Any) -> np.ndarray:
    """The present frame, as (height, width, 3) bytes."""
    try:
        frame = env.render()
    except Exception as error:  # each graphics library fails in its own way
        cause = " ".join(str(error).split()) or type(error).__name__
        if hasattr(getattr(env, "unwrapped", env), "mujoco_renderer"):
            advice = "Without a screen MuJoCo needs EGL (Debian, Ubuntu: apt install libegl1 libgl1-mesa-dri)."
        else:
            advice = VIDEO_EXTRA if "pygame" in cause else ""
        raise UsageError(f"The environment cannot draw a frame: {cause.rstrip('.')}. {advice}") from error
    if np.ndim(frame) != 3:
        raise UsageError("With render_mode='rgb_array', the environment's render() must return a picture.")
    return np.asarray(frame, np.uint8)[:, :, :3]
