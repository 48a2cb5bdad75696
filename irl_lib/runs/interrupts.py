"""Ctrl-C and the other requests to stop, held back until a run can stop with a whole checkpoint."""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import threading
import time
import traceback
from typing import Any, Iterator, Sequence

_PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.05
# Launchers often pass one signal on twice. One that comes this much later is the user insisting.
_INSISTING_SECONDS = 10.0
# SIGHUP comes when an SSH session drops, and SIGBREAK is Ctrl-Break on Windows.
_STOPS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))


class Terminated(SystemExit):
    """A signal other than Ctrl-C ended the run. The exit status is 128 plus its number."""


class Interrupts:
    """In a `with` block, the first signal is raised at the next `check`, or after a few seconds. A second is at once.

    Without `patient`, the first is at once too. Either waits for an import to end, because one that is cut short
    fails with an unrelated error or crashes. Handlers that the user has set, and `nohup`, are left alone.
    """

    def __init__(self, signals: Sequence[int] = _STOPS, patient: bool = True) -> None:
        self._signals, self._patient = signals, patient
        #: The number of the first signal, or 0.
        self.received = 0
        self._holding = False
        self._left = threading.Event()
        self._reminder = threading.Thread(target=self._remind, daemon=True)
        self._replaced: dict[int, Any] = {}

    def __enter__(self) -> Interrupts:
        self._outer_imports = _imports_under_way(sys._getframe())
        if threading.current_thread() is threading.main_thread():
            for number in self._signals:
                handler = signal.getsignal(number)
                usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
                outer = getattr(handler, "__self__", None)
                if handler == usual or (isinstance(outer, Interrupts) and not outer._patient):
                    self._replaced[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, error: Any, *_: object) -> None:
        self._holding = True
        self._left.set()
        if self._reminder.is_alive():
            self._reminder.join()
        for number, handler in self._replaced.items():
            signal.signal(number, handler)
        if error is None:
            self.check()

    def _must_wait(self, frame: Any) -> bool:
        return self._holding or _imports_under_way(frame) > self._outer_imports

    def _receive(self, number: int, frame: Any) -> None:
        first = not self.received
        if first:
            self.received, self._first_at = number, time.monotonic()
        if self._must_wait(frame) and time.monotonic() - self._first_at < _INSISTING_SECONDS:
            pass
        elif not (first and self._patient):
            self.check()
        if first:
            self._reminder.start()

    def _remind(self) -> None:
        """Send the signal again once patience has run out, since only a signal wakes the main thread from a wait."""
        main: Any = threading.main_thread().ident
        pause = _PATIENCE_SECONDS if self._patient else _POLL_SECONDS
        while not self._left.wait(pause):
            pause = _POLL_SECONDS
            if self._must_wait(sys._current_frames().get(main)):
                continue
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(main, self.received)
            else:
                _thread.interrupt_main()  # on Windows, os.kill would end the process outright

    def check(self) -> None:
        """Raise what has been received."""
        if self.received:
            self._holding = True  # nothing may cut the way out short
            raise KeyboardInterrupt if self.received == signal.SIGINT else Terminated(128 + self.received)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No signal is raised within this block."""
        before, self._holding = self._holding, True
        try:
            yield
        finally:
            self._holding = before


def _imports_under_way(frame: Any) -> int:
    frames = traceback.walk_stack(frame) if frame else ()
    return sum("importlib._bootstrap" in caller.f_code.co_filename for caller, _ in frames)
