"""A3C's two estimators: each is one head of a shared network, with its own loss and its own RMSProp."""

from __future__ import annotations

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.optim.rmsprop import RMSProp
from irl_lib.policies.actor_critic import VALUE, ActorCriticPolicy
from irl_lib.policies.base import Policy
from irl_lib.policies.value import Units


class Estimator:
    """Estimators of one `policy` share its trunk, and both update it. With `trainable=False` there is no optimiser."""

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
    """The action distribution."""

    def predict(self, observations: np.ndarray) -> Arrays:
        """The distribution for (N, size) flat observations."""
        return {name: values for name, values in self.policy.dist_info(observations).items() if name != VALUE}

    def loss(self, params: Arrays, batch: Arrays, entcoeff: float = 0.01) -> tuple[Array, Arrays]:
        """−Σ (log π(a)·advantage + `entcoeff`·entropy), and the values to log, as tensors."""
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        entropy = distribution.entropy(ops, dist)
        loss = -ops.sum(distribution.log_prob(ops, dist, batch["actions"]) * batch["advantage"] + entcoeff * entropy)
        stats = {"Entropy": ops.mean(entropy)}
        layers = self.policy.trunk(ops, params, batch)[1] if isinstance(self.policy, ActorCriticPolicy) else {}
        for name, outputs in layers.items():
            stats[f"{name.capitalize()}Activation"] = ops.mean(tensorflow().abs(outputs))
            stats[f"{name.capitalize()}ZeroShare"] = 1 - ops.mean(tensorflow().sign(outputs) ** 2)
        return loss, stats


class ValueEstimator(Estimator):
    """The state value. The network gives it in `units`."""

    units = Units()
    checkpointed = ("units",)

    def predict(self, observations: np.ndarray) -> np.ndarray:
        """The values of (N, size) flat observations: (N,)."""
        return self.units.decode(self.policy.dist_info(observations)[VALUE])

    def fit_units(self, targets: np.ndarray) -> None:
        """Make these targets standard in the network's units, without changing a prediction."""
        self.units, self.policy.params = self.units.fitted(targets, self.policy.params, first=False)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ (V − target)² in the network's units, and the values to log, as tensors."""
        ops, tf = TensorFlowOps(), tensorflow()
        values, targets = self.policy.forward(ops, params, batch)[VALUE], batch["targets"]
        stats = {
            f"{measure}{name}": reduce(rows)
            for name, rows in (("Value", values), ("Target", targets))
            for measure, reduce in (("Min", tf.reduce_min), ("Mean", tf.reduce_mean), ("Max", tf.reduce_max))
        }
        return ops.sum(tf.square(values - targets)), stats
