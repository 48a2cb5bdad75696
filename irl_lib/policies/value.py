"""State-value functions, the baselines of the policy gradient."""

from __future__ import annotations

from typing import Any, ClassVar, Dict

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import INITIALIZERS, half_squared_kernels, init_mlp, mlp
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flat_gradient, flatten, unflatten
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.settings import Configurable, choice, count, flag, number, positive, sizes

Path = Dict[str, Any]


def _joined(paths: list[Path], *keys: str) -> Path:
    return {key: np.concatenate([path[key] for path in paths]) for key in keys}


class ValueFunction(Configurable):
    """Predicts from a path's `observations` and `timesteps`, row by row."""

    checkpointed: ClassVar[tuple[str, ...]] = ()

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        """Size the function. The learner calls this."""
        self.spaces = spaces

    def predict(self, path: Path) -> np.ndarray:
        """The value of each step: (T,)."""
        raise NotImplementedError

    def fit(self, paths: list[Path]) -> None:
        """Move towards the paths' returns."""
        raise NotImplementedError

    def close(self) -> None:
        """Free any graphs."""


class LinearVF(ValueFunction):
    """Ridge regression of the returns on s, s², t/100, (t/100)² and 1."""

    ridge: float = positive(2.0)

    coeffs = None
    checkpointed = ("coeffs",)

    def _features(self, path: Path) -> np.ndarray:
        states = np.asarray(path["observations"], np.float64)
        time = path["timesteps"][:, None] / 100
        return np.hstack([states, states**2, time, time**2, np.ones_like(time)])

    def predict(self, path: Path) -> np.ndarray:
        return np.zeros(len(path["timesteps"])) if self.coeffs is None else self._features(path) @ self.coeffs

    def fit(self, paths: list[Path]) -> None:
        batch = _joined(paths, "observations", "timesteps", "returns")
        features = self._features(batch)
        gram = features.T @ features + self.ridge * np.eye(features.shape[1])
        self.coeffs = np.linalg.solve(gram, features.T @ batch["returns"])


class MLPValueFunction(ValueFunction):
    """A network on the state and the elapsed share of the time limit.

    It is fitted to `mixfrac`·target + (1 − `mixfrac`)·old prediction. With `normalize` it sees standardised states
    and predicts standardised targets, so that the rewards' scale does not matter.
    """

    hidden_sizes: tuple[int, ...] = sizes(64, 64)
    activation: str = choice(*ACTIVATIONS)
    initializer: str = choice(*INITIALIZERS)
    target: str = choice("lambda_returns", "returns")
    mixfrac: float = number(1.0, 0, 1)
    l2_penalty_weight: float = number(0.0)
    normalize: bool = flag(True)
    optimizer: str = choice("adam", "lbfgs")
    learning_rate: float = positive(1e-3)
    epochs: int = count(5)
    batch_size: int = count(250)
    lbfgs_iters: int = count(25)
    compile: bool = flag(True)
    xla: bool = flag(False)

    checkpointed = ("params", "_rng", "_ob_rms", "_shift", "_scale", "_adam")

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        widths = [spaces.observation.size + 1, *self.hidden_sizes, 1]
        self.params = init_mlp(rng, "value", widths, self.initializer, output_norm=0.1)
        self._rng = rng
        self._ob_rms = RunningMeanStd(spaces.observation.size)
        self._shift, self._scale = 0.0, 1.0
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)
        self._loss_and_gradient = GraphFunction(self._build_loss_and_gradient)

    def _features(self, path: Path) -> np.ndarray:
        states = self._ob_rms(path["observations"]) if self.normalize else path["observations"]
        return np.hstack([states, (path["timesteps"][:, None] / self.spaces.max_pathlength).astype(np.float32)])

    def predict(self, path: Path) -> np.ndarray:
        outputs = mlp(NUMPY, self.params, "value", self._features(path), self.activation)[:, 0]
        return outputs.astype(np.float64) * self._scale + self._shift

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean squared error on `batch["features"]` and `batch["targets"]`, and the L2 penalty."""
        ops = TensorFlowOps()
        error = mlp(ops, params, "value", batch["features"], self.activation)[:, 0] - batch["targets"]
        penalty = self.l2_penalty_weight * half_squared_kernels(ops, params) if self.l2_penalty_weight else 0.0
        return ops.mean(error * error) + penalty, {}

    def fit(self, paths: list[Path]) -> None:
        batch = _joined(paths, "observations", "timesteps", self.target)
        targets = batch[self.target]
        if self.mixfrac < 1:
            targets = self.mixfrac * targets + (1 - self.mixfrac) * self.predict(batch)
        if self.normalize:
            self._rescale(float(targets.mean()), float(targets.std()))
            self._ob_rms.update(batch["observations"])
        data = {"features": self._features(batch), "targets": (targets - self._shift) / self._scale}
        if self.optimizer == "lbfgs":
            self._fit_lbfgs(data)
        else:
            indices = shuffled_minibatches(self._rng, len(targets), self.batch_size, self.epochs)
            self.params, _ = self._adam.run(self.params, data, indices, self.learning_rate)

    def _rescale(self, shift: float, scale: float) -> None:
        """Change the output's units without changing the predictions (van Hasselt et al. 2016)."""
        if self._ob_rms.count:
            # Equal targets must not shrink the unit to nothing.
            scale = max(scale, 0.9 * self._scale, 1e-6)
            kernel = self.params["value/out/kernel"] * (self._scale / scale)
            bias = (self.params["value/out/bias"] * self._scale + self._shift - shift) / scale
            self.params = {**self.params, "value/out/kernel": kernel, "value/out/bias": bias}
        self._shift, self._scale = shift, scale or 1.0

    def _build_loss_and_gradient(self, params: Arrays, batch: Arrays) -> tuple[Array, Array]:
        loss, _ = self.loss(params, batch)
        return loss, flat_gradient(loss, params)

    def _fit_lbfgs(self, data: Arrays) -> None:
        from scipy.optimize import fmin_l_bfgs_b  # slow to import

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss_and_gradient(unflatten(theta, self.params), data)
            return float(loss), gradient.astype(np.float64)

        theta, _, _ = fmin_l_bfgs_b(objective, flatten(self.params).astype(np.float64), maxiter=self.lbfgs_iters)
        self.params = unflatten(theta, self.params)

    def close(self) -> None:
        self._adam.close()
        self._loss_and_gradient.close()
