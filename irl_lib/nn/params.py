"""Dicts of named parameters, and their flat form."""

from __future__ import annotations

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps

_VARIABLE_OPS = ("VariableV2", "VarHandleOp", "ReadVariableOp", "ResourceGather")


def flatten(params: Arrays, ops: Ops = NUMPY) -> Array:
    """All parameters as one vector, in the order of their sorted names."""
    return ops.concat([ops.reshape(params[name], (-1,)) for name in sorted(params)])


def unflatten(vector: np.ndarray, like: Arrays) -> Arrays:
    """The inverse of `flatten`, with the names and shapes of `like`."""
    names = sorted(like)
    ends = np.cumsum([like[name].size for name in names])
    if np.shape(vector) != (ends[-1],):
        raise UsageError(f"Expected {ends[-1]} parameter values in one vector, not the shape {np.shape(vector)}.")
    parts = np.split(np.array(vector, np.float32), ends[:-1])
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts)}


def unflatten_tensor(vector: Array, like: Arrays) -> Arrays:
    """`unflatten` in a graph."""
    tf, names = tensorflow(), sorted(like)
    parts = tf.split(vector, [like[name].size for name in names])
    return {name: tf.reshape(part, like[name].shape) for name, part in zip(names, parts)}


def gradients(loss: Array, params: Arrays) -> Arrays:
    """∂loss/∂params in a graph, with zeros for the parameters that the loss does not use."""
    tf = tensorflow()
    if any(op.type in _VARIABLE_OPS for op in loss.graph.get_operations()):
        raise variable_error()
    found = tf.gradients(loss, list(params.values()))
    return {
        name: tf.zeros_like(value) if gradient is None else tf.convert_to_tensor(gradient)
        for (name, value), gradient in zip(params.items(), found)
    }


def flat_gradient(loss: Array, params: Arrays) -> Array:
    """`gradients` as one vector."""
    return flatten(gradients(loss, params), TensorFlowOps())


def variable_error() -> UsageError:
    """Parameters travel as values, so a variable would silently stay as it is."""
    return UsageError(
        "A network or a loss uses a tf.Variable, which would never be trained. Ask for the weight with "
        "tf.get_variable inside it, or add it in init_params."
    )


def assignment_error(name: str) -> UsageError:
    """A weight is a value in the graph, so there is nothing to assign to."""
    return UsageError(
        f"A network assigns to {name}, as batch normalisation does in training. Only gradients move weights here."
    )


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays, named `prefix/name`."""
    return {f"{prefix}/{name}": value for name, value in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """The entries of `arrays` that are named `prefix/name`, as a dict by `name`. Other entries are left out."""
    return {name[len(prefix) + 1 :]: value for name, value in arrays.items() if name.startswith(f"{prefix}/")}
