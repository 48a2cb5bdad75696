"""Actions for demonstrated states, wherever they came from, and the units in which their errors are measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irl_lib.envs.spaces import Space
from irl_lib.nn.ops import Array, Ops

#: A recovered action this near a bound, as a share of its unit, is taken to be at the bound.
_SNAP = 0.05
#: Some environments write "unbounded" as a very large number.
_UNBOUNDED = 1e6


class Labels(NamedTuple):
    """What a policy is cloned from: (N, size) flat observations, (N, entries) actions, and how far to trust them.

    `trust` is None if they are certain. Otherwise it weighs each entry of Box actions, or each row of discrete ones.
    """

    observations: np.ndarray
    actions: np.ndarray
    trust: np.ndarray | None = None


class Units(NamedTuple):
    """For each entry of a Box action, the middle and half the width of the range that matters."""

    centre: np.ndarray
    radius: np.ndarray

    @classmethod
    def of(cls, space: Space) -> Units:
        """The space's own range, or ±1 where it has none."""
        bounded = (space.high > space.low) & (space.high < _UNBOUNDED) & (space.low > -_UNBOUNDED)
        low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
        return cls(((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32))

    def fitted_to(self, actions: np.ndarray, slack: float = 20.0) -> Units:
        """These units, but the range of the (N, entries) actions where that is `slack` times narrower or wider."""
        low, high = np.quantile(np.asarray(actions, float), [0.001, 0.999], axis=0)
        radius = (high - low) / 2
        if not radius.any():
            return self
        # An entry that never moves has no range, so it borrows the widest.
        radius = np.where(radius > 0, radius, np.minimum(radius.max(), self.radius))
        reach = np.maximum(abs(high - self.centre), abs(low - self.centre))
        changed = (radius * slack < self.radius) | (reach > slack * self.radius)
        centre, radius = np.where(changed, (high + low) / 2, self.centre), np.where(changed, radius, self.radius)
        return Units(centre.astype(np.float32), radius.astype(np.float32))


def snapped(actions: np.ndarray, space: Space, units: Units) -> np.ndarray:
    """Estimates of Box actions, with those near or beyond a bound at the bound, since experts often push that hard."""
    near = _SNAP * units.radius
    actions = np.where(actions > space.high - near, space.high, actions)
    return np.where(actions < space.low + near, space.low, actions).astype(np.float32)


def finite_bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """A Box's lowest and highest actions as float32, with a very large number in place of infinity."""
    low, high = (np.clip(bound, -1e30, 1e30).astype(np.float32) for bound in (space.low, space.high))
    return low, high


def miss(ops: Ops, predicted: Array, actions: Array, low: np.ndarray, high: np.ndarray) -> Array:
    """predicted − actions. An action at a bound says only that the mean is at least that far out, as it is clipped."""
    above, below = (ops.minimum(1e6 * ops.relu(room), 1.0) for room in (high - actions, actions - low))
    return ops.relu(predicted - actions) * above - ops.relu(actions - predicted) * below


def huber(ops: Ops, errors: Array, cut: float) -> Array:
    """Half the square up to ±`cut`, and linear beyond, so that a few wrong actions cannot pull far."""
    inner = ops.stop_gradient(ops.clip(errors, -cut, cut))
    return inner * (errors - 0.5 * inner)
