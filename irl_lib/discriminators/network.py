"""What the discriminators with a network share: their inputs, the filter, the minibatches and the kinds of reward."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.spaces import Spaces, as_rows
from irl_lib.errors import UsageError
from irl_lib.nn.functions import activation_setting, functions_from_class
from irl_lib.nn.layers import INITIALIZERS
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.settings import argument, choice, count, flag, number, optional, positive, sizes

_FULL_PENALTY_SIZE = 20
RUNNING_FILTER_CLIP, EXPERT_FILTER_CLIP = 5.0, 10.0

REWARDS = {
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


def accuracies(ops: Ops, right: Array, labels: Array) -> Arrays:
    """The values to log, from how far each row is classified rightly: (N,), from 0 to 1."""
    learner, expert = side_means(ops, right, labels)
    return {"LearnerAccuracy": learner, "ExpertAccuracy": expert, "Accuracy": ops.mean(right)}


class NetworkDiscriminator(Discriminator):
    """A subclass writes `init_params`, `logits` and `step`, and makes its optimiser in `setup`.

    With `uses_tensorflow = True`, `logits` may call TensorFlow itself, and get its weights from `tf.get_variable` or
    from layers. It then scores in a session.
    """

    inputs: str = choice(
        "state_next",
        "state",
        "state_action",
        "state_action_next",
        doc="What it sees of a transition. `state` and `state_next` need no actions.",
    )
    reward: str = choice(*REWARDS, doc="The reward as a function of D, the probability of the expert.")
    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    activation: Any = activation_setting(any_function=True)
    initializer: str = choice(
        *INITIALIZERS, doc="How the first kernels are drawn: with columns of norm 1, by Xavier's rule, or within ±0.05."
    )
    learning_rate: float = positive(1e-3, doc="Adam's step size.")
    num_epochs_per_step: int = count(1, doc="Passes over the learner's rows in each iteration.")
    batch_size: int | None = optional(count(250, doc="Rows from each side in an update. None is all."))
    use_expert_filter: bool = flag(
        True, doc="Standardise inputs by the expert's statistics and clip them to ±10, unless a running filter is on."
    )
    gradient_penalty_weight: float | None = optional(
        number(None, doc="The weight of the gradient penalty. None is 1, or (d/20)^1.5 for d < 20 inputs.")
    )
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(False, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    if TYPE_CHECKING:
        _adam: MinibatchAdam = argument(init=False)

    checkpointed = ("_rng", "_adam")
    network_methods = ("logits", "gate_logits", "option_logits", "unshaped", "potential")

    def _take_settings(self, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        super()._take_settings(defaults, functions_from_class(self, given))
        if callable(self.activation) or getattr(self, "classifier_network", None):
            vars(self)["uses_tensorflow"] = True

    @property
    def needs_actions(self) -> bool:
        return "action" in self.inputs

    @property
    def needs_next_observations(self) -> bool:
        return "next" in self.inputs

    @property
    def _running_clip(self) -> float | None:
        """Where a filter by running statistics clips. None if there is no such filter."""
        return None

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
        clip = self._running_clip or (EXPERT_FILTER_CLIP if self.use_expert_filter else np.inf)
        self.filter = RunningMeanStd(self.input_size, clip, 1e-8)
        self.params = {name: np.asarray(value, np.float32) for name, value in self.init_params(rng).items()}
        self._rng = rng

    def init_params(self, rng: np.random.Generator) -> Arrays:
        """The first weights, by name, apart from those that `logits` asks TensorFlow for."""
        return self._no_params()

    # A discriminator for images replaces these three, to put convolutions before the dense layers.
    @property
    def _encoded_size(self) -> int:
        return self.input_size

    def _init_encoder(self, rng: np.random.Generator) -> Arrays:
        return {}

    def _encode(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return inputs

    def _run_once(self) -> None:
        self.logits(NUMPY, self.params, np.zeros((2, self.input_size), np.float32))

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered (N, input_size) rows -> (N,) logits, high for the expert."""
        raise NotImplementedError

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
        rows = np.atleast_2d(as_rows(observations))
        if rows.shape[1:] != (self.spaces.observation.size,):
            raise UsageError(f"Expected rows of {self.spaces.observation.size} values, not the shape {rows.shape}.")
        return rows

    def get_logits(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """What `logits` gives for these rows."""
        features = self.features(observations, actions, next_observations)
        return self.logits(NUMPY, self.params, self.filter(features))

    def _reward_of(self, logits: np.ndarray) -> np.ndarray:
        return REWARDS[self.reward](logits)

    def get_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return self._reward_of(self.get_logits(observations, actions, next_observations))

    def absorbing_reward(
        self, log_odds: float, observations: Any, actions: Any = None, next_observations: Any = None
    ) -> np.ndarray:
        # The last step's own logit tells the expert's kind of ending from a crash.
        return self._reward_of(log_odds + self.get_logits(observations, actions, next_observations))

    def make_batch(self, inputs: np.ndarray, labels: np.ndarray) -> Arrays:
        """The (N, …) arrays from which the minibatches of `loss` are drawn."""
        return {"inputs": inputs, "labels": labels}

    def _prepare(self, features: np.ndarray, labels: Any, **columns: np.ndarray) -> tuple[Arrays, Arrays]:
        """Update the filter. Returns the data and the indices of one step's minibatches."""
        labels = np.ravel(labels)
        learner, expert = self._sides(features, labels, columns)
        self._update_filter(features, learner, expert)
        data = {**self.make_batch(self.filter(features), labels.astype(np.float32)), **columns}
        rows, learner_rows, expert_rows = self._minibatches(learner, expert)
        indices = dict.fromkeys(data, rows)
        if self._penalty_weight:
            data["blends"] = blend(self._rng, data["inputs"], learner_rows.ravel(), expert_rows.ravel())
            indices["blends"] = np.arange(learner_rows.size).reshape(learner_rows.shape)
        return data, indices

    def _sides(self, features: np.ndarray, labels: np.ndarray, columns: Arrays) -> tuple[np.ndarray, np.ndarray]:
        learner, expert = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
        if not (len(learner) and len(expert) and len(learner) + len(expert) == len(labels) == len(features)):
            raise UsageError("step needs one label for each row, with both learner rows (0) and expert rows (1).")
        for name, values in columns.items():
            if values.shape != labels.shape:
                raise UsageError(f"{name} needs one value for each of the {len(labels)} rows, not {values.shape}.")
        return learner, expert

    def _update_filter(self, features: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> None:
        if self._running_clip:
            self.filter.update(features)
        elif self.use_expert_filter and not self.filter.count:
            # Where the expert hardly moves, its deviation alone would put every learner row at the clip.
            var = np.maximum(
                features[expert].var(axis=0, dtype=float), 0.01 * features[learner].var(axis=0, dtype=float)
            )
            mean = features[expert].mean(axis=0, dtype=float)
            self.filter.set_state({"count": len(expert), "mean": mean, "var": np.where(var > 0, var, 1.0)})

    def _set_filter_columns(self, columns: slice | np.ndarray, mean: Any, var: Any) -> None:
        state = {name: np.array(values) for name, values in self.filter.get_state().items()}
        state["mean"][columns], state["var"][columns] = mean, var
        self.filter.set_state(state)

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
        super().close()
        self._adam.close()


def blend(rng: np.random.Generator, inputs: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> np.ndarray:
    """A random point between each pair of rows, for the gradient penalty."""
    share = rng.random((len(learner), 1), np.float32)
    return share * inputs[expert] + (1 - share) * inputs[learner]
