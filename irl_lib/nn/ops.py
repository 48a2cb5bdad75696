"""The small namespace of operations that a network is written in, for NumPy and for TensorFlow.

Arithmetic, `@` and slicing work on both as they are.
"""

from __future__ import annotations

import functools
from typing import Any, Dict, Sequence

import numpy as np

from irl_lib.nn.backend import tensorflow

Array = Any  # a NumPy array or a TensorFlow tensor
Arrays = Dict[str, Array]

ACTIVATIONS = ("tanh", "relu", "elu", "sigmoid", "softplus")
# The windows of a convolution take several times the memory of the images, so only this many are done at once.
_CONVOLUTION_ROWS = 1024
# From eight values on, NumPy adds in another order.
_SHORT_AXIS, _MANY_ROWS = 7, 500


def _is_short(x: Array, axis: int | None) -> bool:
    """Whether this axis, like that of the options, is so short that going by its slices beats NumPy's loop per row."""
    is_batch = isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.ndim > 1 and len(x) >= _MANY_ROWS
    return is_batch and axis is not None and 1 < x.shape[axis] <= _SHORT_AXIS


def _max(x: Array, axis: int) -> Array:
    return functools.reduce(np.maximum, np.moveaxis(x, axis, 0)) if _is_short(x, axis) else x.max(axis=axis)


class Ops:
    """The operations on NumPy arrays."""

    tanh: Any = np.tanh
    exp: Any = np.exp
    log: Any = np.log
    sqrt: Any = np.sqrt
    maximum: Any = np.maximum
    minimum: Any = np.minimum

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def elu(self, x: Array) -> Array:
        return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))

    def softplus(self, x: Array) -> Array:
        return np.logaddexp(x, 0)

    def sigmoid(self, x: Array) -> Array:
        return np.exp(-np.logaddexp(-x, 0))

    def softmax(self, x: Array) -> Array:
        weights = np.exp(x - _max(x, -1)[..., None])
        return weights / self.sum(weights, -1)[..., None]

    def log_softmax(self, x: Array) -> Array:
        shifted = x - _max(x, -1)[..., None]
        return shifted - np.log(self.sum(np.exp(shifted), -1)[..., None])

    def sum(self, x: Array, axis: int | None = None) -> Array:
        return functools.reduce(np.add, np.moveaxis(x, axis or 0, 0)) if _is_short(x, axis) else x.sum(axis=axis)

    def mean(self, x: Array, axis: int | None = None) -> Array:
        return x.mean(axis=axis)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return self.minimum(self.maximum(x, low), high)

    def concat(self, parts: Sequence[Array], axis: int = -1) -> Array:
        return np.concatenate(parts, axis=axis)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)

    def zeros_like(self, x: Array) -> Array:
        return np.zeros(x.shape, x.dtype)

    def one_hot(self, index: Array, depth: int) -> Array:
        return (index[..., None] == np.arange(depth)).astype(np.float32)

    def stop_gradient(self, x: Array) -> Array:
        return x

    def conv2d(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        """(N, H, W, C) images and an (h, w, C, F) kernel -> (N, ⌈H/stride⌉, ⌈W/stride⌉, F).

        The padding is TensorFlow's SAME: zeros on both sides, and the odd one at the end.
        """
        if len(x) > _CONVOLUTION_ROWS:
            parts = np.split(x, range(_CONVOLUTION_ROWS, len(x), _CONVOLUTION_ROWS))
            return np.concatenate([self.conv2d(part, kernel, stride) for part in parts])
        (rows, height, width, channels), window = x.shape, kernel.shape[:2]
        places = [-(-length // stride) for length in (height, width)]
        extra = [max((n - 1) * stride + size - length, 0) for n, size, length in zip(places, window, (height, width))]
        padded = np.zeros((rows, height + extra[0], width + extra[1], channels), x.dtype)
        padded[:, extra[0] // 2 :, extra[1] // 2 :][:, :height, :width] = x
        image, down, across, channel = padded.strides
        strides = image, down * stride, across * stride, down, across, channel
        patches = np.lib.stride_tricks.as_strided(padded, (rows, *places, *window, channels), strides)
        return np.tensordot(patches, kernel, 3)


class TensorFlowOps(Ops):
    """The same operations on tensors. Making one imports TensorFlow."""

    def __init__(self) -> None:
        tf = tensorflow()
        vars(self).update(
            tanh=tf.tanh,
            exp=tf.exp,
            log=tf.log,
            sqrt=tf.sqrt,
            maximum=tf.maximum,
            minimum=tf.minimum,
            relu=tf.nn.relu,
            elu=tf.nn.elu,
            softplus=tf.nn.softplus,
            sigmoid=tf.sigmoid,
            softmax=tf.nn.softmax,
            log_softmax=tf.nn.log_softmax,
            sum=tf.reduce_sum,
            mean=tf.reduce_mean,
            concat=lambda parts, axis=-1: tf.concat(list(parts), axis),
            reshape=tf.reshape,
            zeros_like=tf.zeros_like,
            one_hot=lambda index, depth: tf.one_hot(tf.cast(index, tf.int32), depth),
            stop_gradient=tf.stop_gradient,
            conv2d=lambda x, kernel, stride=1: tf.nn.conv2d(x, kernel, [1, stride, stride, 1], "SAME"),
        )


NUMPY = Ops()


def ops_for(x: Array) -> Ops:
    """The operations that suit x: NumPy's for an array or a number, else TensorFlow's."""
    return NUMPY if isinstance(x, (np.ndarray, np.generic, float, int)) else TensorFlowOps()
