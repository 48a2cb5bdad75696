"""Gaussian policies whose samples pass through tanh, so that they keep within the bounds (Haarnoja et al. 2018)."""

from __future__ import annotations

import math

import numpy as np

from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.deterministic import UnitRange
from irl_lib.policies.distributions import LOGSTD, MU, DiagonalGaussian
from irl_lib.policies.gated import GatedMLPPolicy
from irl_lib.policies.mlp import MLPPolicy
from irl_lib.settings import positive

#: The mean and log σ of the Gaussian before tanh.
RAW_MU, RAW_LOGSTD = "action_dist_raw_mu", "action_dist_raw_logstd"
_LOGSTD_RANGE = -10.0, 2.0
# tanh never reaches 1, but recorded actions do.
_NEARLY_ONE = 1 - 1e-6


def before_tanh(dist: Arrays) -> Arrays:
    """The Gaussian that a `SquashedGaussian` draws from, under the names of a `DiagonalGaussian`."""
    return {MU: dist[RAW_MU], LOGSTD: dist[RAW_LOGSTD]}


def log_tanh_slope(ops: Ops, raw: Array) -> Array:
    """log(1 − tanh² u) = 2(log 2 − u − softplus(−2u)), which stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - raw - ops.softplus(-2 * raw))


class SquashedGaussian(UnitRange, DiagonalGaussian):
    """a = tanh u, scaled to the bounds of a Box, for a Gaussian u. `action_dist_mu` is the action without noise."""

    def __init__(self, space: Space) -> None:
        UnitRange.__init__(self, space)
        DiagonalGaussian.__init__(self, space)

    def sample(self, dist: Arrays, noise: np.ndarray) -> np.ndarray:
        return self.from_unit(np.tanh(super().sample(before_tanh(dist), noise)))

    def log_prob(self, ops: Ops, dist: Arrays, actions: Array) -> Array:
        """log N(u) − Σ log(radius·(1 − tanh² u)), at the u that gives each action: (N,)."""
        unit = ops.clip(self.to_unit(actions), -_NEARLY_ONE, _NEARLY_ONE)
        raw = 0.5 * (ops.log(1 + unit) - ops.log(1 - unit))
        stretch = ops.sum(log_tanh_slope(ops, raw) + np.log(self.unit), -1)
        return super().log_prob(ops, before_tanh(dist), raw) - stretch

    def entropy(self, ops: Ops, dist: Arrays) -> Array:
        """(N,). It has no closed form, so the mean of log(1 − tanh² u) is taken by Gauss-Hermite quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(7)
        std = ops.exp(dist[RAW_LOGSTD])
        terms = zip(points.tolist(), (weights / weights.sum()).tolist())
        slope = sum(weight * log_tanh_slope(ops, dist[RAW_MU] + point * std) for point, weight in terms)
        return super().entropy(ops, before_tanh(dist)) + ops.sum(slope + np.log(self.unit), -1)

    def kl(self, ops: Ops, old: Arrays, new: Arrays) -> Array:
        """That of the two Gaussians, since tanh can be inverted: (N,)."""
        return super().kl(ops, before_tanh(old), before_tanh(new))


class SquashedGaussianMLPPolicy(MLPPolicy):
    """SAC's policy for bounded Box actions: tanh of a Gaussian whose mean and log σ are a network's outputs.

    `forward` returns three (N, size) arrays: `action_dist_raw_mu` and `action_dist_raw_logstd` of the Gaussian, and
    `action_dist_mu`, the action without noise.
    """

    hidden_sizes = (128, 128)
    activation = "relu"
    init_std: float = positive(0.6, doc="The Gaussian's deviation at the start, before tanh.")

    action_kinds = ("Box",)

    @classmethod
    def serves(cls, spaces: Spaces) -> bool:
        return super().serves(spaces) and UnitRange(spaces.action).bounded.all()

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        if not self.serves(spaces):
            raise UsageError(f"{type(self).__name__} needs actions with finite bounds. Use GaussianMLPPolicy.")
        self.distribution = SquashedGaussian(spaces.action)

    def _widths(self) -> list[int]:
        *widths, size = super()._widths()
        return [*widths, 2 * size]

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._distribution_of(ops, self._outputs(ops, params, inputs))

    def _distribution_of(self, ops: Ops, outputs: Array) -> Arrays:
        size = self.distribution.size
        mu, logstd = outputs[..., :size], ops.clip(outputs[..., size:] + math.log(self.init_std), *_LOGSTD_RANGE)
        return {RAW_MU: mu, RAW_LOGSTD: logstd, MU: self.distribution.from_unit(ops.tanh(mu))}

    def set_noise(self, std: float) -> None:
        """Make the Gaussian's deviation `std` in every state. The action without noise stays as it is."""
        size, params = self.distribution.size, dict(self.params)
        for name, value in self.params.items():
            if "/out/" in name and name.startswith(("policy/", "option")):
                params[name] = value.copy()
                params[name][..., size:] = math.log(std / self.init_std) if name.endswith("/bias") else 0
        self.params = params


class GatedSquashedGaussianMLPPolicy(GatedMLPPolicy, SquashedGaussianMLPPolicy):
    """μ = Σ g_k μ_k and log σ = Σ g_k log σ_k, before tanh. `forward` also returns the (N, options) `gate_dist`."""

    def option_dists(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._distribution_of(ops, self._outputs(ops, params, inputs))

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        mixed = super().forward(ops, params, inputs)
        return {**mixed, MU: self.distribution.from_unit(ops.tanh(mixed[RAW_MU]))}
