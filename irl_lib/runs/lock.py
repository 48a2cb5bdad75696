"""One live run to a folder."""

from __future__ import annotations

import contextlib
import pathlib
from typing import Any

import filelock

from irl_lib.errors import UsageError
from irl_lib.logger import Output, Row
from irl_lib.runs.files import writing
from irl_lib.runs.folder import LOCK, stamp


class FolderLock(Output):
    """Held from a logger's first write until it closes. The system frees it when a process is killed."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._lock = filelock.FileLock(str(folder / LOCK), timeout=0, thread_local=False)
        self._left_as: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A model's copy in a worker does not hold the lock."""
        return type(self), (self._folder,)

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
        if self._left_as and stamp(self._folder) not in (self._left_as, []):
            self._lock.release()
            raise UsageError(f"Another run has written to {self._folder} since this one did. Load it to go on there.")

    def write_row(self, row: Row) -> None:
        self.acquire()

    def close(self) -> None:
        if self.held:
            self._left_as = stamp(self._folder)
            self._lock.release(force=True)
