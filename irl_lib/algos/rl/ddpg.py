"""Deep deterministic policy gradient (Lillicrap et al. 2016), with the remedies of TD3 (Fujimoto et al. 2018)."""

from __future__ import annotations

import functools
import math
from typing import ClassVar

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rl.critics import FailureCritic, MonteCarloCritic, QNetwork
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.algos.rl.off_policy_imitation import learned_rewards
from irl_lib.errors import UsageError
from irl_lib.nn.layers import half_squared_kernels
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.options import hold_frozen
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.optim.actor_critic import ActorCriticAdam
from irl_lib.optim.schedules import final_decay
from irl_lib.policies.deterministic import DeterministicMLPPolicy, GatedDeterministicMLPPolicy
from irl_lib.policies.distributions import MU
from irl_lib.samplers.paths import Path
from irl_lib.settings import above_zero, count, flag, number, optional, positive, sizes, when


class DDPG(OffPolicyAlgorithm):
    """Fits Q to one-step targets by `qf_loss`, and moves a deterministic policy up Q by `loss`.

    Over the last `lr_decay_share` of a `learn` call, both learning rates fall linearly to `final_lr_scale` of theirs.
    """

    gamma = 0.98
    qf_hidden_sizes: tuple[int, ...] = sizes(128, 128, doc="The widths of the critic's hidden layers.")
    qf_layer_norm: bool = flag(True, doc="Scale each of the critic's layers to a root mean square of 1.")
    qf_learning_rate: float = positive(1e-3, doc="Adam's step size for the critic.")
    policy_learning_rate: float = positive(1e-3, doc="Adam's step size for the policy.")
    lr_decay_share: float = number(
        0.3, 0, 1, doc="The last share of a `learn` call, over which both step sizes fall linearly."
    )
    final_lr_scale: float = number(
        0.1, 0, 1, doc="The share of the step sizes that is left at the end.", needs=above_zero("lr_decay_share")
    )
    qf_weight_decay: float = number(0.0, doc="The weight of the L2 penalty on the critic's kernels.")
    policy_weight_decay: float = number(0.0, doc="The weight of the L2 penalty on the policy's kernels.")
    gradient_clip: float | None = optional(
        positive(None, doc="The size that gradient entries are clipped to. None does not clip.")
    )
    policy_updates_ratio: float = positive(0.5, doc="Policy updates for each update of the critic.")
    scale_reward: float = positive(1.0, doc="The factor on every reward.")
    soft_target: bool = flag(
        True, doc="Blend the networks into their targets at every update. Off, they are copied now and then."
    )
    soft_target_tau: float = number(0.01, 0, 1, doc="The networks' share in that blend.", needs=when(soft_target=True))
    target_network_update_freq: int = count(
        500, doc="Environment steps between those copies.", needs=when(soft_target=False)
    )
    twin_critics: bool = flag(False, doc="Train two critics, and bootstrap from the lower.")
    target_policy_noise: float = number(
        0.1, doc="The deviation of the noise on the target's actions, where the action space is ±1."
    )
    target_noise_clip: float = positive(
        0.5, doc="The size that this noise is clipped to.", needs=above_zero("target_policy_noise")
    )
    dual_asynchronous_q: bool = flag(False, doc="Also fit a critic to each episode's discounted returns, and log it.")
    termination: bool = flag(False, doc="Also fit a critic of the discounted chance of failing, and log it.")
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(True, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    checkpointed = ("qf_params", "_adam", "monte_carlo_critic", "failure_critic")

    name = "ddpg"
    policy_classes = (DeterministicMLPPolicy, GatedDeterministicMLPPolicy)
    policy_needs: ClassVar[dict[str, bool]] = {"stochastic": False, "has_memory": False}
    paper: ClassVar[Parts] = {
        "algo": dict(
            gamma=0.99,
            batch_size=64,
            epoch_length=1000,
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
        if not self.soft_target_tau:
            raise UsageError("With soft_target_tau=0 the targets would never move. Use a small number such as 0.01.")
        inputs = self.spaces.observation.size + self.spaces.action.size
        self.qf = QNetwork(inputs, self.qf_hidden_sizes, self.qf_layer_norm)
        rngs = [random_stream(self.seed, Stream.VALUE_WEIGHTS, index) for index in range(3)]
        self._critics = ("q1", "q2")[: 1 + self.twin_critics]
        self.qf_params = {k: v for name in self._critics for k, v in self.qf.init_params(rngs[0], name).items()}
        self.monte_carlo_critic = MonteCarloCritic(self.qf, rngs[1], self.compile) if self.dual_asynchronous_q else None
        self.failure_critic = FailureCritic(self.qf, rngs[2], self.compile) if self.termination else None
        self._per_call = math.ceil(self.steps_per_round * self.n_updates_per_sample)
        self._adam = ActorCriticAdam(self.qf_loss, self.loss, self._per_call, self.compile, self.xla)

    def qf_loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ over the critics of mean(weight·(Q − y)²), with y = r + γ·min Q′(s′, π′(s′) + noise), and values to log.

        `batch` has the policy's inputs and those of `next/…`, `actions` in ±1, `rewards`, `discounts` (0 after a
        terminal state), `weights`, `target_noise`, and the networks `target_qf/…` and `target_policy/…`.
        """
        ops, following, targets = TensorFlowOps(), under_prefix("next", batch), under_prefix("target_qf", batch)
        actions = self._actions(ops, under_prefix("target_policy", batch), following)
        actions = ops.clip(actions + batch["target_noise"], -1.0, 1.0)
        values = [self.qf(ops, targets, name, following["observations"], actions) for name in self._critics]
        y = batch["rewards"] + batch["discounts"] * functools.reduce(ops.minimum, values)
        qs = [self.qf(ops, params, name, batch["observations"], batch["actions"]) for name in self._critics]
        squares = sum(ops.mean(batch["weights"] * (q - y) * (q - y)) for q in qs)
        decay = self.qf_weight_decay * half_squared_kernels(ops, params) if self.qf_weight_decay else 0.0
        rows = {"Q": qs[0], "AbsQ": abs(qs[0]), "Y": y, "AbsY": abs(y), "AbsQYDiff": abs(qs[0] - y)}
        stats = {f"Average{name}": ops.mean(values) for name, values in rows.items()}
        return squares + decay, {
            **stats,
            "AverageQLoss": squares / len(qs),
            "AverageQL2Loss": decay,
            "errors": qs[0] - y,
        }

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """−mean Q(s, π(s)) for the policy's `params`, and the values to log. `batch` has the critic as `qf/…`."""
        ops, actions = TensorFlowOps(), self._actions(TensorFlowOps(), params, batch)
        surrogate = -ops.mean(self.qf(ops, under_prefix("qf", batch), "q1", batch["observations"], actions))
        decay = 0.0
        if self.policy_weight_decay:
            trained = hold_frozen(ops, params, getattr(self.policy, "frozen_options", 0))
            decay = self.policy_weight_decay * half_squared_kernels(ops, trained)
        return surrogate + decay, {"AveragePolicySurr": surrogate, "AveragePolicyL2Loss": decay}

    def _actions(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        return self.policy.distribution.to_unit(self.policy.forward(ops, params, inputs)[MU])

    def q_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The first critic's (N,) values of flat observations and actions."""
        observations, actions = self.policy.inputs(observations)["observations"], np.asarray(actions)
        return self.qf(NUMPY, self.qf_params, "q1", observations, self.policy.distribution.to_unit(actions))

    def make_batch(self, rows: Arrays) -> Arrays:
        """The (N, …) arrays that the losses get, from rows of the pools with their rewards and weights."""
        noise = self.target_policy_noise * self.rng.standard_normal(rows["actions"].shape, np.float32)
        return {
            **self.policy.inputs(rows["observations"]),
            **with_prefix("next", self.policy.inputs(rows["next_observations"])),
            "actions": self.policy.distribution.to_unit(rows["actions"]),
            "rewards": self.scale_reward * rows["rewards"],
            "discounts": self.gamma * ~rows["terminated"],
            "weights": rows["weights"],
            "target_noise": NUMPY.clip(noise, -self.target_noise_clip, self.target_noise_clip),
        }

    def train(self, updates: int, steps: int, trainer: RewardSource | None) -> None:
        done = np.arange(updates + 1)
        policy_steps = np.diff(np.ceil((self.updates + done) * self.policy_updates_ratio)).astype(int)
        # The updates are spread over their steps, and a copy follows the one that passes a multiple.
        copies = np.diff((self.total_timesteps - steps + done * steps // updates) // self.target_network_update_freq)
        tau = np.full(updates, self.soft_target_tau) if self.soft_target else (copies > 0) * 1.0
        for start in range(0, updates, self._per_call):
            part = slice(start, start + self._per_call)
            self._update({"policy_steps": policy_steps[part], "tau": tau[part]}, trainer)

    def _update(self, plan: Arrays, trainer: RewardSource | None) -> None:
        """Draw a batch from each pool for each update of the plan, and take them all in one call."""
        updates, beta0 = len(plan["tau"]), self.prioritized_replay_beta0
        beta = beta0 + (1 - beta0) * self.progress
        draws = [pool.draw(self.rng, (updates, self.batch_size), beta) for pool in self.pools]
        parts = [{**pool.rows(indices), "weights": weights} for pool, (indices, weights) in zip(self.pools, draws)]
        rows = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
        rows = {name: values.reshape(-1, *values.shape[2:]) for name, values in rows.items()}
        if trainer:
            rows["rewards"] = learned_rewards(trainer, rows)
        batch = self.make_batch(rows)
        batches = {name: values.reshape(updates, -1, *values.shape[1:]) for name, values in batch.items()}
        rates = {f"{role}_learning_rate": self._rate(role) for role in ("qf", "policy")}
        params = {"qf": self.qf_params, "policy": self.policy.params}
        constants = {**rates, "gradient_clip": self.gradient_clip or np.inf}
        params, errors, sums = self._adam.run(params, batches, plan, constants)
        self.qf_params, self.policy.params = params["qf"], params["policy"]
        for pool, (indices, _), part in zip(self.pools, draws, np.split(errors, len(self.pools), axis=1)):
            pool.report_errors(indices, part)
        self.record(sums["qf"], updates)
        self.record(sums["policy"], plan["policy_steps"].sum())
        if self.failure_critic:
            how = len(rows["rewards"]) // updates, self._rate("qf")
            self.record(self.failure_critic.fit(rows, batch, self.policy, self.gamma, *how))

    def _rate(self, role: str) -> float:
        return getattr(self, f"{role}_learning_rate") * self.step_scale()

    def observe(self, paths: list[Path]) -> None:
        critic, how = self.monte_carlo_critic, (self.batch_size, self._rate("qf"))
        if critic:
            for pieces in critic.finished_episodes(paths):
                if self.is_training:
                    self.record(critic.fit(pieces, self.policy, self.gamma, self.scale_reward, *how))

    def step_scale(self) -> float:
        return final_decay(self.progress, self.lr_decay_share, self.final_lr_scale)

    def free_graphs(self) -> None:
        for part in (self._adam, self.monte_carlo_critic, self.failure_critic):
            if part:
                part.close()
