"""Trust region policy optimisation (Schulman et al. 2015)."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.rl.memory import Windows, replayed_outputs
from irl_lib.algos.rl.on_policy import PAPER_BATCHES, PAPER_NETWORKS, OnPolicyAlgorithm
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flat_gradient, flatten, under_prefix, unflatten, with_prefix
from irl_lib.optim.schedules import final_decay
from irl_lib.optim.trust_region import conjugate_gradient, linesearch, linesearch2
from irl_lib.samplers.paths import Path
from irl_lib.settings import above_zero, choice, count, flag, number, optional, positive, when
from irl_lib.workers.tasks import LearnerTask

_LEAST_FISHER_ROWS = 250
_DISCRETE_ENTCOEFF = 0.02


class TRPO(OnPolicyAlgorithm):
    """Steps along the natural gradient of `loss`, as far as a mean KL of `max_kl` allows.

    Over the last `kl_decay_share` of a `learn` call, the limit falls linearly to `final_kl_scale`·`max_kl`.
    `entcoeff=None` gives only discrete actions an entropy bonus: they stop exploring long before Gaussian ones do.
    It takes the arguments of `OnPolicyAlgorithm`.
    """

    max_kl: float = positive(
        0.02, doc="The most that an update may move the policy, as a mean KL divergence.", also="target_kl"
    )
    kl_decay_share: float = number(
        0.3, 0, 1, doc="The last share of a `learn` call, over which the KL limit falls linearly."
    )
    final_kl_scale: float = number(
        0.05, 0, 1, doc="The share of `max_kl` that is left at the end.", needs=above_zero("kl_decay_share")
    )
    entcoeff: float | None = optional(
        number(
            None,
            doc="The weight of the entropy bonus. None is 0.02 for discrete actions and 0 for Box actions.",
            also="ent_coef",
        )
    )
    cg_damping: float = number(0.1, doc="What is added to the diagonal of the Fisher matrix.")
    cg_iters: int = count(10, doc="Steps of conjugate gradient.", also="cg_max_steps")
    fisher_stride: int = count(
        8, doc="The Fisher matrix is taken from one row in this many, but from 250 rows at least."
    )
    line_search: str = choice(
        "linesearch2",
        "linesearch",
        doc="`linesearch2` asks for a lower loss within the KL limit, `linesearch` for a share of the expected gain.",
    )
    max_backtracks: int | None = optional(
        count(None, doc="How often the line search may shorten the step. None is 20, or 10 for `linesearch`.")
    )
    backtrack_ratio: float | None = optional(
        number(None, 0, 1, doc="The factor that shortens the step. None is 0.8, or 0.5 for `linesearch`.")
    )
    accept_ratio: float | None = optional(
        number(
            None,
            0,
            1,
            doc="The share of the expected gain that a step must reach. None is 0.1.",
            needs=when(line_search="linesearch"),
        )
    )
    allow_backwards_steps: bool = flag(
        False, doc="Take a step within the KL limit even if the loss rises.", needs=when(line_search="linesearch2")
    )

    name = "trpo"
    is_usual = True
    paper: ClassVar[Parts] = {
        "algo": dict(PAPER_BATCHES, max_kl=0.01, kl_decay_share=0.0, cg_damping=0.1, cg_iters=50, fisher_stride=1),
        **PAPER_NETWORKS,
    }

    def build_learner(self) -> None:
        self._gradient = GraphFunction(self._build_gradient)
        self._fisher_product = GraphFunction(self._build_fisher_product)
        self._measure = GraphFunction(self._build_measures)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """−mean(ratio·advantage) − `entcoeff`·entropy, and a dict of values to log, as scalar tensors.

        `params` holds the policy's weights and `batch` the arrays of `make_batch`, as tensors.
        """
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        ratio = ops.exp(distribution.log_prob(ops, dist, batch["actions"]) - batch["sampled_log_prob"])
        surrogate = -ops.mean(ratio * batch["advantage"])
        entropy = ops.mean(distribution.entropy(ops, dist))
        entcoeff = _DISCRETE_ENTCOEFF * (self.spaces.action.kind != "Box") if self.entcoeff is None else self.entcoeff
        loss = surrogate - entcoeff * entropy if entcoeff else surrogate
        return loss, {"SurrogateLoss": surrogate, "Entropy": entropy}

    def _kl(self, params: Arrays, batch: Arrays) -> Array:
        ops = TensorFlowOps()
        dist = self.policy.forward(ops, params, batch)
        return ops.mean(self.policy.distribution.kl(ops, under_prefix("old", batch), dist))

    def _build_gradient(self, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        loss, stats = self.loss(params, batch)
        return flat_gradient(loss, params), loss, stats

    def _build_fisher_product(self, params: Arrays, batch: Arrays, given: Arrays) -> Array:
        """The Fisher matrix is the KL's Hessian at the old weights."""
        slope = TensorFlowOps().sum(flat_gradient(self._kl(params, batch), params) * given["vector"])
        return flat_gradient(slope, params)

    def _build_measures(self, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        loss, stats = self.loss(params, batch)
        return loss, self._kl(params, batch), stats

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        self.add_advantages(paths)
        batch = self.make_batch(paths)
        with self.fitting_values(paths):
            return self._update(batch, self.max_kl * self.step_scale())

    def _update(self, batch: Arrays, max_kl: float) -> dict[str, Any]:
        params = self.policy.params
        gradient, old_loss, old_stats = self._gradient(params, batch)
        old = flatten(params)  # only now, since the first call adds any variables of the loss
        if not np.isfinite(np.append(gradient, old_loss)).all():
            message = f"{type(self).__name__}.loss or its gradient is NaN or infinite, so the update was rejected."
            self.logger.log(message)
            warnings.warn(message, stacklevel=1)
        # An earlier pass over this batch has already used up some of the limit.
        measured = {} if self._passes > 1 else {old.tobytes(): (old_loss, 0.0, old_stats)}

        def measure(theta: np.ndarray) -> Any:
            key = theta.astype(np.float32).tobytes()
            if key not in measured:
                measured[key] = self._measure(unflatten(theta, params), batch)
            return measured[key]

        step = self._full_step(gradient, batch, max_kl)
        names = ("max_backtracks", "backtrack_ratio", "accept_ratio")
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if step is None:
            new = old
        elif self.line_search == "linesearch2":
            new = linesearch2(
                lambda theta: measure(theta)[:2],
                old,
                step,
                max_kl,
                allow_backwards_steps=self.allow_backwards_steps,
                **options,
            )
        else:
            new = linesearch(lambda theta: measure(theta)[:2], old, -step, gradient @ step, **options)
        loss, kl, _ = measure(new)
        if not (kl <= max_kl and (loss < old_loss or self.allow_backwards_steps)):
            new = old
        self.policy.set_param_values(new)
        _, kl, stats = measure(new)
        return {**stats, "MaxKL": max_kl, "KLDifference": kl}

    def _full_step(self, gradient: np.ndarray, batch: Arrays, max_kl: float) -> np.ndarray | None:
        """x/√(½xᵀFx/max_kl), where Fx = gradient and F is damped. None if the gradient is zero or not finite."""
        if not (np.isfinite(gradient).all() and gradient.any()):
            return None
        # A small batch is used whole: too few rows would misjudge the curvature.
        stride = max(min(self.fisher_stride, len(batch["actions"]) // _LEAST_FISHER_ROWS), 1)
        rows = Windows(batch).take(slice(None, None, stride))
        if self._passes > 1:
            # The KL's Hessian is the Fisher matrix only where the KL is zero, so it is taken from the present policy.
            rows.update(with_prefix("old", replayed_outputs(self.policy, rows)))

        def product(vector: np.ndarray) -> np.ndarray:
            return self._fisher_product(self.policy.params, rows, {"vector": vector}) + self.cg_damping * vector

        direction = conjugate_gradient(product, gradient, self.cg_iters)
        # Conjugate gradient's residual is orthogonal to its solution, so xᵀFx = xᵀg without another product.
        curvature = 0.5 * direction @ gradient
        return direction * np.sqrt(max_kl / curvature) if curvature > 0 else None

    def step_scale(self) -> float:
        return final_decay(self.progress, self.kl_decay_share, self.final_kl_scale)

    def adjust_max_kl(self, max_kl: float) -> None:
        """Set `max_kl` for the next updates, also in a learner that runs in a process of its own."""
        self.change_setting("max_kl", max_kl)
        self._ask_learner(LearnerTask.ADJUST_MAX_KL, max_kl=max_kl)
