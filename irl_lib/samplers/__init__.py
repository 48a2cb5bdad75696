"""Rollouts."""

from irl_lib.samplers.evaluation import evaluate_policy

__all__ = ["evaluate_policy"]
