"""Soft actor-critic (Haarnoja et al. 2018), also for discrete actions (Christodoulou 2019)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.nn import TensorFlowOps, under_prefix
from irl_lib.policies import (
    CategoricalMLPPolicy,
    GatedCategoricalMLPPolicy,
    GatedGaussianMLPPolicy,
    GatedSquashedGaussianMLPPolicy,
    GaussianMLPPolicy,
    SquashedGaussianMLPPolicy,
)
from irl_lib.settings import number, optional, positive, when

_TUNED = when(temperature=None)
#: For discrete actions, the share of the largest possible entropy that the temperature aims for.
_ENTROPY_SHARE = 0.3


class SAC(OffPolicyAlgorithm):
    """Maximises the reward plus α times the policy's entropy, with two critics and a temperature α that tunes itself.

    It takes `OffPolicyAlgorithm`'s arguments, and serves Box and discrete actions.
    """

    gamma = 0.98
    min_pool_size = 1000
    temperature: float | None = optional(
        number(None, doc="A fixed weight α of the entropy. None tunes it to `target_entropy`.", also="ent_coef")
    )
    initial_temperature: float = positive(0.1, doc="Where a tuned α starts.", needs=_TUNED)
    target_entropy: float | None = optional(
        number(
            None,
            -math.inf,
            doc="The entropy that α is tuned to. None is −1 for each Box entry in ±1, or 0.3 of the most possible.",
            needs=_TUNED,
        )
    )
    temperature_learning_rate: float = positive(1e-3, doc="Adam's step size for log α.", needs=_TUNED)

    name = "sac"
    policy_classes = (
        *(SquashedGaussianMLPPolicy, GaussianMLPPolicy, CategoricalMLPPolicy),
        *(GatedSquashedGaussianMLPPolicy, GatedGaussianMLPPolicy, GatedCategoricalMLPPolicy),
    )
    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": True, "has_memory": False, "chooses_options": False}
    paper: ClassVar[dict[str, dict[str, Any]]] = {
        "algo": dict(
            gamma=0.99,
            batch_size=256,
            steps_per_round=1,
            discriminator_interval=50,
            qf_hidden_sizes=(256, 256),
            qf_layer_norm=False,
            qf_learning_rate=3e-4,
            policy_learning_rate=3e-4,
            temperature_learning_rate=3e-4,
            lr_decay_share=0.0,
            soft_target_tau=0.005,
        ),
        "policy": dict(hidden_sizes=(256, 256), activation="relu", use_ob_rms=False),
    }

    def build_learner(self) -> None:
        self.add_weights("temperature", self.temperature_loss, {"log_factor": np.zeros(())})
        self.add_critics(self.qf_loss, copies=2)
        self.add_weights("policy", self.loss)

    def make_batch(self, rows: dict[str, Any]) -> dict[str, Any]:
        batch = super().make_batch(rows)
        if self.spaces.action.kind == "Box":
            batch["noise"], batch["next/noise"] = self.rng.standard_normal((2, *batch["actions"].shape), np.float32)
        return batch

    def soft_values(self, critics: dict[str, Any], policy: dict[str, Any], inputs: dict[str, Any], alpha: Any) -> Any:
        """V(s) = min Q(s, a) + α·H(π(s)) with a from π(s), for these weights of the critics and the policy: (N,).

        `inputs` is a batch, or its part `next/…`.
        """
        ops = TensorFlowOps()
        actions, entropy = self.policy_actions(ops, policy, inputs, inputs.get("noise"))
        return ops.minimum(*self.critic_values(ops, critics, inputs, actions)) + alpha * entropy

    def alpha(self, batch: dict[str, Any]) -> Any:
        """The temperature, for use in a loss."""
        if self.temperature is not None:
            return self.temperature
        return self.initial_temperature * TensorFlowOps().exp(batch["temperature/log_factor"])

    def qf_loss(self, params: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The critics' squared distance from r + γV(s′) by their targets, and the values to log."""
        targets, policy, following = (under_prefix(name, batch) for name in ("target_qf", "policy", "next"))
        return self.bellman_loss(params, batch, self.soft_values(targets, policy, following, self.alpha(batch)))

    def loss(self, params: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """−mean V(s) for the policy's `params`, and the values to log."""
        loss = -TensorFlowOps().mean(self.soft_values(under_prefix("qf", batch), params, batch, self.alpha(batch)))
        return loss, {"AveragePolicySurr": loss, "Temperature": self.alpha(batch)}

    def temperature_loss(self, params: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """log α·(H − target), which lowers α while the entropy H is above its target, and the values to log."""
        ops, space = TensorFlowOps(), self.spaces.action
        entropy = ops.mean(self.policy_actions(ops, under_prefix("policy", batch), batch, batch.get("noise"))[1])
        target = self.target_entropy
        if target is None:
            target = -space.size if space.kind == "Box" else _ENTROPY_SHARE * sum(map(math.log, space.choices))
        excess = entropy - target if self.temperature is None else 0.0
        return params["log_factor"] * excess, {"AverageEntropy": entropy}
