"""Asynchronous advantage actor-critic (Mnih et al. 2016)."""

from __future__ import annotations

from typing import Any, Callable, ClassVar, Dict, Iterator

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rl.actor import Actor, ActorResult, ActorTask, Gradients, IterationSetup, join_pieces, prepare_batch
from irl_lib.algos.rl.estimators import PolicyEstimator, ValueEstimator
from irl_lib.algos.rl.memory import Windows, visited_states
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.logger import TrainingLogger
from irl_lib.nn.ops import Array, Arrays
from irl_lib.optim.schedules import final_decay
from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.base import Policy
from irl_lib.policies.convolutional import (
    ConvolutionalPolicy,
    GatedConvolutionalCategoricalPolicy,
    GatedConvolutionalGaussianPolicy,
)
from irl_lib.policies.gated import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy
from irl_lib.samplers.paths import Path, complete_paths, concatenate
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.sampler import Sampler
from irl_lib.settings import above_zero, count, flag, number, optional, positive, when
from irl_lib.settings.kinds import MOST_BATCH_ROWS, MOST_ENVS
from irl_lib.workers import mpi
from irl_lib.workers.threads import one_blas_thread

Stats = Dict[str, Any]

# Not one for each core: every actor loads TensorFlow, and each further one makes the gradients older.
_DEFAULT_ACTORS = 2
#: The columns that the value network gives standardised.
_VALUE_COLUMNS = {f"{measure}{name}" for measure in ("Min", "Mean", "Max") for name in ("Value", "Target")}
_NOT_SENT_TO_ACTORS = (
    "samplers",
    "policy_estimator",
    "value_estimator",
    "_gradients",
    "_setup",
    "_best_state",
    "_unlogged",
)


class A3C(Algorithm):
    """Each actor takes `n_steps` steps in its environments, and sends the gradients of `loss` and `value_loss`.

    They are applied as they arrive, in an order that no seed fixes. With `workers=0` the actors take turns instead.
    The hooks run in the actors, on a copy of this object that is renewed at each iteration.
    Over the last `lr_decay_share` of a `learn` call, both learning rates fall linearly to `final_lr_scale` of theirs.

    Args:
        env: an id, a function that makes an environment, or an instance, which runs inline as the only one.
        policy: by default an `ActorCriticPolicy`, or a `ConvolutionalPolicy` for images. One without a value head gets
            a separate value network. An LSTM's gradient passes back through `n_steps` steps.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
    """

    timesteps_per_batch: int = count(4000, doc="Environment steps for each logged iteration.", most=MOST_BATCH_ROWS)
    n_actors: int | None = optional(
        count(
            None,
            doc="Actors. None is `workers` if that is given, else 2 or one for each further MPI rank.",
            most=MOST_ENVS,
        )
    )
    envs_per_actor: int = count(8, doc="Environments of each actor.", most=MOST_ENVS, needs=when(n_envs=None))
    n_steps: int = count(32, doc="Steps in each of an actor's environments for one gradient.", most=MOST_BATCH_ROWS)
    lam: float = number(0.95, 0, 1, doc="The λ of generalised advantage estimation.", also="gae_lambda")
    entcoeff: float = number(0.01, doc="The weight of the entropy bonus.", also="ent_coef")
    learning_rate: float = positive(3e-4, doc="RMSProp's step size for the policy's loss.")
    value_learning_rate: float = positive(1e-3, doc="RMSProp's step size for the value's loss.")
    lr_decay_share: float = number(
        1.0, 0, 1, doc="The last share of a `learn` call, over which both step sizes fall linearly."
    )
    final_lr_scale: float = number(
        0.0, 0, 1, doc="The share of the step sizes that is left at the end.", needs=above_zero("lr_decay_share")
    )
    normalize_values: bool = flag(True, doc="Predict values in units of the targets' running mean and deviation.")
    rmsprop_decay: float = number(0.99, 0, 1, doc="The decay of RMSProp's mean squares.")
    rmsprop_epsilon: float = positive(1e-6, doc="What RMSProp adds to its mean squares.")

    checkpointed = ("policy_estimator", "value_estimator", "_met_reward")

    name = "a3c"
    policy_classes = (
        *(ConvolutionalPolicy, ActorCriticPolicy),
        *(GatedConvolutionalGaussianPolicy, GatedConvolutionalCategoricalPolicy),
        *(GatedGaussianMLPPolicy, GatedCategoricalMLPPolicy),
    )
    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": True, "chooses_options": False}
    paper: ClassVar[Parts] = {
        "algo": dict(
            learning_rate=2.5e-4,
            value_learning_rate=2.5e-4,
            rmsprop_decay=0.99,
            rmsprop_epsilon=1e-6,
            entcoeff=0.01,
            lam=1.0,
            lr_decay_share=0.0,
            normalize_values=False,
            n_steps=5,
            envs_per_actor=1,
        ),
        "policy": dict(use_ob_rms=False),
    }

    def build_learner(self) -> None:
        #: Whether a learned reward has had a first batch, from which it takes its filter and its scale.
        self._met_reward = False
        self._graph_version = 0
        self._gradients = Gradients()

    def default_envs(self) -> int:
        return self.envs_per_actor * (self.n_actors or self.workers or self._default_actors())

    def _default_actors(self) -> int:
        return (self.workers is None and mpi.sampler_ranks()) or _DEFAULT_ACTORS

    def make_samplers(self, source: EnvSource) -> SamplerPool:
        pool = super().make_samplers(source)
        if self.workers and self.n_actors not in (None, self.workers):
            raise UsageError(f"Each of the {self.workers} workers is one actor, so leave out n_actors.")
        actors = self.n_actors or self.workers or min(self._default_actors(), pool.most_samplers)
        if actors > pool.most_samplers:
            raise UsageError(
                f"{actors} actors cannot share {pool.most_samplers} environments. Raise n_envs, or lower n_actors."
            )
        pool.workers, pool.inline_samplers = pool.workers and actors, actors
        mpi.check_ranks(pool.workers)
        self._setup: IterationSetup | None = None  # checks and pretraining may start the actors before any iteration
        # A user's sampler brings its task codes to the actor.
        actor = Actor if self.sampler_class is Sampler else type("Actor", (self.sampler_class, Actor), {})
        pool.make_sampler = lambda *arguments: actor(self._setup or self._setup_for(None), *arguments)
        return pool

    def _setup_for(self, scorer: Any) -> IterationSetup:
        return IterationSetup(self, self.value_estimator.units, scorer)

    def check_policy(self, policy: Policy) -> None:
        super().check_policy(policy)
        if self.normalize_values and policy.predicts_values and "value/out/kernel" not in policy.params:
            raise UsageError(f"{type(policy).__name__} has no layer value/out to rescale. Set normalize_values=False.")

    def use_policy(self, policy: Policy) -> None:
        super().use_policy(policy)
        self.use_estimators(policy)
        self.value_estimator.add_network(random_stream(self.seed, Stream.VALUE_WEIGHTS))

    def use_estimators(self, policy: Policy, trainable: bool = True) -> None:
        """Put both estimators on this policy's network."""
        self.policy = policy
        self.policy_estimator = PolicyEstimator(policy, trainable)
        self.value_estimator = ValueEstimator(policy, trainable)

    def make_batch(self, paths: list[Path]) -> Arrays:
        """The (N, …) arrays that both losses get: the policy's inputs, `actions`, `advantage` and `targets`."""
        actions = concatenate(paths, "actions")
        return {
            **self.policy.replay_inputs(paths, min(self.n_steps, len(actions))),
            "actions": actions,
            "advantage": concatenate(paths, "advantage"),
            "targets": self.value_estimator.units.encode(concatenate(paths, "lambda_returns")),
        }

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The policy estimator's loss and the values to log, as tensors."""
        return self.policy_estimator.loss(params, batch, self.entcoeff)

    def value_loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The value estimator's loss and the values to log, as tensors."""
        return self.value_estimator.loss(params, batch)

    def step(
        self,
        paths: list[Path] | None = None,
        paths_processor: Callable[[list[Path]], list[Path] | None] | None = None,
        train_steps: int = 1,
    ) -> tuple[int, list[Path]]:
        """Apply gradients until the actors have taken `timesteps_per_batch` steps, and log.

        The processor runs in the actors, on each `n_steps` steps. Given paths, and the passes that `train_steps` adds
        after the actors' own, are learned from in this process.
        """
        passes = count(1).check("train_steps", train_steps)
        self.begin_iteration()
        with one_blas_thread():
            if paths is None:
                paths, steps, updates = self._run_actors(self.timesteps_per_batch, paths_processor)
                passes -= 1
            else:
                paths = complete_paths(paths, self.spaces)
                steps, updates = sum(len(path["observations"]) for path in paths), []
                paths = (paths_processor(paths) or paths) if paths_processor else paths
            for _ in range(passes):
                updates += self._learn_here(paths)
            self._log(paths, steps, self._update_statistics(paths, steps, updates))
        return self.iteration, paths

    def batches(self, reward: RewardSource) -> Iterator[list[Path]]:
        """The actors' gradients are applied while they sample, on the reward as it stood at the start."""
        self.begin_iteration()
        to_take, first_paths, first_steps = self.timesteps_per_batch, [], 0
        if not self._met_reward:
            # A new reward has no filter and no scale yet, so only the reward learns from the first half of this batch.
            to_take = -(-to_take // 2)
            sampled, first_steps, _ = self._run_actors(to_take, reward.scorer(), learn=False)
            first_paths, self._met_reward = reward.reward_paths(sampled), True
        fresh, steps, updates = self._run_actors(to_take, reward.scorer())
        self._unlogged: Any = (first_paths, first_steps + steps, updates)
        yield fresh

    def update(self, paths: list[Path], reward: RewardSource) -> list[Path]:
        first_paths, steps, updates = self._unlogged
        paths = first_paths + paths
        self._unlogged = paths, steps, self._update_statistics(paths, steps, updates)
        return paths

    def end_iteration(self) -> tuple[int, list[Path]]:
        (paths, steps, stats), self._unlogged = self._unlogged, None
        self._log(paths, steps, stats)
        return self.iteration, paths

    def step_scale(self) -> float:
        return final_decay(self.progress, self.lr_decay_share, self.final_lr_scale)

    def _update_statistics(self, paths: list[Path], steps: int, updates: list[Stats]) -> Stats:
        """Update the observation filter, the value targets' running scale and the step counts. Returns what to log."""
        stats = {**_summary(updates), "Updates": len(updates), "LearningRate": self.learning_rate * self.step_scale()}
        for name in _VALUE_COLUMNS & stats.keys():
            stats[name] = self.value_estimator.units.decode(stats[name])
        if self.policy.ob_rms:
            self.policy.ob_rms.update(concatenate(paths, "observations"))
        if self.normalize_values:
            self.value_estimator.fit_units(concatenate(paths, "lambda_returns"))
        self.iteration += 1
        self.total_timesteps += steps
        return stats

    def _rows_per_gradient(self) -> list[int]:
        """How many steps go into a gradient of each actor."""
        pool = self.samplers
        envs = np.array_split(np.arange(pool.n_envs), pool.workers or pool.inline_samplers)
        return [self.n_steps * len(own) for own in envs]

    def _run_actors(self, steps: int, scorer: Any, learn: bool = True) -> tuple[list[Path], int, list[Stats]]:
        """Keep every actor busy until they have been given `steps` steps, and wait for the last of them.

        Returns their paths, the steps that they took, and each update's values to log.
        """
        pool, rows = self.samplers, self._rows_per_gradient()
        self._setup = self._setup_for(scorer)
        pieces: list[Path] = []
        updates: list[Stats] = []
        #: For each busy actor, how many updates its weights have seen.
        busy: dict[int, int] = {}

        def send(actor: int, setup: IterationSetup | None = None) -> int:
            task = ActorTask(ActorTask.COMPUTE_GRADIENTS, {"weights": self.get_param_values(), "setup": setup})
            pool.submit_to(actor, task, self.policy)
            busy[actor] = len(updates)
            return rows[actor]

        given = sum(send(actor, self._setup) for actor in range(len(rows)))
        while busy:
            actor, result = pool.collect_any()
            if learn:
                self._apply(f"actor {actor}", result)
            pieces += result.paths
            updates.append({**result.stats, "GradientAge": len(updates) - busy.pop(actor)})
            if given < steps:
                given += send(actor)
        return join_pieces(pieces), given, updates

    def _learn_here(self, paths: list[Path]) -> list[Stats]:
        """One pass over the paths. The losses are sums, so each update has as many rows as an actor's."""
        baseline = self.value_estimator.predict(*visited_states(self.policy, paths)[:2])
        windows, updates = Windows(prepare_batch(self, paths, baseline)), []
        size = self._rows_per_gradient()[0] // windows.length
        for start in range(0, windows.count, size):
            result = self._gradients(self, windows.take(slice(start, start + size)))
            self._apply("the learner", result)
            updates.append({**result.stats, "GradientAge": 0})
        return updates

    def _apply(self, source: str, result: ActorResult) -> None:
        """Apply both gradients, or neither if one is not finite. `source` names where they came from."""
        parts = {
            "Policy": (self.policy_estimator, result.policy_gradient, self.learning_rate),
            "Value": (self.value_estimator, result.value_gradient, self.value_learning_rate),
        }
        for name, (_, gradient, _) in parts.items():
            with np.errstate(all="ignore"):  # RMSProp keeps the squares, so those must be finite too
                sound = np.isfinite(gradient @ gradient + result.stats[f"{name}Loss"])
            if not sound:
                raise FloatingPointError(
                    f"The {name.lower()} loss of {source} or its gradient is NaN or infinite in iteration "
                    f"{self.iteration + 1}. The weights are those from before it."
                )
        if result.new_weights:
            self.policy.params = {**result.new_weights, **self.policy.params}
        for estimator, gradient, rate in parts.values():
            estimator.apply_gradients(gradient, rate * self.step_scale(), self.rmsprop_decay, self.rmsprop_epsilon)

    def graph_key(self) -> Any:
        """What a graph of the losses depends on."""
        settings = self.get_settings()
        return self._graph_version, {name: settings[name] for name in settings if "learning_rate" not in name}

    def free_graphs(self) -> None:
        self._graph_version += 1
        self._gradients.close()

    def __getstate__(self) -> dict[str, Any]:
        """What goes to an actor: everything but the samplers, the optimisers and the log."""
        return {**vars(self), **dict.fromkeys(_NOT_SENT_TO_ACTORS), "logger": TrainingLogger()}


def _summary(updates: list[Stats]) -> Stats:
    """The least of each `Min…` over the updates, the greatest of each `Max…`, and the mean of the rest."""
    measures: dict[str, Any] = {"Min": np.min, "Max": np.max}
    return {
        name: measures.get(name[:3], np.mean)([stats[name] for stats in updates if name in stats], axis=0)
        for name in {name: None for stats in updates for name in stats}
    }
