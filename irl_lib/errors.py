"""The errors that irl_lib raises on purpose."""

from __future__ import annotations


class UsageError(ValueError):
    """A mistake that the user can mend. The message names the cause in a line or two."""


class DemonstrationError(UsageError):
    """Demonstrations that cannot be read, or do not fit the environment."""


class WorkerError(RuntimeError):
    """A worker process raised (the message holds its traceback) or died."""
