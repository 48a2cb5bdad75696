"""Messages between MPI ranks, without the blocking calls of MPI, which spin on a core."""

from __future__ import annotations

import collections
import contextlib
import pickle
import queue
import sys
import threading
import time
import traceback
from typing import Any, Callable

_SHORTEST_PAUSE, _TRANSFER_PAUSE, _LONGEST_PAUSE = 1e-4, 1e-3, 1e-2
#: A pause is this share of the silence so far, so it adds no more than that to any wait.
_PAUSE_SHARE = 0.05


class Post:
    """A thread that sends, and gives `deliver` the rank and the items of each message, in the order of sending.

    Being a thread, it moves large messages while the learner or the sampler is busy, and Ctrl-C cannot cut it short.
    """

    def __init__(self, mpi: Any, deliver: Callable[..., None]) -> None:
        self._mpi = mpi
        self._comm = mpi.COMM_WORLD.Dup()
        self._deliver = deliver
        self._outbox: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._sending: list[Any] = []
        self._receiving: dict[int, collections.deque[tuple[Any, bytearray]]] = {}
        self._lock = threading.Lock()  # not every MPI takes calls from two threads at once
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def send(self, rank: int, *items: Any) -> None:
        self._outbox.put((rank, *items))

    def send_now(self, rank: int, *items: Any) -> None:
        """In place of `send`, for a worker: its next step may hold the GIL, and keep the thread from sending."""
        with self._lock:
            if not self._closing:
                self._sending.append(self._comm.Isend(pickle.dumps(items), rank))
        self._outbox.put(())  # wakes the thread

    def close(self) -> None:
        """Finish the transfers that have begun, and make no more MPI calls."""
        with self._lock:
            self._closing = True
        self._outbox.put(())
        self._thread.join()

    def abort(self, message: str) -> None:
        """End all ranks at once."""
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # launchers drop the output that they have not yet passed on
        self._mpi.COMM_WORLD.Abort(1)

    def _run(self) -> None:
        try:
            active = time.monotonic()
            while not self._closing or self._sending or self._receiving:
                longest = _TRANSFER_PAUSE if self._sending or self._receiving else _LONGEST_PAUSE
                pause = min(_SHORTEST_PAUSE + _PAUSE_SHARE * (time.monotonic() - active), longest)
                with contextlib.suppress(queue.Empty):
                    while True:
                        message = self._outbox.get(timeout=pause)
                        active, pause = time.monotonic(), 0
                        if message:
                            self.send_now(*message)
                with self._lock:
                    arrived = self._poll()
                for rank, data in arrived:
                    active = time.monotonic()
                    self._deliver(rank, *pickle.loads(data))
        except Exception:
            self.abort(traceback.format_exc())

    def _poll(self) -> list[tuple[int, bytearray]]:
        self._sending = [request for request in self._sending if not request.Test()]
        status = self._mpi.Status()
        # A probe that finds nothing may still fetch a message, which only the next one sees.
        while self._comm.Iprobe(status=status) or self._comm.Iprobe(status=status):
            data = bytearray(status.Get_count())
            request = self._comm.Irecv(data, status.source)
            self._receiving.setdefault(status.source, collections.deque()).append((request, data))
        arrived = []
        for rank, line in list(self._receiving.items()):
            while line and line[0][0].Test():
                arrived.append((rank, line.popleft()[1]))
            if not line:
                del self._receiving[rank]
        return arrived
