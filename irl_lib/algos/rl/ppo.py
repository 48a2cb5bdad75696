"""Proximal policy optimisation (Schulman et al. 2017)."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.rl.on_policy import PAPER_BATCHES, PAPER_NETWORKS, OnPolicyAlgorithm
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.optim.schedules import final_decay
from irl_lib.samplers.paths import Path
from irl_lib.settings import Need, choice, count, flag, number, optional, positive

_LEAST_SCALE = 0.01
_LATE_SHARE = 0.4
_HALVING_STEPS = 500_000
_VALUE = "value_function"


def clipped_surrogate(ops: Ops, ratio: Array, advantage: Array, clip_range: Array) -> Array:
    """−min(ratio·advantage, clip(ratio, 1 ± clip range)·advantage), entry by entry."""
    return -ops.minimum(ratio * advantage, ops.clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)


class PPO(OnPolicyAlgorithm):
    """Takes `optim_epochs` passes of Adam over each batch, on a loss that stops paying for a move beyond `clip_param`.

    `schedule` scales both the learning rate and the clip range. `late` and `linear` fall until `max_timesteps`,
    by default the end of the `learn` call. It takes the arguments of `OnPolicyAlgorithm`.
    """

    # At 0.99 a robot that can fall gains by diving forward, and its noise is gone before it learns better.
    gamma = 0.995
    clip_param: float = positive(
        0.2, doc="How far the probability ratio may leave 1 before a move stops paying.", also="clip_range"
    )
    # Without a bonus, a robot that has learned to stand still loses the noise that would teach it to move.
    entcoeff: float = number(
        0.005, doc="The weight of the entropy bonus. From a clone with Box actions, the default is 0.", also="ent_coef"
    )
    optim_epochs: int = count(10, doc="Passes over each batch.", also="n_epochs")
    optim_batchsize: int = count(250, doc="Rows in each Adam update. An LSTM gets as many whole windows as fit.")
    learning_rate: float = positive(1e-3, doc="Adam's step size. From a clone with Box actions, the default is 1e-4.")
    # Steps that shrink from the start are soon too small to leave a poor habit, such as standing still.
    schedule: str = choice(
        "late",
        "linear",
        "constant",
        "quadratic",
        doc="How the step size and the clip range fall: to 1% over the last 40% of the run or over all of it, "
        "not at all, or by half every 500,000 steps.",
    )
    max_timesteps: int | None = optional(
        count(
            None,
            doc="The step at which the schedule ends. None is the end of the `learn` call.",
            needs=Need("schedule='linear' or 'late'", lambda algo: algo.schedule in ("linear", "late"), at_once=True),
        )
    )
    use_specialization: bool = flag(
        False,
        doc="Weigh each option's own clipped surrogate by the gate.",
        needs=Need("a gated policy", lambda algo: algo.policy.gated),
    )
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(False, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    checkpointed = ("_adam",)
    trains_constrained_values = True
    # Adam's steps do not shrink with the noise, so at the usual rate one update moves a clone by a KL of hundreds.
    # A clone's noise is small on purpose, so nothing pays to widen it.
    clone_defaults: ClassVar[dict[str, Any]] = {"learning_rate": 1e-4, "entcoeff": 0.0}

    name = "ppo"
    paper: ClassVar[Parts] = {
        "algo": dict(PAPER_BATCHES, clip_param=0.2, optim_epochs=5, learning_rate=3e-4, schedule="constant"),
        **PAPER_NETWORKS,
    }

    def build_learner(self) -> None:
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)

    def step_scale(self) -> float:
        done = self.total_timesteps / self.max_timesteps if self.max_timesteps else self.progress
        if self.schedule == "late":
            return final_decay(min(done, 1), _LATE_SHARE, _LEAST_SCALE)
        if self.schedule == "linear":
            return max(1 - done, _LEAST_SCALE)
        return 0.5 ** (self.total_timesteps // _HALVING_STEPS) if self.schedule == "quadratic" else 1.0

    @property
    def _trains_values(self) -> bool:
        return bool(self.value_function and self.value_function.trains_in_policy_loss)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The clipped surrogate − `entcoeff`·entropy on a minibatch, and the values to log, as tensors.

        `batch["clip_range"]` is the scheduled one. A constrained value function has its weights in `params`,
        and its arrays in `batch`, as `value_function/…`.
        """
        ops, distribution = TensorFlowOps(), self.policy.distribution

        def surrogate_of(dist: Arrays) -> Array:
            ratio = ops.exp(distribution.log_prob(ops, dist, batch["actions"]) - batch["sampled_log_prob"])
            return clipped_surrogate(ops, ratio, batch["advantage"], batch["clip_range"])

        dist = self.policy.forward(ops, params, batch)
        if self.use_specialization:
            policy: Any = self.policy
            dists = policy.option_dists(ops, params, batch)
            rows = [surrogate_of({name: dists[name][:, k] for name in dists}) for k in range(policy.num_options)]
            surrogate = ops.mean(dist["gate_dist"] * ops.concat([row[:, None] for row in rows]))
        else:
            surrogate = ops.mean(surrogate_of(dist))
        loss, stats = surrogate, {"SurrogateLoss": surrogate}
        if self._trains_values:
            values = under_prefix(_VALUE, params), under_prefix(_VALUE, batch)
            stats["ValueLoss"] = self.value_function.constrained_loss(*values, batch["clip_range"])
            loss = 0.5 * surrogate + 0.5 * stats["ValueLoss"]
        if self.entcoeff:
            loss -= self.entcoeff * ops.mean(distribution.entropy(ops, dist))
        return loss, stats

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        self.add_advantages(paths)
        batch = self.make_batch(paths)
        if self._trains_values:
            return self._update({**batch, **with_prefix(_VALUE, self.value_function.make_batch(paths))})
        with self.fitting_values(paths):
            return self._update(batch)

    def _learning_rates(self) -> float | np.ndarray:
        """Adam's step size before the schedule: one number, or a vector with one for each weight."""
        return self.learning_rate

    def _update(self, batch: Arrays) -> dict[str, Any]:
        policy, scale = self.policy, self.step_scale()
        params = {**policy.params, **with_prefix(_VALUE, self.value_function.params if self._trains_values else {})}
        arrays, indices = self.minibatches(batch, self.optim_batchsize, self.optim_epochs)
        constants = {"clip_range": self.clip_param * scale}
        params, stats = self._adam.run(params, arrays, indices, self._learning_rates() * scale, constants)
        policy.params = {name: value for name, value in params.items() if not name.startswith(f"{_VALUE}/")}
        if self._trains_values:
            self.value_function.params = under_prefix(_VALUE, params)
        dist = policy.evaluate_inputs(batch)
        kl = policy.distribution.kl(NUMPY, under_prefix("old", batch), dist)
        return {
            **stats,
            "Entropy": policy.distribution.entropy(NUMPY, dist).mean(),
            "KLDifference": kl.mean(),
            "MaxKL": kl.max(),
            "LearningRate": self.learning_rate * scale,
            "ClipRange": constants["clip_range"],
        }
