"""Policies and value functions."""

from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.base import Policy
from irl_lib.policies.convolutional import (
    ConvolutionalCategoricalOptionPolicy,
    ConvolutionalGaussianOptionPolicy,
    ConvolutionalPolicy,
    ConvolutionalValueFunction,
    GatedConvolutionalCategoricalPolicy,
    GatedConvolutionalGaussianPolicy,
    build_shared_network,
)
from irl_lib.policies.deterministic import DeterministicMLPPolicy, GatedDeterministicMLPPolicy
from irl_lib.policies.gated import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy
from irl_lib.policies.kfac_value import KfacValueFunction
from irl_lib.policies.mixture import ConvolutionalMixturePolicy, MixturePolicy
from irl_lib.policies.mlp import CategoricalMLPPolicy, GaussianMLPPolicy
from irl_lib.policies.option_critic import CategoricalOptionPolicy, GaussianOptionPolicy
from irl_lib.policies.recurrent import ConvolutionalLSTMPolicy, LSTMPolicy, StackedGaussianMLPPolicy
from irl_lib.policies.squashed import GatedSquashedGaussianMLPPolicy, SquashedGaussianMLPPolicy
from irl_lib.policies.value import LinearVF, MLPConstrainedValueFunction, MLPValueFunction, ValueFunction

__all__ = [
    "ActorCriticPolicy",
    "CategoricalMLPPolicy",
    "CategoricalOptionPolicy",
    "ConvolutionalCategoricalOptionPolicy",
    "ConvolutionalGaussianOptionPolicy",
    "ConvolutionalLSTMPolicy",
    "ConvolutionalMixturePolicy",
    "ConvolutionalPolicy",
    "ConvolutionalValueFunction",
    "DeterministicMLPPolicy",
    "GatedCategoricalMLPPolicy",
    "GatedConvolutionalCategoricalPolicy",
    "GatedConvolutionalGaussianPolicy",
    "GatedDeterministicMLPPolicy",
    "GatedGaussianMLPPolicy",
    "GatedSquashedGaussianMLPPolicy",
    "GaussianMLPPolicy",
    "GaussianOptionPolicy",
    "KfacValueFunction",
    "LSTMPolicy",
    "LinearVF",
    "MLPConstrainedValueFunction",
    "MLPValueFunction",
    "MixturePolicy",
    "Policy",
    "SquashedGaussianMLPPolicy",
    "StackedGaussianMLPPolicy",
    "ValueFunction",
    "build_shared_network",
]
