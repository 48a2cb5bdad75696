"""An episode as a GIF or MP4, with the active option shown."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import pathlib
from typing import Any

import numpy as np

from irl_lib.envs.rendering import VIDEO_EXTRA, draw_without_screen, follow_the_body, render
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.policies import Policy
from irl_lib.runs.files import replacing
from irl_lib.runs.folder import make_folder
from irl_lib.runs.marks import MARK, check_replaceable
from irl_lib.samplers.evaluation import episode_steps, option_weights

# Without a graphics card a MuJoCo frame takes 0.2 s.
_FRAMES_PER_SECOND = 20
_MOST_FRAMES = 400
_BAR_HEIGHT = 32


def check_video_name(file: str) -> pathlib.Path:
    """Refuse a file that could not be written, before any episode runs."""
    path = pathlib.Path(file).expanduser()
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"--video takes a file that ends in .gif or .mp4, not {file}.")
    if path.suffix.lower() == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise UsageError(f"An MP4 needs the package imageio-ffmpeg. {VIDEO_EXTRA} A GIF needs nothing.")
    check_replaceable(path)
    make_folder(path.parent)
    return path


def write_video(path: pathlib.Path, policy: Policy, source: EnvSource, seed: int, deterministic: bool) -> None:
    """Film the first episode of an evaluation from this seed, at real speed. `source` renders to arrays."""
    import imageio.v3 as imageio

    frames = []
    policy.seed(seed)
    with contextlib.closing(source.make()) as env:
        draw_without_screen()
        if not any("camera" in name for name in source.env_kwargs):
            follow_the_body(env.raw)
        rate = getattr(env.raw, "metadata", {}).get("render_fps") or 30
        stride = max(round(rate / _FRAMES_PER_SECOND), 1)
        for step, (_, info) in zip(range(stride * _MOST_FRAMES), episode_steps(policy, env, seed, deterministic)):
            if step % stride == 0:
                frames.append(with_options(render(env.raw), option_weights(info, getattr(policy, "num_options", 0))))
    kind, content = path.suffix.lower(), io.BytesIO()
    gif = {"duration": 1000 * stride / rate, "loop": 0, "comment": MARK}
    options: Any = gif if kind == ".gif" else {"fps": rate / stride, "output_params": ["-metadata", f"comment={MARK}"]}
    # Video codecs want sides that are multiples of 16.
    margins = [(0, 0), *((0, -length % 16) for length in frames[0].shape[:2]), (0, 0)]
    imageio.imwrite(content, np.pad(frames, margins, mode="edge"), extension=kind, **options)
    with replacing(path) as file:
        file.write(content.getvalue())


def with_options(frame: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The frame above a bar that the options divide by their weights, in the colours of the plots."""
    from matplotlib.colors import to_hex
    from PIL import Image, ImageDraw

    if not len(weights):
        return frame
    width = frame.shape[1]
    bar = Image.new("RGB", (width, _BAR_HEIGHT))
    draw = ImageDraw.Draw(bar)
    for option, start in enumerate((weights.cumsum() - weights) * width):
        draw.rectangle((min(round(start), width), 0, width, _BAR_HEIGHT), fill=to_hex(f"C{option}"))
    draw.text((8, 10), f"option {weights.argmax()}", fill="white")
    return np.vstack([frame, np.asarray(bar)])
