"""What all learners share: the settings, the samplers and the policy."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, ClassVar, Iterator

import numpy as np

from irl_lib.algos.core import pairs
from irl_lib.algos.core.iterations import Iterations
from irl_lib.algos.core.learner import Learner
from irl_lib.algos.core.model import Model, class_in, settings_of
from irl_lib.algos.core.presets import Parts, preset_for, preset_settings
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.starting import starting_policy
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.core.trained_gate import TrainedGate
from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.logger import TrainingLogger
from irl_lib.nn.graph import device_setting, use_device
from irl_lib.nn.ops import Arrays
from irl_lib.nn.params import under_prefix
from irl_lib.policies import (
    CategoricalMLPPolicy,
    ConvolutionalPolicy,
    GatedCategoricalMLPPolicy,
    GatedConvolutionalCategoricalPolicy,
    GatedConvolutionalGaussianPolicy,
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
    Policy,
    ValueFunction,
)
from irl_lib.policies.base import policy_with
from irl_lib.samplers.evaluation import check_same_spaces, evaluate_policy
from irl_lib.samplers.paths import Path
from irl_lib.samplers.pool import DEFAULT_ENVS, SamplerPool
from irl_lib.samplers.sampler import Sampler
from irl_lib.settings import Part, above_zero, argument, count, from_file, number, optional, positive
from irl_lib.settings.kinds import MOST_ENVS, names
from irl_lib.workers import mpi
from irl_lib.workers.tasks import LearnerResult, LearnerTask, SamplingTask
from irl_lib.workers.threads import one_blas_thread

# Signatures and help describe the parts that a learner takes for these spaces, since it has no environment yet.
_UNIT_BOX = Space({"kind": "Box", "shape": [1], "low": -1, "high": 1})
_USUAL_SPACES = Spaces(_UNIT_BOX, _UNIT_BOX, 1000)


def source_for(env: Any, env_kwargs: dict[str, Any] | None, max_pathlength: Any) -> EnvSource:
    """The recipe for an environment in any form that a learner takes."""
    limit = Algorithm.declared_settings()["max_pathlength"].check("max_pathlength", max_pathlength)
    return env if isinstance(env, EnvSource) else EnvSource(env, env_kwargs, limit)


class Algorithm(Iterations, Model, Part):
    """A learner: a policy, its samplers, and a way to update it. Derive from the on-policy or the off-policy base.

    Args:
        env: an id, a function that makes an environment, or an instance, which runs inline as the only one.
        policy: by default the first of `policy_classes` that serves the environment's spaces.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
        init: a run's folder, a model or a policy to start from. The new policy is a copy of it, with its filter.
    """

    if TYPE_CHECKING:
        env: Any = argument(kw_only=False)
        policy: Policy = argument(default=None, kw_only=False)
        env_kwargs: dict[str, Any] | None = argument(default=None)
        preset: str | None = argument(default=None)
        init: Any = argument(default=None)

    seed: int = count(0, least=0, doc="Fixes the first weights, the environments' starts and all noise.")
    n_envs: int | None = optional(
        count(
            None,
            doc="How many environments are stepped side by side. None is the learner's usual number, mostly 20.",
            most=MOST_ENVS,
        )
    )
    workers: int | None = optional(
        count(
            None,
            least=0,
            doc="Sampler processes. None is one for each core, and 0 samples in this process.",
            most=MOST_ENVS,
        )
    )
    max_pathlength: int | None = optional(
        count(
            None,
            doc="The most steps in an episode. None is the environment's own limit, or 1,000.",
            also="max_path_length",
        )
    )
    gamma: float = number(0.99, 0, 1, doc="The discount.", also="discount")
    eval_every: int | None = optional(
        count(None, doc="Steps between evaluations without noise, whose best policy is also kept. None is never.")
    )
    eval_episodes: int = count(5, doc="Episodes in each of those evaluations.", needs=above_zero("eval_every"))
    step_timeout: float | None = optional(
        positive(None, doc="Seconds after which a sampler that hangs ends the run. None waits for ever.")
    )
    max_restarts: int = count(3, least=0, doc="How often a sampler that dies is replaced before the run fails.")
    log_info: tuple[str, ...] = names(
        doc="Numbers in the environment's `info` to log, each as its mean over steps and over episodes' last steps."
    )
    checkpoint_seconds: float = number(120.0, doc="Seconds between checkpoints in a run's folder.")
    device: str = device_setting(doc="Where the updates run: cpu, gpu or gpu:N. Samplers always use the CPU.")

    #: The policies that it takes if the user gives none, in order of preference.
    policy_classes: ClassVar[tuple[type[Policy], ...]] = (
        *(ConvolutionalPolicy, GaussianMLPPolicy, CategoricalMLPPolicy),
        *(GatedConvolutionalGaussianPolicy, GatedConvolutionalCategoricalPolicy),
        *(GatedGaussianMLPPolicy, GatedCategoricalMLPPolicy),
    )
    #: What any policy must be able to do, or must not, as values of its class attributes.
    policy_needs: ClassVar[dict[str, bool]] = {}
    #: Whether it learns from single steps out of a pool, so that a learned reward never sees whole episodes.
    replays_single_steps: ClassVar[bool] = False
    #: Whether this is the learner that is taken where the user names none.
    is_usual: ClassVar[bool] = False
    #: What `preset="paper"` sets, for the parts `algo`, `policy` and `value_function`.
    paper: ClassVar[Parts] = {}
    #: The defaults that differ where it goes on from a clone with Box actions, whose noise is small.
    clone_defaults: ClassVar[dict[str, Any]] = {}

    #: The workers. A subclass of either adds task codes, as docs/queues.md shows.
    sampler_class: ClassVar[type[Sampler]] = Sampler
    learner_class: ClassVar[type[Learner]] = Learner
    _own_learner: Learner | None = None

    #: What the training loop counts. The rest of a checkpoint is what the learner changes.
    counters: ClassVar[tuple[str, ...]] = (
        *("iteration", "total_timesteps", "plan", "samplers", "_episodes"),
        *("_trained_state", "best_return", "_best_state"),
    )
    checkpointed: ClassVar[tuple[str, ...]] = ("policy", "rng", *counters)

    def __init__(
        self,
        env: Any,
        policy: Policy | None = None,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        init: Any = None,
        **settings: Any,
    ) -> None:
        if init is not None:
            if policy:
                raise UsageError("init gives the policy, so leave out policy.")
            policy = starting_policy(init)
        usual_limit = self.declared_settings()["max_pathlength"].default
        source = source_for(
            env, env_kwargs, settings.get("max_pathlength", settings.get("max_path_length", usual_limit))
        )
        policy_class = type(policy) if policy else self.default_policy(source.spaces, gated=False)
        self._preset = preset_settings(preset, None, {"algo": type(self), "policy": policy_class}, source.spaces)
        from_preset = preset_for(type(self), self._preset.get("algo", {}), settings)
        with from_file(from_preset):
            super().__init__(**settings, **from_preset)
        use_device(self.device)
        self.spaces = source.spaces
        self.logger = TrainingLogger()
        self.samplers = self.make_samplers(source)
        self.rng = random_stream(self.seed, Stream.UPDATES)
        self._start_counting()
        self.has_default_policy = policy is None
        self.use_policy(policy or self.make_part("policy", policy_class))
        self._build_base()
        self.build_learner()
        self.refuse_unused()

    def _build_base(self) -> None:
        """Make what the on-policy or the off-policy base needs, so that `build_learner` need not call it."""

    def build_learner(self) -> None:
        """Make the networks and optimisers of a subclass. The settings, `spaces` and `policy` are ready by now."""

    def make_part(self, part: str, part_class: Any, **settings: Any) -> Any:
        """A default `policy` or `value_function` of this class, with the preset's values."""
        from_preset = preset_for(part_class, self._preset.get(part, {}), settings)
        with from_file(from_preset):
            return part_class(**settings, **from_preset)

    @classmethod
    def usual_class(cls) -> type[Algorithm]:
        """The learner that is taken where the user names none."""
        return next(each for each in Algorithm.family() if each.is_usual)

    @classmethod
    def paper_settings(cls, spaces: Spaces) -> Parts:
        """What `preset="paper"` sets for these spaces."""
        return cls.paper

    @classmethod
    def usual_networks(cls, gated: bool = False) -> dict[str, Any]:
        """The classes of the default `policy` and `value_function` for Box actions."""
        policy = cls.default_policy(_USUAL_SPACES, gated)
        classes = {"policy": policy, "value_function": cls.default_value_function(_USUAL_SPACES, policy)}
        return {part: each for part, each in classes.items() if each}

    @classmethod
    def from_settings(cls, source: EnvSource, experts: list[Path], settings: dict[str, Any]) -> Algorithm:
        own = {key.replace(".", "/", 1): value for key, value in settings.items()}
        families = {"policy": Policy, "value_function": ValueFunction}
        parts = {
            part: class_in(family, part, settings[part])(**under_prefix(part, own))
            for part, family in families.items()
            if part in settings
        }
        return class_in(Algorithm, "algo", settings["algo"])(source, **parts, **under_prefix("algo", own))

    @classmethod
    def default_policy(cls, spaces: Spaces, gated: bool) -> type[Policy]:
        """The policy's class if the user names none. `gated` asks for one that takes a discriminator's gate."""
        return pairs.default_policy(cls, spaces, gated)

    @classmethod
    def default_value_function(cls, spaces: Spaces, policy_class: type[Policy]) -> type[ValueFunction] | None:
        """The value function's class if the user names none, or None if the learner takes none."""
        return None

    def default_envs(self) -> int:
        """What `n_envs=None` stands for, unless there are more workers."""
        return DEFAULT_ENVS

    def make_samplers(self, source: EnvSource) -> SamplerPool:
        """The pool, which starts its workers at the first batch."""
        mpi.join()
        workers = mpi.sampler_ranks() if self.workers is None else self.workers
        n_envs = self.n_envs or (None if source.is_instance or source.is_vector else max(self.default_envs(), workers))
        limits: Any = {"step_timeout": self.step_timeout, "max_restarts": self.max_restarts, "log_info": self.log_info}
        return SamplerPool(
            source, n_envs, self.workers, self.seed, self.logger.log, make_sampler=self.sampler_class, **limits
        )

    def check_policy(self, policy: Policy) -> None:
        """Refuse a sized policy that this learner cannot train."""
        pairs.check_pair(type(self), policy)

    def check_reward(self, discriminator: Discriminator) -> None:
        """Refuse a source of reward that this learner and its policy cannot learn from."""
        pairs.check_pair(type(self), self.policy, discriminator)

    def check_cloning(self) -> None:
        """Refuse to clone demonstrations with a policy that cannot be fitted to them."""
        pairs.check_pair(type(self), self.policy, clones=True)

    @property
    def algo(self) -> Algorithm:  # type: ignore[override]
        return self

    def use_policy(self, policy: Policy) -> None:
        """Size a policy and take it, before the first step. One that is already sized keeps its weights."""
        if hasattr(policy, "spaces"):
            check_same_spaces(policy, self.samplers.source)
        else:
            policy.setup(self.spaces, random_stream(self.seed, Stream.POLICY_WEIGHTS))
        self.check_policy(policy)
        self.policy = policy
        self._trained_gate = TrainedGate()

    @property
    def trained_policy(self) -> Policy:
        """The policy to evaluate and save: `policy`, but with the gate that it last trained under."""
        return self._trained_gate.earlier(self.policy) or self.policy

    @property
    def _trained_state(self) -> Arrays | None:
        earlier = self._trained_gate.earlier(self.policy)
        return earlier.get_state() if earlier else None

    @_trained_state.setter
    def _trained_state(self, state: Arrays | None) -> None:
        self._trained_gate.keep(None if state is None else policy_with(self.policy, state), self.policy)

    def fetch_state(self) -> None:
        """Bring this object up to date with a learner that runs elsewhere."""

    def batches(self, reward: RewardSource) -> Iterator[list[Path]]:
        """Start an iteration, sample, and yield each batch for `reward` to learn from. `update` follows each."""
        raise NotImplementedError

    def update(self, paths: list[Path], reward: RewardSource) -> list[Path]:
        """Update the policy, now that `reward` has scored the batch. Returns the paths that the update stands for."""
        raise NotImplementedError

    def end_iteration(self) -> tuple[int, list[Path]]:
        """Log the iteration that `batches` started. Returns its number and its paths."""
        raise NotImplementedError

    def step_against(self, trainer: RewardSource) -> tuple[int, list[Path]]:
        """One iteration on a learned reward. Returns its number and its paths."""
        with one_blas_thread():
            for paths in self.batches(trainer):
                trainer.after_update(self.update(trainer.reward_paths(paths), trainer))
            return self.end_iteration()

    def step_scale(self) -> float:
        """How far the policy may move at this point of the run, as a share of the most. It also limits a new gate."""
        return 1.0

    def free_graphs(self) -> None:
        """Drop the graphs, which are built again when needed."""

    def _ask_learner(self, code: str, **extra_params: Any) -> LearnerResult:
        return self._learner_worker()(LearnerTask(code, extra_params))

    def _learner_worker(self) -> Learner:
        # A subclass may have state. The plain one is not kept, since it would keep a dropped model's processes alive.
        if self.learner_class is Learner:
            return Learner(self)
        self._own_learner = self._own_learner or self.learner_class(self)
        return self._own_learner

    def get_param_values(self) -> np.ndarray:
        """The policy's trainable weights as one vector."""
        return self.policy.get_param_values()

    def set_param_values(self, values: np.ndarray) -> None:
        """Give the policy weights from `get_param_values`."""
        self._ask_learner(LearnerTask.PUT_PARAMS_CODE, weights=values)
        self.samplers.held_policy = None
        self._trained_gate = TrainedGate()

    def set_external_parameters(self, values: Any) -> None:
        """Give a discriminator's gate to the learner and every sampler. None changes nothing."""
        if values is None:
            return
        with self._trained_gate.changing(self.policy, self.has_trained):
            self._ask_learner(LearnerTask.SET_EXTERNAL_POLICY_VALUES, values=values)
        self.samplers.broadcast(SamplingTask(SamplingTask.SET_EXTERNAL_POLICY_VALUES, {"values": values}))

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options to a gated policy. The old ones keep their weights, and may be frozen."""
        change = {
            "extra_options": count(1).check("extra_options", extra_options),
            "stop_old_option_gradients": stop_old_option_gradients,
        }
        with self._trained_gate.changing(self.policy, self.has_trained):
            weights = self._ask_learner(LearnerTask.REBUILD_NET, **change).policy
        self.samplers.broadcast(SamplingTask(SamplingTask.REBUILD_NET, {**change, "weights": weights}))

    @property
    def has_trained(self) -> bool:
        """Whether there has been an update."""
        return self.iteration > 0

    def set_env(self, env: Any, env_kwargs: dict[str, Any] | None = None) -> None:
        """Go on in another environment with the same spaces."""
        source = EnvSource(env, env_kwargs, self.max_pathlength)
        check_same_spaces(self.policy, source)
        self.samplers.set_env(source)

    def evaluate(self, episodes: int = 10, seed: int = 0, deterministic: bool = True) -> dict[str, float]:
        return self.evaluate_with(self.trained_policy, episodes, seed, deterministic)

    def evaluate_with(self, policy: Policy, episodes: int, seed: int, deterministic: bool) -> dict[str, float]:
        """`evaluate`, for another policy in this learner's environment."""
        source = self.samplers.source
        if source.is_instance:
            self.samplers.set_env(source)  # evaluation takes over the episode in flight
        return evaluate_policy(policy, source, episodes, seed, deterministic)

    def get_config(self) -> dict[str, Any]:
        settings = settings_of(algo=self, policy=self.trained_policy)
        return {"method": None, **self.samplers.source.describe(), "settings": settings}

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.logger.close)
            stack.callback(self.free_graphs)
            self.samplers.close()
