"""The networks of a mixture of experts: one output per option, and the gate that weighs them."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

import numpy as np

from irl_lib.nn.layers import hidden, init_dense, init_hidden, mlp, named_initializer, product
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops


def init_options(
    rng: np.random.Generator,
    options: range,
    widths: Sequence[int],
    shared: bool,
    initializer: str,
    output_norm: float = 1.0,
) -> Arrays:
    """Parameters for the given options, each mapping `widths[0]` inputs to `widths[-1]` outputs.

    A shared trunk is made along with option 0.
    """
    params = init_hidden(rng, "trunk", widths[:-1], initializer) if shared and 0 in options else {}
    for option in options:
        if not shared:
            params.update(init_hidden(rng, f"option{option}", widths[:-1], initializer))
        output = named_initializer(initializer, output_norm)
        params.update(init_dense(rng, f"option{option}/out", widths[-2], widths[-1], output))
    return params


def option_outputs(ops: Ops, params: Arrays, x: Array, activation: str, options: int, frozen: int = 0) -> Array:
    """Every option's output: (N, inputs) -> (N, options, outputs).

    The first `frozen` options pass no gradient to any parameter. They still pass one to x, for the gradient penalty.
    """
    outputs = _outputs(ops, params, x, activation, range(frozen, options)) if frozen < options else None
    if frozen:
        constants = {name: ops.stop_gradient(value) for name, value in params.items()}
        old = _outputs(ops, constants, x, activation, range(frozen))
        outputs = old if outputs is None else ops.concat([old, outputs])
    return ops.reshape(outputs, (-1, options, int(params["option0/out/bias"].shape[0])))


def _outputs(ops: Ops, params: Arrays, x: Array, activation: str, options: Iterable[int]) -> Array:
    names = [f"option{option}" for option in options]
    if "option0/0/kernel" in params:
        return ops.concat([mlp(ops, params, name, x, activation) for name in names])
    # The heads of a shared trunk take one product together.
    kernel = ops.concat([params[f"{name}/out/kernel"] for name in names])
    bias = ops.concat([params[f"{name}/out/bias"] for name in names])
    return product(hidden(ops, params, "trunk", x, activation), kernel) + bias


def hold_frozen(ops: Ops, params: Arrays, frozen: int) -> Arrays:
    """The parameters, with those of the first `frozen` options made constants."""
    prefixes = tuple(f"option{option}/" for option in range(frozen))
    return {name: ops.stop_gradient(value) if name.startswith(prefixes) else value for name, value in params.items()}


def regrow_gate(rng: np.random.Generator, params: Arrays, options: int, initializer: str) -> Arrays:
    """A new output layer for the gate."""
    return init_dense(rng, "gate/out", len(params["gate/out/kernel"]), options, named_initializer(initializer))


class Gate(NamedTuple):
    """A discriminator's gate with its input filter, as a policy gets it.

    `arrays` holds the layers `gate/…`, and the filter's `mean`, `std` and `clip`. It may have `shown`, which is 0
    for each column that the gate alone is to see, and 1 for the others.
    """

    arrays: Arrays
    activation: str

    @property
    def num_options(self) -> int:
        return len(self.arrays["gate/out/bias"])

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """(N, observation size) -> (N, options) weights."""
        arrays = self.arrays
        inputs = NUMPY.clip((observations - arrays["mean"]) / arrays["std"], -arrays["clip"], arrays["clip"])
        return NUMPY.softmax(mlp(NUMPY, arrays, "gate", inputs, self.activation))

    def fits(self, other: Gate) -> bool:
        """Whether the two have the same layers, as `towards` needs."""
        ours, theirs = ({name: np.shape(value) for name, value in gate.arrays.items()} for gate in (self, other))
        return ours == theirs and self.activation == other.activation

    def towards(self, other: Gate, share: float) -> Gate:
        """The gate `share` of the way from this one to `other`."""
        arrays = {
            name: value if name in ("clip", "shown") else (1 - share) * self.arrays[name] + share * value
            for name, value in other.arrays.items()
        }
        return Gate(arrays, other.activation)
