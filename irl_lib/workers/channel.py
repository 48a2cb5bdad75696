"""Numbered messages over one pipe."""

from __future__ import annotations

import contextlib
import queue
import threading
from typing import Any, Callable

_HURRY_SECONDS = 0.002


class Channel:
    """Carries messages both ways. `deliver` gets each number and payload, and None when the other end has gone.

    Threads do the reading and writing. So neither side waits for the other to listen,
    and Ctrl-C, which reaches only the main thread, never leaves half a message in the pipe.
    """

    def __init__(self, connection: Any, deliver: Callable[[int, bytes | None], None]) -> None:
        self.hung_up = False
        self._outbox: queue.SimpleQueue[tuple[int, bytes] | threading.Event | None] = queue.SimpleQueue()
        self._connection = connection
        self._deliver = deliver
        self._threads = [threading.Thread(target=target, daemon=True) for target in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    def send(self, number: int, payload: bytes) -> None:
        self._outbox.put((number, payload))

    def hurry(self) -> None:
        """Wait a moment for what has been sent to leave. A busy caller would keep the writing thread from the GIL."""
        written = threading.Event()
        self._outbox.put(written)
        written.wait(_HURRY_SECONDS)

    def send_now(self, number: int, payload: bytes) -> None:
        """In place of `send`, for a worker: its next step may hold the GIL, and keep the writing thread from it."""
        self._connection.send_bytes(number.to_bytes(8, "big") + payload)

    def close(self) -> None:
        """Call this once the other end has gone."""
        self._outbox.put(None)
        for thread in self._threads:
            thread.join(1)
        if not any(thread.is_alive() for thread in self._threads):
            self._connection.close()

    def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                message = self._connection.recv_bytes()
                self._deliver(int.from_bytes(message[:8], "big"), message[8:])
        self.hung_up = True
        self._deliver(0, None)

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            for message in iter(self._outbox.get, None):
                if isinstance(message, threading.Event):
                    message.set()
                else:
                    self.send_now(*message)
