"""The start, the life and the end of one worker process."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import ctypes
import functools
import gc
import multiprocessing
import os
import queue
import signal
import sys
import threading
from typing import Any, Callable

from irl_lib.console import forgive, open_missing_streams
from irl_lib.process import claim_process
from irl_lib.workers.channel import Channel
from irl_lib.workers.protocol import GRACE_SECONDS, Host
from irl_lib.workers.threads import one_thread_environment

_PR_SET_PDEATHSIG = 1
_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class WorkerProcess:
    """A process that serves `channel`, whose replies go to `deliver`."""

    def __init__(self, deliver: Callable[[int, bytes | None], None]) -> None:
        ours, theirs = multiprocessing.Pipe()
        started: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._ended = threading.Event()
        self._parent = threading.Thread(target=_be_parent, args=(theirs, started, self._ended), daemon=True)
        self._parent.start()
        try:
            self._process = started.result()
        except BaseException:
            self._ended.set()
            ours.close()
            raise
        self.pid: int = self._process.pid
        self.channel = Channel(ours, deliver)

    def fate(self) -> str | None:
        """How the process ended, or None while it can answer."""
        if self.channel.hung_up:
            self._process.join(GRACE_SECONDS)
        code = self._process.exitcode
        if code is None:
            return "closed its pipe" if self.channel.hung_up else None
        names = {-known.value: known.name for known in signal.Signals}
        return f"was killed by {names.get(code, f'signal {-code}')}" if code < 0 else f"exited with status {code}"

    def is_stopped(self) -> bool:
        """Whether a signal has suspended the process. Where the system cannot tell, it is not."""
        if not hasattr(os, "waitid"):
            return False
        with contextlib.suppress(ChildProcessError):
            return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    def end(self, patience: float) -> None:
        """Wait so many seconds for the process, kill it, and free what it used here."""
        self._process.join(max(patience, 0.01))
        if self._process.is_alive():
            os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()
        self._ended.set()
        self._parent.join()
        self.channel.close()


def _be_parent(connection: Any, started: concurrent.futures.Future[Any], ended: threading.Event) -> None:
    """Linux ties the worker to the thread that starts it, and the caller's thread may not last."""
    try:
        # While a copy of the worker's end is open here, its death would not end our reads.
        with connection:
            process = _start(connection)
    except Exception as error:
        started.set_exception(error)
    else:
        started.set_result(process)
        ended.wait()


def _start(connection: Any) -> Any:
    from loky.backend import reduction
    from loky.backend.process import LokyProcess

    # Not through get_context("loky"), a name that joblib takes for its own copy when it is imported.
    process = LokyProcess(target=_serve, args=(connection, os.getpid()), env=one_thread_environment())
    process.daemon = True
    # On Python 3.7 with pickle5, loky's default pickler writes a protocol that its own child cannot read.
    pickler = reduction.get_loky_pickler_name()
    reduction.set_loky_pickler("pickle")
    try:
        _shield_from_signals()
        process.start()
    finally:
        reduction.set_loky_pickler(pickler)
    return process


def _shield_from_signals() -> None:
    """A child inherits this thread's blocked signals, so Ctrl-C cannot end it while it is still importing."""
    if sys.platform != "win32":
        from loky.backend import spawn

        # This starts the resource trackers. That unblocks Ctrl-C and SIGTERM again, which they ignore by themselves.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        spawn.get_preparation_data("", False)
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)


def leave_signals_to_the_learner() -> None:
    """Ctrl-C, a hang-up and a scheduler's SIGTERM reach every process. The one that learns decides what follows."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # An environment's own child processes would inherit SIG_IGN, and it could not terminate them.
    handled = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM]
    for number in handled:
        signal.signal(number, lambda *_: None)
    if sys.platform != "win32":
        for number in handled:
            signal.siginterrupt(number, False)
            os.register_at_fork(after_in_child=functools.partial(signal.signal, number, signal.SIG_DFL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
    # An environment that prints must not fail when the reader of the output has left.
    open_missing_streams()
    forgive(sys.stdout)
    forgive(sys.stderr)


def _collect_once() -> None:
    """The learner waits for the exit, in which Python would search all that was imported for garbage many times."""
    gc.collect()  # a dropped environment may still hold a file to flush
    gc.freeze()


def _serve(connection: Any, parent: int) -> None:
    claim_process()
    leave_signals_to_the_learner()
    atexit.register(_collect_once)
    if sys.platform == "linux":
        # The kernel needs no GIL, which a stuck simulator may hold.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            return
    # Elsewhere, a worker whose parent has died notices by the pipe.
    leave = threading.Timer(GRACE_SECONDS, os._exit, (1,))
    leave.daemon = True
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def deliver(number: int, payload: bytes | None) -> None:
        inbox.put(payload and (number, payload))
        if payload is None:
            leave.start()

    host = Host(Channel(connection, deliver).send_now)
    # Users' environments may start processes of their own.
    multiprocessing.current_process().daemon = False
    with contextlib.suppress(ConnectionError):
        for number, payload in iter(inbox.get, None):
            if not host.handle(number, payload):
                return
