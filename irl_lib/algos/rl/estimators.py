"""A3C's two estimators: each is one head of a shared network, with its own loss and its own RMSProp."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.algos.rl.memory import outputs_at
from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.rmsprop import RMSProp
from irl_lib.policies.actor_critic import VALUE
from irl_lib.policies.base import Policy
from irl_lib.policies.value import ValueScale

_HIDDEN_SIZES = (64, 64)


class Estimator:
    """One head of a policy's network, with an optimiser of its own. Estimators of one policy all update its trunk.

    Args:
        policy: a sized policy.
        trainable: False makes a local copy, as an actor has, with no optimiser.
    """

    checkpointed = ("optimizer",)

    def __init__(self, policy: Policy, trainable: bool = True) -> None:
        self.policy = policy
        self.optimizer = RMSProp() if trainable else None

    def apply_gradients(
        self, gradient: np.ndarray, learning_rate: float = 2.5e-4, decay: float = 0.99, epsilon: float = 1e-6
    ) -> None:
        """One step on the network. `gradient` is laid out like `get_param_values`."""
        if self.optimizer is None:
            raise UsageError(f"This {type(self).__name__} has trainable=False. Give the gradient to the learner's.")
        step = self.optimizer.step(gradient, learning_rate, decay, epsilon)
        self.policy.set_param_values(self.policy.get_param_values() - step)


class PolicyEstimator(Estimator):
    """The action head of a sized `policy`, with its loss and, if `trainable`, an RMSProp of its own."""

    def predict(self, observations: np.ndarray) -> Arrays:
        """The distribution for (N, size) flat observations, as (N, …) arrays named as in a path's `info`."""
        return {name: values for name, values in self.policy.dist_info(observations).items() if name != VALUE}

    def loss(self, params: Arrays, batch: Arrays, entcoeff: float = 0.01) -> tuple[Array, Arrays]:
        """−Σ (log π(a)·advantage + `entcoeff`·entropy), and the values to log, as tensors."""
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        entropy = distribution.entropy(ops, dist)
        loss = -ops.sum(distribution.log_prob(ops, dist, batch["actions"]) * batch["advantage"] + entcoeff * entropy)
        stats = {"Entropy": ops.mean(entropy)}
        policy: Any = self.policy
        layers = policy.trunk(ops, params, batch)[1] if policy.shows_layers else {}
        for name, outputs in layers.items():
            stats[f"{name.capitalize()}Activation"] = ops.mean(tensorflow().abs(outputs))
            stats[f"{name.capitalize()}ZeroShare"] = 1 - ops.mean(tensorflow().sign(outputs) ** 2)
        return loss, stats


class ValueEstimator(Estimator):
    """The state value of a sized `policy`, with its loss and, if `trainable`, an RMSProp of its own.

    It is the policy's value head. For a policy that has none, `add_network` makes a separate one.
    """

    #: How the network's outputs become values.
    units = ValueScale()
    checkpointed = ("units",)

    def add_network(self, rng: np.random.Generator) -> None:
        """Give a policy without a value head the layers `value/…`, 64 × 64, on its inputs or its convolutions.

        They lie among the policy's weights, so that they travel to the actors and are saved along with those.
        """
        policy = self.policy
        if not (policy.predicts_values or "value/out/kernel" in policy.params):
            inputs = policy.inputs(np.zeros((1, policy.spaces.observation.size), policy.row_dtype))
            width = self._features(NUMPY, policy.params, inputs).shape[-1]
            policy.params = {**policy.params, **init_mlp(rng, "value", [width, *_HIDDEN_SIZES, 1])}

    def _features(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        policy: Any = self.policy
        if policy.sees_images:
            return policy.convolutions(ops, params, inputs["observations"], policy.activation)[0]
        return inputs["observations"]

    def _separate_outputs(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        return mlp(ops, params, "value", self._features(ops, params, inputs))[:, 0]

    def predict(self, observations: np.ndarray, memory: np.ndarray | None = None) -> np.ndarray:
        """The (N,) values of (N, size) flat observations. `memory` is the policy's there, by default zero."""
        policy = self.policy
        if policy.predicts_values:
            return self.units.decode(outputs_at(policy, observations, memory)[VALUE])
        return self.units.decode(self._separate_outputs(NUMPY, policy.params, policy.inputs(observations)))

    def fit_units(self, targets: np.ndarray) -> None:
        """Rescale the network's outputs so that these (N,) targets are standardised. No prediction changes."""
        self.units, self.policy.params = self.units.fitted(targets, self.policy.params, first=False)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ (V − target)², both standardised, and the values to log, as tensors."""
        ops, tf = TensorFlowOps(), tensorflow()
        if self.policy.predicts_values:
            values = self.policy.forward(ops, params, batch)[VALUE]
        else:
            values = self._separate_outputs(ops, params, batch)
        targets = batch["targets"]
        stats = {
            f"{measure}{name}": reduce(rows)
            for name, rows in (("Value", values), ("Target", targets))
            for measure, reduce in (("Min", tf.reduce_min), ("Mean", tf.reduce_mean), ("Max", tf.reduce_max))
        }
        return ops.sum(tf.square(values - targets)), stats
