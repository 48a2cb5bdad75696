"""Standard output and error, whose reader may leave without ending the run."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import Any, Callable, Iterator

# The pipe's reader has left, the terminal has hung up, or the descriptor is closed.
_NO_READER = (errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET)


class Forgiving:
    """Writes to a text stream, and drops what it cannot write."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._write, self._flush = stream.write, getattr(stream, "flush", lambda: None)
        #: Why text that somebody still wanted was dropped, as on a full disk. None if none was.
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        self._attempt(self._write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._flush)

    def isatty(self) -> bool:
        try:
            return self._stream.isatty()
        except (AttributeError, ValueError):
            return False

    def _attempt(self, call: Callable[..., Any], *text: str) -> None:
        if getattr(self._stream, "closed", False):
            return
        try:
            call(*text)
        except OSError as error:
            if error.errno not in _NO_READER:
                self.failure = error
                return
            # Python flushes once more as it exits, and new workers inherit the descriptor.
            with contextlib.suppress(AttributeError, OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def printable(text: object) -> str:
    """Text that UTF-8 can hold. A file name in another encoding reaches Python with characters that it cannot."""
    return str(text).encode(errors="backslashreplace").decode()


def open_missing_streams() -> None:
    """Lead closed standard streams nowhere. The next file would get their number, and with it what C code prints."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= 2:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115


def forgive(stream: Any) -> Forgiving:
    """Make a stream itself forgiving. A wrapper in its place would miss the loggers that already hold the stream."""
    forgiving = getattr(stream.write, "__self__", None)
    if not isinstance(forgiving, Forgiving):
        forgiving = Forgiving(stream)
        getattr(stream, "__dict__", {}).update(write=forgiving.write, flush=forgiving.flush)
    return forgiving


@contextlib.contextmanager
def forgiving_streams() -> Iterator[Forgiving]:
    """`forgive` standard output and error for the length of a block. Yields the output."""
    open_missing_streams()
    with _forgiven(sys.stderr), _forgiven(sys.stdout) as output:
        yield output


@contextlib.contextmanager
def _forgiven(stream: Any) -> Iterator[Forgiving]:
    attributes = getattr(stream, "__dict__", {})
    before = dict(attributes)
    forgiving = forgive(stream)
    added = [name for name in ("write", "flush") if attributes.get(name) is not before.get(name)]
    try:
        yield forgiving
    finally:
        forgiving.flush()
        for name in added:
            attributes.pop(name, None)
        attributes.update({name: before[name] for name in added if name in before})
