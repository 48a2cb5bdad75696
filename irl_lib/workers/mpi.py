"""Under an MPI launcher, rank 0 runs the program and the other ranks are its samplers.

A message is (transport, number, payload), where transport 0 stands for the job itself.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import faulthandler
import functools
import itertools
import os
import queue
import sys
import threading
import traceback
import weakref
from typing import Any, Sequence

from irl_lib.errors import UsageError, WorkerError
from irl_lib.process import claim_process
from irl_lib.workers.launch import SWITCH, launch_size
from irl_lib.workers.post import Post
from irl_lib.workers.process import leave_signals_to_the_learner
from irl_lib.workers.protocol import GRACE_SECONDS, KILL, Host, RemoteTransport
from irl_lib.workers.tasks import Worker
from irl_lib.workers.threads import one_blas_thread, one_thread_environment

_SURROUNDINGS, _GOODBYE = 0, 1
_ARRIVAL_SECONDS = 300.0
_GOODBYE_SECONDS = 30.0
_job: _Job | None = None


def join() -> None:
    """Under a launcher, return on rank 0 only: the others serve it until it exits. Otherwise do nothing."""
    global _job
    size = launch_size()
    if size == 1:
        return
    mpi = _start_mpi(size)
    os.environ[SWITCH] = "0"
    if mpi.COMM_WORLD.rank:
        _Rank(mpi).serve()
    _job = _Job(mpi)


def sampler_ranks() -> int:
    """How many ranks serve this process."""
    return _job.ranks if _job and _job.pid == os.getpid() else 0


def check_ranks(workers: int) -> None:
    """Refuse more workers than there are ranks for."""
    ranks = sampler_ranks()
    if 0 < ranks < workers:
        raise UsageError(
            f"{workers} workers need {workers + 1} MPI ranks, since rank 0 learns, but there are {ranks + 1}. "
            f"Launch more, or set workers={ranks}."
        )


def _wait_until_every_rank_has_joined() -> Any:
    # Starting MPI waits for good, holding the GIL, for a rank that has exited. The timeout prints this function's name.
    faulthandler.dump_traceback_later(_ARRIVAL_SECONDS, exit=True, file=sys.__stderr__ or 2)
    try:
        from mpi4py import MPI

        if not MPI.Is_initialized():
            MPI.Init_thread()
            atexit.register(MPI.Finalize)
        return MPI
    finally:
        faulthandler.cancel_dump_traceback_later()


def _start_mpi(size: int) -> Any:
    otherwise = f"To run {size} separate copies, set {SWITCH}=0."
    try:
        mpi = _wait_until_every_rank_has_joined()
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"An MPI launch needs mpi4py ({cause}). irl_lib's 'mpi' extra brings it. {otherwise}"
        ) from error
    if mpi.COMM_WORLD.size != size:
        raise UsageError(
            f"The launcher started {size} ranks, but mpi4py sees {mpi.COMM_WORLD.size}: "
            f"they belong to different MPI libraries. {otherwise}"
        )
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise UsageError("MPI was started without support for threads. irl_lib needs the level 'serialized' or more.")
    return mpi


class _Job:
    """Rank 0's side."""

    def __init__(self, mpi: Any) -> None:
        self.ranks, self.pid = mpi.COMM_WORLD.size - 1, os.getpid()
        self.inboxes: dict[int, queue.SimpleQueue[Any]] = {}
        self.stuck: set[int] = set()
        self.keys = itertools.count(1)
        self._variables = dict(os.environ)
        self._present = set(range(1, self.ranks + 1))
        self._all_gone = threading.Event()
        self.post = Post(mpi, self._deliver)
        self.post.start()
        atexit.register(self._end)

    def _deliver(self, rank: int, key: int, number: int, payload: bytes) -> None:
        self.stuck.discard(rank)
        inbox = self.inboxes.get(key)
        if inbox:
            inbox.put((rank - 1, number, payload))
        elif not key:
            self._present.remove(rank)
            if not self._present:
                self._all_gone.set()

    def share_surroundings(self, rank: int) -> None:
        """What the program has changed by now, and a local worker would inherit."""
        changed = {name: value for name, value in os.environ.items() if value != self._variables.get(name)}
        self.post.send(rank, 0, _SURROUNDINGS, (list(sys.path), os.getcwd(), changed))

    def _end(self) -> None:
        if os.getpid() != self.pid:
            return
        for rank in range(1, self.ranks + 1):
            self.post.send(rank, 0, _GOODBYE, None)
        if not self._all_gone.wait(2 * GRACE_SECONDS if self.stuck else _GOODBYE_SECONDS):
            self.post.abort(f"irl_lib: ending the job by force, since the ranks {sorted(self._present)} are stuck.")
        self.post.close()


class MpiTransport(RemoteTransport):
    """Runs worker i on rank i + 1. A rank may hold workers of several transports, and takes their tasks in turn."""

    def __init__(self, workers: Sequence[Worker], name: str) -> None:
        super().__init__(len(workers), name)
        assert _job is not None
        check_ranks(self.size)
        for rank in _job.stuck & set(range(self.size + 1)):
            raise WorkerError(f"MPI rank {rank} is still stuck in the step that passed step_timeout.")
        payloads = [self._dumps(worker) for worker in workers]
        self._job, self._key = _job, next(_job.keys)
        _job.inboxes[self._key] = self._inbox
        self._finalizer = weakref.finalize(self, _dismiss, _job, self._key, self.size)
        for index, payload in enumerate(payloads):
            _job.share_surroundings(index + 1)
            self._send(index, 0, payload)

    def _send(self, index: int, number: int, payload: bytes) -> None:
        self._job.post.send(index + 1, self._key, number, payload)

    def _title(self, index: int) -> str:
        return f"{super()._title(index)} (MPI rank {index + 1})"

    def _give_up(self, index: int, complaint: str) -> None:
        self._job.stuck.add(index + 1)
        super()._give_up(index, complaint)

    def close(self) -> None:
        self._finalizer()


def _dismiss(job: _Job, key: int, size: int) -> None:
    del job.inboxes[key]
    for rank in range(1, size + 1):
        job.post.send(rank, key, 0, KILL)


class _Rank:
    """The side of any other rank."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._inbox: queue.SimpleQueue[tuple[int, int, Any]] = queue.SimpleQueue()
        self._hosts: dict[int, Host] = {}
        self._leaving = threading.Lock()
        self._post = Post(mpi, self._deliver)

    def _deliver(self, _: int, key: int, number: int, payload: Any) -> None:
        self._inbox.put((key, number, payload))
        if (key, number) == (0, _GOODBYE):
            # A batch that nobody wants any more must not hold up the job.
            threading.Timer(GRACE_SECONDS, self._leave).start()

    def serve(self) -> None:
        """Never returns, nor raises: the program's own `finally` clauses belong to rank 0."""
        try:
            claim_process()
            leave_signals_to_the_learner()
            faulthandler.enable(sys.__stderr__ or 2)
            _forget_unfinished_imports()
            self._post.start()
            with one_blas_thread():
                os.environ.update(one_thread_environment())
                while self._handle(*self._inbox.get()):
                    pass
            for host in self._hosts.values():
                host.handle(0, KILL)
            self._leave()
        except BaseException:
            self._post.abort(f"MPI rank {self._mpi.COMM_WORLD.rank} failed:\n{traceback.format_exc()}")

    def _handle(self, key: int, number: int, payload: Any) -> bool:
        if not key:
            if number == _SURROUNDINGS:
                sys.path[:], folder, variables = payload
                os.environ.update(variables)
                with contextlib.suppress(OSError):  # this machine may not have it
                    os.chdir(folder)
            return number != _GOODBYE
        if key not in self._hosts:
            self._hosts[key] = Host(functools.partial(self._post.send_now, 0, key))
        try:
            if not self._hosts[key].handle(number, payload):
                del self._hosts[key]
        except SystemExit as error:  # the end of a rank would take rank 0 with it, before its checkpoint
            self._hosts[key].report(number, error)
        return True

    def _leave(self) -> None:
        with self._leaving:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            self._post.send_now(0, 0, _GOODBYE, None)
            self._post.close()
            self._mpi.Finalize()
            # MPICH signs off with the launcher in a C exit handler. Without that, rank 0 is killed or loses its status.
            (ctypes.PyDLL(None).exit if os.name == "posix" else os._exit)(0)


def _forget_unfinished_imports() -> None:
    """A rank may stop in the middle of an import, perhaps of the module that defines the environment."""
    specs = {name: getattr(module, "__dict__", {}).get("__spec__") for name, module in list(sys.modules.items())}
    unfinished = tuple(f"{name}." for name, spec in specs.items() if getattr(spec, "_initializing", False))
    for name in specs:
        if f"{name}.".startswith(unfinished):
            del sys.modules[name]
