"""The protocol between a training loop and its samplers and learner."""

from __future__ import annotations

import traceback
from typing import Any, ClassVar, NamedTuple, Sequence

from irl_lib.errors import WorkerError


class Task:
    """A request to a worker.

    Args:
        code: what to do. The worker does it by its method `on_<code>`.
        extra_params: the keyword arguments of that method.
    """

    KILL_CODE: ClassVar[str] = "kill"
    PUT_PARAMS_CODE: ClassVar[str] = "put_params"
    SET_EXTERNAL_POLICY_VALUES: ClassVar[str] = "set_external_policy_values"
    REBUILD_NET: ClassVar[str] = "rebuild_net"

    def __init__(self, code: str, extra_params: dict[str, Any] | None = None) -> None:
        self.code = code
        self.extra_params = extra_params or {}


class SamplingTask(Task):
    """A task for a sampler: a `code`, and a dict of `extra_params`. docs/queues.md lists them."""

    COLLECT_SAMPLES_CODE: ClassVar[str] = "collect_samples"
    SET_ENV_TASK: ClassVar[str] = "set_env"


class LearnerTask(Task):
    """A task for the learner: a `code`, and a dict of `extra_params`. docs/queues.md lists them."""

    LEARN_PATHS: ClassVar[str] = "learn_paths"
    GET_PARAMS_CODE: ClassVar[str] = "get_params"
    ADJUST_MAX_KL: ClassVar[str] = "adjust_max_kl"


class LearnFromPathsTask(LearnerTask):
    """Asks the learner for an update on a list of `paths`. The answer is a `LearnerResult`."""

    def __init__(self, paths: list[dict[str, Any]]) -> None:
        super().__init__(self.LEARN_PATHS, {"paths": paths})


class SamplingResult(NamedTuple):
    """A sampler's answer: its paths, if it was asked for any, and the simulator's warnings."""

    paths: Sequence[dict[str, Any]] = ()
    messages: Sequence[str] = ()

    @property
    def path(self) -> dict[str, Any]:
        """The only path, as in the answer to a request for one episode."""
        (path,) = [self.paths] if isinstance(self.paths, dict) else self.paths
        return path


class LearnerResult(NamedTuple):
    """The learner's answer: the policy's state, the values to log, and the fields that it added to each path."""

    policy: Any
    stats: Any = None
    path_fields: Sequence[dict[str, Any]] = ()


class Worker:
    """Maps a task to a result by its method `on_<code>`."""

    #: The research code's names for some arguments: {code: {its name: ours}}.
    other_names: ClassVar[dict[str, dict[str, str]]] = {}
    #: The codes that put no answer on a queue. Nor does a method that returns None.
    unanswered: ClassVar[tuple[str, ...]] = (Task.KILL_CODE, Task.PUT_PARAMS_CODE, Task.SET_EXTERNAL_POLICY_VALUES)
    #: Whether a transport has given it a process that does nothing else.
    _has_own_process = False

    @classmethod
    def arguments(cls, task: Task) -> dict[str, Any]:
        """The keyword arguments of the method for this task."""
        names = cls.other_names.get(task.code, {})
        return {names.get(name, name): value for name, value in task.extra_params.items()}

    def serve(self, task_q: Any, result_q: Any) -> None:
        """Work on queues of your own, as the target of a process or a thread, until a task has `KILL_CODE`.

        Each task from `task_q` is marked done after its answer is on `result_q`. A task that fails is answered
        with a `WorkerError`, so that nobody waits for it in vain.
        """
        code = None
        while code != Task.KILL_CODE:
            task = task_q.get()
            try:
                code = task.code
                answer = self(task)
                if answer is not None and code not in self.unanswered:
                    result_q.put(answer)
            except Exception:
                result_q.put(WorkerError(f"{type(self).__name__} failed:\n{traceback.format_exc()}"))
            finally:
                task_q.task_done()

    def promise(self, seconds: float | None, complaint: str = "") -> None:
        """Promise the transport another promise or a result within `seconds`. None takes the promise back.

        If it is broken, the caller gets a `WorkerError` with the complaint. Inline there is nobody to watch.
        """

    def __call__(self, task: Task) -> Any:
        handler = getattr(self, f"on_{task.code}", None)
        if handler is None:
            raise ValueError(f"{type(self).__name__} does not know the task code {task.code!r}.")
        return handler(**self.arguments(task))
