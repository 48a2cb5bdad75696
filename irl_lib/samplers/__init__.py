"""Rollouts."""

from irl_lib.samplers.evaluation import evaluate_policy
from irl_lib.samplers.exploration import ExplorationStrategy
from irl_lib.samplers.random_agent import random_agent_ob_mean_std

__all__ = ["ExplorationStrategy", "evaluate_policy", "random_agent_ob_mean_std"]
