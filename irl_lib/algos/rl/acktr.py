"""Actor-critic with a Kronecker-factored trust region (Wu et al. 2017)."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.rl.acktr_base import VALUE_HEAD, ActorCriticAlgorithm, predicts_values
from irl_lib.algos.rl.on_policy import PAPER_NOISE
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.nn.params import gradients, under_prefix, with_prefix
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.optim.kfac_blocks import kronecker_factors
from irl_lib.optim.schedules import final_decay
from irl_lib.policies.actor_critic import VALUE
from irl_lib.policies.base import Policy
from irl_lib.policies.images import has_images
from irl_lib.policies.kfac_value import noisy_value_error
from irl_lib.runs.tensorboard import write_histograms
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.settings import Need, above_zero, argument, choice, count, flag, number, optional, positive, unset
from irl_lib.settings.kinds import MOST_BATCH_ROWS

#: What None stands for: with discrete actions, with discrete actions on images, and with Box actions.
DEFAULTS: dict[str, tuple[Any, Any, Any]] = {
    "lam": (0.95, 1.0, 0.97),
    "normalize_advantage": (False, False, True),
    "ent_coef": (0.002, 0.01, 0.0),
    "learning_rate": (0.25, 0.25, 0.1),
    "lr_schedule": ("linear", "linear", "adaptive"),
    "momentum": (0.5, 0.9, 0.5),
    "kfac_clip": (0.004, 0.001, 0.1),
    "kfac_update": (5, 10, 1),
    "stats_decay": (0.9, 0.99, 0.7),
    "cold_iter": (10, 10, 1),
    "weight_decay": (0.0, 0.0, 3e-4),
}
_ADAPTIVE = Need("lr_schedule='adaptive'", lambda algo: algo.lr_schedule == "adaptive")
_PAPER_KFAC = dict(gamma=0.99, momentum=0.9, epsilon=0.01, stats_decay=0.99, async_eigen_decomp=True)
_PAPER_DISCRETE: Parts = {
    "algo": dict(
        _PAPER_KFAC,
        lam=1.0,
        normalize_advantage=False,
        ent_coef=0.01,
        learning_rate=0.25,
        lr_schedule="linear",
        kfac_clip=0.001,
        kfac_update=1,
        cold_iter=10,
        max_grad_norm=0.5,
    ),
    "policy": dict(use_ob_rms=False),
    "value_function": dict(output_norm=1.0),
}
_PAPER_BOX: Parts = {
    "algo": dict(
        _PAPER_KFAC,
        timesteps_per_batch=2500,
        whole_episodes=True,
        lam=0.97,
        learning_rate=0.03,
        lr_schedule="adaptive",
        desired_kl=0.002,
        kl_decay_share=0.0,
        kfac_clip=0.01,
        kfac_update=2,
        cold_iter=1,
        weight_decay=3e-4,
    ),
    "policy": PAPER_NOISE,
    "value_function": dict(
        normalize=False,
        target="returns",
        updates=25,
        batch_size=None,
        learning_rate=1e-3,
        cold_lr=1e-4,
        momentum=0.9,
        clip_kl=0.3,
        epsilon=0.1,
        stats_decay=0.95,
        kfac_update=2,
        cold_iter=50,
        output_norm=1.0,
        async_eigen_decomp=True,
    ),
}
_DISCRETE_STEPS, _BOX_STEPS = 20, 125
# A learned reward is updated once for each batch, and outruns the policy if the batches are small.
_LEAST_STEPS_WITH_A_TRAINER = 100
_OPTIMIZER_SETTINGS = (
    *("momentum", "kfac_update", "epsilon", "stats_decay", "cold_iter", "cold_lr"),
    *("max_grad_norm", "async_eigen_decomp", "max_factor_size"),
)
#: The names that the research code's summaries have, and the columns that they repeat.
_SOURCE_NAMES = {
    "entropy_loss": "Entropy",
    "policy_gradient_loss": "SurrogateLoss",
    "value_function_loss": "ValueLoss",
    "loss": "Loss",
    "discounted_rewards": "MeanDiscountedReturn",
    "learning_rate": "LearningRate",
    "advantage": "MeanAdvantage",
}


class ACKTR(ActorCriticAlgorithm):
    """Takes one K-FAC step on each batch of `n_steps` steps from every environment.

    Settings that are None take the value in `DEFAULTS` for the environment's spaces. The step size falls to zero over a
    `learn` call (`linear`), is `constant`, or follows `desired_kl` (`adaptive`), which falls as TRPO's limit does.

    It takes the arguments of `OnPolicyAlgorithm`, where `policy` may also be a class, and `policy_kwargs`, a dict of
    settings for that class or for the default one.
    """

    n_steps: int | None = optional(
        count(
            None,
            doc="Steps of each environment for an update. None is 20 (100 with a "
            "learned reward), or 125 for Box actions.",
            most=MOST_BATCH_ROWS,
        )
    )
    timesteps_per_batch: Any = optional(
        count(None, doc="Steps of all environments for an update, in place of `n_steps`.", most=MOST_BATCH_ROWS)
    )
    lam: Any = optional(
        number(
            None, 0, 1, doc="The λ of generalised advantage estimation. None depends on the spaces.", also="gae_lambda"
        )
    )
    normalize_advantage: Any = unset(
        flag(False, doc="Standardise the advantages over the batch. None does so for Box actions.")
    )
    ent_coef: Any = optional(
        number(None, doc="The weight of the entropy bonus. None depends on the spaces.", also="entcoeff")
    )
    vf_coef: float = number(0.25, doc="The weight of the value error in the loss.", needs=VALUE_HEAD)
    vf_fisher_coef: float = number(1.0, doc="The weight of the value term in the Fisher loss.", needs=VALUE_HEAD)
    learning_rate: Any = optional(
        positive(None, doc="K-FAC's step size, or its first one. None depends on the spaces.")
    )
    lr_schedule: Any = unset(
        choice(
            "linear",
            "constant",
            "adaptive",
            doc="Whether the step size falls to zero, stays, or follows `desired_kl`. None depends on the spaces.",
        )
    )
    desired_kl: float = positive(
        0.02, doc="The KL divergence that an update should move the policy by.", needs=_ADAPTIVE
    )
    kl_decay_share: float = number(
        0.3, 0, 1, doc="The last share of a `learn` call, over which `desired_kl` falls linearly.", needs=_ADAPTIVE
    )
    final_kl_scale: float = number(
        0.05,
        0,
        1,
        doc="The share of `desired_kl` that is left at the end.",
        needs=[_ADAPTIVE, above_zero("kl_decay_share")],
    )
    momentum: Any = optional(number(None, 0, 1, doc="K-FAC's momentum. None depends on the spaces."))
    kfac_clip: Any = optional(
        positive(
            None,
            doc="The limit on K-FAC's estimate of an update's KL divergence. None depends on the spaces.",
            also="clip_kl",
        )
    )
    kfac_update: Any = optional(count(None, doc="Updates between eigendecompositions. None depends on the spaces."))
    epsilon: float = positive(0.01, doc="K-FAC's damping.")
    stats_decay: Any = optional(
        number(None, 0, 1, doc="The decay of the running Kronecker factors. None depends on the spaces.")
    )
    cold_iter: Any = optional(
        count(
            None,
            least=0,
            doc="First updates that use momentum SGD while the factors settle. None depends on the spaces.",
        )
    )
    cold_lr: float | None = optional(
        positive(None, doc="The step size of those first updates. None is `learning_rate`.")
    )
    max_grad_norm: float | None = optional(
        positive(0.5, doc="The norm that gradients are clipped to in those first updates. None does not clip.")
    )
    weight_decay: Any = optional(
        number(None, doc="The kernels' decay, which enters K-FAC's damping. None depends on the spaces.")
    )
    async_eigen_decomp: bool = flag(False, doc="Decompose the factors on another thread.")
    max_factor_size: int | None = optional(
        count(
            1024, doc="The most rows of a full Kronecker factor. A larger one is approximated, and None sets no limit."
        )
    )
    full_tensorboard_log: bool = flag(False, doc="Also write histograms of the batch and the weights.")
    verbose: int = count(0, least=0, most=2, doc="Above 0, the log and each row of it are also printed.")
    nprocs: int = count(1, most=1024, doc="Threads for the TensorFlow operations of the policy's update.")

    checkpointed = ("optimizer", "step_factor")

    name = "acktr"

    if TYPE_CHECKING:
        policy: Any = argument(default=None, kw_only=False)
        policy_kwargs: dict[str, Any] | None = argument(default=None)
    else:

        def __init__(
            self, env: Any, policy: Any = None, *args: Any, policy_kwargs: dict[str, Any] | None = None, **kwargs: Any
        ) -> None:
            is_made = isinstance(policy, Policy)
            if is_made and policy_kwargs:
                raise UsageError("policy_kwargs is for a policy's class. Give those settings to your policy instead.")
            self._wanted_policy = None if is_made else policy, dict(policy_kwargs or {})
            super().__init__(env, policy if is_made else None, *args, **kwargs)
            self.has_default_policy = policy is None

    def make_part(self, part: str, part_class: Any, **settings: Any) -> Any:
        if part == "policy":
            named_class, policy_kwargs = vars(self)["_wanted_policy"]
            part_class, settings = named_class or part_class, {**policy_kwargs, **settings}
        return super().make_part(part, part_class, **settings)

    @classmethod
    def paper_settings(cls, spaces: Spaces) -> Parts:
        """The research code has one program for each kind of action."""
        return _PAPER_BOX if spaces.action.kind == "Box" else _PAPER_DISCRETE

    def build_learner(self) -> None:
        super().build_learner()
        column = 2 if self.spaces.action.kind == "Box" else int(has_images(self.spaces.observation))
        for name, values in DEFAULTS.items():
            if getattr(self, name) is None:
                setattr(self, name, values[column])
        if self.n_steps and self.timesteps_per_batch:
            raise UsageError("n_steps and timesteps_per_batch both set the size of a batch. Give only one.")
        if self.lr_schedule == "adaptive" and not 1e-8 <= self.learning_rate <= 1:
            raise UsageError(f"An adaptive learning_rate stays from 1e-8 to 1, and cannot be {self.learning_rate}.")
        settings = {name: getattr(self, name) for name in _OPTIMIZER_SETTINGS}
        self.optimizer = KfacOptimizer(self.learning_rate, clip_kl=self.kfac_clip, **settings)
        #: The adaptive step size, as a multiple of `learning_rate`.
        self.step_factor = 1.0
        self._measure = GraphFunction(self._build_measures, threads=self.nprocs)
        if self.verbose:
            self.logger.add_text_output(sys.stdout)

    @property
    def steps_per_env(self) -> int:
        """The steps that each environment takes for a batch."""
        if self.timesteps_per_batch:
            return -(-self.timesteps_per_batch // self._n_envs)
        return self.n_steps or (_BOX_STEPS if self.spaces.action.kind == "Box" else _DISCRETE_STEPS)

    def _window_length(self, paths: list[Path]) -> int:
        return super()._window_length(paths) if self.window_length else self.steps_per_env

    def _submit(self) -> None:
        steps = self.steps_per_env
        if self._has_learned_reward and not (self.n_steps or self.timesteps_per_batch):
            steps = max(steps, _LEAST_STEPS_WITH_A_TRAINER)
        self.samplers.submit(self.policy, steps * self._n_envs, self.whole_episodes)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """−mean(advantage·log π) − `ent_coef`·entropy + `vf_coef`·mean (V − target)², and the values to log."""
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        surrogate = -ops.mean(batch["advantage"] * distribution.log_prob(ops, dist, batch["actions"]))
        stats = {"SurrogateLoss": surrogate, "Entropy": ops.mean(distribution.entropy(ops, dist))}
        loss = surrogate - self.ent_coef * stats["Entropy"]
        if predicts_values(self.policy):
            stats["ValueLoss"] = ops.mean((dist[VALUE] - batch["value_targets"]) ** 2)
            loss += self.vf_coef * stats["ValueLoss"]
        return loss, stats

    def fisher_loss(self, params: Arrays, batch: Arrays) -> Array:
        """mean log π − `vf_fisher_coef`·mean (V − stop_gradient(V + noise))², whose gradients give the curvature."""
        ops = TensorFlowOps()
        dist = self.policy.forward(ops, params, batch)
        loss = ops.mean(self.policy.distribution.log_prob(ops, dist, batch["actions"]))
        if predicts_values(self.policy):
            loss -= self.vf_fisher_coef * noisy_value_error(dist[VALUE], batch["value_noise"])
        return loss

    def _build_measures(self, params: Arrays, batch: Arrays) -> tuple[Arrays, Any, Arrays]:
        loss, stats = self.loss(params, batch)
        fisher_loss = self.fisher_loss(params, batch)
        factors = kronecker_factors(fisher_loss, params, self.max_factor_size)
        return gradients(loss, params), factors, {**stats, "Loss": loss, "FisherLoss": fisher_loss}

    def make_batch(self, paths: list[Path]) -> Arrays:
        """The policy's inputs, `actions`, `advantage`, `value_targets`, `value_noise`, and its outputs as `old/…`."""
        inputs, advantage = (
            self.policy.replay_inputs(paths, self._window_length(paths)),
            concatenate(paths, "advantage"),
        )
        if self.normalize_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        else:
            advantage = advantage / self._value_rms.std
        return {
            **inputs,
            **self._before_update(paths, inputs),
            "actions": concatenate(paths, "actions"),
            "advantage": advantage,
            "value_targets": self._value_rms(concatenate(paths, "lambda_returns")),
            "value_noise": self.rng.standard_normal(len(advantage)),
        }

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        self.add_advantages(paths)
        batch = self.make_batch(paths)
        with self.fitting_values(paths) if self.value_function else contextlib.nullcontext():
            stats = self._update(batch)
        returns, advantage = concatenate(paths, "returns"), concatenate(paths, "advantage")
        stats.setdefault("ValueLoss", np.mean(advantage**2))
        value_failures = getattr(getattr(self.value_function, "optimizer", None), "failures", 0)
        stats["KfacFailures"] = self.optimizer.failures + value_failures
        stats.update(MeanDiscountedReturn=returns.mean(), MeanAdvantage=advantage.mean())
        # V − (V + noise) is only the noise, so the value's term of the Fisher loss needs no graph.
        value_term = 0.0 if self.value_function else -self.vf_fisher_coef * np.mean(batch["value_noise"] ** 2)
        return {
            **stats,
            **{old_name: stats[name] for old_name, name in _SOURCE_NAMES.items() if name in stats},
            "policy_gradient_fisher_loss": stats["FisherLoss"] - value_term,
            "value_function_fisher_loss": value_term,
        }

    def _update(self, batch: Arrays) -> dict[str, Any]:
        policy, optimizer = self.policy, self.optimizer
        rate = self.learning_rate * (self.step_factor if self.lr_schedule == "adaptive" else self.step_scale())
        # Each of n passes takes an nth of the step. The KL grows with a step's square, so they share one trust region.
        optimizer.learning_rate, optimizer.clip_kl = rate / self._passes, self.kfac_clip / self._passes**2
        optimizer.weight_decay_dict = {name: self.weight_decay for name in policy.params if name.endswith("/kernel")}
        gradient, factors, stats = self._measure(policy.params, batch)
        policy.params = optimizer.update(policy.params, gradient, factors)
        kl = float(policy.distribution.kl(NUMPY, under_prefix("old", batch), policy.evaluate_inputs(batch)).mean())
        if self.lr_schedule == "adaptive" and self._pass_index == self._passes - 1:
            stats["DesiredKL"] = desired = self.desired_kl * self.step_scale()
            change = 1 / 1.5 if kl > 2 * desired else 1.5 if kl < desired / 2 else 1
            self.step_factor = min(max(rate * change, 1e-8), 1) / self.learning_rate
        return {**stats, "LearningRate": rate, "KLDifference": kl}

    def step_scale(self) -> float:
        if self.lr_schedule != "adaptive":
            return 1 - self.progress if self.lr_schedule == "linear" else 1.0
        return final_decay(self.progress, self.kl_decay_share, self.final_kl_scale)

    def _log(self, paths: list[Path], steps: int, stats: dict[str, Any]) -> None:
        if self.full_tensorboard_log:
            batch = {name: concatenate(paths, name) for name in ("returns", "advantage", "observations", "actions")}
            # TensorBoard shows a tag as one kind only, and `advantage` is a logged number too.
            arrays = {**with_prefix("batch", batch), **with_prefix("params", self.policy.params)}
            if not write_histograms(self.logger, arrays, self.total_timesteps) and self.iteration == 1:
                self.logger.log("full_tensorboard_log writes its histograms only after log_to.")
        super()._log(paths, steps, stats)
