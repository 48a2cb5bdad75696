"""ACKTR's value function for Box actions."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import half_squared_kernels, init_mlp
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import gradients
from irl_lib.optim.adam import shuffled_minibatches
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.optim.kfac_blocks import kronecker_factors
from irl_lib.policies.distributions import LOGSTD, MU
from irl_lib.policies.recurrent import MEMORY
from irl_lib.policies.value import Path, _joined, _NetworkValueFunction
from irl_lib.settings import above_zero, count, flag, number, optional, positive

_OPTIMIZER_SETTINGS = (
    *("learning_rate", "momentum", "clip_kl", "kfac_update", "epsilon", "stats_decay"),
    *("cold_iter", "cold_lr", "max_grad_norm", "async_eigen_decomp"),
)


def noisy_value_error(values: Array, noise: Array) -> Array:
    """mean (V − stop_gradient(V + noise))², whose gradients give the Fisher matrix of a Gaussian around V."""
    ops = TensorFlowOps()
    return ops.mean((values - ops.stop_gradient(values + noise)) ** 2)


class KfacValueFunction(_NetworkValueFunction):
    """A network on the observation, the previous one, the action's mean and σ, and the time, fitted by K-FAC.

    The previous observation is the one that the policy remembers, or zero. Each fit takes `updates` steps,
    on `batch_size` rows or (None) on all. Without `normalize` the time is t/10.
    """

    activation = "elu"
    updates: int = count(25, doc="K-FAC steps in each fit.")
    batch_size: int | None = optional(count(250, doc="Rows in each step. None is all."))
    weight_decay: float = number(3e-4, doc="The kernels' decay, in the loss and in K-FAC's damping.")
    learning_rate: float = positive(0.1, doc="K-FAC's step size.")
    momentum: float = number(0.5, 0, 1, doc="K-FAC's momentum.")
    clip_kl: float = positive(0.3, doc="The limit on K-FAC's estimate of a step's KL divergence.")
    kfac_update: int = count(10, doc="Steps between eigendecompositions.")
    epsilon: float = positive(0.1, doc="K-FAC's damping.")
    stats_decay: float = number(0.95, 0, 1, doc="The decay of the running Kronecker factors.")
    cold_iter: int = count(5, least=0, doc="First steps that use momentum SGD while the factors settle.")
    cold_lr: float = positive(1e-4, doc="The step size of those first steps.", needs=above_zero("cold_iter"))
    max_grad_norm: float | None = optional(
        positive(
            None,
            doc="The norm that gradients are clipped to in those first steps. None does not clip.",
            needs=above_zero("cold_iter"),
        )
    )
    async_eigen_decomp: bool = flag(False, doc="Decompose the factors on another thread.")

    sees_policy_outputs = True
    checkpointed = ("optimizer", "_rng")

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        if spaces.action.kind != "Box":
            raise UsageError(f"{type(self).__name__} serves Box actions, but the environment has {spaces.action}.")
        super().setup(spaces, rng)
        widths = [2 * spaces.observation.size + 2 * spaces.action.size + 2, *self.hidden_sizes, 1]
        self.params = init_mlp(rng, "value", widths, self.initializer, self.output_norm)
        self.optimizer = KfacOptimizer(
            weight_decay_dict={name: self.weight_decay for name in self.params if name.endswith("/kernel")},
            **{name: getattr(self, name) for name in _OPTIMIZER_SETTINGS},
        )
        self._rng = rng
        self._measure = GraphFunction(self._build_measures)

    def _features(self, path: Path) -> np.ndarray:
        if "info" not in path:
            raise UsageError(f"{type(self).__name__} needs the policy's outputs, as the path's `info`.")
        observations, info, time = path["observations"], path["info"], path["timesteps"][:, None]
        states = self._ob_rms(observations) if self.normalize else observations
        previous = info[MEMORY] if np.shape(info.get(MEMORY)) == states.shape else np.zeros_like(states)
        time = time / (self.spaces.max_pathlength if self.normalize else 10)
        return np.hstack([states, previous, info[MU], np.exp(info[LOGSTD]), time, np.ones_like(time)]).astype(
            np.float32
        )

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean squared error on `batch["features"]` and `batch["targets"]`, and `weight_decay`·Σ ½‖W‖²."""
        ops = TensorFlowOps()
        error = self._outputs(ops, params, batch["features"]) - batch["targets"]
        return ops.mean(error * error) + self.weight_decay * half_squared_kernels(ops, params), {}

    def _build_measures(self, params: Arrays, batch: Arrays) -> tuple[Arrays, Any]:
        fisher_loss = noisy_value_error(self._outputs(TensorFlowOps(), params, batch["features"]), batch["noise"])
        return gradients(self.loss(params, batch)[0], params), kronecker_factors(fisher_loss, params)

    def fit(self, paths: list[Path]) -> None:
        batch = _joined(paths, "observations", "timesteps", self.target)
        batch["info"] = _joined([path["info"] for path in paths], *paths[0]["info"])
        data = self._training_data(batch, batch[self.target])
        rows = len(data["targets"])
        size = min(self.batch_size or rows, rows)
        for chosen in shuffled_minibatches(self._rng, rows, size, -(-self.updates // (rows // size)))[: self.updates]:
            minibatch = {"noise": self._rng.standard_normal(size), **{name: data[name][chosen] for name in data}}
            self.params = self.optimizer.update(self.params, *self._measure(self.params, minibatch))

    def close(self) -> None:
        self._measure.close()
