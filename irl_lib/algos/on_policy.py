"""The iteration that on-policy learners share: sample, process, learn, log."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
import time
from typing import Any, Callable, Iterator

import numpy as np

from irl_lib.algos.learner import Learner
from irl_lib.algos.model import Model, settings_of
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.logger import Logger
from irl_lib.nn.backend import tensorflow
from irl_lib.policies import (
    CategoricalMLPPolicy,
    GatedCategoricalMLPPolicy,
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
    MLPValueFunction,
    Policy,
    ValueFunction,
)
from irl_lib.samplers.evaluation import check_same_spaces, evaluate_policy
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.statistics import EpisodeTracker, batch_statistics
from irl_lib.settings import count, flag, number, optional
from irl_lib.workers.tasks import LearnerResult, LearnerTask, SamplingTask
from irl_lib.workers.threads import one_blas_thread
from irl_lib.workers.transports import InlineTransport, ProcessTransport, Transport, can_start_processes

_WHOLE_EPISODE_ENVS = 5
_LEARNER_FIELDS = ("baseline", "advantage", "returns", "lambda_returns")


def default_policy_class(spaces: Spaces, gated: bool) -> type[Policy]:
    """The policy for an action space."""
    if spaces.action.kind == "Box":
        return GatedGaussianMLPPolicy if gated else GaussianMLPPolicy
    return GatedCategoricalMLPPolicy if gated else CategoricalMLPPolicy


class OnPolicyAlgorithm(Model):
    """Drives the samplers and the learner. A subclass writes `learn_paths`.

    `env` is an id, a function that makes an environment, or an instance, which runs inline as the only one.
    """

    seed: int = count(0, least=0)
    timesteps_per_batch: int = count(4000)
    n_envs: int | None = optional(count(None))
    workers: int | None = optional(count(None, least=0))
    learner_process: bool = flag(False)
    whole_episodes: bool = flag(False)
    max_pathlength: int | None = optional(count(None))
    gamma: float = number(0.99, 0, 1)
    lam: float = number(0.95, 0, 1)
    eval_every: int | None = optional(count(None))
    eval_episodes: int = count(5)

    def __init__(
        self,
        env: Any,
        policy: Policy | None = None,
        value_function: ValueFunction | None = None,
        *,
        env_kwargs: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        source = env if isinstance(env, EnvSource) else EnvSource(env, env_kwargs, self.max_pathlength)
        self.spaces = source.spaces
        self.logger = Logger()
        # Each environment finishes its episode, so many of them would overshoot the batch by far.
        few = _WHOLE_EPISODE_ENVS if self.whole_episodes and not source.is_instance else None
        self.samplers = SamplerPool(
            source, self.n_envs or (few and max(few, self.workers or 0)), self.workers, self.seed, self.logger.log
        )
        self.rng = np.random.default_rng([self.seed, 0, 0, 1])
        self.iteration = 0
        self.total_timesteps = 0
        #: The share of the current `learn` call that is done, for schedules.
        self.progress = 0.0
        #: Called with the paths after each update, before the next batch starts.
        self.after_update: Callable[[list[Path]], None] | None = None
        self.has_default_policy = policy is None
        self.use_policy(policy or default_policy_class(self.spaces, gated=False)())
        self.value_function = value_function or MLPValueFunction()
        self.value_function.setup(self.spaces, np.random.default_rng([self.seed, 0, 0, 2]))
        self._learner: Transport | None = None
        self._sent_settings: dict[str, Any] = {}
        self._episodes = EpisodeTracker()
        self._budget: tuple[int, int] | None = None
        self._started: float | None = None

    @property
    def algo(self) -> OnPolicyAlgorithm:  # type: ignore[override]
        return self

    def use_policy(self, policy: Policy) -> None:
        """Size a policy and take it, before the first step. One that is already sized keeps its weights."""
        if hasattr(policy, "spaces"):
            check_same_spaces(policy, self.samplers.source)
        else:
            policy.setup(self.spaces, np.random.default_rng([self.seed, 0, 0, 3]))
        self.policy = policy
        self._before_new_gate: Policy | None = None

    @property
    def trained_policy(self) -> Policy:
        """The policy to evaluate and save: `policy`, but with the gate that it last trained under."""
        return self._before_new_gate or self.policy

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        """Update the policy and the value function. Returns the values to log."""
        raise NotImplementedError

    def step_scale(self) -> float:
        """How far the policy may move at this point of the run, as a share of the most. It also limits a new gate."""
        return 1.0

    @contextlib.contextmanager
    def fitting_values(self, paths: list[Path]) -> Iterator[None]:
        """Fit the value function on a second thread during a `with` block, while the samplers' cores are idle."""
        tensorflow()
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            fit = thread.submit(self.value_function.fit, paths)
            yield
            fit.result()

    def free_graphs(self) -> None:
        """Drop the graphs, which are built again when needed."""
        self.value_function.close()

    def step(
        self,
        paths: list[Path] | None = None,
        paths_processor: Callable[[list[Path]], list[Path] | None] | None = None,
        train_steps: int = 1,
    ) -> tuple[int, list[Path]]:
        """Sample (unless given paths), process the paths, learn from them `train_steps` times, and log."""
        train_steps = count(1).check("train_steps", train_steps)
        self._started = self._started or time.perf_counter()
        with one_blas_thread():
            batch = self._sample() if paths is None else paths
            steps = sum(len(path["observations"]) for path in batch)
            if paths_processor is not None:
                batch = paths_processor(batch) or batch
            stats = self._learn(batch, train_steps)
            self.iteration += 1
            self.total_timesteps += steps
            if self.after_update:
                self.after_update(batch)
            if paths is None and self.samplers.workers and self._budget and self.total_timesteps < self._budget[1]:
                self._submit()
            self._log(batch, steps, stats)
        return self.iteration, batch

    def _submit(self) -> None:
        self.samplers.submit(self.policy, self.timesteps_per_batch, self.whole_episodes)

    def _sample(self) -> list[Path]:
        self._submit()
        if not self.learner_process:
            tensorflow()  # the first batch is sampled during the import
        return self.samplers.collect()

    def _learn(self, paths: list[Path], train_steps: int) -> dict[str, Any]:
        if not np.isfinite(concatenate(paths, "rewards")).all():
            raise UsageError(f"A reward in iteration {self.iteration + 1} is NaN or infinite.")
        start, end = self._budget or (self.total_timesteps, np.inf)
        self.progress = (self.total_timesteps - start) / (end - start)
        sent, self._sent_settings = self._sent_settings, self.get_settings()
        changed = [name for name, value in self._sent_settings.items() if value is not sent.get(name)]
        hidden = ("true_rewards", *_LEARNER_FIELDS)
        result = self._ask_learner(
            LearnerTask.LEARN_PATHS,
            paths=[{name: value for name, value in path.items() if name not in hidden} for path in paths],
            train_steps=train_steps,
            clock={name: getattr(self, name) for name in ("iteration", "total_timesteps", "progress", *changed)},
        )
        self._before_new_gate = None
        for path, fields in zip(paths, result.path_fields):
            path.update(fields)
        return result.stats

    def _log(self, paths: list[Path], steps: int, stats: dict[str, Any]) -> None:
        assert self._started is not None
        row = {"Iteration": self.iteration, "TotalTimesteps": self.total_timesteps, "Timesteps": steps}
        row.update(self._episodes.update(paths), **batch_statistics(paths))
        every = self.eval_every
        if every:
            due = self.total_timesteps // every > (self.total_timesteps - steps) // every
            result: Any = self.evaluate(self.eval_episodes) if due else {}
            row.update(EvalAverageReturn=result.get("mean_return"), EvalStdReturn=result.get("std_return"))
        elapsed = time.perf_counter() - self._started
        self.logger.record_all({**row, "ElapsedSeconds": elapsed, **stats, **self.logger.take_row()})
        self.logger.dump_tabular()

    def _ask_learner(self, code: str, **extra_params: Any) -> LearnerResult:
        task = LearnerTask(code, extra_params)
        # Before the first update there is no need to start a process, which would miss later changes to this object.
        apart = self.learner_process and can_start_processes() and (self._learner or code == LearnerTask.LEARN_PATHS)
        if not apart:
            return InlineTransport([Learner(self)]).call(task)[0]
        self._learner = learner = self._learner or ProcessTransport([Learner(self)], "Learner")
        try:
            # Whatever was done to the policy here counts there too, as it does inline.
            learner.submit(LearnerTask(LearnerTask.PUT_PARAMS_CODE, {"weights": self.policy.get_state()}))
            (result,) = learner.call(task)
        except Exception:
            self._learner = None
            learner.close()
            raise
        self.policy.set_state(result.policy)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """What goes to a learner process: everything but the means to sample and write."""
        left_behind = dict.fromkeys(("samplers", "after_update", "_learner", "_before_new_gate"))
        return {**vars(self), **left_behind, "logger": Logger()}

    @contextlib.contextmanager
    def budget(self, steps: int) -> Iterator[None]:
        """Tell schedules, and the sampling ahead, how many steps are to come."""
        self._budget = self.total_timesteps, self.total_timesteps + steps
        try:
            yield
        finally:
            self._budget = None

    def get_param_values(self) -> np.ndarray:
        """The policy's trainable weights as one vector."""
        return self.policy.get_param_values()

    def set_param_values(self, values: np.ndarray) -> None:
        """Give the policy weights from `get_param_values`."""
        self._ask_learner(LearnerTask.PUT_PARAMS_CODE, weights=values)
        self._before_new_gate = None

    def set_external_parameters(self, values: Any) -> None:
        """Give a discriminator's gate to the learner and every sampler. None changes nothing."""
        if values is None:
            return
        self._keep_trained_policy()
        self._ask_learner(LearnerTask.SET_EXTERNAL_POLICY_VALUES, values=values)
        self.samplers.broadcast(SamplingTask(SamplingTask.SET_EXTERNAL_POLICY_VALUES, {"values": values}))

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options to a gated policy. The old ones keep their weights, and may be frozen."""
        change = {
            "extra_options": count(1).check("extra_options", extra_options),
            "stop_old_option_gradients": stop_old_option_gradients,
        }
        self._keep_trained_policy()
        weights = self._ask_learner(LearnerTask.REBUILD_NET, **change).policy
        self.samplers.broadcast(SamplingTask(SamplingTask.REBUILD_NET, {**change, "weights": weights}))

    def _keep_trained_policy(self) -> None:
        if self.iteration and self._before_new_gate is None:
            self._before_new_gate = copy.deepcopy(self.policy)

    def set_env(self, env: Any, env_kwargs: dict[str, Any] | None = None) -> None:
        """Go on in another environment with the same spaces."""
        source = EnvSource(env, env_kwargs, self.max_pathlength)
        check_same_spaces(self.policy, source)
        self.samplers.set_env(source)

    def evaluate(self, episodes: int = 10, seed: int = 0, deterministic: bool = True) -> dict[str, float]:
        source = self.samplers.source
        if source.is_instance:
            self.samplers.set_env(source)  # evaluation takes over the episode in flight
        return evaluate_policy(self.trained_policy, source, episodes, seed, deterministic)

    def get_config(self) -> dict[str, Any]:
        settings = settings_of(algo=self, policy=self.trained_policy, value_function=self.value_function)
        return {"method": None, **self.samplers.source.describe(), "settings": settings}

    def close(self) -> None:
        learner, self._learner = self._learner, None
        with contextlib.ExitStack() as stack:
            stack.callback(self.logger.close)
            stack.callback(self.free_graphs)
            if learner:
                stack.callback(learner.close)
            self.samplers.close()
