"""Twin delayed deep deterministic policy gradient (Fujimoto, van Hoof and Meger 2018)."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.nn import TensorFlowOps, under_prefix
from irl_lib.policies import DeterministicMLPPolicy, GatedDeterministicMLPPolicy
from irl_lib.settings import above_zero, number, positive


class TD3(OffPolicyAlgorithm):
    """Bootstraps from the lower of two critics at a noisy action. The policy and the targets move less often than they.

    It takes `OffPolicyAlgorithm`'s arguments, and serves bounded Box actions.
    """

    gamma = 0.98
    policy_updates_ratio = 0.5
    soft_target_tau = 0.02
    target_policy_noise: float = number(
        0.2, doc="The deviation of the noise on the target's actions, where the action space is ±1."
    )
    target_noise_clip: float = positive(
        0.5, doc="The size that this noise is clipped to.", needs=above_zero("target_policy_noise")
    )

    name = "td3"
    policy_classes = (DeterministicMLPPolicy, GatedDeterministicMLPPolicy)
    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": False, "has_memory": False}
    paper: ClassVar[dict[str, dict[str, Any]]] = {
        "algo": dict(
            gamma=0.99,
            batch_size=100,
            min_pool_size=1000,
            steps_per_round=1,
            discriminator_interval=50,
            qf_hidden_sizes=(400, 300),
            qf_layer_norm=False,
            lr_decay_share=0.0,
            soft_target_tau=0.005,
        ),
        "policy": dict(hidden_sizes=(400, 300), use_ob_rms=False),
    }

    def build_learner(self) -> None:
        self.add_critics(self.qf_loss, copies=2)
        self.add_weights("policy", self.loss, target=True)

    def make_batch(self, rows: dict[str, Any]) -> dict[str, Any]:
        noise = self.target_policy_noise * self.rng.standard_normal(rows["actions"].shape, np.float32)
        return {**super().make_batch(rows), "target_noise": noise.clip(-self.target_noise_clip, self.target_noise_clip)}

    def plan_updates(self, updates: int, steps: int) -> dict[str, Any]:
        plan = super().plan_updates(updates, steps)
        if self.soft_target and "policy_steps" in plan:
            plan["tau"] = plan["tau"] * (plan["policy_steps"] > 0)
        return plan

    def qf_loss(self, params: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The critics' squared distance from r + γ·min Q′(s′, π′(s′) + noise), and the values to log."""
        ops, following = TensorFlowOps(), under_prefix("next", batch)
        actions, _ = self.policy_actions(ops, under_prefix("target_policy", batch), following)
        actions = ops.clip(actions + batch["target_noise"], -1.0, 1.0)
        values = self.critic_values(ops, under_prefix("target_qf", batch), following, actions)
        return self.bellman_loss(params, batch, ops.minimum(*values))

    def loss(self, params: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """−mean Q₁(s, π(s)) for the policy's `params`, and the values to log."""
        ops = TensorFlowOps()
        actions, _ = self.policy_actions(ops, params, batch)
        loss = -ops.mean(self.critic_values(ops, under_prefix("qf", batch), batch, actions)[0])
        return loss, {"AveragePolicySurr": loss}
