"""Surprise as a reward (Burda et al. 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.spaces import Spaces, as_rows
from irl_lib.errors import UsageError
from irl_lib.nn.features import layernorm
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.settings import choice, count, flag, positive, sizes
from irl_lib.settings.kinds import MOST_WIDTH


class ForwardModel(Discriminator):
    """Predicts φ(s′) from φ(s) and the action, φ being a fixed random network. The reward is its squared error."""

    feature_size: int = count(32, doc="How many random features are predicted.", most=MOST_WIDTH)
    feature_hidden_sizes: tuple[int, ...] = sizes(
        64, doc="The widths of the hidden layers of the fixed random network."
    )
    use_layernorm: bool = flag(False, doc="Standardise each row of features.")
    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the forward model's hidden layers.")
    activation: str = choice(
        "relu", *(name for name in ACTIVATIONS if name != "relu"), doc="The hidden layers' activation function."
    )
    learning_rate: float = positive(1e-3, doc="Adam's step size.")
    num_epochs_per_step: int = count(3, doc="Passes over each batch.")
    batch_size: int = count(250, doc="Rows in each Adam update.")
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(False, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    method_name = "curiosity"
    learns_from_expert = False
    checkpointed = ("_rng", "_adam")
    network_methods = ("errors",)

    @property
    def needs_actions(self) -> bool:
        return True

    @property
    def needs_next_observations(self) -> bool:
        return True

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        size = spaces.observation.size
        #: What is never trained: the layers of φ, and the `mean` and `std` that standardise its input.
        self.fixed = init_mlp(rng, "phi", [size, *self.feature_hidden_sizes, self.feature_size])
        self.set_statistics(np.zeros(size), 1.0)
        widths = [self.feature_size + spaces.action.size, *self.hidden_sizes, self.feature_size]
        self.params = init_mlp(rng, "forward", widths, output_norm=0.1)
        self._rng = rng
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)

    def _run_once(self) -> None:
        states, actions = np.zeros((2, self.spaces.observation.size)), np.tile(self.spaces.action.low, (2, 1))
        self.get_reward(states, np.clip(actions, -1e6, 1e6), states)

    def set_statistics(self, mean: np.ndarray, std: Any) -> None:
        """Standardise observations by these from now on. A deviation of 0 counts as 1."""
        std = np.where(np.asarray(std) > 1e-8, std, 1)
        self.fixed = {**self.fixed, "mean": as_rows(np.ravel(mean), copy=True), "std": std.astype(np.float32)}

    def features(self, observations: Any) -> np.ndarray:
        """φ of flat observations: (N, feature_size)."""
        rows = (np.atleast_2d(as_rows(observations)) - self.fixed["mean"]) / self.fixed["std"]
        features = mlp(NUMPY, self.fixed, "phi", rows.astype(np.float32, copy=False), self.activation)
        return layernorm(features) if self.use_layernorm else features

    def make_batch(self, observations: Any, actions: Any, next_observations: Any) -> Arrays:
        """The `features`, flat `actions` and `targets` that `errors` takes."""
        if actions is None or next_observations is None:
            raise UsageError("The forward model looks at whole transitions, so pass actions and next_observations.")
        features, space = self.features(observations), self.spaces.action
        actions = space.flatten(space.clip(np.reshape(actions, (len(features), -1))))
        return {"features": features, "actions": actions, "targets": self.features(next_observations)}

    def errors(self, ops: Ops, params: Arrays, batch: Arrays) -> Array:
        """The mean over the features of the squared error: (N,). The network predicts their change."""
        change = mlp(ops, params, "forward", ops.concat([batch["features"], batch["actions"]]), self.activation)
        return ops.mean((batch["features"] + change - batch["targets"]) ** 2, 1)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean of `errors`, and the values to log, as tensors."""
        ops = TensorFlowOps()
        return ops.mean(self.errors(ops, params, batch)), {}

    def step(
        self, observations: Any, labels: Any = None, *, actions: Any = None, next_observations: Any = None
    ) -> dict[str, Any]:
        """Learn from all the rows. There is no expert, so it needs no labels."""
        data = self.make_batch(observations, actions, next_observations)
        indices = shuffled_minibatches(self._rng, len(data["actions"]), self.batch_size, self.num_epochs_per_step)
        self.params, stats = self._adam.run(self.params, data, indices, self.learning_rate)
        return stats

    def get_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return self.errors(NUMPY, self.params, self.make_batch(observations, actions, next_observations))

    def get_state(self) -> Arrays:
        return {**with_prefix("params", self.params), **with_prefix("fixed", self.fixed)}

    def set_state(self, state: Arrays) -> None:
        self.params, self.fixed = under_prefix("params", state), under_prefix("fixed", state)

    def close(self) -> None:
        super().close()
        self._adam.close()
