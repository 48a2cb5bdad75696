"""The worker that steps several environments for each forward pass of the policy."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.envs.source import EnvSource, take_simulator_messages
from irl_lib.policies.base import Policy
from irl_lib.samplers.faults import StepTimer
from irl_lib.samplers.rollout import Rollout, SeparateRollout, VectorRollout
from irl_lib.workers.tasks import SamplingResult, Worker


class Sampler(Worker):
    """Answers each `SamplingTask` by its method `on_<code>`. A subclass adds a code by adding a method.

    Args:
        source: the recipe for the environments.
        policy: the sampler's own copy, which is then `self.policy`.
        agent_ids: the numbers of its environments. Each has its own random stream, wherever it runs.
        n_envs: how many environments all samplers have together.
        seed: the numbers from which those streams start.
    """

    step_timeout: float | None = None
    #: The entries of the environment's `info` that paths keep in `env_info`.
    log_info: Sequence[str] = ()

    def __init__(
        self, source: EnvSource, policy: Policy, agent_ids: Sequence[int], n_envs: int, seed: Sequence[int]
    ) -> None:
        self._source = source
        self._policy = policy
        self._agent_ids = agent_ids
        self._n_envs = n_envs
        self._rngs = [np.random.default_rng([*seed, agent_id]) for agent_id in agent_ids]
        self._rollouts: list[Rollout] = []
        self._spare: Any = None
        self._step_timer: StepTimer | None = None

    @property
    def policy(self) -> Policy:
        """The policy that this sampler acts with."""
        return self._policy

    @property
    def _timer(self) -> StepTimer:
        # Made late, since `step_timeout` and `promise` are set after the constructor.
        if self._step_timer is None:
            self._step_timer = StepTimer(self.step_timeout, self._agent_ids, self.promise)
        return self._step_timer

    def on_collect_samples(self, steps: int, whole_episodes: bool = False) -> SamplingResult:
        """Take `steps` steps in each environment, and with `whole_episodes` go on to the episode's end."""
        if not self._rollouts:
            source, ids, rngs = self._source, self._agent_ids, self._rngs
            kind, size = (VectorRollout, source.width) if source.is_vector else (SeparateRollout, len(ids))
            groups = [slice(start, start + size) for start in range(0, len(ids), size)]
            self._rollouts = [
                kind(source, ids[group], rngs[group], self._n_envs, self._timer, self.log_info) for group in groups
            ]
        paths = [path for rollout in self._rollouts for path in rollout.collect(self._policy, steps, whole_episodes)]
        return SamplingResult(paths, take_simulator_messages())

    def on_put_params(self, weights: Any) -> SamplingResult:
        """Take the policy's state, or the vector of its trainable weights."""
        self._policy.set_weights(weights)
        return SamplingResult()

    def on_put_policy(self, policy: Policy) -> SamplingResult:
        """Act with another policy from now on."""
        self._policy = policy
        return SamplingResult()

    def on_set_external_policy_values(self, values: Any) -> SamplingResult:
        """Take a discriminator's gate."""
        self._policy.set_external_values(values)
        return SamplingResult()

    def on_rebuild_net(self, extra_options: int, stop_old_option_gradients: bool, weights: Any) -> SamplingResult:
        """Add options to the policy, and take the `weights` of the larger one."""
        self._policy.rebuild_net(extra_options, stop_old_option_gradients, np.random.default_rng(0))
        return self.on_put_params(weights)

    def on_set_env(self, env: EnvSource) -> SamplingResult:
        """Start new episodes in another environment."""
        self._source = env
        return self.on_kill()

    def on_run_job(self, job: Callable[[Any], Any]) -> Any:
        """Return `job(env)`, for an environment that training does not use."""
        if self._spare is None:
            self._spare = self._timer.watch(self._source.make(), self._agent_ids[0])
        for rollout in self._rollouts if self._source.is_instance else ():
            rollout.forget_episodes()  # the job takes over the episode in flight
        try:
            return job(self._spare)
        finally:
            self._timer.rest()

    def on_kill(self) -> SamplingResult:
        """Close the environments."""
        for owner in filter(None, [*self._rollouts, self._spare]):
            owner.close()
        self._rollouts, self._spare = [], None
        return SamplingResult()
