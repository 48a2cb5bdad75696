"""Keeping an off-policy learner near a cloned policy until its critic can be trusted."""

from __future__ import annotations

import copy

import numpy as np

from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.base import Policy


class ClonePull:
    """First holds the policy still, and then pulls its actions towards the clone's with a weight that fades to 0.

    A new critic knows nothing of actions that were not tried, and a few updates up its slope would undo the clone.
    The pull is measured against the size of the policy's own loss, as in TD3+BC (Fujimoto and Gu 2021).
    """

    checkpointed = ("state", "release", "fade", "weight")

    def __init__(self) -> None:
        #: The clone's `get_state`, or nothing if the run did not start from one.
        self.state: Arrays = {}
        #: The update at which the policy starts to move, and the updates after that in which the pull fades.
        self.release, self.fade = 0.0, 0.0
        self.weight = 0.0
        self._clone: Policy | None = None

    def start(self, clone: Policy, release: float, fade: float, weight: float) -> None:
        """Keep `clone` as it is now."""
        self.state, self._clone = copy.deepcopy(clone.get_state()), None
        self.release, self.fade, self.weight = release, fade, weight

    def weight_at(self, updates: int) -> float:
        """The pull's weight after that many updates."""
        return self.weight * float(np.clip(1 - (updates - self.release) / max(self.fade, 1), 0, 1)) ** 2

    def clone(self, like: Policy) -> Policy:
        """The clone, as a policy of the same class as `like`."""
        if self._clone is None:
            self._clone = copy.deepcopy(like)
            self._clone.set_state(self.state)
        return self._clone


def pull_loss(ops: Ops, actions: Array, wanted: Array, weights: Array, discrete: bool) -> Array:
    """The weighted mean distance of (N, size) actions from the `wanted` ones, both as `CriticActions` gives them.

    It is the KL divergence of probabilities, or the mean squared difference of Box actions.
    """
    if discrete:
        return ops.mean(weights * ops.sum(wanted * (ops.log(wanted + 1e-8) - ops.log(actions + 1e-8)), 1))
    return ops.mean(weights * ops.mean((actions - wanted) ** 2, 1))
