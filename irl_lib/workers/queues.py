"""A pair of queues with the interface of `multiprocessing`, in front of workers that run anywhere."""

from __future__ import annotations

import collections
import queue
import time
from typing import Any, Callable, NamedTuple

from irl_lib.workers.tasks import Task


class Started(NamedTuple):
    """A task that a worker has been given."""

    #: Waits at most so many seconds (None: no limit), and says whether the task is done.
    wait: Callable[[float | None], bool]
    #: Gives the answer, or None if the task has none. It raises the worker's error.
    take: Callable[[], Any]


def finished(answer: Any = None) -> Started:
    """A task that was done at once."""
    return Started(lambda _: True, lambda: answer)


class TaskQueue:
    """The tasks of a learner or of samplers, like a `multiprocessing.JoinableQueue` that they are reading.

    `start` hands a task to a worker. The answers arrive in `results`, in the order of their tasks.
    A worker's error or death is raised by the `join` or `results.get` that waits for its task. Use it from one thread.
    """

    def __init__(self, start: Callable[[Task], Started]) -> None:
        self._start = start
        self._unfinished: collections.deque[Started] = collections.deque()
        self.results = ResultQueue(self._finish_one)

    def put(self, task: Task, block: bool = True, timeout: float | None = None) -> None:
        """Hand over a task. The queue has no size limit, so it is never full."""
        if not isinstance(task, Task):
            raise TypeError(f"This queue takes a SamplingTask or a LearnerTask, not a {type(task).__name__}.")
        try:
            self._unfinished.append(self._start(task))
        except Exception as error:
            # A worker in this process fails at the same point of the caller's program as one in another.
            self._unfinished.append(_failed(error))

    def put_nowait(self, task: Task) -> None:
        """The same as `put`."""
        self.put(task)

    def join(self) -> None:
        """Wait until every task is done."""
        while self._finish_one(None):
            pass

    def get(self, block: bool = True, timeout: float | None = None) -> Task:
        """Raises `queue.Empty`, since a worker has taken each task as it was put."""
        raise queue.Empty("The workers have taken every task. Their answers are in the queue of results.")

    def task_done(self) -> None:
        """Raises `ValueError`, as in `multiprocessing` without a `get` before it. The workers mark their own tasks."""
        raise ValueError("task_done() called too many times")

    def empty(self) -> bool:
        """True, since a worker has taken each task as it was put."""
        return True

    def _finish_one(self, timeout: float | None) -> bool:
        """Wait for the oldest task, and pass on its answer. Returns False if there is none, or the time ran out."""
        if not self._unfinished:
            return False
        try:
            if not self._unfinished[0].wait(timeout):
                return False
            answer = self._unfinished[0].take()
        except Exception:
            self._unfinished.popleft()  # but not after Ctrl-C, when the caller may wait again
            raise
        self._unfinished.popleft()
        if answer is not None:
            self.results.put(answer)
        return True


def _failed(error: Exception) -> Started:
    def take() -> Any:
        raise error

    return Started(lambda _: True, take)


class ResultQueue:
    """The answers to a `TaskQueue`, like a `multiprocessing.JoinableQueue` that its workers are filling."""

    def __init__(self, finish_one: Callable[[float | None], bool]) -> None:
        self._finish_one = finish_one
        self._answers: collections.deque[Any] = collections.deque()
        self._unmarked = 0

    def put(self, answer: Any, block: bool = True, timeout: float | None = None) -> None:
        """Add an answer."""
        self._answers.append(answer)
        self._unmarked += 1

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """The oldest answer. Raises `queue.Empty` after `timeout` seconds, and at once if none can ever come."""
        deadline = time.monotonic() + (timeout or 0) * block if timeout is not None or not block else None
        while not self._answers:
            if not self._finish_one(None if deadline is None else max(deadline - time.monotonic(), 0)):
                raise queue.Empty("No answer has come." if deadline else "No task is waiting for an answer.")
        return self._answers.popleft()

    def get_nowait(self) -> Any:
        """The same as `get(block=False)`."""
        return self.get(block=False)

    def qsize(self) -> int:
        """How many answers have come and are not yet taken."""
        while self._finish_one(0):
            pass
        return len(self._answers)

    def empty(self) -> bool:
        """Whether `get` would have to wait."""
        return not self.qsize()

    def task_done(self) -> None:
        """Mark one answer as dealt with, for `join`."""
        if self._unmarked <= len(self._answers):
            raise ValueError("task_done() called too many times")
        self._unmarked -= 1

    def join(self) -> None:
        """Check that every answer has been taken and marked. Waiting for that would never end, so it raises."""
        if self.qsize() or self._unmarked:
            raise RuntimeError(f"{self._unmarked} answers have not been taken by get() and marked by task_done().")
