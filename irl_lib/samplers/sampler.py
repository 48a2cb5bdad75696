"""The worker that steps several environments for each forward pass of the policy."""

from __future__ import annotations

from typing import Any, Callable, ClassVar, Sequence

import numpy as np

from irl_lib.envs.profiler import stop_mujoco_profiler
from irl_lib.envs.source import EnvSource, take_simulator_messages
from irl_lib.policies.base import Policy
from irl_lib.samplers.evaluation import check_same_spaces
from irl_lib.samplers.faults import StepTimer
from irl_lib.samplers.paths import Path
from irl_lib.samplers.starts import DemoStarts
from irl_lib.samplers.stepping import Rollout, SeparateRollout, VectorRollout
from irl_lib.workers.tasks import SamplingResult, SamplingTask, Worker


class Sampler(Worker):
    """Answers each `SamplingTask` by its method `on_<code>`. A subclass adds a code by adding a method.

    Args:
        source: an id, a function that makes an environment, or an instance.
        policy: a policy that has its sizes, such as a copy of a learner's. It is then `self.policy`.
        agent_ids: the numbers of its environments. Each has its own random stream, wherever it runs.
        n_envs: how many environments all samplers have together.
        seed: the numbers from which those streams start.
    """

    step_timeout: float | None = None
    #: The entries of the environment's `info` that paths keep in `env_info`.
    log_info: Sequence[str] = ()
    #: Where some of the batches' episodes start.
    demo_starts: DemoStarts | None = None

    other_names: ClassVar[dict[str, dict[str, str]]] = {
        SamplingTask.PUT_PARAMS_CODE: {"policy": "weights"},
        SamplingTask.SET_EXTERNAL_POLICY_VALUES: {"weights": "values"},
    }
    unanswered = (*Worker.unanswered, SamplingTask.SET_ENV_TASK, SamplingTask.REBUILD_NET)

    def __init__(
        self, source: Any, policy: Policy, agent_ids: Sequence[int] = (0,), n_envs: int = 1, seed: Sequence[int] = (0,)
    ) -> None:
        self._source = source if isinstance(source, EnvSource) else EnvSource(source)
        self._policy = policy
        self._agent_ids = agent_ids
        self._n_envs = n_envs
        self._rngs = [np.random.default_rng([*seed, agent_id]) for agent_id in agent_ids]
        self._rollouts: list[Rollout] = []
        self._seed = seed
        self._for_episodes: Rollout | None = None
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

    def on_collect_samples(self, steps: int | None = None, whole_episodes: bool = False) -> SamplingResult:
        """Take `steps` steps in each environment, and with `whole_episodes` go on to the episode's end.

        Without `steps`, run one whole episode, in an environment that batches do not use.
        """
        if steps is None:
            return SamplingResult([self.rollout()], take_simulator_messages())
        if not self._rollouts:
            ids, rngs = self._agent_ids, self._rngs
            size = self._source.width if self._source.is_vector else len(ids)
            starts = range(0, len(ids), size)
            self._rollouts = [self._open(ids[at : at + size], rngs[at : at + size]) for at in starts]
        batches = [rollout.collect(self._policy, steps, whole_episodes, self.demo_starts) for rollout in self._rollouts]
        return SamplingResult([path for batch in batches for path in batch], take_simulator_messages())

    def rollout(self) -> Path:
        """Run one whole episode with the policy's noise, and return its path."""
        if self._for_episodes is None:
            ids = [self._agent_ids[0] + offset for offset in range(self._source.width)]
            self._for_episodes = self._open(ids, [np.random.default_rng([*self._seed, each, 1]) for each in ids])
        self._borrow_instance()
        self._for_episodes.forget_episodes()
        return self._for_episodes.collect(self._policy, 1, whole_episodes=True)[0]

    def _open(self, agent_ids: Sequence[int], rngs: Sequence[np.random.Generator]) -> Rollout:
        kind = VectorRollout if self._source.is_vector else SeparateRollout
        rollout = kind(self._source, agent_ids, rngs, self._n_envs, self._timer, self.log_info)
        self._after_making()
        return rollout

    def _after_making(self) -> None:
        if self._has_own_process:  # a script may be reading the profiler's times
            stop_mujoco_profiler()

    def _borrow_instance(self) -> None:
        """An instance has no spare, so any other use of it ends the episode in flight."""
        for rollout in self._rollouts if self._source.is_instance else ():
            rollout.forget_episodes()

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

    def on_rebuild_net(
        self, extra_options: int = 1, stop_old_option_gradients: bool = False, weights: Any = None
    ) -> SamplingResult:
        """Add options to the policy, and take the `weights` of the larger one if they are given."""
        self._policy.rebuild_net(extra_options, stop_old_option_gradients, np.random.default_rng(0))
        return SamplingResult() if weights is None else self.on_put_params(weights)

    def on_set_env(self, env: Any) -> SamplingResult:
        """Start new episodes in another environment, such as an id."""
        source = env if isinstance(env, EnvSource) else EnvSource(env)
        check_same_spaces(self._policy, source)
        self._source = source
        return self.on_kill()

    def on_set_demo_starts(self, starts: DemoStarts | None) -> SamplingResult:
        """Start some episodes in demonstrated states from now on, or none."""
        self.demo_starts = starts
        return SamplingResult()

    def on_run_job(self, job: Callable[[Any], Any]) -> Any:
        """Return `job(env)`, for an environment that training does not use."""
        if self._spare is None:
            self._spare = self._timer.watch(self._source.make(), self._agent_ids[0])
            self._after_making()
        self._borrow_instance()
        try:
            return job(self._spare)
        finally:
            self._timer.rest()

    def on_kill(self) -> SamplingResult:
        """Close the environments."""
        for owner in filter(None, [*self._rollouts, self._for_episodes, self._spare]):
            owner.close()
        self._rollouts, self._for_episodes, self._spare = [], None, None
        return SamplingResult()
