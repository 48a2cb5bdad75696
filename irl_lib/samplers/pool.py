"""All the samplers of a run, as one object."""

from __future__ import annotations

import copy
from typing import Any, Callable

import numpy as np

from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path
from irl_lib.samplers.sampler import Sampler
from irl_lib.workers.tasks import SamplingTask
from irl_lib.workers.transports import InlineTransport, ProcessTransport, Transport, can_start_processes, usable_cores

DEFAULT_ENVS = 20


class SamplerPool:
    """Divides `n_envs` environments among `workers` processes (0: inline), which start at the first batch."""

    checkpointed = ("_starts",)

    def __init__(
        self, source: EnvSource, n_envs: int | None, workers: int | None, seed: int, log: Callable[[str], None]
    ) -> None:
        if source.is_instance and ((n_envs or 1) > 1 or workers):
            raise UsageError(
                "An environment instance runs inline as the only one, since a copy would lose your changes. "
                "For n_envs or workers, pass an id or a function that makes the environment."
            )
        self.source = source
        self.n_envs = n_envs or (1 if source.is_instance else DEFAULT_ENVS)
        if workers is not None and workers > self.n_envs:
            raise UsageError(f"{workers} workers cannot share {self.n_envs} environments. Raise n_envs.")
        if source.is_instance or not can_start_processes():
            workers = 0
        self.workers = min(usable_cores(), self.n_envs) if workers is None else workers
        self.transport: Transport | None = None
        self._seed = seed
        self._starts = 0
        self._log = log
        self._messages: set[str] = set()
        self._pending: tuple[Arrays, dict[str, Any]] | None = None

    def submit(self, policy: Policy, timesteps: int, whole_episodes: bool) -> None:
        """Start sampling a batch, unless that very batch is under way."""
        state = policy.get_state()
        request = {"steps": -(-timesteps // self.n_envs), "whole_episodes": whole_episodes}
        if self._pending and self._pending[1] == request and _same(self._pending[0], state):
            return
        self.transport = self.transport or self._start(policy)
        state = copy.deepcopy(state)
        self.broadcast(SamplingTask(SamplingTask.PUT_PARAMS_CODE, {"weights": state}))
        self.broadcast(SamplingTask(SamplingTask.COLLECT_SAMPLES_CODE, request))
        self._pending = state, request

    def collect(self) -> list[Path]:
        """Wait for the submitted batch. Its paths come in the order of their environments."""
        assert self.transport is not None
        self._pending = None
        try:
            results = self.transport.collect()
        except Exception:
            self.close()
            raise
        for message in sorted({message for result in results for message in result.messages} - self._messages):
            self._log(message)
            self._messages.add(message)
        return [path for result in results for path in result.paths]

    def broadcast(self, task: SamplingTask) -> None:
        """Give a task to each running sampler. A batch under way is dropped."""
        self._pending = None
        if self.transport:
            self.transport.submit(task)

    def set_env(self, source: EnvSource) -> None:
        """Start new episodes in another environment."""
        if source.is_instance and (self.workers or self.n_envs > 1):
            raise UsageError("An environment instance cannot stand in for several. Pass an id or a factory.")
        self.source = source
        self.broadcast(SamplingTask(SamplingTask.SET_ENV_TASK, {"env": source}))

    def close(self) -> None:
        """End the samplers. Another batch starts new ones."""
        transport, self.transport, self._pending = self.transport, None, None
        if transport:
            transport.close()

    def _start(self, policy: Policy) -> Transport:
        self._starts += 1
        shares = np.array_split(np.arange(self.n_envs), self.workers or 1)
        samplers = [
            Sampler(self.source, copy.deepcopy(policy), share.tolist(), self.n_envs, (self._seed, self._starts))
            for share in shares
        ]
        return ProcessTransport(samplers, "Sampler") if self.workers else InlineTransport(samplers)


def _same(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
