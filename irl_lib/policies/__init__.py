"""Policies and value functions."""

from irl_lib.policies.base import Policy
from irl_lib.policies.gated import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy
from irl_lib.policies.mlp import CategoricalMLPPolicy, GaussianMLPPolicy
from irl_lib.policies.value import LinearVF, MLPValueFunction, ValueFunction

__all__ = [
    "CategoricalMLPPolicy",
    "GatedCategoricalMLPPolicy",
    "GatedGaussianMLPPolicy",
    "GaussianMLPPolicy",
    "LinearVF",
    "MLPValueFunction",
    "Policy",
    "ValueFunction",
]
