"""State-value functions, the baselines of the policy gradient."""

from __future__ import annotations

from typing import Any, ClassVar, Dict, NamedTuple

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.nn.functions import activation_setting
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import INITIALIZERS, half_squared_kernels, init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import flat_gradient, flatten, unflatten
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.settings import Part, choice, count, flag, number, positive, sizes, when

Path = Dict[str, Any]


def _joined(paths: list[Path], *keys: str) -> Path:
    return {key: np.concatenate([path[key] for path in paths]) for key in keys}


class ValueFunction(Part):
    """Predicts the discounted return from each step of a path. A subclass writes `predict` and `fit`."""

    checkpointed: ClassVar[tuple[str, ...]] = ()
    #: Whether `predict` also needs the policy's outputs at those steps, as `path["info"]`.
    sees_policy_outputs: ClassVar[bool] = False
    #: Whether it has `make_batch` and `constrained_loss`, by which PPO trains it along with the policy.
    trains_in_policy_loss: ClassVar[bool] = False

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        """Size the function. The learner calls this."""
        self.spaces = spaces

    def predict(self, path: Path) -> np.ndarray:
        """The (T,) values of a path with (T, size) flat `observations` and (T,) `timesteps`."""
        raise NotImplementedError

    def fit(self, paths: list[Path]) -> None:
        """Move towards the paths' `returns` or `lambda_returns`, which are (T,) each."""
        raise NotImplementedError

    def close(self) -> None:
        """Free any graphs."""


class LinearVF(ValueFunction):
    """Ridge regression of the returns on s, s², t/100, (t/100)² and 1, for the state s at step t. It starts at 0."""

    ridge: float = positive(2.0, doc="The weight of the L2 penalty in the regression.")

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


class ValueScale(NamedTuple):
    """value = output·scale + shift, so that a network need not learn the rewards' size."""

    shift: float = 0.0
    scale: float = 1.0

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The network's outputs that stand for these values."""
        return (values - self.shift) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """The values that the network's outputs stand for."""
        return outputs.astype(np.float64) * self.scale + self.shift

    def fitted(self, targets: np.ndarray, params: Arrays, first: bool) -> tuple[ValueScale, Arrays]:
        """The scale that standardises the (N,) targets, and weights that predict the same values as before under it.

        Only the layer `value/out` changes (van Hasselt et al. 2016). With `first` it stays as it is, since an untrained
        network's predictions are not worth keeping.
        """
        shift, scale = float(targets.mean()), float(targets.std())
        if first:
            return ValueScale(shift, scale or 1.0), params
        # A batch of equal targets must not shrink the scale to nothing.
        scale = max(scale, 0.9 * self.scale, 1e-6)
        kernel = params["value/out/kernel"] * (self.scale / scale)
        bias = (params["value/out/bias"] * self.scale + self.shift - shift) / scale
        return ValueScale(shift, scale), {**params, "value/out/kernel": kernel, "value/out/bias": bias}


class _NetworkValueFunction(ValueFunction):
    """A network on the state and the elapsed share of the time limit.

    With `normalize` it sees standardised states and predicts standardised targets.
    """

    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    activation: Any = activation_setting()
    initializer: str = choice(
        *INITIALIZERS, doc="How the first kernels are drawn: with columns of norm 1, by Xavier's rule, or within ±0.05."
    )
    output_norm: float = positive(
        0.1, doc="The norm of the output layer's first kernel.", needs=when(initializer="normc")
    )
    target: str = choice(
        "lambda_returns", "returns", doc="Whether it is fitted to λ-returns or to plain discounted returns."
    )
    normalize: bool = flag(True, doc="Standardise its inputs and its targets.")

    checkpointed: ClassVar[tuple[str, ...]] = ("params", "_ob_rms", "_units")

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self.params = self._init_params(rng)
        self._ob_rms = self._make_filter()
        self._units = ValueScale()

    def _init_params(self, rng: np.random.Generator) -> Arrays:
        widths = [self.spaces.observation.size + 1, *self.hidden_sizes, 1]
        return init_mlp(rng, "value", widths, self.initializer, self.output_norm)

    def _make_filter(self) -> RunningMeanStd:
        return RunningMeanStd(self.spaces.observation.size)

    def _elapsed_share(self, path: Path) -> np.ndarray:
        return (path["timesteps"][:, None] / self.spaces.max_pathlength).astype(np.float32)

    def _features(self, path: Path) -> np.ndarray:
        states = self._ob_rms(path["observations"]) if self.normalize else path["observations"]
        return np.hstack([states, self._elapsed_share(path)])

    def _outputs(self, ops: Ops, params: Arrays, features: Array) -> Array:
        return mlp(ops, params, "value", features, self.activation)[:, 0]

    def predict(self, path: Path) -> np.ndarray:
        return self._units.decode(self._outputs(NUMPY, self.params, self._features(path)))

    def _training_data(self, batch: Path, targets: np.ndarray) -> Arrays:
        if self.normalize:
            self._units, self.params = self._units.fitted(targets, self.params, first=not self._ob_rms.count)
            self._ob_rms.update(batch["observations"])
        return {"features": self._features(batch), "targets": self._units.encode(targets)}


class MLPConstrainedValueFunction(_NetworkValueFunction):
    """A network on the state and the time, whose loss stops paying for a move beyond a clip range.

    PPO trains it in its own loss, with its own settings. Under any other learner, `fit` takes 5 passes of Adam at 0.001
    over minibatches of 250 rows, with a clip range of 0.2.
    """

    trains_in_policy_loss = True
    checkpointed = ("_rng", "_adam")

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self._rng, self._adam = rng, MinibatchAdam(self._loss_of_fit)

    def _loss_of_fit(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        return self.constrained_loss(params, batch, 0.2), {}

    def fit(self, paths: list[Path]) -> None:
        data = self.make_batch(paths)
        indices = shuffled_minibatches(self._rng, len(data["targets"]), batch_size=250, epochs=5)
        self.params, _ = self._adam.run(self.params, data, indices, learning_rate=1e-3)

    def close(self) -> None:
        self._adam.close()

    def make_batch(self, paths: list[Path]) -> Arrays:
        """For the paths' N steps: (N, width) `features`, (N,) `targets`, and the network's (N,) `old` outputs."""
        batch = _joined(paths, "observations", "timesteps", self.target)
        data = self._training_data(batch, batch[self.target])
        return {**data, "old": self._outputs(NUMPY, self.params, data["features"])}

    def constrained_loss(self, params: Arrays, batch: Arrays, clip_range: Array) -> Array:
        """mean max((V − R)², (V_old + clip(V − V_old, ±clip range) − R)²), as a tensor."""
        ops = TensorFlowOps()
        values = self._outputs(ops, params, batch["features"])
        held = batch["old"] + ops.clip(values - batch["old"], -clip_range, clip_range)
        return ops.mean(ops.maximum((values - batch["targets"]) ** 2, (held - batch["targets"]) ** 2))


class MLPValueFunction(_NetworkValueFunction):
    """A network on the state and the elapsed share of the time limit.

    `fit` moves it towards `mixfrac`·target + (1 − `mixfrac`)·old prediction.
    """

    mixfrac: float = number(1.0, 0, 1, doc="The new target's share. The rest is the old prediction.")
    l2_penalty_weight: float = number(0.0, doc="The weight of the L2 penalty on the kernels.")
    optimizer: str = choice("adam", "lbfgs", doc="Fit by minibatches of Adam, or by L-BFGS on the whole batch.")
    learning_rate: float = positive(1e-3, doc="Adam's step size.", needs=when(optimizer="adam"))
    epochs: int = count(5, doc="Passes over each batch.", needs=when(optimizer="adam"))
    batch_size: int = count(250, doc="Rows in each Adam update.", needs=when(optimizer="adam"))
    lbfgs_iters: int = count(25, doc="Steps of L-BFGS in each fit.", needs=when(optimizer="lbfgs"))
    compile: bool = flag(
        True,
        doc="Run all minibatches of an update in one call. Off, each is a call of its own, which is easier to debug.",
    )
    xla: bool = flag(False, doc="Compile with XLA on TensorFlow 2, which takes seconds and so pays only in long runs.")

    checkpointed = ("_rng", "_adam")

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self._rng = rng
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)
        self._loss_and_gradient = GraphFunction(self._build_loss_and_gradient)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean squared error on `batch["features"]` and `batch["targets"]`, and the L2 penalty."""
        ops = TensorFlowOps()
        error = self._outputs(ops, params, batch["features"]) - batch["targets"]
        penalty = self.l2_penalty_weight * half_squared_kernels(ops, params) if self.l2_penalty_weight else 0.0
        return ops.mean(error * error) + penalty, {}

    def fit(self, paths: list[Path]) -> None:
        batch = _joined(paths, "observations", "timesteps", self.target)
        targets = batch[self.target]
        if self.mixfrac < 1:
            targets = self.mixfrac * targets + (1 - self.mixfrac) * self.predict(batch)
        data = self._training_data(batch, targets)
        if self.optimizer == "lbfgs":
            self._fit_lbfgs(data)
        else:
            indices = shuffled_minibatches(self._rng, len(targets), self.batch_size, self.epochs)
            self.params, _ = self._adam.run(self.params, data, indices, self.learning_rate)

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
