"""Stein variational gradient descent (Liu and Wang 2016)."""

from __future__ import annotations

import math

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays
from irl_lib.nn.params import gradients
from irl_lib.optim.adam import Loss, MinibatchAdam


def stein_direction(particles: Array, slopes: Array) -> Array:
    """φ_i = (1/n) Σ_j k_ij·[∇J_j + (θ_i − θ_j)/b²], from (n, size) tensors of the θ and the ∇J.

    k_ij = exp(−‖θ_i − θ_j‖²/2b²), and b² is the median of all n² squared distances ÷ (2 log(n + 1)), or 1 if that is 0.
    """
    tf, n = tensorflow(), int(particles.shape[0])
    # Distances from products lose less to rounding once the particles are centred.
    centred = particles - tf.reduce_mean(particles, 0)
    products = tf.matmul(centred, centred, transpose_b=True)
    norms = tf.linalg.diag_part(products)
    squared = tf.maximum(norms[:, None] + norms[None, :] - 2 * products, 0)
    ordered = tf.nn.top_k(tf.reshape(squared, (-1,)), n * n // 2 + 1).values
    median = (ordered[(n * n - 1) // 2] + ordered[n * n // 2]) / 2
    bandwidth = tf.where(median > 0, median / (2 * math.log(n + 1)), 1.0)
    kernel = tf.exp(-squared / (2 * bandwidth))
    repulsion = (centred * tf.reduce_sum(kernel, 1)[:, None] - kernel @ centred) / bandwidth
    return (kernel @ slopes + repulsion) / n


class SVGD(MinibatchAdam):
    """Moves particles towards a sample from the density exp J, by Adam's ascent along `stein_direction`.

    The first axis of every parameter runs over the n particles, and `log_density(params, batch)` gives their (n,)
    values of J and the statistics. Without `interact`, each particle ascends its own J. `Loss` is the mean of −J.
    """

    def __init__(self, log_density: Loss, interact: bool = True, compile: bool = True, xla: bool = False) -> None:
        super().__init__(self.loss, compile, xla)
        self._log_density = log_density
        self._interact = interact

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """A stand-in whose gradient is minus the direction of ascent."""
        tf = tensorflow()
        values, stats = self._log_density(params, batch)
        for name, value in params.items():
            if value.shape.as_list()[:1] != values.shape.as_list():
                raise UsageError(f"'{name}' needs a first axis that runs over the {values.shape[0]} particles.")
        particles = by_particle(params)
        # No particle's J depends on another, so the gradient of the sum holds each one's own.
        direction = by_particle(gradients(tf.reduce_sum(values), params))
        if self._interact:
            direction = stein_direction(particles, direction)
        slope = tf.reduce_sum(tf.stop_gradient(direction) * (particles - tf.stop_gradient(particles)))
        return -slope - tf.stop_gradient(tf.reduce_mean(values)), stats


def by_particle(params: Arrays) -> Array:
    """Tensors of shape (n, …) as one of shape (n, size), in the order of their sorted names."""
    tf = tensorflow()
    return tf.concat([tf.reshape(params[name], (int(params[name].shape[0]), -1)) for name in sorted(params)], 1)
