"""Rewards from transitions."""

from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor
from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.discriminators.optionated import OptionatedMLPDiscriminator

__all__ = ["Discriminator", "MLPDiscriminator", "OptionatedMLPDiscriminator", "process_samples_with_reward_extractor"]
