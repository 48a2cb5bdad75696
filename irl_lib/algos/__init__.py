"""Learners, and the adversarial trainer that gives them a reward."""

from irl_lib.algos.adversarial import AdversarialTrainer
from irl_lib.algos.methods import GAIL, OptionGAN
from irl_lib.algos.option_critic import OptionCritic
from irl_lib.algos.ppo import PPO
from irl_lib.algos.trpo import TRPO

__all__ = ["GAIL", "PPO", "TRPO", "AdversarialTrainer", "OptionCritic", "OptionGAN"]
