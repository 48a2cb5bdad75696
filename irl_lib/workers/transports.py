"""Running workers inline or in processes, behind one interface."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
import time
from typing import Sequence

from irl_lib.errors import UsageError
from irl_lib.workers.process import WorkerProcess
from irl_lib.workers.protocol import GRACE_SECONDS, KILL, RemoteTransport, Transport, WorkerDied
from irl_lib.workers.tasks import Task, Worker

#: A worker's pipe, and the one by which its end is noticed.
_FILES_PER_WORKER = 2
#: For the logs, the checkpoints, imports, and the pipes that starting a worker needs for a moment.
_SPARE_FILES = 24
#: Less than any worker takes, with Python, NumPy and gymnasium loaded.
_LEAST_WORKER_BYTES = 30_000_000


def can_start_processes() -> bool:
    """A daemon, such as a worker of `multiprocessing.Pool`, may not have children."""
    return not multiprocessing.current_process().daemon


def check_room_for(workers: int) -> None:
    """Refuse more worker processes than the limit on open files, or the machine's memory, has room for."""
    if not workers or os.name != "posix":
        return
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = max((limit - len(os.listdir("/dev/fd")) - _SPARE_FILES) // _FILES_PER_WORKER, 0)
    if limit != resource.RLIM_INFINITY and workers > room:
        raise UsageError(
            f"{workers} workers need more open files than the limit of {limit}, which has room for {room}. "
            "Lower workers, or raise the limit with `ulimit -n`."
        )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if workers * _LEAST_WORKER_BYTES > memory:
        raise UsageError(f"{workers} workers do not fit into {memory / 1e9:.0f} GB of memory. Lower workers.")


def usable_cores() -> int:
    """The cores that affinity and container limits leave to this process."""
    import loky

    return int(loky.cpu_count())


class InlineTransport(Transport):
    """Runs the workers in the caller's thread, where a debugger can follow them. A task is done when it is given."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        super().__init__(len(workers))
        self._workers = workers

    def _submit(self, indices: Sequence[int], task: Task) -> None:
        for index in indices:
            self._results.pop(index, None)
            self._results[index] = self._workers[index](task)

    def enqueue(self, index: int, task: Task) -> int:
        self._number += 1
        self._kept[self._number] = self._workers[index](task)
        return self._number

    def close(self) -> None:
        self.submit(Task(Task.KILL_CODE))


class ProcessTransport(RemoteTransport):
    """Runs each worker in a fresh process, which neither re-runs the user's script nor inherits TensorFlow."""

    def __init__(self, workers: Sequence[Worker], name: str) -> None:
        super().__init__(len(workers), name)
        payloads = [self._dumps(worker) for worker in workers]
        self._processes: list[WorkerProcess] = []
        # Unlike weakref.finalize, this is sure to run before multiprocessing waits for its children at exit.
        self._finalizer = multiprocessing.util.Finalize(self, _shut_down, (self._processes,), exitpriority=0)
        for index, payload in enumerate(payloads):
            self._processes.append(self._start(index, payload))

    def _start(self, index: int, payload: bytes) -> WorkerProcess:
        inbox = self._inbox  # a thread that held `self` would keep the finalizer from running
        process = WorkerProcess(lambda number, reply: inbox.put((index, number, reply)))
        process.channel.send(0, payload)
        return process

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def _send(self, index: int, number: int, payload: bytes) -> None:
        self._processes[index].channel.send(number, payload)

    def hurry(self) -> None:
        for process in self._processes:
            process.channel.hurry()

    def _check_alive(self) -> None:
        for index, process in enumerate(self._processes):
            fate = process.fate()
            if fate:
                self._read()  # its last words may say more
                error = WorkerDied(f"{self._title(index)} (process {process.pid}) {fate}.")
                error.index = index
                raise error

    def _is_stopped(self, index: int) -> bool:
        return self._processes[index].is_stopped()

    def replace(self, index: int, worker: Worker) -> None:
        payload = self._dumps(worker)
        self._processes[index].end(0)
        self._read()
        for record in (self._results, self._awaited, self._promises, self._silent_since, self._stopped_since):
            record.pop(index, None)
        self._enqueued = {ticket: worker for ticket, worker in self._enqueued.items() if worker != index}
        self._processes[index] = self._start(index, payload)

    def close(self) -> None:
        self._finalizer()


def _shut_down(processes: list[WorkerProcess]) -> None:
    for process in processes:
        process.channel.send(0, KILL)
    deadline = time.monotonic() + GRACE_SECONDS
    for process in processes:
        process.end(deadline - time.monotonic())
