"""What all transports offer, and the two ends of the conversation with a worker in another process."""

from __future__ import annotations

import contextlib
import functools
import math
import pickle
import queue
import time
import traceback
from typing import Any, Callable, Sequence

import cloudpickle

from irl_lib.errors import UsageError, WorkerError
from irl_lib.workers.tasks import Task, Worker

GRACE_SECONDS = 1.0
#: What a worker may take beyond `step_timeout` for anything but a step: starting, imports, making environments.
_START_SECONDS = 120.0
_POLL_SECONDS = 0.2
_PROTOCOL = 4  # the highest that Python 3.7 reads
KILL = pickle.dumps(Task(Task.KILL_CODE), _PROTOCOL)


class WorkerDied(WorkerError):
    """The process of the worker `index` has ended."""

    index: int


class _WorkerFloatingPointError(WorkerError, FloatingPointError):
    """Caught by the same `except` as when the worker runs inline."""


class Transport:
    """Gives tasks to its workers. Every task is answered, with a result or an error.

    A worker's new task drops the result of its last one, if that was not collected. Errors are never dropped.
    A task given by `enqueue` stands apart from that: it drops no result, and its own is kept until `redeem` takes it.
    """

    #: If this is set, a worker in another process that owes an answer may not be suspended or silent for long.
    step_timeout: float | None = None

    def __init__(self, size: int) -> None:
        self.size = size
        self._results: dict[int, Any] = {}  # in the order of their arrival
        self._kept: dict[int, Any] = {}  # by ticket
        self._number = 0

    def submit(self, task: Task) -> None:
        """Start a task on every worker."""
        self._submit(range(self.size), task)

    def submit_to(self, index: int, task: Task) -> None:
        """Start a task on one worker."""
        self._submit([index], task)

    def hurry(self) -> None:
        """See the submitted tasks on their way, before the caller turns to other work."""

    def collect(self) -> list[Any]:
        """The result of each worker's last task, in worker order."""
        self._wait_for(self.size)
        return [self._results.pop(index) for index in range(self.size)]

    def collect_any(self) -> tuple[int, Any]:
        """The first result to arrive, behind its worker's index."""
        self._wait_for(1)
        index = next(iter(self._results))
        return index, self._results.pop(index)

    def call(self, task: Task) -> list[Any]:
        """Submit and collect."""
        self.submit(task)
        return self.collect()

    def enqueue(self, index: int, task: Task) -> int:
        """Have one worker do a task after those that it has. Returns the ticket for `redeem`."""
        raise NotImplementedError

    def is_done(self, ticket: int, timeout: float | None = 0) -> bool:
        """Whether an enqueued task has been answered, after a wait of at most `timeout` seconds (None: no limit)."""
        return True

    def has_result(self, ticket: int) -> bool:
        """Whether the result of an enqueued task is here. It never comes if its worker has died."""
        return ticket in self._kept

    def redeem(self, ticket: int) -> Any:
        """Wait for the result of an enqueued task, and take it."""
        self.is_done(ticket, None)
        return self._kept.pop(ticket)

    def replace(self, index: int, worker: Worker) -> None:
        """Put a new worker, which has no task yet, in the place of one that raised `WorkerDied`."""
        raise NotImplementedError

    def close(self) -> None:
        """End the workers."""
        raise NotImplementedError

    def _submit(self, indices: Sequence[int], task: Task) -> None:
        raise NotImplementedError

    def _wait_for(self, count: int) -> None:
        if len(self._results) < count:
            raise RuntimeError("There is no result to wait for. Submit a task first.")


class RemoteTransport(Transport):
    """Numbers and pickles the tasks. A subclass carries them, and puts (index, number, reply) in `_inbox`."""

    def __init__(self, size: int, name: str) -> None:
        super().__init__(size)
        self.bytes_sent = self.bytes_received = 0
        self._name = name
        self._inbox: queue.SimpleQueue[tuple[int, int, bytes | None]] = queue.SimpleQueue()
        self._awaited: dict[int, int] = {}
        #: The worker of each ticket that has no answer yet.
        self._enqueued: dict[int, int] = {}
        self._promises: dict[int, tuple[float, str]] = {}
        self._silent_since: dict[int, float] = {}
        self._stopped_since: dict[int, float] = {}
        self._next_check = 0.0

    def _send(self, index: int, number: int, payload: bytes) -> None:
        raise NotImplementedError

    def _check_alive(self) -> None:
        """Raise if a worker has gone."""

    def _is_stopped(self, index: int) -> bool:
        """Whether a worker is known to be suspended."""
        return False

    def _give_up(self, index: int, complaint: str) -> None:
        raise WorkerError(f"{self._title(index)} is stuck: {complaint}")

    def _title(self, index: int) -> str:
        return f"{self._name} {index}"

    def _dumps(self, value: Any) -> bytes:
        try:
            return cloudpickle.dumps(value, _PROTOCOL)
        except (TypeError, pickle.PicklingError) as error:
            raise UsageError(
                f"Cannot send an object to a {self._name.lower()} process: {error}. Run it inline (workers=0, or "
                "learner_process=False)."
            ) from error

    def _submit(self, indices: Sequence[int], task: Task) -> None:
        payload = self._dumps(task)
        self._number += 1
        for index in indices:
            self._results.pop(index, None)
            self._awaited[index] = self._number
            self._send(index, self._number, payload)
            self.bytes_sent += len(payload)

    def enqueue(self, index: int, task: Task) -> int:
        payload = self._dumps(task)
        self._number += 1
        self._enqueued[self._number] = index
        self._send(index, self._number, payload)
        self.bytes_sent += len(payload)
        return self._number

    def is_done(self, ticket: int, timeout: float | None = 0) -> bool:
        return self._wait_until(lambda: ticket not in self._enqueued, timeout)

    def _wait_for(self, count: int) -> None:
        self._wait_until(lambda: len(self._results) >= count or not self._awaited)
        super()._wait_for(count)

    def _wait_until(self, done: Callable[[], bool], timeout: float | None = None) -> bool:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            self._read(wait=0 if done() else min(max(deadline - time.monotonic(), 0), _POLL_SECONDS))
            # Also while others keep answering.
            if time.monotonic() >= self._next_check:
                self._check_alive()
                self._check_promises()
                self._check_silences()
                self._next_check = time.monotonic() + _POLL_SECONDS
            if done() or time.monotonic() >= deadline:
                return done()

    def _read(self, wait: float = 0) -> None:
        """Take all that has arrived, after waiting at most so many seconds for the first message."""
        while True:
            try:
                index, number, reply = self._inbox.get(wait > 0, wait)
            except queue.Empty:
                return
            wait = 0
            if reply is None:
                self._next_check = 0.0  # the worker has hung up
            else:
                self.bytes_received += len(reply)
                self._take(index, number, *pickle.loads(reply))

    def _take(self, index: int, number: int, kind: str, value: Any) -> None:
        for record in (self._promises, self._silent_since, self._stopped_since):
            record.pop(index, None)
        if kind == "promise":
            if value[0] is not None:
                self._promises[index] = time.monotonic() + value[0] + GRACE_SECONDS, value[1]
            return
        if self._enqueued.pop(number, None) is not None and kind == "result":
            self._kept[number] = value
        # An older number answers a task that was interrupted or needed no answer.
        if number == self._awaited.get(index):
            del self._awaited[index]
            if kind == "result":
                self._results[index] = value
        if kind == "failure":
            trace, known, message = value
            cause = WorkerError(f"{self._title(index)} failed:\n{trace}")
            if known:
                raise known(message) from cause
            raise cause

    def _check_promises(self) -> None:
        late = {index: promise for index, promise in self._promises.items() if promise[0] < time.monotonic()}
        if late:
            # It may be this process that was held up, with the worker's word still on its way in.
            time.sleep(_POLL_SECONDS)
            self._read()
        for index, promise in late.items():
            if self._promises.get(index) is promise:
                self._give_up(index, promise[1])

    def _check_silences(self) -> None:
        """Watch the workers that owe an answer and have made no promise, as between steps and at their start."""
        if self.step_timeout is None:
            return
        now, limit = time.monotonic(), f"step_timeout={self.step_timeout} s"
        if now - self._next_check > GRACE_SECONDS:
            # Nobody was watching, and this process may have been suspended along with them.
            self._silent_since.clear()
            self._stopped_since.clear()
        for index in {*self._awaited, *self._enqueued.values()} - set(self._promises):
            if not self._is_stopped(index):
                self._stopped_since.pop(index, None)
            elif now - self._stopped_since.setdefault(index, now) > self.step_timeout:
                self._give_up(index, f"a signal has kept its process stopped for longer than {limit}.")
            if now - self._silent_since.setdefault(index, now) > self.step_timeout + _START_SECONDS:
                self._give_up(index, f"it has taken no step for {_START_SECONDS:g} s more than {limit}.")


class Host:
    """The worker's end. The first message is the worker, and the others are its tasks."""

    def __init__(self, send: Callable[[int, bytes], None]) -> None:
        self._send = send
        self._worker: Any = None

    def handle(self, number: int, payload: bytes) -> bool:
        """Answer a message. Returns whether more are to come."""
        try:
            message = pickle.loads(payload)
            if not isinstance(message, Task):
                self._worker = message
                message.promise = functools.partial(_promise, self._send)
                message._has_own_process = True
            elif message.code == Task.KILL_CODE:
                with contextlib.suppress(Exception):
                    self._worker(message)
                return False
            elif self._worker is not None:
                self._send(number, cloudpickle.dumps(("result", self._worker(message)), _PROTOCOL))
        except Exception as error:
            self.report(number, error)
        return True

    def report(self, number: int, error: BaseException) -> None:
        """Answer with the exception that is being handled."""
        kinds = {UsageError: UsageError, FloatingPointError: _WorkerFloatingPointError}
        known = next((ours for theirs, ours in kinds.items() if isinstance(error, theirs)), None)
        self._send(number, pickle.dumps(("failure", (traceback.format_exc(), known, str(error))), _PROTOCOL))


def _promise(send: Callable[[int, bytes], None], seconds: float | None, complaint: str = "") -> None:
    send(0, pickle.dumps(("promise", (seconds, complaint)), _PROTOCOL))
