"""Rewards from transitions."""

from irl_lib.discriminators.airl import AIRLDiscriminator
from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor
from irl_lib.discriminators.bayesian import TransitionClassifier, build_classifier
from irl_lib.discriminators.convolutional import ConvolutionalDiscriminator, OptionatedConvolutionalDiscriminator
from irl_lib.discriminators.curiosity import ForwardModel
from irl_lib.discriminators.density import DensityReward
from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.discriminators.optionated import OptionatedMLPDiscriminator
from irl_lib.discriminators.preference import PreferenceReward
from irl_lib.discriminators.ranked import RankedReward
from irl_lib.discriminators.tabular import TabularReward

__all__ = [
    "AIRLDiscriminator",
    "ConvolutionalDiscriminator",
    "DensityReward",
    "Discriminator",
    "ForwardModel",
    "MLPDiscriminator",
    "OptionatedConvolutionalDiscriminator",
    "OptionatedMLPDiscriminator",
    "PreferenceReward",
    "RankedReward",
    "TabularReward",
    "TransitionClassifier",
    "build_classifier",
    "process_samples_with_reward_extractor",
]
