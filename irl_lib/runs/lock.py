"""One live run to a folder."""

from __future__ import annotations

import contextlib
import errno
import pathlib
import sys
from typing import IO, Any

from irl_lib.errors import UsageError
from irl_lib.logger import Output, Row
from irl_lib.runs.files import writing
from irl_lib.runs.folder import LOCK, stamp


def _set_lock(file: IO[bytes], locked: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)


class FolderLock(Output):
    """Held from a logger's first write until it closes.

    Only the system's lock counts, never that the file exists, so a process that is killed leaves nothing in the way.
    """

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._left_as: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A model's copy in a worker does not hold the lock."""
        return type(self), (self._folder,)

    @property
    def held(self) -> bool:
        return self._file is not None

    def acquire(self) -> None:
        if self.held:
            return
        with writing(self._folder), contextlib.ExitStack() as stack:
            file = stack.enter_context(open(self._folder / LOCK, "ab"))
            try:
                _set_lock(file, True)
            except OSError as error:
                # Any other error comes from a file system without locks, as NFS and Lustre may be. Runs go on there.
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    cause = f"Another live run is writing to {self._folder}."
                    raise UsageError(f"{cause} Stop it, or wait for it.") from None
            if self._left_as and stamp(self._folder) not in (self._left_as, []):
                cause = f"Another run has written to {self._folder} since this one did."
                raise UsageError(f"{cause} Load it to go on there, or save this one elsewhere.")
            self._file = file
            stack.pop_all()

    def write_row(self, row: Row) -> None:
        self.acquire()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with file:
                self._left_as = stamp(self._folder)
                with contextlib.suppress(OSError):
                    _set_lock(file, False)  # closing is not enough while a forked child has the file open
