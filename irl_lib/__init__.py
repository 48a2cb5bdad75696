"""Adversarial imitation and inverse reinforcement learning."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irl_lib.algos.checkpoints import load
    from irl_lib.demos import load_expert_rollouts
    from irl_lib.errors import DemonstrationError, UsageError, WorkerError
    from irl_lib.results.learned_reward import LearnedRewardWrapper, load_reward
    from irl_lib.results.pictures import plot
    from irl_lib.runs.folder import load_policy

__version__ = "0.1.0"
__all__ = [
    "DemonstrationError",
    "LearnedRewardWrapper",
    "UsageError",
    "WorkerError",
    "load",
    "load_expert_rollouts",
    "load_policy",
    "load_reward",
    "plot",
]

_HOMES = {
    "LearnedRewardWrapper": "results.learned_reward",
    "load_reward": "results.learned_reward",
    "plot": "results.pictures",
    "load": "algos.checkpoints",
    "load_expert_rollouts": "demos",
    "load_policy": "runs.folder",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `--help` and the workers' start quick.
    if name not in __all__:
        raise AttributeError(f"module 'irl_lib' has no attribute '{name}'")
    return getattr(importlib.import_module(f"irl_lib.{_HOMES.get(name, 'errors')}"), name)
