"""Action distributions. A `dist` is a dict of (N, …) arrays, named as in a path's `info`."""

from __future__ import annotations

import math

import numpy as np

from irl_lib.envs.spaces import Space
from irl_lib.nn.ops import Array, Arrays, Ops

MU, LOGSTD, LOGITS = "action_dist_mu", "action_dist_logstd", "action_dist_logits"
_LOG_2PI = math.log(2 * math.pi)


class DiagonalGaussian:
    """Box actions, as (N, size) rows."""

    def __init__(self, space: Space) -> None:
        self.size = space.size

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """The randomness that `sample` needs, which a sampler draws ahead."""
        return rng.standard_normal((rows, self.size), np.float32)

    def sample(self, dist: Arrays, noise: np.ndarray) -> np.ndarray:
        return dist[MU] + np.exp(dist[LOGSTD]) * noise

    def mode(self, dist: Arrays) -> np.ndarray:
        return dist[MU]

    def log_prob(self, ops: Ops, dist: Arrays, actions: Array) -> Array:
        """−Σ [½((a − μ)/σ)² + log σ + ½ log 2π]: (N,)."""
        z = (actions - dist[MU]) * ops.exp(-dist[LOGSTD])
        return -ops.sum(0.5 * z * z + dist[LOGSTD] + 0.5 * _LOG_2PI, -1)

    def entropy(self, ops: Ops, dist: Arrays) -> Array:
        """Σ [log σ + ½ log 2πe]: (N,)."""
        return ops.sum(dist[LOGSTD] + 0.5 * (_LOG_2PI + 1), -1)

    def kl(self, ops: Ops, old: Arrays, new: Arrays) -> Array:
        """KL(old‖new) = Σ [log σ′/σ + (σ² + (μ − μ′)²)/2σ′² − ½]: (N,)."""
        log_ratio = old[LOGSTD] - new[LOGSTD]
        z = (old[MU] - new[MU]) * ops.exp(-new[LOGSTD])
        return ops.sum(0.5 * (ops.exp(2 * log_ratio) - 1 + z * z) - log_ratio, -1)


class Categorical:
    """Discrete, MultiDiscrete and MultiBinary actions: one independent choice per entry.

    The entries' logits lie side by side. Actions are the space's own values: (N,) for Discrete, else (N, entries).
    """

    def __init__(self, space: Space) -> None:
        ends = np.cumsum(space.choices).tolist()
        self.size: int = ends[-1]
        self._entries = [slice(start, end) for start, end in zip([0, *ends], ends)]
        self._first = space.low.astype(np.int32)
        self._scalar = space.kind == "Discrete"

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """Gumbel noise: the largest of logits plus noise is a sample."""
        return rng.gumbel(size=(rows, self.size)).astype(np.float32)

    def sample(self, dist: Arrays, noise: np.ndarray) -> np.ndarray:
        return self.mode({LOGITS: dist[LOGITS] + noise})

    def mode(self, dist: Arrays) -> np.ndarray:
        if self._scalar:
            return dist[LOGITS].argmax(axis=1) + self._first[0]
        return np.stack([dist[LOGITS][:, entry].argmax(axis=1) for entry in self._entries], axis=1) + self._first

    def _log_probs(self, ops: Ops, dist: Arrays) -> Array:
        return ops.concat([ops.log_softmax(dist[LOGITS][:, entry]) for entry in self._entries])

    def log_prob(self, ops: Ops, dist: Arrays, actions: Array) -> Array:
        """Σ over entries of log p(a): (N,)."""
        index = ops.reshape(actions, (-1, len(self._entries))) - self._first
        taken = [ops.one_hot(index[:, i], entry.stop - entry.start) for i, entry in enumerate(self._entries)]
        return ops.sum(self._log_probs(ops, dist) * ops.concat(taken), -1)

    def entropy(self, ops: Ops, dist: Arrays) -> Array:
        """−Σ p log p: (N,)."""
        log_probs = self._log_probs(ops, dist)
        return -ops.sum(ops.exp(log_probs) * log_probs, -1)

    def kl(self, ops: Ops, old: Arrays, new: Arrays) -> Array:
        """KL(old‖new) = Σ p log(p/p′): (N,)."""
        log_old = self._log_probs(ops, old)
        return ops.sum(ops.exp(log_old) * (log_old - self._log_probs(ops, new)), -1)
