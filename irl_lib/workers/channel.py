"""A pair of queues over one pipe."""

from __future__ import annotations

import contextlib
import queue
import threading
from typing import Any, Callable


class Channel:
    """Carries numbered messages both ways. `inbox` gets None when the other end has gone.

    Threads do the reading and writing. So neither side waits for the other to listen,
    and Ctrl-C, which reaches only the main thread, never leaves half a message in the pipe.
    """

    def __init__(self, connection: Any, on_hangup: Callable[[], None] = lambda: None) -> None:
        self.inbox: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._connection = connection
        self._on_hangup = on_hangup
        self._threads = [threading.Thread(target=target, daemon=True) for target in (self._read, self._write)]
        for thread in self._threads:
            thread.start()

    def send(self, number: int, payload: bytes) -> None:
        self._outbox.put(number.to_bytes(8, "big") + payload)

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
                self.inbox.put((int.from_bytes(message[:8], "big"), message[8:]))
        self.inbox.put(None)
        self._on_hangup()

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            for message in iter(self._outbox.get, None):
                self._connection.send_bytes(message)
