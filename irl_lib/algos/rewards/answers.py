"""Pairs of clips with what was answered about them, and their files in a run's folder."""

from __future__ import annotations

import hashlib
import pathlib
from typing import Any, NamedTuple

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.runs.files import read_archive, reading, replacing, write_archive
from irl_lib.runs.folder import ANSWERS, make_folder
from irl_lib.samplers.paths import Path

ROWS = ("observations", "actions", "next_observations")


class Clip(NamedTuple):
    """At most `length` steps of a whole episode, from step `start`."""

    episode: Path
    start: int
    length: int

    def part(self, name: str) -> np.ndarray:
        """The clip's rows of one of the episode's arrays."""
        return self.episode[name][self.start : self.start + self.length]

    def as_path(self) -> Path:
        """The steps, without the environment's reward, and whether the last has `terminated` the episode."""
        is_last = self.start + self.length >= len(self.episode["actions"])
        return {**{name: self.part(name).copy() for name in ROWS}, "terminated": is_last and self.episode["terminated"]}

    def padded(self) -> Arrays:
        """The rows, filled up to `length` with the last one, and the `counts` that `PreferenceReward` takes."""
        path = self.as_path()
        steps = len(path["actions"])
        counts = np.zeros((self.length, 2), np.float32)
        counts[:steps, 0], counts[steps - 1, 1] = 1, (self.length - steps) * path["terminated"]
        return {**{name: path[name][np.minimum(np.arange(self.length), steps - 1)] for name in ROWS}, "counts": counts}


def clips_of(episodes: list[Path], length: int, count: int, rng: np.random.Generator) -> list[Clip]:
    """Up to `count` clips with different starts. A clip is cut short only by the task's own ending."""
    starts: list[tuple[Path, int]] = [
        (episode, start)
        for episode in episodes
        for start in range(max(len(episode["actions"]) - (not episode["terminated"]) * (length - 1), 1))
    ]
    return [Clip(starts[index][0], starts[index][1], length) for index in rng.permutation(len(starts))[:count]]


def stacked(parts: list[Arrays]) -> Arrays:
    """Dicts of like arrays as one dict, with a new first axis."""
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def digest(pair: Arrays) -> frozenset[bytes]:
    """What is the same for the same two clips, in either order."""
    sides = (b"".join(pair[name][side].tobytes() for name in ROWS) for side in range(2))
    return frozenset(hashlib.sha256(side).digest() for side in sides)


class Answers:
    """All questions so far. Each is a dict of two `padded` clips, `held_out`, and `label`, which is −1 if skipped.

    Args:
        task: JSON values that must agree for a saved answer to belong here.
    """

    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task
        self.questions: list[Arrays] = []

    def add(self, question: Arrays, folder: pathlib.Path | None) -> None:
        """Keep a question, and have it on disk before this returns."""
        if folder:
            with replacing(make_folder(folder / ANSWERS) / self._next_name()) as file:
                write_archive(file, {"task": self.task}, question)
        self.questions.append(question)

    def catch_up(self, folder: pathlib.Path) -> None:
        """Take the answers that were given after the last checkpoint."""
        while (folder / ANSWERS / self._next_name()).exists():
            with reading(folder / ANSWERS, self._next_name()) as path:
                header, question = read_archive(path)
                if header["task"] != self.task:
                    raise UsageError(f"{path.parent} holds answers about another task or other clips. Move it away.")
            self.questions.append(question)

    def _next_name(self) -> str:
        return f"{len(self.questions) + 1:05d}.npz"

    def answered(self, held_out: bool) -> list[Arrays]:
        """The questions that were not skipped: those that are held out, or the others."""
        return [each for each in self.questions if each["label"] >= 0 and each["held_out"] == held_out]

    def get_state(self) -> Arrays:
        """For a checkpoint, so that a run that is saved elsewhere has them too."""
        return stacked(self.questions) if self.questions else {}

    def set_state(self, state: Arrays) -> None:
        """Take the arrays from `get_state`."""
        self.questions = [dict(zip(state, values)) for values in zip(*state.values())]
