"""Helpers from the curiosity code of Burda et al. (2018). Each takes a NumPy array or a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays, ops_for


def _later_axes(x: Array, start: int) -> list[int]:
    return [int(length) for length in x.shape[start:]]


def layernorm(x: Array) -> Array:
    """(x − mean)/(deviation + 1e-8) over the last axis."""
    ops = ops_for(x)
    centred = x - ops.mean(x, -1)[..., None]
    # The square root has no finite slope at 0, where a constant row would put it.
    return centred / (ops.sqrt(ops.maximum(ops.mean(centred * centred, -1), 1e-30))[..., None] + 1e-8)


def flatten_two_dims(x: Array) -> Array:
    """(A, B, …) -> (A·B, …)."""
    return ops_for(x).reshape(x, [-1, *_later_axes(x, 2)])


def unflatten_first_dim(x: Array, sh: Any) -> Array:
    """(A·B, …) -> (A, B, …), where the shape `sh`, which may be a tensor, starts with A and B."""
    return ops_for(x).reshape(x, [sh[0], sh[1], *_later_axes(x, 1)])


def add_pos_bias(x: Array, params: Arrays | None = None, name: str = "pos_bias") -> Array:
    """x + a learned bias of one row's shape, which starts as zeros. Without `params`, it comes from `tf.get_variable`.

    A first call on a NumPy array, as in `init_params`, adds it to `params`.
    """
    if params is None:
        tf = tensorflow()
        with tf.variable_scope(None, name):
            return x + tf.get_variable(name, _later_axes(x, 1), initializer=tf.zeros_initializer())
    if isinstance(x, np.ndarray):
        params.setdefault(name, np.zeros(x.shape[1:], np.float32))
    return x + params[name]
