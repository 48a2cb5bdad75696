"""One live run to a folder."""

from __future__ import annotations

import contextlib
import pathlib

import filelock

from irl_lib.errors import UsageError
from irl_lib.logger import Output, Row
from irl_lib.runs.files import writing

LOCK = ".lock"


class FolderLock(Output):
    """Held from a logger's first write until it closes. The system frees it when a process is killed."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._lock = filelock.FileLock(str(folder / LOCK), timeout=0, thread_local=False)

    @property
    def held(self) -> bool:
        return self._lock.is_locked

    def acquire(self) -> None:
        if self.held:
            return
        # Some clusters' file systems have no locks, and a run there should still work.
        with writing(self._folder), contextlib.suppress(NotImplementedError):
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise UsageError(f"Another live run is writing to {self._folder}. Stop it, or wait for it.") from None

    def write_row(self, row: Row) -> None:
        self.acquire()

    def close(self) -> None:
        self._lock.release(force=True)
