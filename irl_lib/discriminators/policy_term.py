"""log π(a|s) of the actions that an environment really got."""

from __future__ import annotations

import numpy as np

from irl_lib.envs.spaces import Space
from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.policies.deterministic import UnitRange
from irl_lib.policies.distributions import LOGSTD, MU, Categorical
from irl_lib.policies.squashed import RAW_MU, before_tanh

#: Under tanh no action reaches a bound, so those within this share of the way to it count as being there.
_EDGE = 0.99


def clipped_log_probs(space: Space, dist: Arrays, actions: np.ndarray, as_density: bool = False) -> np.ndarray:
    """(N,) values. A Box action at or beyond a bound has the probability of the whole tail that is clipped to it.

    A density there would differ between the learner's raw actions and the expert's clipped ones, and give them away.
    With `as_density`, that probability is spread over the width of the policy's noise, σ√(2πe). Without, log π is
    higher wherever the policy pushes to a bound, and AIRL's r would learn that as a reward for those states.
    """
    if space.kind != "Box":
        return Categorical(space).log_prob(NUMPY, dist, actions)
    from scipy.special import log_ndtr  # slow to import

    rows = np.clip(np.reshape(actions, (len(actions), -1)), space.low, space.high)
    at_low, at_high, log_slope = rows <= space.low, rows >= space.high, 0.0
    if RAW_MU in dist:
        bounds = UnitRange(space)
        unit = np.clip(bounds.to_unit(rows), -_EDGE, _EDGE)
        at_low, at_high, log_slope = unit <= -_EDGE, unit >= _EDGE, np.log(bounds.unit * (1 - unit * unit))
        rows, dist = np.arctanh(unit), before_tanh(dist)
    z = (rows - dist[MU]) * np.exp(-dist[LOGSTD])
    density = -0.5 * z * z - dist[LOGSTD] - 0.5 * np.log(2 * np.pi) - log_slope
    log_width = dist[LOGSTD] + 0.5 * np.log(2 * np.pi * np.e) if as_density else 0.0
    tails = [log_ndtr(z) - log_width, log_ndtr(-z) - log_width]
    return np.select([at_low, at_high], tails, density).sum(axis=1)
