"""Ctrl-C and SIGTERM, held back until a run can stop with a whole checkpoint."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from typing import Any, Iterator

_PATIENCE_SECONDS = 3.0
# Launchers often pass one signal on twice. One that comes this much later is the user insisting.
_INSISTING_SECONDS = 10.0


class Terminated(SystemExit):
    """SIGTERM ended the run."""


class Interrupts:
    """In a `with` block, the first signal is raised at the next `check`, or after a few seconds. A second is at once.

    Handlers that the user has set are left alone.
    """

    def __init__(self) -> None:
        self._received = 0
        self._holding = False
        self._timer: threading.Timer | None = None
        self._replaced: dict[int, Any] = {}

    def __enter__(self) -> Interrupts:
        usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        if threading.current_thread() is threading.main_thread():
            for number, handler in usual.items():
                if signal.getsignal(number) == handler:
                    self._replaced[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, error: Any, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        for number, handler in self._replaced.items():
            signal.signal(number, handler)
        if error is None:
            self.check()

    def _receive(self, number: int, _: Any) -> None:
        again, self._received = self._received, number
        if not again:
            self._first = time.monotonic()
        if self._holding and time.monotonic() - self._first < _INSISTING_SECONDS:
            return
        if again:
            self.check()
        self._timer = threading.Timer(_PATIENCE_SECONDS, os.kill, (os.getpid(), number))
        self._timer.start()

    def check(self) -> None:
        """Raise what has been received."""
        if self._received:
            self._holding = True  # nothing may cut the way out short
            raise KeyboardInterrupt if self._received == signal.SIGINT else Terminated(128 + self._received)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No signal is raised within this block."""
        before, self._holding = self._holding, True
        try:
            yield
        finally:
            self._holding = before
