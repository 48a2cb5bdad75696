"""Showing a person two clips side by side, and taking the answer at the terminal."""

from __future__ import annotations

import functools
import io
import pathlib
import sys
from typing import Any

import numpy as np

from irl_lib.algos.rewards.answers import Clip
from irl_lib.demos.checking.features import Features
from irl_lib.envs.adapter import Env
from irl_lib.envs.rendering import draw_without_screen, follow_the_body, render
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.process import owns_process
from irl_lib.runs.figures import figure_of, plain_text, save_figure
from irl_lib.runs.files import replacing
from irl_lib.runs.folder import ANSWERS, make_folder
from irl_lib.runs.marks import MARK

_LABELS = {"1": 1.0, "left": 1.0, "2": 0.0, "right": 0.0, "e": 0.5, "equal": 0.5, "s": None, "skip": None}
_PROMPT = "Which is better? 1 left, 2 right, e equal, s skip, q quit: "
_MOST_FRAMES, _MOST_CURVES, _GAP_PIXELS = 25, 8, 12
#: A film is slowed down to last this long at least, and rests on its last frame.
_LEAST_SECONDS, _REST_SECONDS = 1.5, 0.5
_PAGE = """<!doctype html><meta charset="utf-8"><meta http-equiv="refresh" content="{seconds:.0f}">
<title>Question {number}</title><h2>Question {number} of {total}: 1 is on the left, and 2 on the right</h2>
<img src="{name}?{number}" style="max-width: 100%">
"""


class Person:
    """Asks about two clips. They are a film where the environment renders and can repeat them, and else curves.

    The picture is `answers/question.gif` or `.png`, and `question.html` beside it always shows the newest.
    """

    def __init__(self, source: EnvSource, folder: pathlib.Path, asked: int, total: int) -> None:
        self._spaces, self._folder = source.spaces, make_folder(folder / ANSWERS)
        self._asked, self._total = asked, total
        self._env = _rendering_env(source)

    def __call__(self, first: Clip, second: Clip) -> float | None:
        self._asked += 1
        picture, seconds = self._film(first, second) or self._curves(first, second)
        with replacing(self._folder / "question.html") as file:
            page = _PAGE.format(seconds=np.ceil(seconds), number=self._asked, total=self._total, name=picture.name)
            file.write(page.encode())
        print(f"Question {self._asked} of {self._total}: see {picture}, or keep question.html open.", file=sys.stderr)
        while True:
            print(_PROMPT, end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline()
            word = line.strip().lower()
            if not line or word in ("q", "quit"):
                print(f"\nYour {self._asked - 1} answers are kept, and none will be asked again.", file=sys.stderr)
                raise KeyboardInterrupt
            if word in _LABELS:
                return _LABELS[word]

    def _film(self, *clips: Clip) -> tuple[pathlib.Path, float] | None:
        import imageio.v3 as imageio

        if not self._env:
            return None
        stride = -(-clips[0].length // _MOST_FRAMES)
        try:
            left, right = (_frames(self._env, clip, stride) for clip in clips)
        except UsageError as error:
            print(f"{str(error).strip()} The clips are shown as curves.", file=sys.stderr)
            self.close()
            return None
        gap, frames = np.zeros_like(left[0][:, :_GAP_PIXELS]), max(len(left), len(right))
        # The clip that ends first stays on its last frame.
        film = [np.hstack([left[: at + 1][-1], gap, right[: at + 1][-1]]) for at in range(frames)]
        rate = getattr(self._env.raw, "metadata", {}).get("render_fps") or 30
        seconds = [max(stride / rate, _LEAST_SECONDS / frames)] * (frames - 1) + [_REST_SECONDS]
        content, path = io.BytesIO(), self._folder / "question.gif"
        imageio.imwrite(content, film, extension=".gif", duration=[1000 * s for s in seconds], loop=0, comment=MARK)
        with replacing(path) as file:
            file.write(content.getvalue())
        return path, sum(seconds)

    def _curves(self, *clips: Clip) -> tuple[pathlib.Path, float]:
        states = [np.vstack([clip.part("observations")[:1], clip.part("next_observations")]) for clip in clips]
        names = Features(None, self._spaces).names()
        shown = np.sort(np.argsort(-np.vstack(states).std(axis=0), kind="stable")[:_MOST_CURVES])

        def draw(side: int, axes: Any) -> None:
            for column in shown:
                axes.plot(states[side][:, column], label=plain_text(names[column]))
            ending = ", where the episode ends" if clips[side].as_path()["terminated"] else ""
            axes.set(title=f"{side + 1}{ending}", xlabel="step", xlim=(0, clips[side].length))
            if side:
                axes.sharey(axes.figure.axes[0])
                axes.autoscale(axis="y")

        figure = figure_of([functools.partial(draw, side) for side in range(2)], "Which is better?", shared_legend=True)
        save_figure(figure, self._folder / "question.png")
        return self._folder / "question.png", 2

    def close(self) -> None:
        """Close the environment that draws the films."""
        if self._env:
            self._env.close()
        self._env = None


def _rendering_env(source: EnvSource) -> Env | None:
    """A copy of the environment that draws frames. The user's own instance may be a machine, so it repeats nothing."""
    if source.is_instance or source.is_vector:
        return None
    if owns_process():
        draw_without_screen()
    env = source.make()
    if getattr(env.raw, "render_mode", None) != "rgb_array":
        renders = "rgb_array" in getattr(env.raw, "metadata", {}).get("render_modes", ())
        env.close()
        if not (renders and source.id):
            return None
        try:
            env = EnvSource(source.id, {**source.env_kwargs, "render_mode": "rgb_array"}).make()
        except UsageError:
            return None
    follow_the_body(env.raw)
    return env


def _frames(env: Env, clip: Clip, stride: int) -> list[np.ndarray]:
    """Repeat the episode's actions from its seed, since drawing every candidate clip would take too long."""
    env.reset(clip.episode["seed"])
    frames, end = [], clip.start + len(clip.part("actions"))
    for step, action in enumerate(clip.episode["actions"][:end]):
        if step >= clip.start and (step - clip.start) % stride == 0:
            frames.append(render(env.raw))
        state = env.spaces.observation.flatten_one(env.step(action)[0])
        if not np.allclose(state, clip.episode["next_observations"][step], atol=1e-4):
            raise UsageError("The environment does not repeat an episode from its seed, so it cannot be filmed.")
    return [*frames, render(env.raw)]
