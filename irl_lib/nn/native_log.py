"""What TensorFlow writes to standard error, kept for debug.log."""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import re
import tempfile
import threading
from typing import Iterator

from irl_lib.console import open_missing_streams

# The heads of absl's and of TensorFlow 1's messages, and the further lines that some of them have.
_TENSORFLOWS = re.compile(
    rb"[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\] |[\d-]+ [\d:.]+: [IWE] \S+:\d+\] |WARNING: All log messages before absl"
    rb"|=== Source Location Trace|(external|tensorflow)/\S+:\d+$|To enable the following instructions|\s*$"
)

_lines: collections.deque[str] = collections.deque(maxlen=1000)
_redirecting = threading.Lock()


def _is_wanted() -> bool:
    """Whether the user has asked to see these messages, by choosing their level."""
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3"


def _keep_warning(record: logging.LogRecord) -> bool:
    """TensorFlow 1.15 warns in Python of deprecated calls in its own code."""
    if record.levelno < logging.ERROR:
        _lines.append(record.getMessage())
    return record.levelno >= logging.ERROR


@contextlib.contextmanager
def kept_for_the_log(everything: bool = False) -> Iterator[None]:
    """Keep what TensorFlow writes to descriptor 2 in this block. Other lines follow it, unless `everything` is kept."""
    if _is_wanted() or not _redirecting.acquire(blocking=False):
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(_redirecting.release)
        logging.getLogger("tensorflow").addFilter(_keep_warning)
        stack.callback(logging.getLogger("tensorflow").removeFilter, _keep_warning)
        open_missing_streams()
        capture, original = stack.enter_context(tempfile.TemporaryFile()), os.dup(2)
        stack.callback(os.close, original)
        try:
            os.dup2(capture.fileno(), 2)
            yield
        finally:
            os.dup2(original, 2)
            capture.seek(0)
            for line in capture:
                if everything or _TENSORFLOWS.match(line):
                    _lines.append(line.decode(errors="replace").rstrip())
                else:
                    with contextlib.suppress(OSError):
                        os.write(2, line)


def take_native_lines() -> list[str]:
    """The lines that were kept since the last call."""
    return list(filter(None, [_lines.popleft() for _ in range(len(_lines))]))
