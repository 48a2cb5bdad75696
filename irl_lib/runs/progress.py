"""The bar and the short line that a run shows on standard error."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import sys
import time

import pyprind

from irl_lib.console import Forgiving
from irl_lib.logger import Row

_LINES_WITHOUT_TERMINAL = 10
_BAR_WIDTH = 10


class Progress:
    """Redraws one line on a terminal. In a file or pipe, it writes a line for each tenth of the run.

    `steps` is None for a run that decides by itself when it ends. That has no bar, and a file gets a line whenever
    the steps have grown by half. `note` follows the return. `nearness` adds the log's column of that name.
    """

    def __init__(self, steps: int | None, note: str = "", nearness: bool = False) -> None:
        self._steps, self._note, self._nearness = steps, note, nearness
        self._start = time.monotonic()
        self._newest: Row = {}
        self._percent = 0
        self._written_at = 0
        self._unwritten = ""
        self._line_open = False
        self._drawn = io.StringIO()
        # pyprind flushes both standard streams and asks one for its descriptor, although it gets a stream of its own.
        with open(os.devnull, "w") as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
            self._bar = pyprind.ProgBar(100, track_time=False, width=_BAR_WIDTH, stream=self._drawn)

    def show(self, done: int, row: Row) -> None:
        """Draw the state after `done` steps. A column that is empty in `row` keeps its last value."""
        self._newest.update({name: value for name, value in row.items() if isinstance(value, (int, float))})
        line = " | ".join([f"{self._advance(done)}{done:,} steps", f"{time.monotonic() - self._start:.0f} s"])
        line += "".join(f" | {score}" for score in self._scores())
        stream = Forgiving(sys.stderr)
        if stream.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:<{width}}", end="", file=stream, flush=True)
            self._line_open = True
        elif self._line_is_due(done):
            self._written_at, self._unwritten = done, ""
            print(line, file=stream, flush=True)
        elif not self._steps:
            self._unwritten = line

    def say(self, message: str) -> None:
        """Write a line of text in place of the progress line, which the next `show` draws below it."""
        blank = f"\r{'':<{shutil.get_terminal_size().columns - 1}}\r" if self._line_open else ""
        print(blank + message, file=Forgiving(sys.stderr), flush=True)
        self._line_open, self._unwritten = False, ""

    def _advance(self, done: int) -> str:
        """The percentage and the bar."""
        if not self._steps:
            return ""
        percent = min(100 * done // self._steps, 100)
        if percent > self._percent or not self._drawn.getvalue():
            self._bar.update(percent - self._percent, force_flush=True)
            self._percent = percent
        # pyprind labels the bar's ends 0% and 100%, which reads like the progress itself.
        bar = re.findall(r"\[.*?\]", self._drawn.getvalue())[-1]
        return f"{percent:3d}% {bar} "

    def _scores(self) -> list[str]:
        newest = self._newest
        scores = [f"return {newest['RecentTrueReturn']:.0f}{self._note}"] if "RecentTrueReturn" in newest else []
        if self._note and "NearestTrueReturn" in newest:
            scores.append(f"kept {newest['NearestTrueReturn']:.0f}{'' if scores else self._note}")
        if "SuccessRate" in newest:
            scores.append(f"success {newest['SuccessRate']:.0%}")
        if self._nearness and "Nearness" in newest:
            scores.append(f"nearness {newest['Nearness']:.2f}")
        return scores

    def _line_is_due(self, done: int) -> bool:
        if not self._steps:
            return done >= 1.5 * self._written_at
        lines = _LINES_WITHOUT_TERMINAL
        return lines * done // self._steps > lines * self._written_at // self._steps

    def close(self) -> None:
        """End the line, or write the state in which a run decided to end."""
        if self._line_open or self._unwritten:
            print(self._unwritten, file=Forgiving(sys.stderr), flush=True)
