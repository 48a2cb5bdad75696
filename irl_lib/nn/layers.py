"""Dense networks as functions of a dict of parameters."""

from __future__ import annotations

from typing import Any, Callable, Sequence, Tuple

import numpy as np

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays, Ops, ops_for

Initializer = Callable[[np.random.Generator, Tuple[int, int]], np.ndarray]

INITIALIZERS = ("normc", "xavier", "uniform")
#: Up to these sizes, a product costs only microseconds more if it is taken row by row.
_FEW_ROWS, _SMALL_KERNEL = 32, 128 * 128


def normc_initializer(std: float = 1.0) -> Callable[..., Array]:
    """Gaussian kernels whose columns have the norm `std`.

    The result takes `(rng, shape)` and gives an array, or is an initializer for `tf.get_variable` and for layers.
    """

    def draw(rng: Any = None, shape: Any = None, dtype: Any = None, partition_info: Any = None) -> Array:
        if not hasattr(rng, "standard_normal"):
            tf = tensorflow()
            shape, dtype = (shape, dtype) if rng is None else (rng, shape or dtype)  # TensorFlow passes these first
            return std * tf.math.l2_normalize(tf.random_normal(shape, dtype=dtype or tf.float32), 0)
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


def product(x: Array, kernel: Array) -> Array:
    """x·kernel. The few rows of a sampler's step are multiplied one by one.

    On many Intel CPUs, a product of two matrices lowers the clock for about a millisecond, however small it is. That
    would slow the simulator's steps between two actions by a seventh. The product of a vector and a matrix does not.
    """
    is_small = isinstance(kernel, np.ndarray) and kernel.ndim == 2 and kernel.size <= _SMALL_KERNEL
    if is_small and isinstance(x, np.ndarray) and x.ndim == 2 and 1 < len(x) <= _FEW_ROWS:
        return (x[:, None] @ kernel)[:, 0]
    return x @ kernel


def dense(params: Arrays, name: str, x: Array) -> Array:
    """x·kernel + bias."""
    return product(x, params[f"{name}/kernel"]) + params[f"{name}/bias"]


def hidden(ops: Ops, params: Arrays, name: str, x: Array, activation: str | Callable[[Array], Array]) -> Array:
    """Pass x through all the numbered layers of `name`. `activation` names one of `ops`, or is a function."""
    activate, index = activation if callable(activation) else getattr(ops, activation), 0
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


def logit_bernoulli_entropy(ops: Any = None, logits: Array = None) -> Array:
    """The entropy of a coin with logit f: (1 − σ(f))·f + softplus(−f). `ops` may be left out."""
    if ops is None or logits is None:
        logits = ops if logits is None else logits
        ops = ops_for(logits)
    return ops.sigmoid(-logits) * logits + ops.softplus(-logits)
