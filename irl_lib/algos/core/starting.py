"""Starting from the policy of an earlier run."""

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np

from irl_lib.algos.core.model import Model
from irl_lib.errors import UsageError
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.policies.base import Policy
from irl_lib.runs.folder import load_policy


def starting_policy(init: Any) -> Policy:
    """A copy of the policy that `init` names, with its filter and its gate: a run's folder, a model or a policy."""
    if isinstance(init, (str, os.PathLike)):
        return load_policy(init)
    policy = getattr(init, "policy", None) if isinstance(init, Model) else init
    if not (isinstance(policy, Policy) and hasattr(policy, "spaces")):
        raise UsageError(f"init takes a run's folder, a model or a trained policy, not {init!r}.")
    return copy.deepcopy(policy)


def with_options(policy: Policy, gated_class: Any, options: int) -> Policy:
    """A policy of `gated_class` whose options all act as `policy` does. One with no such form is returned as it is."""
    same_layers = issubclass(gated_class, type(policy)) and gated_class.sees_images == policy.sees_images
    if policy.gated or not (gated_class.gated and same_layers):
        return policy
    gated = gated_class(**policy.get_settings(), num_options=options)
    gated.setup(policy.spaces, np.random.default_rng(0))
    plain = under_prefix("policy", policy.params)
    for name in gated.params:
        owner, _, layer = name.partition("/")
        if owner != "gate":
            gated.params[name] = plain[layer]
    others = {name: value for name, value in policy.get_state().items() if not name.startswith("params/")}
    gated.set_state({**gated.get_state(), **others, **with_prefix("params", gated.params)})
    return gated
