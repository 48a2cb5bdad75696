"""The protocol between a training loop and its samplers and learner."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple, Sequence


class Task:
    """A code, and the arguments of the worker's method for that code."""

    KILL_CODE: ClassVar[str] = "kill"
    PUT_PARAMS_CODE: ClassVar[str] = "put_params"
    SET_EXTERNAL_POLICY_VALUES: ClassVar[str] = "set_external_policy_values"
    REBUILD_NET: ClassVar[str] = "rebuild_net"

    def __init__(self, code: str, extra_params: dict[str, Any] | None = None) -> None:
        self.code = code
        self.extra_params = extra_params or {}


class SamplingTask(Task):
    """A task for a sampler."""

    COLLECT_SAMPLES_CODE: ClassVar[str] = "collect_samples"
    SET_ENV_TASK: ClassVar[str] = "set_env"


class LearnerTask(Task):
    """A task for the learner."""

    LEARN_PATHS: ClassVar[str] = "learn_paths"
    GET_PARAMS_CODE: ClassVar[str] = "get_params"
    ADJUST_MAX_KL: ClassVar[str] = "adjust_max_kl"


class SamplingResult(NamedTuple):
    """A sampler's answer: its paths, if it was asked for any, and the simulator's warnings."""

    paths: Sequence[dict[str, Any]] = ()
    messages: Sequence[str] = ()


class LearnerResult(NamedTuple):
    """The learner's answer: the policy's state, the values to log, and the fields that it added to each path."""

    policy: dict[str, Any]
    stats: dict[str, Any]
    path_fields: Sequence[dict[str, Any]] = ()


class Worker:
    """Maps a task to a result by its method `on_<code>`."""

    def promise(self, seconds: float | None, complaint: str = "") -> None:
        """Promise the transport another promise or a result within `seconds`. None takes the promise back.

        If it is broken, the caller gets a `WorkerError` with the complaint. Inline there is nobody to watch.
        """

    def __call__(self, task: Task) -> Any:
        handler = getattr(self, f"on_{task.code}", None)
        if handler is None:
            raise ValueError(f"{type(self).__name__} does not know the task code {task.code!r}.")
        return handler(**task.extra_params)
