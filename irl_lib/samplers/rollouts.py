"""The samplers as the research code's scripts drive them: by a queue of tasks, with weights of their own."""

from __future__ import annotations

import copy
import itertools
from typing import Any

from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.sampler import Sampler
from irl_lib.workers.queues import Started, TaskQueue, finished
from irl_lib.workers.tasks import SamplingTask

_POLICY_CODES = (SamplingTask.PUT_PARAMS_CODE, SamplingTask.SET_EXTERNAL_POLICY_VALUES, SamplingTask.REBUILD_NET)


class Rollouts:
    """A learner's samplers, as `algo.rollouts`.

    They act with the learner's policy until a queue changes either side. From then on they keep what they are
    given here, until the learner's own `step` or `set_param_values` brings them up to date.

    Attributes:
        tasks, results: the queue of `SamplingTask`s and that of their answers. `task_q` and `result_q` are the same.
    """

    def __init__(self, algo: Any) -> None:
        self._algo = algo
        self._pool: SamplerPool = algo.samplers
        self._turns = itertools.count()
        self.tasks = self.task_q = TaskQueue(self._start)
        self.results = self.result_q = self.tasks.results

    @property
    def policy(self) -> Policy:
        """The policy that the samplers act with."""
        return self._pool.held_policy or self._algo.policy

    def hold(self) -> Policy:
        """Give the samplers a copy of their policy, which no longer follows the learner's, and return it."""
        self._pool.held_policy = self._pool.held_policy or copy.deepcopy(self._algo.policy)
        return self._pool.held_policy

    def rollout(self) -> list[Path]:
        """Sample a batch of paths, as the learner's `timesteps_per_batch` and `whole_episodes` say."""
        self._pool.submit(self.policy, self._algo.timesteps_per_batch, self._algo.whole_episodes)
        return self._pool.collect()

    def set_policy_weights(self, weights: Any) -> None:
        """Give every sampler a `LearnerResult.policy`, or a vector as from `get_param_values`."""
        self._start(SamplingTask(SamplingTask.PUT_PARAMS_CODE, {"policy": weights}))

    def set_external_parameters(self, weights: Any) -> None:
        """Give every sampler a discriminator's `get_external_parameters()`."""
        self._start(SamplingTask(SamplingTask.SET_EXTERNAL_POLICY_VALUES, {"weights": weights}))

    def set_env(self, env: Any) -> None:
        """Start new episodes in another environment with the same spaces."""
        self._algo.set_env(env)

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options to every sampler's policy. The new ones have random weights until `set_policy_weights`."""
        change = {"extra_options": extra_options, "stop_old_option_gradients": stop_old_option_gradients}
        self._start(SamplingTask(SamplingTask.REBUILD_NET, change))

    def end(self) -> None:
        """End the samplers once their tasks are done. Another task starts new ones."""
        self.tasks.join()
        self._pool.close()

    def _start(self, task: Any) -> Started:
        if task.code == SamplingTask.KILL_CODE:
            self.end()
        elif task.code == SamplingTask.SET_ENV_TASK:
            self.set_env(**task.extra_params)
        elif task.code in _POLICY_CODES:
            self._change_policy(copy.deepcopy(task))
        else:
            return self._give_to_next_sampler(task)
        return finished()

    def _change_policy(self, task: SamplingTask) -> None:
        policy: Any = self.hold()
        if task.code != SamplingTask.PUT_PARAMS_CODE:
            self._pool.broadcast(task)
            return
        # The weights travel with the next request for samples.
        gate = getattr(policy, "gate", None)
        if policy.ob_rms:
            policy.ob_rms.set_state(self._algo.policy.ob_rms.get_state())  # a vector of weights has no filter
        Sampler(self._pool.source, policy)(task)
        # A result of the learner holds its gate, which may be older than the one that the samplers were given.
        if gate and policy.gate and gate.fits(policy.gate):
            policy.set_external_values(gate)

    def _give_to_next_sampler(self, task: SamplingTask) -> Started:
        pool, index = self._pool, next(self._turns) % self._pool.size
        pool.start(self.policy)
        weights = SamplingTask(SamplingTask.PUT_PARAMS_CODE, {"weights": copy.deepcopy(self.policy.get_state())})
        given = [pool.enqueue(index, each) for each in (weights, task)]
        return Started(lambda timeout: pool.is_done(given[-1], timeout), lambda: list(map(pool.redeem, given))[-1])
