"""Running workers inline or in processes, behind one interface."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import time
import traceback
import weakref
from typing import Any, Sequence

import cloudpickle

from irl_lib.errors import UsageError, WorkerError
from irl_lib.workers.channel import Channel
from irl_lib.workers.tasks import Task, Worker
from irl_lib.workers.threads import one_thread_environment

_PROTOCOL = 4  # the highest that Python 3.7 reads
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1.0


def can_start_processes() -> bool:
    """A daemon, such as a worker of `multiprocessing.Pool`, may not have children."""
    return not multiprocessing.current_process().daemon


def usable_cores() -> int:
    """The cores that affinity and container limits leave to this process."""
    import loky

    return int(loky.cpu_count())


class Transport:
    """Gives each task to all its workers. Every task is answered, with a result or an error."""

    def submit(self, task: Task) -> None:
        """Start a task. Results of earlier tasks that were not collected are dropped; their errors are not."""
        raise NotImplementedError

    def collect(self) -> list[Any]:
        """The results of the last task, in worker order."""
        raise NotImplementedError

    def call(self, task: Task) -> list[Any]:
        """Submit and collect."""
        self.submit(task)
        return self.collect()

    def close(self) -> None:
        """End the workers."""
        raise NotImplementedError


class InlineTransport(Transport):
    """Runs the workers in the caller's thread, where a debugger can follow them."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers

    def submit(self, task: Task) -> None:
        self._results = [worker(task) for worker in self._workers]

    def collect(self) -> list[Any]:
        return self._results

    def close(self) -> None:
        self.submit(Task(Task.KILL_CODE))


class ProcessTransport(Transport):
    """Runs each worker in a fresh process, which neither re-runs the user's script nor inherits TensorFlow."""

    def __init__(self, workers: Sequence[Worker], name: str) -> None:
        payloads = [_dumps(worker, name) for worker in workers]
        self._name = name
        self._number = 0
        self._processes: list[Any] = []
        self._channels: list[Channel] = []
        self._finalizer = weakref.finalize(self, _shut_down, self._processes, self._channels, os.getpid())
        for payload in payloads:
            ours, theirs = multiprocessing.Pipe()
            process = _start(theirs)
            # While a copy of the worker's end is open here, its death would not end our reads.
            theirs.close()
            self._processes.append(process)
            self._channels.append(Channel(ours))
            self._channels[-1].send(0, payload)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def submit(self, task: Task) -> None:
        payload = _dumps(task, self._name)
        self._number += 1
        for channel in self._channels:
            channel.send(self._number, payload)

    def collect(self) -> list[Any]:
        return [self._receive(index) for index in range(len(self._channels))]

    def _receive(self, index: int) -> Any:
        while True:
            try:
                message = self._channels[index].inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                # Any worker may have died while we wait for this one.
                self._check_alive()
                continue
            if message is None:
                self._processes[index].join(_GRACE_SECONDS)
                self._check_alive()
                raise WorkerError(f"{self._name} {index} closed its pipe.")
            number, (failure, result) = message[0], pickle.loads(message[1])
            if failure:
                cause = WorkerError(f"{self._name} {index} failed:\n{failure}")
                if result is None:
                    raise cause
                raise UsageError(result) from cause
            # An older number answers a task that was interrupted or needed no answer.
            if number == self._number:
                return result

    def _check_alive(self) -> None:
        for index, process in enumerate(self._processes):
            code = process.exitcode
            if code is not None:
                cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
                raise WorkerError(f"{self._name} {index} (process {process.pid}) {cause}.")

    def close(self) -> None:
        self._finalizer()


def _start(connection: Any) -> Any:
    from loky.backend import get_context, reduction

    process = get_context("loky").Process(target=_serve, args=(connection,), env=one_thread_environment())
    process.daemon = True
    # On Python 3.7 with pickle5, loky's default pickler writes a protocol that its own child cannot read.
    pickler = reduction.get_loky_pickler_name()
    reduction.set_loky_pickler("pickle")
    try:
        process.start()
    finally:
        reduction.set_loky_pickler(pickler)
    return process


def _dumps(value: Any, name: str) -> bytes:
    try:
        return cloudpickle.dumps(value, _PROTOCOL)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"Cannot send an object to a {name.lower()} process: {error}. Run it inline (workers=0, or "
            "learner_process=False)."
        ) from error


def _shut_down(processes: list[Any], channels: list[Channel], owner: int) -> None:
    if os.getpid() != owner:
        return
    for channel in channels:
        channel.send(0, pickle.dumps(Task(Task.KILL_CODE)))
    deadline = time.monotonic() + _GRACE_SECONDS
    for process, channel in zip(processes, channels):
        process.join(max(deadline - time.monotonic(), 0.01))
        if process.is_alive():
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            process.join()
        channel.close()


def _serve(connection: Any) -> None:
    """A worker process: the first message is the worker, and the others are its tasks."""
    # Ctrl-C reaches the whole process group. The parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A worker whose parent has died exits, even from the middle of a task.
    leave = threading.Timer(_GRACE_SECONDS, functools.partial(os._exit, 1))
    leave.daemon = True
    channel = Channel(connection, on_hangup=leave.start)
    # Users' environments may start processes of their own.
    multiprocessing.current_process().daemon = False
    worker = None
    for number, payload in iter(channel.inbox.get, None):
        try:
            message = pickle.loads(payload)
            if not isinstance(message, Task):
                worker = message
            elif message.code == Task.KILL_CODE:
                with contextlib.suppress(Exception):
                    worker and worker(message)
                return
            elif worker is not None:
                channel.send(number, cloudpickle.dumps((None, worker(message)), _PROTOCOL))
        except Exception as error:
            mistake = str(error) if isinstance(error, UsageError) else None
            channel.send(number, pickle.dumps((traceback.format_exc(), mistake)))
