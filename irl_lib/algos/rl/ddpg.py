"""Deep deterministic policy gradient (Lillicrap et al. 2016), with the remedies of TD3 (Fujimoto et al. 2018)."""

from __future__ import annotations

import functools
from typing import ClassVar

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rl.critics import FailureCritic, MonteCarloCritic
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.nn.layers import half_squared_kernels
from irl_lib.nn.ops import NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.nn.options import hold_frozen
from irl_lib.nn.params import under_prefix
from irl_lib.policies.deterministic import DeterministicMLPPolicy, GatedDeterministicMLPPolicy
from irl_lib.samplers.paths import Path
from irl_lib.settings import above_zero, flag, number, positive


class DDPG(OffPolicyAlgorithm):
    """Fits Q to one-step targets by `qf_loss`, and moves a deterministic policy up Q by `loss`.

    It takes `OffPolicyAlgorithm`'s arguments, and serves bounded Box actions.
    """

    gamma = 0.98
    policy_updates_ratio = 0.5
    qf_weight_decay: float = number(0.0, doc="The weight of the L2 penalty on the critic's kernels.")
    policy_weight_decay: float = number(0.0, doc="The weight of the L2 penalty on the policy's kernels.")
    twin_critics: bool = flag(False, doc="Train two critics, and bootstrap from the lower.")
    target_policy_noise: float = number(
        0.1, doc="The deviation of the noise on the target's actions, where the action space is ±1."
    )
    target_noise_clip: float = positive(
        0.5, doc="The size that this noise is clipped to.", needs=above_zero("target_policy_noise")
    )
    dual_asynchronous_q: bool = flag(False, doc="Also fit a critic to each episode's discounted returns, and log it.")
    termination: bool = flag(False, doc="Also fit a critic of the discounted chance of failing, and log it.")

    checkpointed = ("qf_params", "monte_carlo_critic", "failure_critic")

    name = "ddpg"
    policy_classes = (DeterministicMLPPolicy, GatedDeterministicMLPPolicy)
    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": False, "has_memory": False}
    paper: ClassVar[Parts] = {
        "algo": dict(
            gamma=0.99,
            batch_size=64,
            epoch_length=1000,
            steps_per_round=1,
            discriminator_interval=50,
            replay_pool_size=1_000_000,
            min_pool_size=10_000,
            uniform_warmup=False,
            es="ou",
            qf_learning_rate=1e-3,
            policy_learning_rate=1e-4,
            lr_decay_share=0.0,
            soft_target_tau=0.001,
            gradient_clip=1.5,
            policy_updates_ratio=1.0,
            qf_layer_norm=False,
            twin_critics=False,
            target_policy_noise=0.0,
        ),
        "policy": dict(use_ob_rms=False),
    }

    def build_learner(self) -> None:
        self.add_critics(self.qf_loss, copies=1 + self.twin_critics)
        self.add_weights("policy", self.loss, target=True)
        rngs = [random_stream(self.seed, Stream.VALUE_WEIGHTS, index) for index in (1, 2)]
        self.monte_carlo_critic = MonteCarloCritic(self.qf, rngs[0], self.compile) if self.dual_asynchronous_q else None
        self.failure_critic = FailureCritic(self.qf, rngs[1], self.compile) if self.termination else None

    @property
    def qf_params(self) -> Arrays:
        """The critics' weights."""
        return self.weights["qf"]

    @qf_params.setter
    def qf_params(self, params: Arrays) -> None:
        self.weights["qf"] = params

    def qf_loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ over the critics of mean(weight·(Q − y)²), with y = r + γ·min Q′(s′, π′(s′) + noise), and values to log.

        `batch` has the policy's inputs and those of `next/…`, `actions` in ±1, `rewards`, `discounts` (0 after a
        terminal state), `weights`, `target_noise`, and the networks `target_qf/…` and `target_policy/…`.
        """
        ops, following = TensorFlowOps(), under_prefix("next", batch)
        actions, _ = self.policy_actions(ops, under_prefix("target_policy", batch), following)
        actions = ops.clip(actions + batch["target_noise"], -1.0, 1.0)
        values = self.critic_values(ops, under_prefix("target_qf", batch), following, actions)
        loss, stats = self.bellman_loss(params, batch, functools.reduce(ops.minimum, values))
        decay = self.qf_weight_decay * half_squared_kernels(ops, params) if self.qf_weight_decay else 0.0
        return loss + decay, {**stats, "AverageQL2Loss": decay}

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """−mean Q(s, π(s)) for the policy's `params`, and the values to log. `batch` has the critic as `qf/…`."""
        ops = TensorFlowOps()
        actions, _ = self.policy_actions(ops, params, batch)
        surrogate = -ops.mean(self.critic_values(ops, under_prefix("qf", batch), batch, actions)[0])
        decay = 0.0
        if self.policy_weight_decay:
            trained = hold_frozen(ops, params, getattr(self.policy, "frozen_options", 0))
            decay = self.policy_weight_decay * half_squared_kernels(ops, trained)
        return surrogate + decay, {"AveragePolicySurr": surrogate, "AveragePolicyL2Loss": decay}

    def make_batch(self, rows: Arrays) -> Arrays:
        noise = self.target_policy_noise * self.rng.standard_normal(rows["actions"].shape, np.float32)
        limit = self.target_noise_clip
        return {**super().make_batch(rows), "target_noise": NUMPY.clip(noise, -limit, limit)}

    def plan_updates(self, updates: int, steps: int) -> Arrays:
        return {"policy_steps": np.ones(updates, int), **super().plan_updates(updates, steps)}

    def after_updates(self, rows: Arrays, batch: Arrays, updates: int) -> None:
        if self.failure_critic:
            batch_size, rate = len(rows["rewards"]) // updates, self.learning_rate_of("qf")
            self.record(self.failure_critic.fit(rows, batch, self.policy, self.gamma, batch_size, rate))

    def observe(self, paths: list[Path]) -> None:
        critic, rate = self.monte_carlo_critic, self.learning_rate_of("qf")
        if critic:
            for pieces in critic.finished_episodes(paths):
                if self.is_training:
                    self.record(critic.fit(pieces, self.policy, self.gamma, self.scale_reward, self.batch_size, rate))

    def free_graphs(self) -> None:
        super().free_graphs()
        for critic in (self.monte_carlo_critic, self.failure_critic):
            if critic:
                critic.close()
