"""Learners, and the trainers that give them a reward."""

from irl_lib.algos.a3c import A3C
from irl_lib.algos.acktr import ACKTR
from irl_lib.algos.adversarial import AdversarialTrainer
from irl_lib.algos.bc import BC
from irl_lib.algos.curiosity import Curiosity, CuriosityTrainer
from irl_lib.algos.ddpg import DDPG
from irl_lib.algos.estimators import PolicyEstimator, ValueEstimator
from irl_lib.algos.methods import AIRL, GAIL, BayesianGAIL, OptionGAN
from irl_lib.algos.option_critic import OptionCritic
from irl_lib.algos.ppo import PPO
from irl_lib.algos.trpo import TRPO
from irl_lib.workers import mpi

__all__ = [
    "A3C",
    "ACKTR",
    "AIRL",
    "BC",
    "DDPG",
    "GAIL",
    "PPO",
    "TRPO",
    "AdversarialTrainer",
    "BayesianGAIL",
    "Curiosity",
    "CuriosityTrainer",
    "OptionCritic",
    "OptionGAN",
    "PolicyEstimator",
    "ValueEstimator",
]

# Under an MPI launcher only rank 0 gets past this line, so that the rest of a script runs once.
mpi.join()
