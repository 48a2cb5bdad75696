"""Learners, and the trainers that give them a reward."""

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.learner import Learner
from irl_lib.algos.imitation.adversarial import AdversarialTrainer
from irl_lib.algos.imitation.bc import BC
from irl_lib.algos.imitation.bco import BCO
from irl_lib.algos.imitation.curiosity import Curiosity, CuriosityTrainer
from irl_lib.algos.imitation.dagger import DAgger
from irl_lib.algos.imitation.density import Density
from irl_lib.algos.imitation.imitate import HeadStartOptionGAN
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.iq_learn import IQLearn
from irl_lib.algos.imitation.mce import MCEIRL
from irl_lib.algos.imitation.methods import AIRL, GAIL, BayesianGAIL, Method, OptionGAN
from irl_lib.algos.imitation.sqil import SQIL
from irl_lib.algos.pretraining.cloning import Cloner
from irl_lib.algos.rewards.fixed_reward import FixedReward
from irl_lib.algos.rewards.preferences import Preferences
from irl_lib.algos.rl.a3c import A3C
from irl_lib.algos.rl.acktr import ACKTR
from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.algos.rl.estimators import PolicyEstimator, ValueEstimator
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.algos.rl.on_policy import OnPolicyAlgorithm
from irl_lib.algos.rl.option_critic import OptionCritic
from irl_lib.algos.rl.ppo import PPO
from irl_lib.algos.rl.sac import SAC
from irl_lib.algos.rl.td3 import TD3
from irl_lib.algos.rl.trpo import TRPO

__all__ = [
    "A3C",
    "ACKTR",
    "AIRL",
    "BC",
    "BCO",
    "DDPG",
    "GAIL",
    "MCEIRL",
    "PPO",
    "SAC",
    "SQIL",
    "TD3",
    "TRPO",
    "AdversarialTrainer",
    "BayesianGAIL",
    "Cloner",
    "Curiosity",
    "CuriosityTrainer",
    "DAgger",
    "Density",
    "FixedReward",
    "HeadStartOptionGAN",
    "IQLearn",
    "Imitator",
    "Learner",
    "Method",
    "OffPolicyAlgorithm",
    "OnPolicyAlgorithm",
    "OptionCritic",
    "OptionGAN",
    "PolicyEstimator",
    "Preferences",
    "ValueEstimator",
]

#: The library's own learners and imitation methods, by the names that `--algo` and `--method` take.
ALGOS = {each.name: each for each in Algorithm.family() if vars(each).get("name")}
METHODS = {each.name: each for each in Imitator.family() if vars(each).get("name") and each is not Method}
