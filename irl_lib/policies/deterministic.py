"""Policies without noise, for DDPG and TD3."""

from __future__ import annotations

import numpy as np

from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.distributions import LOGSTD, MU, DiagonalGaussian
from irl_lib.policies.gated import GatedMLPPolicy
from irl_lib.policies.mlp import MLPPolicy

_NOMINAL_STD = 0.2
# Some environments write "unbounded" as the largest float.
_LARGEST_BOUND = 1e6


class UnitRange:
    """Converts the actions of a Box to and from ±1. A column with no finite bounds stays as it is.

    Attributes:
        bounded: for each column, whether it has finite bounds.
        unit: for each column, the distance that counts as 1.
    """

    def __init__(self, space: Space) -> None:
        self.bounded = np.maximum(-space.low, space.high) < _LARGEST_BOUND
        low, high = np.where(self.bounded, space.low, -1), np.where(self.bounded, space.high, 1)
        self._centre, self._radius = ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)
        self.unit = np.where(self._radius > 0, self._radius, np.float32(1))

    def from_unit(self, actions: Array) -> Array:
        """(N, size) actions in ±1 -> actions within the bounds."""
        return actions * self._radius + self._centre

    def to_unit(self, actions: Array) -> Array:
        """The inverse of `from_unit`."""
        return (actions - self._centre) / self.unit


class Deterministic(UnitRange, DiagonalGaussian):
    """One action for each state, within the bounds of a Box.

    To limit a gate's move or to clone, it is measured as a Gaussian of a fixed spread around that action.
    """

    def __init__(self, space: Space) -> None:
        UnitRange.__init__(self, space)
        DiagonalGaussian.__init__(self, space)

    def sample(self, dist: Arrays, noise: np.ndarray) -> np.ndarray:
        return dist[MU]

    def _spread(self, dist: Arrays) -> Arrays:
        return {MU: dist[MU], LOGSTD: np.log(_NOMINAL_STD * self.unit)}

    def log_prob(self, ops: Ops, dist: Arrays, actions: Array) -> Array:
        return super().log_prob(ops, self._spread(dist), actions)

    def entropy(self, ops: Ops, dist: Arrays) -> Array:
        return ops.sum(ops.zeros_like(dist[MU]), -1)

    def kl(self, ops: Ops, old: Arrays, new: Arrays) -> Array:
        return super().kl(ops, self._spread(old), self._spread(new))


class DeterministicMLPPolicy(MLPPolicy):
    """The policy of DDPG and TD3: tanh of a network's output, scaled to the bounds of the actions.

    `forward` returns only the (N, size) actions, as `action_dist_mu`.
    """

    hidden_sizes = (128, 128)
    activation = "relu"

    action_kinds = ("Box",)
    stochastic = False

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        action = spaces.action
        if action.kind != "Box":
            raise UsageError(f"Deterministic policies need Box actions, not {action}. Use SAC, PPO or TRPO.")
        if not UnitRange(action).bounded.all():
            raise UsageError(
                "Deterministic policies need bounded actions. Give the action space finite bounds, or use SAC or PPO."
            )
        super().setup(spaces, rng)
        self.distribution = Deterministic(action)

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._squashed(ops, params, inputs)

    def _squashed(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return {MU: self.distribution.from_unit(ops.tanh(self._outputs(ops, params, inputs)))}


class GatedDeterministicMLPPolicy(GatedMLPPolicy, DeterministicMLPPolicy):
    """a = Σ g_k a_k, the options' actions mixed by the gate. `forward` also returns the (N, options) `gate_dist`."""

    def option_dists(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._squashed(ops, params, inputs)
