"""What the stages share in fitting a network: the descent, and a policy's options and noise."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterable, Tuple

import numpy as np

from irl_lib.algos.pretraining.labels import Units
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU

_RATE_SHARES = 1, 1, 1, 1, 0.7, 0.4, 0.15, 0.03
#: With this many updates in each call, compiling by XLA repays its time.
UPDATES_FOR_XLA = 500
#: Turns (updates, batch size) row numbers into pieces of new data, each with its own such numbers.
Augment = Callable[[np.ndarray], Iterable[Tuple[Arrays, np.ndarray]]]


def can_clone(policy: Policy) -> bool:
    """Whether the policy maps a single observation to one mean or one set of logits."""
    if policy.memory_size:
        return False
    dist = policy.dist_info(np.zeros((1, policy.spaces.observation.size), policy.row_dtype))
    return any(dist[name].shape == (1, policy.distribution.size) for name in (MU, LOGITS) if name in dist)


def descend(
    adam: MinibatchAdam, params: Arrays, data: Arrays | Augment, rows: np.ndarray, rate: float, constants: Any = None
) -> tuple[Arrays, float]:
    """An update for each of the (updates, batch size) `rows`, at a falling rate. Returns the weights and the last loss.

    Adam starts afresh, so a checkpoint needs only the weights.
    """
    adam.moments = {}
    for share, part in zip(_RATE_SHARES, np.split(rows[len(rows) % len(_RATE_SHARES) :], len(_RATE_SHARES))):
        for arrays, indices in data(part) if callable(data) else [(data, part)]:
            params, stats = adam.run(params, arrays, indices, share * rate, constants)
    return params, float(stats["Loss"])


def group_lasso(ops: Ops, params: Arrays) -> Array:
    """The sum of the norms of each input's weights and of each later kernel, which drops the inputs of least use."""
    kernels = {name: value for name, value in params.items() if name.endswith("kernel")}
    groups = [ops.sum(value**2, 1 if name.endswith("/0/kernel") else None) for name, value in kernels.items()]
    return sum(ops.sum(ops.sqrt(group + 1e-8)) for group in groups)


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
