"""The iteration that on-policy learners share: sample, process, learn, log."""

from __future__ import annotations

import concurrent.futures
import contextlib
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Iterator

from irl_lib.algos.core.learner import Learner
from irl_lib.algos.core.model import settings_of
from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.queues import WithQueues
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError, WorkerError
from irl_lib.logger import TrainingLogger
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.nn.params import with_prefix
from irl_lib.policies import KfacValueFunction, MLPConstrainedValueFunction, MLPValueFunction, Policy, ValueFunction
from irl_lib.samplers.faults import check_rewards
from irl_lib.samplers.paths import Path, complete_paths, concatenate
from irl_lib.settings import argument, count, flag, number
from irl_lib.settings.kinds import MOST_BATCH_ROWS
from irl_lib.state import restore
from irl_lib.workers.tasks import LearnerResult, LearnerTask
from irl_lib.workers.threads import one_blas_thread
from irl_lib.workers.transports import ProcessTransport, Transport, can_start_processes

#: Values of the research code that several learners share.
PAPER_BATCHES = dict(timesteps_per_batch=25000, whole_episodes=True, gamma=0.995, lam=0.97, entcoeff=0.0)
PAPER_NOISE = dict(init_std=1.0, scale_to_bounds=False)
PAPER_NETWORKS: Parts = {
    "policy": dict(hidden_sizes=(64, 64), initializer="xavier", use_ob_rms=False, **PAPER_NOISE),
    "value_function": dict(
        hidden_sizes=(64, 64),
        initializer="xavier",
        target="returns",
        mixfrac=0.1,
        l2_penalty_weight=1e-3,
        normalize=False,
        optimizer="lbfgs",
    ),
}

_WHOLE_EPISODE_ENVS = 5
_LEARNER_FIELDS = ("baseline", "advantage", "returns", "lambda_returns")


class OnPolicyAlgorithm(WithQueues):
    """A learner that updates on each fresh batch. A subclass writes `learn_paths`, and may write `build_learner`.

    It then saves, loads, resumes, takes any learned reward, and runs as `--algo` with its class's name.

    Args:
        env: an id, a function that makes an environment, or an instance, which runs inline as the only one.
        policy: by default the first of `policy_classes` that serves the environment's spaces.
        value_function: by default an `MLPValueFunction`.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
        init: a run's folder, a model or a policy to start from.
    """

    if TYPE_CHECKING:
        value_function: Any = argument(default=None, kw_only=False)

    timesteps_per_batch: int = count(4000, doc="Environment steps for each update.", most=MOST_BATCH_ROWS)
    learner_process: bool = flag(False, doc="Run the updates in a process of their own.")
    whole_episodes: bool = flag(False, doc="Finish every episode, even if the batch is then larger.")
    lam: float = number(0.95, 0, 1, doc="The λ of generalised advantage estimation.", also="gae_lambda")

    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": True, "chooses_options": False, "has_memory": False}
    checkpointed: ClassVar[tuple[str, ...]] = ("value_function",)
    #: Whether `loss` has a term for an `MLPConstrainedValueFunction`.
    trains_constrained_values: ClassVar[bool] = False

    def __init__(
        self,
        env: Any,
        policy: Policy | None = None,
        value_function: ValueFunction | None = None,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        init: Any = None,
        **settings: Any,
    ) -> None:
        #: None if the policy predicts the values.
        self.value_function = value_function
        super().__init__(env, policy, env_kwargs=env_kwargs, preset=preset, init=init, **settings)

    def _build_base(self) -> None:
        value_function = self.value_function
        #: Called with the paths after each update, before the next batch starts.
        self.after_update: Callable[[list[Path]], None] | None = None
        usual = self.default_value_function(self.spaces, type(self.policy))
        if value_function and not usual:
            raise UsageError(f"{type(self.policy).__name__} predicts its own values, so leave out value_function.")
        if isinstance(value_function, MLPConstrainedValueFunction) and not self.trains_constrained_values:
            raise UsageError("MLPConstrainedValueFunction trains in PPO's loss. Use PPO, or MLPValueFunction.")
        if isinstance(value_function, KfacValueFunction) and usual is not KfacValueFunction:
            raise UsageError("KfacValueFunction is for ACKTR with Box actions. Use that, or MLPValueFunction.")
        self._use_value_function(value_function, usual)
        self._has_learned_reward = False
        #: The batch and the values of the last update, until they are logged.
        self._unlogged: tuple[list[Path], dict[str, Any]] = ([], {})
        self._learner: Transport | None = None
        self._sent_settings: dict[str, Any] = {}

    def _use_value_function(self, given: ValueFunction | None, usual: type[ValueFunction] | None) -> None:
        self.value_function = given or (self.make_part("value_function", usual) if usual else None)
        if self.value_function:
            self.value_function.setup(self.spaces, random_stream(self.seed, Stream.VALUE_WEIGHTS))

    @classmethod
    def default_value_function(cls, spaces: Spaces, policy_class: type[Policy]) -> type[ValueFunction] | None:
        return MLPValueFunction

    def default_envs(self) -> int:
        # Each environment finishes its episode, so many of them would overshoot the batch by far.
        return _WHOLE_EPISODE_ENVS if self.whole_episodes else super().default_envs()

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        """Update the policy and the value function. Returns the values to log."""
        raise NotImplementedError

    def make_batch(self, paths: list[Path]) -> Arrays:
        """The (N, …) arrays that `loss` gets.

        They are the policy's inputs, `actions`, the standardised `advantage`, `sampled_log_prob`,
        and the distribution before the update, named `old/…`.
        """
        observations, actions = concatenate(paths, "observations"), concatenate(paths, "actions")
        advantage = concatenate(paths, "advantage")
        infos = [path["info"] for path in paths]
        sampled = {name: concatenate(infos, name) for name in infos[0] if name.startswith("action_dist")}
        return {
            **self.policy.inputs(observations),
            **with_prefix("old", self.policy.dist_info(observations)),
            "actions": actions,
            "advantage": (advantage - advantage.mean()) / (advantage.std() + 1e-8),
            "sampled_log_prob": self.policy.distribution.log_prob(NUMPY, sampled, actions),
        }

    @contextlib.contextmanager
    def fitting_values(self, paths: list[Path]) -> Iterator[None]:
        """Fit the value function on a second thread during a `with` block, while the samplers' cores are idle."""
        tensorflow()
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            fit = thread.submit(self.value_function.fit, paths)
            yield
            fit.result()

    def free_graphs(self) -> None:
        if self.value_function:
            self.value_function.close()

    def step(
        self,
        paths: list[Path] | None = None,
        paths_processor: Callable[[list[Path]], list[Path] | None] | None = None,
        train_steps: int = 1,
    ) -> tuple[int, list[Path]]:
        """Sample (unless given paths), process the paths, learn from them `train_steps` times, and log."""
        train_steps = count(1).check("train_steps", train_steps)
        self.begin_iteration()
        with one_blas_thread():
            batch = self._take_batch(paths, learned_reward=False)
            if paths_processor is not None:
                batch = paths_processor(batch) or batch
            self._train(batch, train_steps)
            return self.end_iteration()

    def _step_on(self, paths: list[Path], train_steps: int) -> None:
        """An iteration for the queue of tasks. It skips a subclass's `step`, which may be what has queued it."""
        OnPolicyAlgorithm.step(self, paths, train_steps=train_steps)

    def batches(self, reward: RewardSource) -> Iterator[list[Path]]:
        self.begin_iteration()
        yield self._take_batch(None, learned_reward=True)

    def update(self, paths: list[Path], reward: RewardSource) -> list[Path]:
        self._train(paths, 1)
        return paths

    def end_iteration(self) -> tuple[int, list[Path]]:
        (paths, stats), self._unlogged = self._unlogged, ([], {})
        # The next batch starts now, so that the samplers work while this one is logged and saved.
        if self._sampled and self.samplers.workers and self._budget and self.total_timesteps < self._budget[1]:
            self._submit()
        self._log(paths, self._batch_steps, stats)
        return self.iteration, paths

    def _take_batch(self, given: list[Path] | None, learned_reward: bool) -> list[Path]:
        self._sampled, self._has_learned_reward = given is None, learned_reward
        batch = self._sample() if given is None else complete_paths(given, self.spaces)
        self._batch_steps = sum(len(path["observations"]) for path in batch)
        return batch

    def _train(self, paths: list[Path], train_steps: int) -> None:
        self._unlogged = paths, self._learn(paths, train_steps)
        self.iteration += 1
        self.total_timesteps += self._batch_steps
        if self.after_update:
            self.after_update(paths)

    def _submit(self) -> None:
        self.samplers.submit(self.policy, self.timesteps_per_batch, self.whole_episodes)

    def _sample(self) -> list[Path]:
        self._submit()
        if not self.learner_process:
            tensorflow()  # the first batch is sampled during the import
        return self.samplers.collect()

    def _learn(self, paths: list[Path], train_steps: int) -> dict[str, Any]:
        check_rewards(paths, self.iteration + 1)
        sent, self._sent_settings = self._sent_settings, self.get_settings()
        changed = [name for name, value in self._sent_settings.items() if value is not sent.get(name)]
        hidden = ("true_rewards", "reported_rewards", *_LEARNER_FIELDS)
        result = self._ask_learner(
            LearnerTask.LEARN_PATHS,
            paths=[{name: value for name, value in path.items() if name not in hidden} for path in paths],
            train_steps=train_steps,
            clock={name: getattr(self, name) for name in ("iteration", "total_timesteps", "progress", *changed)},
        )
        for path, fields in zip(paths, result.path_fields):
            path.update(fields)
        return result.stats

    def _ask_learner(self, code: str, **extra_params: Any) -> LearnerResult:
        self._wait_for_queued_tasks()
        task, is_ours = LearnerTask(code, extra_params), hasattr(Learner, f"on_{code}")
        # Before the first update there is no need to start a process, which would miss later changes to this object.
        needed = self._learner or code == LearnerTask.LEARN_PATHS or not is_ours
        if not (self.learner_process and can_start_processes() and needed):
            return super()._ask_learner(code, **extra_params)
        self._learner = learner = self._learner or ProcessTransport([self._learner_worker()], "Learner")
        try:
            # Whatever was done to the policy here counts there too, as it does inline.
            learner.submit(LearnerTask(LearnerTask.PUT_PARAMS_CODE, {"weights": self.policy.get_state()}))
            (result,) = learner.call(task)
            (latest,) = [result] if is_ours else learner.call(LearnerTask(LearnerTask.GET_PARAMS_CODE))
        except Exception:
            self._learner = None
            learner.close()
            raise
        self.policy.set_state(latest.policy)
        return result

    def fetch_state(self) -> None:
        self._wait_for_queued_tasks()
        if self._learner:
            restore(self, self._ask_learner(LearnerTask.GET_PARAMS_CODE, with_state=True).stats)

    def after_load(self) -> None:
        super().after_load()
        if self.whole_episodes:
            self._episodes.quiet_steps = 0  # such a batch waits for its long episodes

    def __getstate__(self) -> dict[str, Any]:
        """What goes to a learner process: everything but the means to sample and write."""
        hooks = ("after_update", "before_row", "_write_row")
        left_behind = dict.fromkeys(("samplers", "_learner", "_queues", "_unlogged", *hooks))
        return {**vars(self), **left_behind, "logger": TrainingLogger(), "_trained_gate": type(self._trained_gate)()}

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self.value_function:
            config["settings"].update(settings_of(value_function=self.value_function))
        return config

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(super().close)
            self._end_learner()

    def _end_learner(self) -> None:
        self._wait_for_queued_tasks()
        with contextlib.ExitStack() as stack:
            if self._learner:
                stack.callback(self._learner.close)
                stack.callback(setattr, self, "_learner", None)
                # Training can then go on, with the value function and the optimiser as they were.
                with contextlib.suppress(WorkerError):
                    self.fetch_state()
