"""Sharing a discriminator's gate with the policy, as OptionGAN does."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.demos.checking.features import Features
from irl_lib.discriminators.base import Discriminator
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.options import Gate
from irl_lib.policies.gated import GatedMLPPolicy

_KL_ROWS = 1000
_HALVINGS = 8


def gate_for_policy(gate: Gate, features: Features, observations: np.ndarray | None = None) -> Gate:
    """A gate on the features as one on whole observations, so that a saved policy needs nothing but its arrays.

    For columns it is the same gate. A function is replaced by its best linear fit on `observations`, or without any
    by a constant.
    """
    if features.whole:
        return gate
    arrays, size = dict(gate.arrays), features.env_spaces.observation.size
    mean, std = np.zeros(size, np.float32), np.ones(size, np.float32)
    # The gate's standardised inputs are taken to be slopes·(standardised observation) + offset.
    slopes, offset = np.zeros((size, len(arrays["mean"]))), np.zeros(len(arrays["mean"]))
    if features.columns is not None:
        mean[features.columns], std[features.columns] = arrays["mean"], arrays["std"]
        slopes[features.columns, range(len(features.columns))] = 1
    elif observations is not None:
        mean, std = observations.mean(axis=0), observations.std(axis=0) + np.float32(1e-6)
        inputs = np.clip((features(observations) - arrays["mean"]) / arrays["std"], -arrays["clip"], arrays["clip"])
        offset = inputs.mean(axis=0)
        slopes = np.linalg.lstsq((observations - mean) / std, inputs - offset, rcond=1e-2)[0]
    if "shown" in arrays:
        hidden = [] if features.columns is None else np.array(features.columns)[arrays["shown"] == 0]
        arrays["shown"] = np.isin(np.arange(size), hidden, invert=True).astype(np.float32)
    first = "gate/0" if "gate/0/kernel" in arrays else "gate/out"
    kernel, bias = arrays[f"{first}/kernel"], arrays[f"{first}/bias"]
    changed = {"mean": mean, "std": std, f"{first}/kernel": slopes @ kernel, f"{first}/bias": bias + offset @ kernel}
    return Gate({**arrays, **{name: value.astype(np.float32) for name, value in changed.items()}}, gate.activation)


def connect_gate(algo: Algorithm, discriminator: Discriminator, features: Features) -> bool:
    """Give the learner's policy the discriminator's gate, and return whether both have one.

    A learner that was given no policy, and has not trained yet, gets a gated one.
    """
    gate = discriminator.get_external_parameters()
    if gate is None:
        return False
    gate = gate_for_policy(gate, features)
    usual = algo.default_policy(algo.spaces, gated=True)
    if algo.has_default_policy and not algo.iteration and "num_options" in usual.declared_settings():
        algo.use_policy(algo.make_part("policy", usual, num_options=gate.num_options))
    if not algo.policy.gated:
        algo.logger.log(f"{type(algo.policy).__name__} has no gate, so the options are in the reward only.")
        return False
    # A gate that the policy has trained under stays, and moves to the new one within the usual limit.
    own = getattr(algo.policy, "gate", None)
    if not (own and own.fits(gate)):
        algo.set_external_parameters(gate)
    return True


def limited_gate(
    policy: GatedMLPPolicy, target: Gate, observations: np.ndarray, max_kl: float | None
) -> tuple[Gate, dict[str, float]]:
    """The gate `target`, or as much of the way to it as moves the policy by a KL of `max_kl` on these observations.

    Also returns the values to log: that KL, and the share of the way.
    """
    rows = observations[:: -(-len(observations) // _KL_ROWS)]
    current, old = policy.gate, policy.dist_info(rows)
    assert current is not None
    try:
        for share in [*(0.5**tries for tries in range(_HALVINGS)), 0.0]:
            policy.gate = gate = target if share == 1 else current.towards(target, share)
            kl = policy.distribution.kl(NUMPY, old, policy.dist_info(rows)).mean()
            if max_kl is None or kl <= max_kl:
                break
    finally:
        policy.gate = current
    return gate, {"GateKL": kl, "GateStep": share}
