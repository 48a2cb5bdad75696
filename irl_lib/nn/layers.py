"""Dense networks as functions of a dict of parameters."""

from __future__ import annotations

from typing import Callable, Sequence, Tuple

import numpy as np

from irl_lib.nn.ops import Array, Arrays, Ops

Initializer = Callable[[np.random.Generator, Tuple[int, int]], np.ndarray]

INITIALIZERS = ("normc", "xavier", "uniform")


def normc_initializer(std: float = 1.0) -> Initializer:
    """Gaussian kernels whose columns have the norm `std`."""

    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        kernel = rng.standard_normal(shape)
        return kernel * std / np.linalg.norm(kernel, axis=0)

    return draw


def named_initializer(name: str, norm: float = 1.0) -> Initializer:
    """`normc` (columns of norm `norm`), `xavier` (uniform, Glorot's range) or `uniform` (±0.05)."""
    if name == "normc":
        return normc_initializer(norm)
    return lambda rng, shape: rng.uniform(-1, 1, shape) * (0.05 if name == "uniform" else np.sqrt(6 / sum(shape)))


def init_dense(rng: np.random.Generator, name: str, inputs: int, outputs: int, initializer: Initializer) -> Arrays:
    """The parameters `name/kernel` and `name/bias`."""
    kernel = initializer(rng, (inputs, outputs)).astype(np.float32)
    return {f"{name}/kernel": kernel, f"{name}/bias": np.zeros(outputs, np.float32)}


def init_hidden(rng: np.random.Generator, name: str, widths: Sequence[int], initializer: str) -> Arrays:
    """The layers `name/0`, `name/1`, …, from an input of `widths[0]` through the other widths."""
    params: Arrays = {}
    for index, (inputs, outputs) in enumerate(zip(widths, widths[1:])):
        params.update(init_dense(rng, f"{name}/{index}", inputs, outputs, named_initializer(initializer)))
    return params


def init_mlp(
    rng: np.random.Generator, name: str, widths: Sequence[int], initializer: str = "normc", output_norm: float = 1.0
) -> Arrays:
    """The parameters of `mlp`. `widths` is (inputs, hidden…, outputs)."""
    params = init_hidden(rng, name, widths[:-1], initializer)
    params.update(init_dense(rng, f"{name}/out", widths[-2], widths[-1], named_initializer(initializer, output_norm)))
    return params


def dense(params: Arrays, name: str, x: Array) -> Array:
    """x·kernel + bias."""
    return x @ params[f"{name}/kernel"] + params[f"{name}/bias"]


def hidden(ops: Ops, params: Arrays, name: str, x: Array, activation: str) -> Array:
    """Pass x through all the numbered layers of `name`."""
    activate, index = getattr(ops, activation), 0
    while f"{name}/{index}/kernel" in params:
        x = activate(dense(params, f"{name}/{index}", x))
        index += 1
    return x


def mlp(ops: Ops, params: Arrays, name: str, x: Array, activation: str = "tanh") -> Array:
    """Hidden layers and a linear output: (N, inputs) -> (N, outputs)."""
    return dense(params, f"{name}/out", hidden(ops, params, name, x, activation))


def half_squared_kernels(ops: Ops, params: Arrays) -> Array:
    """Σ ½‖W‖² over the kernels."""
    return sum(0.5 * ops.sum(value * value) for name, value in params.items() if name.endswith("/kernel"))


def logit_bernoulli_entropy(ops: Ops, logits: Array) -> Array:
    """The entropy of a coin with logit f: (1 − σ(f))·f + softplus(−f)."""
    return ops.sigmoid(-logits) * logits + ops.softplus(-logits)
