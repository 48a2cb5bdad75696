"""All the samplers of a run, as one object."""

from __future__ import annotations

import collections
import copy
import dataclasses
import time
import warnings
from typing import Any, Callable, Sequence, TypeVar

import numpy as np

from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError, WorkerError
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path
from irl_lib.samplers.sampler import Sampler
from irl_lib.samplers.starts import DemoStarts
from irl_lib.workers import mpi
from irl_lib.workers.protocol import WorkerDied
from irl_lib.workers.tasks import SamplingTask
from irl_lib.workers.transports import (
    InlineTransport,
    ProcessTransport,
    Transport,
    can_start_processes,
    check_room_for,
    usable_cores,
)

DEFAULT_ENVS = 20
#: A sampler that delivers after living this long is sound again, so that rare crashes never end a long run.
_PROBATION_SECONDS = 600

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class SideTask:
    """A task that a sampler does between its batches. `ticket` is the transport's, and changes if the sampler dies."""

    index: int
    task: SamplingTask
    ticket: int


class SamplerPool:
    """Divides `n_envs` environments among `workers` processes (0: inline), which start at the first batch.

    Under an MPI launcher the processes are the other ranks.
    `make_sampler` takes the arguments of `Sampler`. It is called for each start, and for each sampler that dies.
    """

    checkpointed = ("_starts",)

    def __init__(
        self,
        source: EnvSource,
        n_envs: int | None,
        workers: int | None,
        seed: int,
        log: Callable[[str], None],
        *,
        step_timeout: float | None = None,
        max_restarts: int = 3,
        log_info: Sequence[str] = (),
        make_sampler: Callable[..., Sampler] = Sampler,
    ) -> None:
        mpi.join()
        if source.is_instance and ((n_envs or source.width) != source.width or workers):
            raise UsageError(
                "An environment instance runs inline as the only one, since a copy would lose your changes. "
                "For n_envs or workers, pass an id or a function that makes the environment."
            )
        self.source = source
        if source.is_vector:
            # It has its own way to use the cores, so there is one unless the user asks for more.
            copies = 1 if source.is_instance else (mpi.sampler_ranks() if workers is None else workers) or 1
            self.n_envs = n_envs or copies * source.width
        else:
            self.n_envs = n_envs or (1 if source.is_instance else DEFAULT_ENVS)
        if self.n_envs % source.width:
            raise UsageError(
                f"Each of these vector environments has {source.width} copies, so n_envs cannot be {self.n_envs}. "
                "Leave it out, or make it a multiple."
            )
        #: How many samplers the environments suffice for. A vector environment cannot be divided.
        self.most_samplers = self.n_envs // source.width
        if workers is not None and workers > self.most_samplers:
            kind = "vector environments" if source.is_vector else "environments"
            raise UsageError(f"{workers} workers cannot share {self.most_samplers} {kind}. Raise n_envs.")
        if source.is_instance or not can_start_processes():
            workers = 0
        self.workers = min(mpi.sampler_ranks() or usable_cores(), self.most_samplers) if workers is None else workers
        if not mpi.sampler_ranks():
            check_room_for(self.workers)
        mpi.check_ranks(self.workers)
        #: How many samplers take turns if there are no workers.
        self.inline_samplers = 1
        if step_timeout and not self.workers:
            raise UsageError(
                "step_timeout needs sampler processes, since nothing can stop a step that hangs in this one. "
                "Pass an id or a factory with workers=1 or more (outside a multiprocessing.Pool), or leave it out."
            )
        self.transport: Transport | None = None
        self.step_timeout = step_timeout
        self.max_restarts = max_restarts
        self.log_info = log_info
        self.make_sampler = make_sampler
        self.demo_starts: DemoStarts | None = None
        #: The samplers' policy while a script drives them by hand, so that it may differ from the learner's.
        self.held_policy: Policy | None = None
        self._seed = seed
        self._starts = 0
        self._log = log
        self._messages: set[str] = set()
        self._pending: tuple[Arrays, dict[str, Any]] | None = None
        #: For each sampler that owes a result, the tasks that its replacement would need.
        self._under_way: dict[int, list[SamplingTask]] = {}
        #: The side tasks whose results have not been taken, in the order in which they were given.
        self._side_tasks: list[SideTask] = []
        self._jobs: list[SideTask] = []
        self._started_for_jobs = False
        self._deaths: dict[int, list[float]] = collections.defaultdict(list)

    @property
    def size(self) -> int:
        """How many samplers there are."""
        return self.workers or self.inline_samplers

    @property
    def idle(self) -> list[int]:
        """The samplers that owe no result."""
        return [index for index in range(self.size) if index not in self._under_way]

    def submit(self, policy: Policy, timesteps: int, whole_episodes: bool) -> None:
        """Start sampling a batch, unless that very batch is under way."""
        if policy is not self.held_policy:
            self.held_policy = None
        state = policy.get_state()
        request = {"steps": -(-timesteps // self.n_envs), "whole_episodes": whole_episodes}
        if self._pending and self._pending[1] == request and _same(self._pending[0], state):
            return
        transport = self.start(policy)
        state = copy.deepcopy(state)
        tasks = [
            SamplingTask(SamplingTask.PUT_PARAMS_CODE, {"weights": state}),
            SamplingTask(SamplingTask.COLLECT_SAMPLES_CODE, request),
        ]
        for task in tasks:
            self.broadcast(task)
        transport.hurry()
        self._under_way = dict.fromkeys(self.idle, tasks)
        self._pending = state, request

    def collect(self) -> list[Path]:
        """Wait for the submitted batch. Its paths come in the order of their environments."""
        self._pending = None
        results = self._wait(Transport.collect)
        for index, result in enumerate(results):
            self._accept(index, result)
        return [path for result in results for path in result.paths]

    def submit_to(self, index: int, task: SamplingTask, policy: Policy) -> None:
        """Give one sampler a task, in place of any that it has. A sampler that must start gets a copy of `policy`."""
        self._pending = self.held_policy = None
        self.start(policy).submit_to(index, task)
        self._under_way[index] = [task]

    def collect_any(self) -> tuple[int, Any]:
        """The first result of a `submit_to` to arrive, behind its sampler's index."""
        self._pending = None
        while True:
            index, result = self._wait(Transport.collect_any)
            if index in self._under_way:  # or else it answers a broadcast
                self._accept(index, result)
                return index, result

    def submit_jobs(self, policy: Policy, jobs: Sequence[Callable[[Any], Any]]) -> None:
        """Have the samplers call each `job(env)` with a spare environment, in place of any jobs not yet collected.

        Training does not notice: no batch is dropped, and no random stream moves. Only an environment instance,
        which has no spare, starts a new episode. A sampler that must start gets a copy of `policy`.
        """
        if self.transport is None:
            self.start(policy)
            self._started_for_jobs = True
        self.collect_jobs()
        tasks = [SamplingTask("run_job", {"job": job}) for job in jobs]
        self._jobs = [self.enqueue(number % self.size, task) for number, task in enumerate(tasks)]

    def collect_jobs(self) -> list[Any]:
        """Wait for the submitted jobs, and return their results in order."""
        jobs, self._jobs = self._jobs, []
        return [self.redeem(job) for job in jobs]

    def enqueue(self, index: int, task: SamplingTask) -> SideTask:
        """Give a running sampler a task to do after those that it has, none of which is dropped."""
        assert self.transport is not None
        self._side_tasks.append(SideTask(index, task, self.transport.enqueue(index, task)))
        return self._side_tasks[-1]

    def is_done(self, side_task: SideTask, timeout: float | None) -> bool:
        """Whether the task has been answered, after a wait of at most `timeout` seconds (None: no limit)."""
        if side_task not in self._side_tasks:
            raise WorkerError("The samplers were closed before their answer was taken.")
        return self._wait(lambda transport: transport.is_done(side_task.ticket, timeout))

    def redeem(self, side_task: SideTask) -> Any:
        """Wait for the task's result, and take it."""
        self.is_done(side_task, None)
        result = self._wait(lambda transport: transport.redeem(side_task.ticket))
        self._side_tasks.remove(side_task)
        return result

    def broadcast(self, task: SamplingTask) -> None:
        """Give a task to each running sampler. What is under way is dropped, and all count as idle."""
        if self.held_policy and task.code in (SamplingTask.SET_EXTERNAL_POLICY_VALUES, SamplingTask.REBUILD_NET):
            Sampler(self.source, self.held_policy)(task)
        self._pending, self._under_way = None, {}
        if self.transport:
            self.transport.submit(task)

    def set_env(self, source: EnvSource) -> None:
        """Start new episodes in another environment."""
        if source.is_instance and (self.workers or self.n_envs != source.width):
            raise UsageError("An environment instance cannot stand in for several. Pass an id or a factory.")
        if any(len(share) % source.width for share in self._shares()):
            raise UsageError(
                f"The samplers have {self.n_envs} environments, which vector ones of {source.width} cannot replace."
            )
        if source is not self.source:  # another environment may be one whose state must not be set
            self.set_demo_starts(None)
        self.source = source
        self.broadcast(SamplingTask(SamplingTask.SET_ENV_TASK, {"env": source}))

    def set_demo_starts(self, starts: DemoStarts | None) -> None:
        """Start some episodes in demonstrated states, or none, after any batch that is under way."""
        if starts is not self.demo_starts:
            self.demo_starts, task = starts, SamplingTask("set_demo_starts", {"starts": starts})
            for side_task in [self.enqueue(index, task) for index in range(self.size) if self.transport]:
                self.redeem(side_task)

    def close(self) -> None:
        """End the samplers. Another batch starts new ones."""
        transport, self.transport, self._pending = self.transport, None, None
        self._under_way, self._side_tasks, self._jobs, self._started_for_jobs = {}, [], [], False
        self._deaths.clear()
        if transport:
            transport.close()

    def start(self, policy: Policy) -> Transport:
        """Start the samplers with copies of `policy`, unless they are running."""
        self._policy = policy
        if self._started_for_jobs:
            # The learner may sample with a wrapper around the policy that the jobs came with.
            self._started_for_jobs = False
            for index in range(self.size):
                self.start(policy).submit_to(index, SamplingTask("put_policy", {"policy": copy.deepcopy(policy)}))
        if self.transport is None:
            self._starts += 1
            samplers = [self._new_sampler(index) for index in range(self.size)]
            ranks = mpi.sampler_ranks()
            # workers=0 is a choice, but an instance may have been passed without a thought.
            if self.workers < ranks and (self.workers or self.source.is_instance):
                advice = "Pass an id or a factory" if self.source.is_instance else "Raise n_envs and workers"
                self._warn(f"Only {self.workers} of the {ranks} MPI ranks besides rank 0 will sample. {advice}.")
            apart = mpi.MpiTransport if ranks else ProcessTransport
            self.transport = apart(samplers, "Sampler") if self.workers else InlineTransport(samplers)
            self.transport.step_timeout = self.step_timeout
        return self.transport

    def _shares(self) -> list[list[int]]:
        """The numbers of each sampler's environments."""
        groups = np.arange(self.n_envs).reshape(self.most_samplers, -1)
        return [share.ravel().tolist() for share in np.array_split(groups, self.size)]

    def _new_sampler(self, index: int) -> Sampler:
        share = self._shares()[index]
        seed = self._seed, self._starts
        sampler = self.make_sampler(self.source, copy.deepcopy(self._policy), share, self.n_envs, seed)
        sampler.step_timeout, sampler.log_info, sampler.demo_starts = self.step_timeout, self.log_info, self.demo_starts
        return sampler

    def _wait(self, collect: Callable[[Transport], T]) -> T:
        assert self.transport is not None
        try:
            while True:
                try:
                    return collect(self.transport)
                except WorkerDied as death:
                    self._replace(self.transport, death)
        except Exception:
            self.close()
            raise

    def _replace(self, transport: Transport, death: WorkerDied) -> None:
        deaths = self._deaths[death.index]
        deaths.append(time.monotonic())
        if len(deaths) > self.max_restarts:
            raise WorkerError(
                f"{death} That is its death number {len(deaths)}, and max_restarts is {self.max_restarts}."
            )
        self._warn(f"{death} A new one starts new episodes (restart {len(deaths)} of {self.max_restarts}).")
        self._starts += 1  # new random streams, since the old ones may lead to the same crash
        transport.replace(death.index, self._new_sampler(death.index))
        for side_task in self._side_tasks:
            if side_task.index == death.index and not transport.has_result(side_task.ticket):
                side_task.ticket = transport.enqueue(death.index, side_task.task)
        for task in self._under_way.get(death.index, ()):
            transport.submit_to(death.index, task)

    def _accept(self, index: int, result: Any) -> None:
        self._under_way.pop(index, None)
        deaths = self._deaths[index]
        if deaths and time.monotonic() - deaths[-1] > _PROBATION_SECONDS:
            deaths.clear()
        for message in sorted(set(getattr(result, "messages", ())) - self._messages):
            self._log(message)
            self._messages.add(message)

    def _warn(self, message: str) -> None:
        self._log(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _same(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
