"""The iteration that on-policy learners share: sample, process, learn, log."""

from __future__ import annotations

import concurrent.futures
import contextlib
from typing import TYPE_CHECKING, Any, Callable, ClassVar, Iterator

import numpy as np

from irl_lib.algos.core.learner import Learner
from irl_lib.algos.core.model import settings_of
from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.queues import WithQueues
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rl.memory import States, Windows, final_states, outputs_at, replayed_outputs, visited_states
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError, WorkerError
from irl_lib.logger import TrainingLogger
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.nn.params import with_prefix
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.policies import ConvolutionalValueFunction, MLPValueFunction, Policy, ValueFunction
from irl_lib.samplers.faults import check_rewards
from irl_lib.samplers.paths import Path, add_advantages, add_estimates, complete_paths, concatenate
from irl_lib.settings import Need, argument, count, flag, number, optional
from irl_lib.settings.kinds import MOST_BATCH_ROWS
from irl_lib.state import restore
from irl_lib.workers.tasks import LearnerResult, LearnerTask
from irl_lib.workers.threads import one_blas_thread
from irl_lib.workers.transports import ProcessTransport, Transport, can_start_processes

#: Values of the research code that several learners share.
PAPER_BATCHES = dict(
    timesteps_per_batch=25000, whole_episodes=True, gamma=0.995, lam=0.97, entcoeff=0.0, log_by_path=True
)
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
_WINDOW_LENGTH = 20
_LEARNER_FIELDS = ("baseline", "advantage", "returns", "lambda_returns")


class OnPolicyAlgorithm(WithQueues):
    """A learner that updates on each fresh batch. A subclass writes `learn_paths`, and may write `build_learner`.

    It then saves, loads, resumes, takes any learned reward, and runs as `--algo` with its class's name. Its
    `learn_paths` is usually made of `add_advantages`, `make_batch`, `minibatches` and `fitting_values`. It lists any
    attributes of its own that change in training as `checkpointed`.

    Args:
        env: an id, a function that makes an environment, or an instance, which runs inline as the only one.
        policy: by default the first of `policy_classes` that serves the environment's spaces.
        value_function: by default an `MLPValueFunction`, or a `ConvolutionalValueFunction` if the policy sees images.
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
    window_length: int | None = optional(
        count(
            None,
            doc="The steps that a gradient passes back through an LSTM. None is 20, or ACKTR's `n_steps`.",
            most=1000,
            needs=Need("a policy with an LSTM", lambda algo: algo.policy.unrolls_memory),
        )
    )
    log_by_path: bool = flag(
        False,
        doc="Log as the research code does: `AdvantageAverage` standardised, and `MeanGateDist` as a mean over paths.",
    )

    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": True, "chooses_options": False}
    checkpointed: ClassVar[tuple[str, ...]] = ("value_function",)
    #: Whether `loss` has a term for a value function that `trains_in_policy_loss`. If not, that one fits itself.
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
        self._use_value_function(value_function, usual)
        self._has_learned_reward = False
        #: Which pass over the batch `learn_paths` is taking, from 0, and how many there are.
        self._pass_index, self._passes = 0, 1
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
        return ConvolutionalValueFunction if policy_class.sees_images else MLPValueFunction

    def default_envs(self) -> int:
        # Each environment finishes its episode, so many of them would overshoot the batch by far.
        return _WHOLE_EPISODE_ENVS if self.whole_episodes else super().default_envs()

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        """Update the policy and the value function on a batch. Returns the values to log, by their columns' names.

        A path is a dict with T steps of `observations`, `actions` and `rewards`, and the policy's outputs in `info`.
        """
        raise NotImplementedError

    def learn_passes(self, paths: list[Path], train_steps: int) -> dict[str, Any]:
        """Call `learn_paths` that many times on one batch, and return what the last call does."""
        try:
            for index in range(train_steps):
                self._pass_index, self._passes = index, train_steps
                stats = self.learn_paths(paths)
        finally:
            self._pass_index, self._passes = 0, 1
        return stats

    def add_advantages(self, paths: list[Path]) -> None:
        """Give each path its (T,) `baseline`, `advantage`, `returns` and `lambda_returns`, by `gamma` and `lam`."""
        if self.value_function.sees_policy_outputs:
            self._add_estimates(paths)
        else:
            add_advantages(paths, self.value_function, self.gamma, self.lam)

    def _add_estimates(self, paths: list[Path]) -> None:
        """`add_advantages` for values that depend on what the policy makes of a state."""
        baseline, bootstrap = (self._values(states(self.policy, paths)) for states in (visited_states, final_states))
        add_estimates(paths, concatenate(paths, "rewards"), baseline, bootstrap, self.gamma, self.lam)

    def _values(self, states: States) -> np.ndarray:
        info = outputs_at(self.policy, states.observations, states.memory)
        return self.value_function.predict({**states._asdict(), "info": info})

    def make_batch(self, paths: list[Path]) -> Arrays:
        """The (N, …) arrays that `loss` gets, for paths that have their advantages.

        They are the policy's inputs, `actions`, the standardised `advantage`, `sampled_log_prob`, and the distribution
        before the update, named `old/…`. An LSTM's inputs include arrays `windows/…`, which have other lengths.
        """
        inputs = self.policy.replay_inputs(paths, self._window_length(paths))
        actions, advantage = concatenate(paths, "actions"), concatenate(paths, "advantage")
        return {
            **inputs,
            **self._before_update(paths, inputs),
            "actions": actions,
            "advantage": (advantage - advantage.mean()) / (advantage.std() + 1e-8),
            "sampled_log_prob": self.policy.distribution.log_prob(NUMPY, _sampled_distribution(paths), actions),
        }

    def _window_length(self, paths: list[Path]) -> int:
        return min(self.window_length or _WINDOW_LENGTH, sum(len(path["observations"]) for path in paths))

    def _before_update(self, paths: list[Path], inputs: Arrays) -> Arrays:
        """The arrays `old/…`. Several passes all measure from the distribution that sampled the paths."""
        sampled = _sampled_distribution(paths) if self._passes > 1 else {}
        return with_prefix("old", {**replayed_outputs(self.policy, inputs), **sampled})

    def minibatches(self, batch: Arrays, rows: int | None = None, epochs: int = 1) -> tuple[Arrays, Arrays]:
        """Shuffle a batch from `make_batch` into minibatches of `rows` rows (None is all), `epochs` times over.

        Returns the arrays and the indices that `MinibatchAdam.run` takes. For an LSTM, each minibatch consists of as
        many whole windows as fit, and at least one.
        """
        windows = Windows(batch)
        size = max(rows // windows.length, 1) if rows else windows.count
        return windows.arrays, windows.indices(shuffled_minibatches(self.rng, windows.count, size, epochs))

    @contextlib.contextmanager
    def fitting_values(self, paths: list[Path]) -> Iterator[None]:
        """Fit the value function on a second thread during a `with` block, while the samplers' cores are idle."""
        tensorflow()
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            fit = thread.submit(self.value_function.fit, paths)
            yield
            fit.result()

    def free_graphs(self) -> None:
        """Drop the graphs of the value function, and of each attribute that is a `MinibatchAdam` or `GraphFunction`."""
        for part in vars(self).values():
            if isinstance(part, (MinibatchAdam, GraphFunction)):
                part.close()
        if self.value_function:
            self.value_function.close()

    def step(
        self,
        paths: list[Path] | None = None,
        paths_processor: Callable[[list[Path]], list[Path] | None] | None = None,
        train_steps: int = 1,
    ) -> tuple[int, list[Path]]:
        """One iteration: sample, process the paths, learn from them, and log. Returns its number and its paths.

        Args:
            paths: a batch to learn from, in place of sampling one.
            paths_processor: a function that changes the paths or returns others, such as with new `rewards`.
            train_steps: passes over the batch. They share one trust region, around the policy that sampled it.
        """
        with one_blas_thread():
            return self._iterate(paths, paths_processor, train_steps)

    def _step_on(self, paths: list[Path], train_steps: int) -> None:
        """An iteration for the queue of tasks. It skips a subclass's `step`, which may be what has queued it."""
        # Beside a learner process this is a second thread, whose search for BLAS can deadlock with an import.
        with contextlib.nullcontext() if self._learns_apart else one_blas_thread():
            self._iterate(paths, None, train_steps)

    def _iterate(self, paths: list[Path] | None, paths_processor: Any, train_steps: int) -> tuple[int, list[Path]]:
        train_steps = count(1).check("train_steps", train_steps)
        self.begin_iteration()
        batch = self._take_batch(paths, learned_reward=False)
        if paths_processor is not None:
            batch = paths_processor(batch) or batch
        self._train(batch, train_steps)
        return self.end_iteration()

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

    def _log(self, paths: list[Path], steps: int, stats: dict[str, Any]) -> None:
        super()._log(paths, steps, {**_statistics_by_path(paths), **stats} if self.log_by_path else stats)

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

    @property
    def _learns_apart(self) -> bool:
        return self.learner_process and can_start_processes()

    def _lacks_learner_for(self, code: str) -> bool:
        # The process starts only at the first update, since its copy of this object would miss changes made till then.
        needed = code == LearnerTask.LEARN_PATHS or not hasattr(Learner, f"on_{code}")
        return needed and self._learns_apart and not self._learner

    def _start_learner_for(self, code: str) -> None:
        if self._lacks_learner_for(code):
            self._learner = ProcessTransport([self._learner_worker()], "Learner")

    def _ask_learner(self, code: str, **extra_params: Any) -> LearnerResult:
        self._wait_for_queued_tasks()
        self._start_learner_for(code)
        task, is_ours, learner = LearnerTask(code, extra_params), hasattr(Learner, f"on_{code}"), self._learner
        if not (self.learner_process and learner):
            return super()._ask_learner(code, **extra_params)
        try:
            # The user may have changed the policy here since the last task, which must count as it does inline.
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
            self._episodes.quiet_steps = 0  # long episodes end in the first batch too, so none need be left out

    def __getstate__(self) -> dict[str, Any]:
        """What goes to a learner process: everything but the samplers, the queues, the log and the callbacks."""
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


def _sampled_distribution(paths: list[Path]) -> Arrays:
    infos = [path["info"] for path in paths]
    return {name: concatenate(infos, name) for name in infos[0] if name.startswith("action_dist")}


def _statistics_by_path(paths: list[Path]) -> dict[str, Any]:
    """The two columns that `log_by_path` replaces."""
    stats = {}
    if "advantage" in paths[0]:
        advantage = concatenate(paths, "advantage")
        stats["AdvantageAverage"] = (advantage - advantage.mean()).sum() / (advantage.std() + 1e-8) / len(paths)
    if "gate_dist" in paths[0].get("info", {}):
        stats["MeanGateDist"] = np.mean([path["info"]["gate_dist"].mean(axis=0) for path in paths], axis=0)
    return stats
