"""The queues through which a script of the research code drives a learner and its samplers."""

from __future__ import annotations

import collections
import concurrent.futures
import copy
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.learner import Learner
from irl_lib.samplers.paths import Path
from irl_lib.samplers.rollouts import Rollouts
from irl_lib.workers.queues import ResultQueue, Started, TaskQueue, finished
from irl_lib.workers.tasks import LearnerResult, LearnerTask


class WithQueues(Algorithm):
    """Gives a learner `rollouts`, `learner_tasks` and `learner_results`. Nothing is made until one of them is used."""

    _queues: LearnerQueues | None = None

    if TYPE_CHECKING:

        def __init__(self, *arguments: Any, **settings: Any) -> None: ...

    @property
    def rollouts(self) -> Rollouts:
        """The samplers: `rollout()` gives a batch of paths, and `set_policy_weights` sends them weights."""
        return self._open_queues().rollouts

    @property
    def learner_tasks(self) -> TaskQueue:
        """The queue of `LearnerTask`s, with `put` and `join`."""
        return self._open_queues().tasks

    @property
    def learner_results(self) -> ResultQueue:
        """The queue of the learner's answers, with `get`."""
        return self._open_queues().tasks.results

    def _open_queues(self) -> LearnerQueues:
        self._queues = self._queues or LearnerQueues(self)
        return self._queues

    def _wait_for_queued_tasks(self) -> None:
        """Call this before talking to the learner directly, so that it gets its tasks in the order of the program."""
        if self._queues:
            self._queues.wait()

    def begin_iteration(self) -> None:
        self._wait_for_queued_tasks()
        super().begin_iteration()

    def _write_row(self, row: dict[str, Any]) -> None:
        self.samplers.held_policy = None  # the learner's own iteration brings the samplers up to date
        super()._write_row(row)


class _Job(NamedTuple):
    code: str
    arguments: dict[str, Any]
    answer: concurrent.futures.Future[Any]


class LearnerQueues:
    """Does each queued task by the learner's ordinary methods.

    With `learner_process` a thread waits for the process, so that the script can work meanwhile. Only the script's own
    thread starts the process: on older Pythons that is a fork, which hangs if another thread is inside OpenBLAS.
    """

    def __init__(self, algo: Any) -> None:
        self._algo = algo
        self.rollouts = Rollouts(algo)
        self.tasks = TaskQueue(self._start)
        self._last: threading.Thread | None = None
        #: The tasks that were queued behind the end of a process, and so are left to the script's thread.
        self._left: collections.deque[_Job] = collections.deque()
        self._own = threading.local()

    def wait(self) -> None:
        """Wait until the queued tasks have run, unless one of them is the caller."""
        if self._last and not hasattr(self._own, "is_running_a_task"):
            self._last.join()
            while self._left:
                self._run(self._left.popleft())

    def _start(self, task: Any) -> Started:
        if task.code != LearnerTask.GET_PARAMS_CODE:
            self.rollouts.hold()
        arguments = Learner.arguments(task)
        if task.code == LearnerTask.LEARN_PATHS:
            # The learner adds fields, and the script may go on to replace some.
            arguments["paths"] = [dict(path) for path in arguments["paths"]]
        if not self._algo._learns_apart:
            return finished(self._do(task.code, arguments))
        if not (self._last and self._last.is_alive()):
            self.wait()
            self._algo._start_learner_for(task.code)
        job = _Job(task.code, arguments, concurrent.futures.Future())
        self._last = thread = threading.Thread(target=self._run_after, args=(self._last, job), daemon=True)
        thread.start()
        return Started(lambda timeout: self._is_done(job, thread, timeout), job.answer.result)

    def _is_done(self, job: _Job, thread: threading.Thread, timeout: float | None) -> bool:
        thread.join(timeout)
        if not (thread.is_alive() or job.answer.done()):
            self.wait()
        return job.answer.done()

    def _run_after(self, earlier: threading.Thread | None, job: _Job) -> None:
        if earlier:
            earlier.join()
        if self._left or self._algo._lacks_learner_for(job.code):
            self._left.append(job)
        else:
            self._run(job)

    def _run(self, job: _Job) -> None:
        self._own.is_running_a_task = True
        try:
            job.answer.set_result(self._do(job.code, job.arguments))
        except BaseException as error:
            job.answer.set_exception(error)
            if isinstance(error, KeyboardInterrupt):
                raise
        finally:
            del self._own.is_running_a_task

    def _do(self, code: str, arguments: dict[str, Any]) -> Any:
        algo = self._algo
        if code == LearnerTask.KILL_CODE:
            return algo._end_learner()
        if code == LearnerTask.LEARN_PATHS:
            return self._learn(**arguments)
        if code == LearnerTask.ADJUST_MAX_KL:
            algo.change_setting("max_kl", arguments["max_kl"])  # the next update takes it to a learner process
            return None
        if code in (LearnerTask.SET_EXTERNAL_POLICY_VALUES, LearnerTask.REBUILD_NET):
            with algo._trained_gate.changing(algo.policy, algo.has_trained):
                answer = algo._ask_learner(code, **arguments)
        else:
            answer = algo._ask_learner(code, **arguments)
        return None if code in Learner.unanswered else copy.deepcopy(answer)

    def _learn(self, paths: list[Path], train_steps: int = 1) -> LearnerResult:
        """An iteration on these paths, whose row of the log goes to the script."""
        algo, given = self._algo, [set(path) for path in paths]
        rows: list[dict[str, Any]] = []
        algo._write_row = rows.append
        try:
            algo._step_on(paths, train_steps)
        finally:
            del algo._write_row
        added = [{name: path[name] for name in path.keys() - names} for path, names in zip(paths, given)]
        return LearnerResult(copy.deepcopy(algo.policy.get_state()), rows[0], added)
