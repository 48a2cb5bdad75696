"""Rollouts."""

from irl_lib.envs.predictor import Predictor
from irl_lib.samplers.evaluation import evaluate_policy
from irl_lib.samplers.exploration import ExplorationStrategy
from irl_lib.samplers.random_agent import random_agent_ob_mean_std
from irl_lib.samplers.sampler import Sampler

__all__ = ["ExplorationStrategy", "Predictor", "Sampler", "evaluate_policy", "random_agent_ob_mean_std"]
