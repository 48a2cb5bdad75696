"""Actor-critic with a Kronecker-factored trust region (Wu et al. 2017)."""

from __future__ import annotations

import contextlib
from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.on_policy import OnPolicyAlgorithm
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.nn.params import gradients, under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.optim.kfac_blocks import kronecker_factors
from irl_lib.policies import MLPValueFunction, Policy, ValueFunction
from irl_lib.policies.actor_critic import VALUE, ActorCriticPolicy
from irl_lib.policies.convolutional import ConvolutionalPolicy, is_image
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU
from irl_lib.policies.kfac_value import KfacValueFunction, noisy_value_error
from irl_lib.policies.recurrent import MEMORY, NEXT_MEMORY, MemoryPolicy, StackedGaussianMLPPolicy
from irl_lib.runs.tensorboard import write_histograms
from irl_lib.samplers.paths import Path, add_estimates, concatenate
from irl_lib.settings import choice, count, flag, number, optional, positive

#: What None stands for: with discrete actions, and with Box actions.
DEFAULTS: dict[str, tuple[Any, Any]] = {
    "gamma": (0.99, 0.99),
    "lam": (1.0, 0.97),
    "normalize_advantage": (False, True),
    "ent_coef": (0.01, 0.0),
    "learning_rate": (0.25, 0.03),
    "lr_schedule": ("linear", "adaptive"),
    "momentum": (0.9, 0.9),
    "kfac_clip": (0.001, 0.01),
    "kfac_update": (10, 1),
    "stats_decay": (0.99, 0.99),
    "cold_iter": (10, 1),
    "weight_decay": (0.0, 3e-4),
}
_N_STEPS = (20, 125)
_OPTIMIZER_SETTINGS = (
    *("momentum", "kfac_update", "epsilon", "stats_decay", "cold_iter", "cold_lr"),
    *("max_grad_norm", "async_eigen_decomp", "max_factor_size"),
)


def _predicts_values(policy: Any) -> bool:
    return getattr(policy, "predicts_values", False)


class ACKTR(OnPolicyAlgorithm):
    """Takes one K-FAC step on each batch of `n_steps` steps from every environment.

    Settings that are None take the value in `DEFAULTS` for the kind of action. The step size falls to zero over a
    `learn` call (`linear`), is `constant`, or follows `desired_kl` (`adaptive`), which falls as TRPO's limit does.
    """

    n_steps: int | None = optional(count(None))
    timesteps_per_batch: Any = optional(count(None))
    gamma: Any = optional(number(None, 0, 1))
    lam: Any = optional(number(None, 0, 1))
    normalize_advantage: Any = optional(flag(False))._replace(default=None)
    ent_coef: Any = optional(number(None))
    vf_coef: float = number(0.25)
    vf_fisher_coef: float = number(1.0)
    normalize_values: bool = flag(True)
    learning_rate: Any = optional(positive(None))
    lr_schedule: Any = optional(choice("linear", "constant", "adaptive"))._replace(default=None)
    desired_kl: float = positive(0.01)
    kl_decay_share: float = number(0.3, 0, 1)
    final_kl_scale: float = number(0.05, 0, 1)
    momentum: Any = optional(number(None, 0, 1))
    kfac_clip: Any = optional(positive(None))
    kfac_update: Any = optional(count(None))
    epsilon: float = positive(0.01)
    stats_decay: Any = optional(number(None, 0, 1))
    cold_iter: Any = optional(count(None, least=0))
    cold_lr: float | None = optional(positive(None))
    max_grad_norm: float | None = optional(positive(0.5))
    weight_decay: Any = optional(number(None))
    async_eigen_decomp: bool = flag(False)
    max_factor_size: int | None = optional(count(1024))
    full_tensorboard_log: bool = flag(False)

    aliases: ClassVar[dict[str, str]] = {"entcoeff": "ent_coef", "clip_kl": "kfac_clip"}
    checkpointed = ("optimizer", "step_factor", "_value_rms")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, values in DEFAULTS.items():
            if getattr(self, name) is None:
                setattr(self, name, values[self.spaces.action.kind == "Box"])
        if self.n_steps and self.timesteps_per_batch:
            raise UsageError("n_steps and timesteps_per_batch both set the size of a batch. Give only one.")
        if self.lr_schedule != "adaptive":
            self._refuse(("desired_kl", "kl_decay_share", "final_kl_scale"), "lr_schedule='adaptive'")
        elif not 1e-8 <= self.learning_rate <= 1:
            raise UsageError(f"An adaptive learning_rate stays from 1e-8 to 1, and cannot be {self.learning_rate}.")
        settings = {name: getattr(self, name) for name in _OPTIMIZER_SETTINGS}
        self.optimizer = KfacOptimizer(self.learning_rate, clip_kl=self.kfac_clip, **settings)
        #: The adaptive step size, as a multiple of `learning_rate`.
        self.step_factor = 1.0
        self._value_rms = RunningMeanStd(clip=np.inf, min_std=1.0)
        self._measure = GraphFunction(self._build_measures)

    @classmethod
    def default_policy(cls, spaces: Spaces, gated: bool) -> type[Policy]:
        if gated:
            return super().default_policy(spaces, gated)
        if is_image(spaces.observation):
            return ConvolutionalPolicy
        return StackedGaussianMLPPolicy if spaces.action.kind == "Box" else ActorCriticPolicy

    @classmethod
    def default_value_function(cls, spaces: Spaces, policy_class: type[Policy]) -> type[ValueFunction] | None:
        if _predicts_values(policy_class):
            return None
        return KfacValueFunction if spaces.action.kind == "Box" else MLPValueFunction

    def _refuse(self, names: tuple[str, ...], needs: str) -> None:
        for name in names:
            if getattr(self, name) != self.declared_settings()[name].default:
                raise UsageError(f"{name} needs {needs}. Leave it out.")

    def check_policy(self, policy: Policy) -> None:
        if not isinstance(policy, MemoryPolicy) and policy.trained_by != "ACKTR":
            super().check_policy(policy)
            if policy.memory_size:
                raise UsageError(f"ACKTR cannot replay {type(policy).__name__}'s memory. Derive it from MemoryPolicy.")
        if not _predicts_values(policy):
            self._refuse(("vf_coef", "vf_fisher_coef", "normalize_values"), "a policy that predicts values")

    def use_policy(self, policy: Policy) -> None:
        super().use_policy(policy)
        # A trainer may swap the default policy for a gated one, which has no value head.
        usual = self.default_value_function(self.spaces, type(policy))
        if hasattr(self, "value_function") and bool(usual) != bool(self.value_function):
            self.value_function = usual() if usual else None
            if self.value_function:
                self.value_function.setup(self.spaces, np.random.default_rng([self.seed, 0, 0, 2]))

    @property
    def steps_per_env(self) -> int:
        """The steps that each environment takes for a batch, and that an LSTM is unrolled over."""
        if self.timesteps_per_batch:
            return -(-self.timesteps_per_batch // self._n_envs)
        return self.n_steps or _N_STEPS[self.spaces.action.kind == "Box"]

    def make_samplers(self, source: Any) -> Any:
        samplers = super().make_samplers(source)
        self._n_envs = samplers.n_envs  # a learner process has no samplers to ask
        return samplers

    def _submit(self) -> None:
        self.samplers.submit(self.policy, self.steps_per_env * self._n_envs, self.whole_episodes)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """−mean(advantage·log π) − `ent_coef`·entropy + `vf_coef`·mean (V − target)², and the values to log."""
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        surrogate = -ops.mean(batch["advantage"] * distribution.log_prob(ops, dist, batch["actions"]))
        stats = {"SurrogateLoss": surrogate, "Entropy": ops.mean(distribution.entropy(ops, dist))}
        loss = surrogate - self.ent_coef * stats["Entropy"]
        if _predicts_values(self.policy):
            stats["ValueLoss"] = ops.mean((dist[VALUE] - batch["value_targets"]) ** 2)
            loss += self.vf_coef * stats["ValueLoss"]
        return loss, stats

    def fisher_loss(self, params: Arrays, batch: Arrays) -> Array:
        """mean log π − `vf_fisher_coef`·mean (V − stop_gradient(V + noise))², whose gradients give the curvature."""
        ops = TensorFlowOps()
        dist = self.policy.forward(ops, params, batch)
        loss = ops.mean(self.policy.distribution.log_prob(ops, dist, batch["actions"]))
        if _predicts_values(self.policy):
            loss -= self.vf_fisher_coef * noisy_value_error(dist[VALUE], batch["value_noise"])
        return loss

    def _build_measures(self, params: Arrays, batch: Arrays) -> tuple[Arrays, Any, Arrays]:
        loss, stats = self.loss(params, batch)
        factors = kronecker_factors(self.fisher_loss(params, batch), params, self.max_factor_size)
        return gradients(loss, params), factors, {**stats, "Loss": loss}

    def _replay(self, paths: list[Path]) -> tuple[Arrays, Arrays]:
        """The policy's inputs at all steps, and what it now makes of them."""
        if isinstance(self.policy, MemoryPolicy):
            inputs = self.policy.replay_inputs(paths, self.steps_per_env)
        else:
            inputs = self.policy.inputs(concatenate(paths, "observations"))
        return inputs, {name: x for name, x in self.policy.evaluate_inputs(inputs).items() if name != NEXT_MEMORY}

    def make_batch(self, paths: list[Path]) -> Arrays:
        """The policy's inputs, `actions`, `advantage`, `value_targets`, `value_noise`, and its outputs as `old/…`."""
        (inputs, old), advantage = self._replay(paths), concatenate(paths, "advantage")
        if self.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        else:
            advantage = advantage / self._value_rms.std
        return {
            **inputs,
            **with_prefix("old", old),
            "actions": concatenate(paths, "actions"),
            "advantage": advantage,
            "value_targets": self._value_rms(concatenate(paths, "lambda_returns")),
            "value_noise": self.rng.standard_normal(len(advantage)),
        }

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        self._add_advantages(paths)
        if self.normalize_values and not self.value_function:
            # In the rewards' own units, the value's error would take up the whole trust region.
            self._value_rms.update(concatenate(paths, "lambda_returns"))
        batch = self.make_batch(paths)
        with self.fitting_values(paths) if self.value_function else contextlib.nullcontext():
            stats = self._update(batch)
        returns, advantage = concatenate(paths, "returns"), concatenate(paths, "advantage")
        stats.setdefault("ValueLoss", np.mean(advantage**2))
        value_failures = getattr(getattr(self.value_function, "optimizer", None), "failures", 0)
        stats["KfacFailures"] = self.optimizer.failures + value_failures
        return {**stats, "MeanDiscountedReturn": returns.mean(), "MeanAdvantage": advantage.mean()}

    def _add_advantages(self, paths: list[Path]) -> None:
        timesteps, remembers = concatenate(paths, "timesteps"), self.policy.memory_size > 0
        memory = concatenate([path["info"] for path in paths], MEMORY) if remembers else None
        baseline = self._values(concatenate(paths, "observations"), memory, timesteps)
        bootstrap = self._values(
            np.array([path["next_observations"][-1] for path in paths]),
            np.array([path[NEXT_MEMORY] for path in paths]) if remembers else None,
            np.array([path["timesteps"][-1] + 1 for path in paths]),
        )
        add_estimates(paths, concatenate(paths, "rewards"), baseline, bootstrap, self.gamma, self.lam)

    def _update(self, batch: Arrays) -> dict[str, Any]:
        policy, optimizer = self.policy, self.optimizer
        rate = self.learning_rate * (self.step_factor if self.lr_schedule == "adaptive" else self.step_scale())
        optimizer.learning_rate = rate
        optimizer.weight_decay_dict = {name: self.weight_decay for name in policy.params if name.endswith("/kernel")}
        gradient, factors, stats = self._measure(policy.params, batch)
        policy.params = optimizer.update(policy.params, gradient, factors)
        kl = float(policy.distribution.kl(NUMPY, under_prefix("old", batch), policy.evaluate_inputs(batch)).mean())
        if self.lr_schedule == "adaptive":
            stats["DesiredKL"] = desired = self.desired_kl * self.step_scale()
            change = 1 / 1.5 if kl > 2 * desired else 1.5 if kl < desired / 2 else 1
            self.step_factor = min(max(rate * change, 1e-8), 1) / self.learning_rate
        return {**stats, "LearningRate": rate, "KLDifference": kl}

    def step_scale(self) -> float:
        if self.lr_schedule != "adaptive":
            return 1 - self.progress if self.lr_schedule == "linear" else 1.0
        left = min((1 - self.progress) / self.kl_decay_share, 1) if self.kl_decay_share else 1
        return 1 - (1 - left) * (1 - self.final_kl_scale)

    def _log(self, paths: list[Path], steps: int, stats: dict[str, Any]) -> None:
        if self.full_tensorboard_log:
            arrays = {name: concatenate(paths, name) for name in ("returns", "advantage", "observations", "actions")}
            arrays.update(with_prefix("params", self.policy.params))
            if not write_histograms(self.logger, arrays, self.total_timesteps) and self.iteration == 1:
                self.logger.log("full_tensorboard_log writes its histograms only after log_to.")
        super()._log(paths, steps, stats)

    @property
    def initial_state(self) -> np.ndarray | None:
        """The memory of all environments at an episode's start, or None if the policy has none."""
        return np.zeros((self._n_envs, self.policy.memory_size), np.float32) if self.policy.memory_size else None

    def proba_step(self, obs: Any, state: np.ndarray | None = None, mask: Any = None) -> Any:
        """The (N, choices) action probabilities for N observations. For Box actions, the means and the deviations.

        `state` is their memory, which is taken as zero where `mask` says that an episode starts.
        """
        info = self._outputs(*self._rows(obs, state, mask))
        if LOGITS in info:
            return np.exp(self.policy.distribution._log_probs(NUMPY, info))
        return info[MU], np.exp(info[LOGSTD])

    def value(self, obs: Any, state: np.ndarray | None = None, mask: Any = None, timesteps: Any = 0) -> np.ndarray:
        """The (N,) values. `timesteps` is the position in the episode, which a separate value function sees."""
        self.fetch_state()
        rows, memory = self._rows(obs, state, mask)
        return self._values(rows, memory, np.broadcast_to(timesteps, len(rows)))

    def _rows(self, obs: Any, state: np.ndarray | None, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            rows = self.spaces.observation.flatten(obs)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Expected a batch of observations of {self.spaces.observation}: {error}") from error
        shape = len(rows), self.policy.memory_size
        if state is not None and np.shape(state) != shape:
            raise UsageError(f"The state of these observations has the shape {shape}, not {np.shape(state)}.")
        memory = (
            np.zeros(shape) if state is None else np.where(np.reshape(0 if mask is None else mask, (-1, 1)), 0, state)
        )
        return rows, memory.astype(np.float32)

    def _outputs(self, rows: np.ndarray, memory: np.ndarray | None) -> Arrays:
        if not self.policy.memory_size:
            return self.policy.dist_info(rows)
        assert memory is not None
        return {**self.policy.step(rows, memory, None)[1], MEMORY: memory}

    def _values(self, rows: np.ndarray, memory: np.ndarray | None, timesteps: np.ndarray) -> np.ndarray:
        info = self._outputs(rows, memory)
        if not self.value_function:
            return info[VALUE].astype(np.float64) * self._value_rms.std + self._value_rms.mean
        return self.value_function.predict({"observations": rows, "timesteps": timesteps, "info": info})

    def free_graphs(self) -> None:
        super().free_graphs()
        self._measure.close()
