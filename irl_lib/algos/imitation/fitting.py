"""What every kind of cloning does to a policy: its descent, its options and its noise."""

from __future__ import annotations

import re
from typing import Callable, Iterable, Tuple

import numpy as np

from irl_lib.algos.imitation.labels import Units
from irl_lib.nn.ops import Arrays
from irl_lib.optim.adam import Loss, MinibatchAdam
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU

_RATE_SHARES = 1, 1, 1, 1, 0.7, 0.4, 0.15, 0.03
_UPDATES_BEFORE_XLA = 4000
#: Turns (updates, batch size) row numbers into pieces of new data, each with its own such numbers.
Augment = Callable[[np.ndarray], Iterable[Tuple[Arrays, np.ndarray]]]


def can_clone(policy: Policy) -> bool:
    """Whether the policy maps a single observation to one mean or one set of logits."""
    if policy.memory_size:
        return False
    dist = policy.dist_info(np.zeros((1, policy.spaces.observation.size), policy.row_dtype))
    return any(dist[name].shape == (1, policy.distribution.size) for name in (MU, LOGITS) if name in dist)


class Descent:
    """Adam on `loss(params, batch)` at a falling rate. After enough updates to repay compiling, it uses XLA.

    `at_once` is for a loss so dear that the first call repays it.
    """

    checkpointed = ("moments", "_updates")

    def __init__(self, loss: Loss, xla: bool = True, at_once: bool = False) -> None:
        self._at_once = at_once
        self._plain = MinibatchAdam(loss)
        self._compiled = MinibatchAdam(loss, xla=True) if xla else self._plain
        self.moments: Arrays = {}
        self._updates = 0

    def run(
        self, params: Arrays, data: Arrays | Augment, rows: np.ndarray, rate: float, constants: Arrays | None = None
    ) -> tuple[Arrays, float]:
        """Take an update for each of the (updates, batch size) `rows`. Returns the weights, and the final loss.

        Every batch also holds the `constants`.
        """
        adam = self._compiled if self._at_once or self._updates >= _UPDATES_BEFORE_XLA else self._plain
        adam.moments = self.moments
        for share, part in zip(_RATE_SHARES, np.split(rows[len(rows) % len(_RATE_SHARES) :], len(_RATE_SHARES))):
            for arrays, indices in data(part) if callable(data) else [(data, part)]:
                params, stats = adam.run(params, arrays, indices, share * rate, constants)
        self.moments, self._updates = adam.moments, self._updates + len(rows)
        return params, float(stats["Loss"])

    def close(self) -> None:
        """Free the graphs."""
        self._plain.close()
        self._compiled.close()


def tie_options(policy: Policy, params: Arrays) -> Arrays:
    """Under a discriminator's gate every option is the first, so that no later gate can change the policy."""
    if getattr(policy, "gate", None) is None:
        return params
    return {name: params[re.sub(r"^option\d+/", "option0/", name)] for name in params}


def with_noise(policy: Policy, observations: np.ndarray, share: float) -> Arrays:
    """The policy's weights, with its Gaussian noise set to a share of the range of its actions at these states."""
    dist = policy.dist_info(observations)
    if LOGSTD not in dist:
        return policy.params
    space = policy.spaces.action
    deviation = share * Units.of(space).fitted_to(np.clip(dist[MU], space.low, space.high)).radius
    shift = (np.log(deviation) - dist[LOGSTD].mean(axis=0)).astype(np.float32)
    return {name: value + shift if name.endswith("/logstd") else value for name, value in policy.params.items()}
