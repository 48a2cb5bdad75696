"""The base of the off-policy learners: it draws rows from the pools, rewards them, and runs a subclass's losses."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rl.clone_pull import ClonePull, pull_loss
from irl_lib.algos.rl.critics import CriticActions, QNetwork
from irl_lib.algos.rl.off_policy_epoch import OffPolicyEpochs
from irl_lib.algos.rl.off_policy_imitation import learned_rewards
from irl_lib.envs.spaces import as_rows
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.optim.actor_critic import ERRORS, AlternatingAdam
from irl_lib.optim.adam import Loss
from irl_lib.optim.schedules import final_decay
from irl_lib.policies.squashed import SquashedGaussianMLPPolicy
from irl_lib.settings import above_zero, count, flag, number, optional, positive, sizes, when

_CLONE_NOISE = 0.1
# The batches of one call are held in memory together, and frames are large.
_MOST_NUMBERS_IN_A_CALL = 20_000_000


class OffPolicyAlgorithm(OffPolicyEpochs):
    """The base of a learner that trains on single steps out of a replay pool.

    A subclass names its `policy_classes`, and in `build_learner` calls `add_critics` and `add_weights`, once for each
    loss. It then saves, loads, resumes, learns from any learned reward, and runs as `--algo` with its class's name.
    A stochastic policy explores with its own noise, and a deterministic one with that of `es`.

    Args:
        env: an id, a function that makes an environment, or an instance, which runs inline as the only one.
        policy: by default the first of `policy_classes` that serves the environment's spaces.
        env_kwargs: arguments for the environment.
        preset: "paper" for the published values.

    Attributes:
        weights: each set of weights but the policy's, by its name.
        pools: the replay pools.
        updates: how many updates there have been.
    """

    qf_hidden_sizes: tuple[int, ...] = sizes(128, 128, doc="The widths of the critic's hidden layers.")
    qf_layer_norm: bool = flag(True, doc="Scale each of the critic's layers to a root mean square of 1.")
    qf_learning_rate: float = positive(1e-3, doc="Adam's step size for the critic.")
    policy_learning_rate: float = positive(1e-3, doc="Adam's step size for the policy.")
    lr_decay_share: float = number(
        0.3, 0, 1, doc="The last share of a `learn` call, over which all step sizes fall linearly."
    )
    final_lr_scale: float = number(
        0.1, 0, 1, doc="The share of the step sizes that is left at the end.", needs=above_zero("lr_decay_share")
    )
    gradient_clip: float | None = optional(
        positive(None, doc="The size that gradient entries are clipped to. None does not clip.")
    )
    policy_updates_ratio: float = positive(1.0, doc="Policy updates for each update of the critic.")
    scale_reward: float = positive(1.0, doc="The factor on every reward.")
    soft_target: bool = flag(
        True, doc="Blend the networks into their targets a little at a time. Off, they are copied now and then."
    )
    soft_target_tau: float = number(
        0.01, 0, 1, doc="The networks' share in that blend.", needs=when(soft_target=True), also="tau"
    )
    target_network_update_freq: int = count(
        500, doc="Environment steps between those copies.", needs=when(soft_target=False)
    )
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(True, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    checkpointed: ClassVar[tuple[str, ...]] = ("weights", "_adam", "_pull")

    def _build_base(self) -> None:
        super()._build_base()
        if not self.soft_target_tau:
            raise UsageError("With soft_target_tau=0 the targets would never move. Use a small number such as 0.01.")
        self.weights: dict[str, Arrays] = {}
        self._critic_actions = CriticActions(self.spaces.action)
        fitting = max(_MOST_NUMBERS_IN_A_CALL // (self.batch_size * self.spaces.observation.size), 1)
        self._per_call = min(math.ceil(self.steps_per_round * self.n_updates_per_sample), fitting)
        self._adam = AlternatingAdam({}, (), self._per_call, self.compile, self.xla)
        self._pull = ClonePull()
        self._expert_rows: Arrays = {}

    # What a subclass calls in `build_learner`.

    def add_weights(self, name: str, loss: Loss, params: Arrays | None = None, target: bool = False) -> None:
        """Have every update take an Adam step on one more set of weights, after the sets that were added before.

        Args:
            name: the set's name. Its step size is the setting `NAME_learning_rate`. "policy" is the policy's weights.
            loss: `loss(params, batch)` returns a scalar tensor and a dict of tensors to log. `params` is this set.
                `batch` has the arrays of `make_batch`, the other sets as `NAME/…`, and the target networks as
                `target_NAME/…`. A value called `errors`, one for each row, gives prioritized replay its priorities.
            params: the first weights. Leave them out for the policy, and to give an existing set another loss.
            target: keep a target network, which follows these weights slowly.
        """
        if not hasattr(self, f"{name}_learning_rate"):
            raise UsageError(f"The weights '{name}' need a step size. Declare the setting {name}_learning_rate.")
        if (params is None) != (name == "policy" or name in self.weights):
            raise UsageError(f"Give first weights for a new set, and none for the policy or an existing one: '{name}'.")
        if params is not None:
            self.weights[name] = {key: np.asarray(value, np.float32) for key, value in params.items()}
        self._adam.losses[name] = self._with_pull(loss) if name == "policy" else loss
        self._adam.targets |= {name} if target else set()
        self._adam.close()

    def add_critics(self, loss: Loss, copies: int = 1) -> None:
        """Add the set `qf`: that many Q networks, with targets, which `loss` trains and `critic_values` evaluates."""
        choices = self._critic_actions.choices
        inputs = self.spaces.observation.size + (0 if choices else self.spaces.action.size)
        self.qf = QNetwork(inputs, self.qf_hidden_sizes, self.qf_layer_norm, choices)
        self._critics = [f"q{index + 1}" for index in range(copies)]
        rng = random_stream(self.seed, Stream.VALUE_WEIGHTS, 0)
        params = {key: value for name in self._critics for key, value in self.qf.init_params(rng, name).items()}
        self.add_weights("qf", loss, params, target=True)

    # What its losses are made of.

    def policy_actions(self, ops: Ops, params: Arrays, inputs: Arrays, noise: Array = None) -> tuple[Array, Array]:
        """The (N, size) actions and (N,) entropies of the policy with these `params`, for use in a loss.

        `inputs` is a batch, or its part `next/…`. Box actions are in ±1, and are drawn with the (N, size) standard
        normal `noise`. Without it they are noiseless, with an entropy of 0. Discrete actions are probabilities.
        """
        return self._critic_actions.of_policy(ops, self.policy.forward(ops, params, inputs), noise)

    def critic_values(self, ops: Ops, params: Arrays, inputs: Arrays, actions: Array) -> list[Array]:
        """Each critic's (N,) values of `inputs["observations"]`, and of actions from a batch or `policy_actions`."""
        return [self.qf(ops, params, name, inputs["observations"], actions) for name in self._critics]

    def bellman_loss(self, params: Arrays, batch: Arrays, next_values: Array) -> tuple[Array, Arrays]:
        """Σ over the critics of mean weight·(Q − y)², with y = r + γ·`next_values`, and the values to log."""
        ops, y = TensorFlowOps(), batch["rewards"] + batch["discounts"] * next_values
        qs = self.critic_values(ops, params, batch, batch["actions"])
        loss = sum(ops.mean(batch["weights"] * (q - y) * (q - y)) for q in qs)
        rows = {"Q": qs[0], "AbsQ": abs(qs[0]), "Y": y, "AbsY": abs(y), "AbsQYDiff": abs(qs[0] - y)}
        means = {f"Average{name}": ops.mean(values) for name, values in rows.items()}
        return loss, {**means, "AverageQLoss": loss / len(qs), ERRORS: qs[0] - y}

    # What it may override.

    def make_batch(self, rows: Arrays) -> Arrays:
        """The (N, …) arrays that the losses get, from N rows of the pools. A subclass may add any, such as noise.

        Returns the policy's inputs (filtered `observations`), the same for the next state as `next/…`, `actions` as
        the critics see them, `rewards`, `discounts` (γ, or 0 after a terminal state) and importance `weights`.
        After `use_expert_rows`, `expert` is 1 for a demonstrated row and 0 for the learner's.
        """
        return {
            **self.policy.inputs(rows["observations"]),
            **with_prefix("next", self.policy.inputs(rows["next_observations"])),
            "actions": self._critic_actions.of_taken(rows["actions"]),
            "rewards": self.scale_reward * rows["rewards"],
            "discounts": self.gamma * ~rows["terminated"],
            **{name: rows[name] for name in ("weights", "expert") if name in rows},
        }

    def plan_updates(self, updates: int, steps: int) -> Arrays:
        """What happens in each of the `updates` that the last `steps` steps have earned, as (updates,) arrays.

        `tau` is the share by which the targets move. `NAME_steps` is how many Adam steps a set takes, by default one.
        """
        done = np.arange(updates + 1)
        # The updates are spread over their steps, and a copy follows the one that passes a multiple.
        copies = np.diff((self.total_timesteps - steps + done * steps // updates) // self.target_network_update_freq)
        plan = {"tau": np.full(updates, self.soft_target_tau) if self.soft_target else (copies > 0) * 1.0}
        if self.policy_updates_ratio != 1:
            plan["policy_steps"] = np.diff(np.ceil((self.updates + done) * self.policy_updates_ratio)).astype(int)
        return plan

    def learning_rate_of(self, name: str) -> float:
        """The step size of a set of weights at this point of the run."""
        if name != "qf" and self.holds_policy:
            return 0.0
        return getattr(self, f"{name}_learning_rate") * self.step_scale()

    def after_updates(self, rows: Arrays, batch: Arrays, updates: int) -> None:
        """Called after each call's `updates`, with all the rows that they used and what `make_batch` made of those."""

    def step_scale(self) -> float:
        return final_decay(self.progress, self.lr_decay_share, self.final_lr_scale)

    # What users and imitation methods call.

    def q_values(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The first critic's (N,) values of (N, size) flat observations and (N, …) actions of the environment."""
        inputs, taken = self.policy.inputs(observations), self._critic_actions.of_taken(np.asarray(actions))
        return self.critic_values(NUMPY, self.weights["qf"], inputs, taken)[0]

    def use_expert_rows(self, rows: Arrays, share: float = 0.5) -> None:
        """Draw this share of every batch from demonstrated steps. They are not saved with the learner.

        `rows` has `observations`, `actions`, `rewards`, `next_observations`, `timesteps` and `terminated`, each
        (N, …). A learned reward scores them like any other row. With `clone_weights`, (N,), the policy is also pulled
        towards their actions.
        """
        if self.batch_size < 2:
            raise UsageError("A batch must hold rows of both the learner and the expert, so set batch_size above 1.")
        if rows.keys() != self._expert_rows.keys():
            self._adam.close()  # the batches gain an array, and XLA compiles only the first graph
        pool = self.pools[0].arrays["actions"]
        actions = self.spaces.action.clip(rows["actions"]).astype(pool.dtype).reshape(-1, *pool.shape[1:])
        self._expert_rows = {**rows, "actions": actions}
        self._expert_count = int(np.clip(round(share * self.batch_size), 1, self.batch_size - 1))

    def start_from_clone(self, hold: int = 5, fade: int = 30, weight: float = 1.0) -> None:
        """Take the policy as it is now for a good one, which must last until the critic has caught up.

        It explores from the first step, and stands still for the updates of `hold` epochs. Then it is pulled towards
        these actions, with a `weight` relative to the size of its loss that fades to 0 over `fade` epochs.
        """
        if isinstance(self.policy, SquashedGaussianMLPPolicy):
            self.policy.set_noise(_CLONE_NOISE)
        per_epoch = self.epoch_length * self.n_updates_per_sample
        self._pull.start(self.policy, self.updates + hold * per_epoch, fade * per_epoch, weight)
        self._adam.state.pop("policy", None)  # its target network becomes the clone
        self._adam.close()

    @property
    def holds_policy(self) -> bool:
        """Whether only the critic learns for now, after `start_from_clone`."""
        return self.updates < self._pull.release

    @property
    def _explores_uniformly(self) -> bool:
        return super()._explores_uniformly and not self._pull.state

    # The updates.

    def train(self, updates: int, steps: int, trainer: RewardSource | None) -> None:
        if not self._adam.losses:
            raise UsageError(f"{type(self).__name__} has no loss. Call add_critics and add_weights in build_learner.")
        plan = self.plan_updates(updates, steps)
        for start in range(0, updates, self._per_call):
            self._update({name: values[start : start + self._per_call] for name, values in plan.items()}, trainer)

    def _update(self, plan: Arrays, trainer: RewardSource | None) -> None:
        """Draw and reward a batch for each update of the plan, and take them all in one call."""
        updates = len(plan["tau"])
        rows, drawn = self._draw(updates)
        if trainer:
            rows["rewards"] = learned_rewards(trainer, rows)
        batch = {**self.make_batch(rows), **self._pull_targets(rows)}
        batches = {name: values.reshape(updates, -1, *values.shape[1:]) for name, values in batch.items()}
        constants = {f"{name}_learning_rate": self.learning_rate_of(name) for name in self._adam.losses}
        constants["gradient_clip"] = self.gradient_clip or np.inf
        params, errors, sums = self._adam.run({**self.weights, "policy": self.policy.params}, batches, plan, constants)
        self.policy.params = params.pop("policy", self.policy.params)
        self.weights.update(params)
        if self.prioritized_replay:
            self._report_errors(drawn, errors)
        for name, totals in sums.items():
            self.record(totals, plan[f"{name}_steps"].sum() if f"{name}_steps" in plan else updates)
        self.after_updates(rows, batch, updates)

    def _draw(self, updates: int) -> tuple[Arrays, list[np.ndarray]]:
        """The rows of that many batches, end to end, and for each pool the (updates, rows) numbers that it gave."""
        beta = self.prioritized_replay_beta0 + (1 - self.prioritized_replay_beta0) * self.progress
        shape = updates, self.batch_size - (self._expert_count if self._expert_rows else 0)
        draws = [pool.draw(self.rng, shape, beta) for pool in self.pools]
        parts = [{**pool.rows(indices), "weights": weights} for pool, (indices, weights) in zip(self.pools, draws)]
        if self._expert_rows:
            chosen = self.rng.integers(
                len(self._expert_rows["actions"]), size=(updates, self._expert_count * len(parts))
            )
            ones = np.ones(chosen.shape, np.float32)
            parts.append({name: values[chosen] for name, values in self._expert_rows.items()})
            parts[-1].update(weights=ones, expert=ones)
        # The learner's rows have 0 for what only the expert's have.
        zeros = np.zeros(shape, np.float32)
        rows = {name: np.concatenate([part.get(name, zeros) for part in parts], axis=1) for name in parts[-1]}
        rows = {name: values.reshape(-1, *values.shape[2:]) for name, values in rows.items()}
        rows.update({name: as_rows(rows[name]) for name in ("observations", "next_observations")})
        return rows, [indices for indices, _ in draws]

    def _report_errors(self, drawn: list[np.ndarray], errors: np.ndarray | None) -> None:
        if errors is None:
            raise UsageError("prioritized_replay needs a loss that reports `errors`, one for each row.")
        for place, (pool, indices) in enumerate(zip(self.pools, drawn)):
            pool.report_errors(indices, errors[:, place * indices.shape[1] :][:, : indices.shape[1]])

    def _pull_targets(self, rows: Arrays) -> Arrays:
        """For each row, the action that the policy is pulled towards and how hard. Nothing in a run with no pull."""
        if not (self._pull.state or "clone_weights" in rows):
            return {}
        actions, weight = self._critic_actions.of_taken(rows["actions"]), self._pull.weight_at(self.updates)
        weights = rows.get("clone_weights", np.zeros(len(actions), np.float32))
        if weight:
            dist = self._pull.clone(self.policy).dist_info(rows["observations"])
            actions = np.where(weights[:, None] > 0, actions, self._critic_actions.of_policy(NUMPY, dist)[0])
            weights = np.where(weights > 0, weights, weight)
        return with_prefix("clone", {"actions": actions, "weights": weights})

    def _with_pull(self, loss: Loss) -> Loss:
        @functools.wraps(loss)
        def pulled(params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
            (own, stats), wanted = loss(params, batch), under_prefix("clone", batch)
            if not wanted:
                return own, stats
            ops: Any = TensorFlowOps()
            actions, discrete = self.policy_actions(ops, params, batch)[0], self._critic_actions.choices > 0
            pull = pull_loss(ops, actions, wanted["actions"], wanted["weights"], discrete)
            return own + ops.stop_gradient(abs(own)) * pull, {**stats, "ClonePull": pull}

        return pulled

    def free_graphs(self) -> None:
        self._adam.close()
