"""The bar and the short line that a run shows on standard error."""

from __future__ import annotations

import shutil
import sys
import time

import pyprind

from irl_lib.logger import Row

_LINES_WITHOUT_TERMINAL = 10


class Progress(pyprind.ProgBar):
    """Redraws one line on a terminal. In a file or pipe, it writes a line for each tenth of the run."""

    def __init__(self, steps: int, note: str = "") -> None:
        super().__init__(steps, track_time=False, width=20, stream=sys.stderr)
        self._note = note
        self._status = ""
        self._lines = 0
        self._line_open = False

    def show(self, done: int, row: Row) -> None:
        """Draw the state after `done` steps."""
        recent = row.get("RecentTrueReturn")
        score = f" | return {recent:.0f}{self._note}" if isinstance(recent, float) else ""
        self._status = f" {done:,} steps | {time.time() - self.start:.0f} s{score}"
        self.update(min(done, self.max_iter) - self.cnt)

    def _print(self, force_flush: bool = False) -> None:
        share = self.cnt / self.max_iter
        self._cached_output = ""
        self._cache_progress_bar(int(share * self.bar_width))
        line = self._cached_output.lstrip("\r") + self._status
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line[:width]:<{width}}", end="", file=sys.stderr, flush=True)
            self._line_open = True
        elif int(share * _LINES_WITHOUT_TERMINAL) > self._lines:
            self._lines = int(share * _LINES_WITHOUT_TERMINAL)
            print(line, file=sys.stderr, flush=True)

    def _finish(self) -> None:
        """`close` ends the line, since a run may also stop early."""

    def close(self) -> None:
        if self._line_open:
            print(file=sys.stderr)
