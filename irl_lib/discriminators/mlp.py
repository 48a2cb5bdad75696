"""The single discriminator of GAIL and IRLGAN."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.layers import INITIALIZERS, half_squared_kernels, init_mlp, logit_bernoulli_entropy, mlp
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.settings import choice, count, flag, number, optional, positive, sizes

WGAN_WEIGHT_LIMIT = 0.01
_FULL_PENALTY_SIZE = 20
RUNNING_FILTER_CLIP, EXPERT_FILTER_CLIP = 5.0, 10.0

_REWARDS = {
    "neg_log_one_minus_d": NUMPY.softplus,
    "log_d": lambda logits: -NUMPY.softplus(-logits),
    "d": NUMPY.sigmoid,
    "logit": lambda logits: logits,
}


def side_means(ops: Ops, values: Array, labels: Array) -> tuple[Array, Array]:
    """The means of (N,) values over the learner's rows and over the expert's."""
    return ops.sum(values * (1 - labels)) / ops.sum(1 - labels), ops.sum(values * labels) / ops.sum(labels)


def cross_entropy(ops: Ops, logits_expert_is_high: Array, labels: Array) -> Array:
    """−log D for label 1 and −log(1 − D) for label 0, where D = σ(logit)."""
    return ops.softplus(logits_expert_is_high * (1 - 2 * labels))


class MLPDiscriminator(Discriminator):
    """A network whose logit is high on the expert's transitions. docs/algorithms.md gives each term of the loss."""

    inputs: str = choice("state_next", "state", "state_action", "state_action_next")
    reward: str = choice(*_REWARDS)
    hidden_sizes: tuple[int, ...] = sizes(64, 64)
    activation: str = choice(*ACTIVATIONS)
    initializer: str = choice(*INITIALIZERS)
    learning_rate: float = positive(1e-3)
    num_epochs_per_step: int = count(1)
    batch_size: int | None = optional(count(250))
    use_expert_filter: bool = flag(True)
    use_rms_filter: bool = flag(False)
    normalize_obs: bool = flag(False)
    objective: str = choice("regular", "wgan")
    clip_weights: bool = flag(False)
    ent_reg_weight: float = number(0.0)
    l2_penalty_weight: float = number(0.0)
    gradient_penalty_weight: float | None = optional(number(None))
    gradient_penalty_target: float = number(0.0)
    gradient_penalty_clip: float | None = optional(positive(None))
    compile: bool = flag(True)
    xla: bool = flag(False)

    checkpointed = ("_rng", "_adam")

    @property
    def needs_actions(self) -> bool:
        return "action" in self.inputs

    @property
    def needs_next_observations(self) -> bool:
        return "next" in self.inputs

    @property
    def _penalty_weight(self) -> float:
        if self.gradient_penalty_weight is not None:
            return self.gradient_penalty_weight
        # In few dimensions the two sides lie close together, and the full penalty would blur them into one.
        return min(self.input_size / _FULL_PENALTY_SIZE, 1.0) ** 1.5

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self.input_size = spaces.observation.size * (1 + self.needs_next_observations)
        self.input_size += spaces.action.size * self.needs_actions
        self._running = self.use_rms_filter or self.normalize_obs
        clip = EXPERT_FILTER_CLIP if self.use_expert_filter and not self._running else np.inf
        self.filter = RunningMeanStd(self.input_size, RUNNING_FILTER_CLIP if self.use_rms_filter else clip, 1e-8)
        self.params = {name: np.asarray(value, np.float32) for name, value in self.init_params(rng).items()}
        self._rng = rng
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        """The first weights, by name."""
        return init_mlp(rng, "logit", [self.input_size, *self.hidden_sizes, 1], self.initializer)

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered (N, input_size) rows -> (N,) logits, high for the expert."""
        return mlp(ops, params, "logit", inputs, self.activation)[:, 0]

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The loss and the values to log, as tensors.

        `batch` has filtered `inputs`, their `labels`, and `blends` of expert and learner rows for the gradient penalty.
        """
        ops, tf = TensorFlowOps(), tensorflow()
        loss, logits, stats = self._objective(ops, params, batch)
        stats["L2Loss"] = 0.0
        if self.l2_penalty_weight:
            kernels = half_squared_kernels(ops, self._penalized(ops, params))
            stats["L2Loss"] = self.l2_penalty_weight * kernels / _layer_arrays(params)
            loss += stats["L2Loss"]
        if self._penalty_weight:
            stats["GradientPenalty"] = self._penalty_weight * self._gradient_penalty(ops, params, batch["blends"])
            loss += stats["GradientPenalty"]
        right = tf.cast(tf.equal(logits > 0, batch["labels"] > 0.5), tf.float32)
        stats["LearnerAccuracy"], stats["ExpertAccuracy"] = side_means(ops, right, batch["labels"])
        return loss, {**stats, "Accuracy": ops.mean(right)}

    def _objective(self, ops: Ops, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        """The loss without its two penalties, the logits, and values to log."""
        logits, labels = self.logits(ops, params, batch["inputs"]), batch["labels"]
        if self.objective == "wgan":
            return self._wasserstein(ops, logits, labels), logits, {}
        rows = cross_entropy(ops, logits, labels) - self._entropy_bonus(ops, logits)
        return sum(side_means(ops, rows, labels)), logits, {}

    def _wasserstein(self, ops: Ops, logits: Array, labels: Array) -> Array:
        learner, expert = side_means(ops, logits, labels)
        return learner - expert

    def _entropy_bonus(self, ops: Ops, logits: Array) -> Array:
        return self.ent_reg_weight * logit_bernoulli_entropy(ops, logits) if self.ent_reg_weight else 0.0

    def _penalized(self, ops: Ops, params: Arrays) -> Arrays:
        return params

    def _gradient_penalty(self, ops: Ops, params: Arrays, blends: Array) -> Array:
        (slopes,) = tensorflow().gradients(self.logits(ops, params, blends), blends)
        if self.gradient_penalty_clip:
            slopes = ops.clip(slopes, -self.gradient_penalty_clip, self.gradient_penalty_clip)
        squared = ops.sum(slopes * slopes, 1)
        if not self.gradient_penalty_target:
            return ops.mean(squared)
        return ops.mean((ops.sqrt(squared + 1e-12) - self.gradient_penalty_target) ** 2)

    def features(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The unfiltered input rows: state, action and next state, as far as `inputs` names them."""
        if not hasattr(self, "params"):
            raise UsageError("The discriminator has no sizes yet. Give it to an AdversarialTrainer, or call setup.")
        if (self.needs_actions and actions is None) or (self.needs_next_observations and next_observations is None):
            missing = "actions" if self.needs_actions and actions is None else "next_observations"
            raise UsageError(f"With inputs='{self.inputs}', pass {missing} too.")
        parts = [self._states(observations)]
        if self.needs_actions:
            space = self.spaces.action
            parts.append(space.flatten(space.clip(np.reshape(actions, (len(parts[0]), -1)))))
        if self.needs_next_observations:
            parts.append(self._states(next_observations))
        return np.hstack(parts)

    def _states(self, observations: Any) -> np.ndarray:
        rows = np.atleast_2d(np.asarray(observations, np.float32))
        if rows.shape[1:] != (self.spaces.observation.size,):
            raise UsageError(f"Expected rows of {self.spaces.observation.size} values, not the shape {rows.shape}.")
        return rows

    def get_logits(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The logit of each row: (N,)."""
        features = self.features(observations, actions, next_observations)
        return self.logits(NUMPY, self.params, self.filter(features))

    def get_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return _REWARDS[self.reward](self.get_logits(observations, actions, next_observations))

    def absorbing_reward(
        self, log_odds: float, observations: Any, actions: Any = None, next_observations: Any = None
    ) -> np.ndarray:
        # The last step's own logit tells the expert's kind of ending from a crash.
        return _REWARDS[self.reward](log_odds + self.get_logits(observations, actions, next_observations))

    def step(
        self,
        observations: Any,
        labels: Any,
        clip_weights: bool | None = None,
        *,
        actions: Any = None,
        next_observations: Any = None,
    ) -> dict[str, Any]:
        features, labels = self.features(observations, actions, next_observations), np.ravel(labels)
        learner, expert = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
        if not (len(learner) and len(expert) and len(learner) + len(expert) == len(labels) == len(features)):
            raise UsageError("step needs one label for each row, with both learner rows (0) and expert rows (1).")
        self._update_filter(features, learner, expert)
        data = self.make_batch(self.filter(features), labels.astype(np.float32))
        rows, learner_rows, expert_rows = self._minibatches(learner, expert)
        indices = dict.fromkeys(data, rows)
        if self._penalty_weight:
            share = self._rng.random((learner_rows.size, 1), np.float32)
            inputs = data["inputs"]
            data["blends"] = share * inputs[expert_rows.ravel()] + (1 - share) * inputs[learner_rows.ravel()]
            indices["blends"] = np.arange(learner_rows.size).reshape(learner_rows.shape)
        clipped = self.clip_weights if clip_weights is None else clip_weights
        limit = WGAN_WEIGHT_LIMIT if clipped else np.inf
        self.params, stats = self._adam.run(self.params, data, indices, self.learning_rate, weight_limit=limit)
        return stats

    def make_batch(self, inputs: np.ndarray, labels: np.ndarray) -> Arrays:
        """The (N, …) arrays from which the minibatches of `loss` are drawn."""
        return {"inputs": inputs, "labels": labels}

    def _update_filter(self, features: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> None:
        if self._running:
            self.filter.update(features)
        elif self.use_expert_filter and not self.filter.count:
            # Where the expert hardly moves, its deviation alone would put every learner row at the clip.
            var = np.maximum(
                features[expert].var(axis=0, dtype=float), 0.01 * features[learner].var(axis=0, dtype=float)
            )
            mean = features[expert].mean(axis=0, dtype=float)
            self.filter.set_state({"count": len(expert), "mean": mean, "var": np.where(var > 0, var, 1.0)})

    def _minibatches(self, learner: np.ndarray, expert: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each update: all its rows, and as many learner as expert rows to blend."""
        chosen = shuffled_minibatches(
            self._rng, len(learner), self.batch_size or len(learner), self.num_epochs_per_step
        )
        learner_rows, expert_rows = learner[chosen], self._rng.choice(expert, chosen.shape)
        if self.batch_size:
            return np.hstack([learner_rows, expert_rows]), learner_rows, expert_rows
        return np.tile(np.arange(len(learner) + len(expert)), (len(chosen), 1)), learner_rows, expert_rows

    def get_state(self) -> Arrays:
        return {**with_prefix("params", self.params), **with_prefix("filter", self.filter.get_state())}

    def set_state(self, state: Arrays) -> None:
        self.params = under_prefix("params", state)
        self.filter.set_state(under_prefix("filter", state))

    def close(self) -> None:
        self._adam.close()


def _layer_arrays(params: Arrays) -> int:
    return max(sum(name.endswith(("/kernel", "/bias")) for name in params), 1)
