"""Adam over many minibatches in one call."""

from __future__ import annotations

from typing import Any, Callable, Tuple

import numpy as np

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flat_gradient, flatten, unflatten, unflatten_tensor
from irl_lib.nn.variables import NewWeights, weights_from

Loss = Callable[[Arrays, Arrays], Tuple[Array, Arrays]]

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def shuffled_minibatches(rng: np.random.Generator, rows: int, batch_size: int, epochs: int) -> np.ndarray:
    """(updates, batch size) row numbers. Each epoch leaves out the few rows that do not fill a minibatch."""
    batch_size = min(batch_size, rows)
    used = rows - rows % batch_size
    return np.concatenate([rng.permutation(rows)[:used] for _ in range(epochs)]).reshape(-1, batch_size)


def adam_step(state: Arrays, gradient: Array, learning_rate: Array) -> Arrays:
    """One step in a graph, on the flat weights `theta` with their moments `m` and `v` and the count `t`."""
    t = state["t"] + 1
    m = BETA1 * state["m"] + (1 - BETA1) * gradient
    v = BETA2 * state["v"] + (1 - BETA2) * gradient * gradient
    step = learning_rate * (m / (1 - BETA1**t)) / (tensorflow().sqrt(v / (1 - BETA2**t)) + EPSILON)
    return {"theta": state["theta"] - step, "m": m, "v": v, "t": t}


class MinibatchAdam:
    """Minimises `loss(params, batch) -> (loss, stats)`.

    With `compile`, all updates of a call run in one `while_loop` over the parameters as values.
    Without, the same body runs once per minibatch, which is easier to debug. With `xla`, TensorFlow 2 compiles
    the graph, which takes seconds and so pays only in long runs.
    """

    checkpointed = ("moments",)

    def __init__(self, loss: Loss, compile: bool = True, xla: bool = False) -> None:
        self._loss = loss
        self._compile = compile
        self._function = GraphFunction(self._loop if compile else self._single, xla, takes_weights=False)
        self.moments: Arrays = {}

    def run(
        self,
        params: Arrays,
        data: Arrays,
        indices: np.ndarray | Arrays,
        learning_rate: float | np.ndarray,
        constants: Arrays | None = None,
        weight_limit: float = np.inf,
    ) -> tuple[Arrays, dict[str, np.ndarray]]:
        """Take one update per row of `indices`, on those rows of `data` joined with `constants`.

        `indices` may also be a dict that gives each array of `data` its own, and `learning_rate` a flat vector with
        one for each weight. Weights are clipped to ±`weight_limit` after each update.
        Returns the new parameters, and the means over the updates of the statistics and of `Loss`. The parameters
        gain any variable that the loss asks for, which learns at the largest of the rates.
        """
        try:
            return self._run(params, data, indices, learning_rate, constants, weight_limit)
        except NewWeights as new:
            added = new.weights[""]
        if isinstance(learning_rate, np.ndarray) and learning_rate.ndim:
            rates = {name: np.full(value.shape, learning_rate.max()) for name, value in added.items()}
            learning_rate = flatten({**unflatten(learning_rate, params), **rates})
        return self._run({**params, **added}, data, indices, learning_rate, constants, weight_limit)

    def _run(
        self, params: Arrays, data: Arrays, indices: Any, learning_rate: Any, constants: Any, weight_limit: float
    ) -> tuple[Arrays, dict[str, np.ndarray]]:
        theta = flatten(params)
        if self.moments and self.moments["m"].shape != theta.shape:
            self.reset()  # the network has grown
        self._like = params
        state = {"theta": theta, **(self.moments or {"m": 0 * theta, "v": 0 * theta, "t": 0.0})}
        fixed = {**(constants or {}), "_learning_rate": learning_rate, "_weight_limit": weight_limit}
        plan = {f"{name}/indices": indices[name] if isinstance(indices, dict) else indices for name in data}
        updates = len(next(iter(plan.values())))
        log = []
        for part in [slice(None)] if self._compile else [slice(i, i + 1) for i in range(updates)]:
            state, stats = self._function({**state, **fixed}, data, {name: rows[part] for name, rows in plan.items()})
            log.append(stats)
        means = unflatten(np.concatenate(log).mean(axis=0), self._stats_like)
        if not all(np.isfinite(values).all() for values in (means["Loss"], *state.values())):
            culprit = getattr(self._loss, "__qualname__", "A loss")
            raise FloatingPointError(f"{culprit} or its gradient is NaN or infinite, so the update was rejected.")
        theta, self.moments = state.pop("theta"), state
        return unflatten(theta, params), means

    def reset(self) -> None:
        """Forget the moments and the graph, after the network has changed shape."""
        self.moments = {}
        self.close()

    def close(self) -> None:
        """Free the graph."""
        self._function.close()

    def _update(self, state: Arrays, fixed: Arrays, batch: Arrays) -> tuple[Arrays, Array]:
        """One step. Returns the new state, and the statistics as one vector."""
        tf, ops = tensorflow(), TensorFlowOps()
        params = unflatten_tensor(state["theta"], self._like)
        with weights_from(params):
            loss, stats = self._loss(params, {**{name: fixed[name] for name in fixed if name[0] != "_"}, **batch})
        stats = {name: tf.cast(value, tf.float32) for name, value in {**stats, "Loss": loss}.items()}
        self._stats_like = {name: np.zeros(value.shape.as_list()) for name, value in stats.items()}
        state = adam_step(state, flat_gradient(loss, params), fixed["_learning_rate"])
        state["theta"] = ops.clip(state["theta"], -fixed["_weight_limit"], fixed["_weight_limit"])
        return state, flatten(stats, ops)

    def _single(self, inputs: Arrays, data: Arrays, plan: Arrays) -> tuple[Arrays, Array]:
        state, stats = self._update(*_split(inputs), _minibatch(data, plan, 0))
        return state, stats[None]

    def _loop(self, inputs: Arrays, data: Arrays, plan: Arrays) -> tuple[Arrays, Array]:
        tf = tensorflow()
        state, fixed = _split(inputs)
        updates = tf.shape(next(iter(plan.values())))[0]

        def body(index: Array, state: Arrays, log: Array) -> tuple[Array, Arrays, Array]:
            state, stats = self._update(state, fixed, _minibatch(data, plan, index))
            return index + 1, state, log.write(index, stats)

        start = 0, state, tf.TensorArray(tf.float32, updates)
        _, state, log = tf.while_loop(lambda index, *_: index < updates, body, start, parallel_iterations=1)
        return state, log.stack()


def _minibatch(data: Arrays, plan: Arrays, index: Array) -> Arrays:
    return {name: tensorflow().gather(value, plan[f"{name}/indices"][index]) for name, value in data.items()}


def _split(inputs: Arrays) -> tuple[Arrays, Arrays]:
    state = {name: inputs[name] for name in ("theta", "m", "v", "t")}
    return state, {name: value for name, value in inputs.items() if name not in state}
