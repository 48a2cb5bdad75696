"""Adversarial imitation and inverse reinforcement learning."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irl_lib.algos.core.model import load
    from irl_lib.algos.imitation.imitate import imitate
    from irl_lib.algos.rewards.ranking import fit_reward
    from irl_lib.demos import load_expert_rollouts
    from irl_lib.errors import DemonstrationError, UsageError, WorkerError
    from irl_lib.runs.export import export
    from irl_lib.runs.folder import load_policy
    from irl_lib.runs.learned_reward import LearnedRewardWrapper, load_reward
    from irl_lib.runs.pictures import plot

__version__ = "0.2.0"
__all__ = [
    "DemonstrationError",
    "LearnedRewardWrapper",
    "UsageError",
    "WorkerError",
    "export",
    "fit_reward",
    "imitate",
    "load",
    "load_expert_rollouts",
    "load_policy",
    "load_reward",
    "plot",
]

_HOMES = {
    "fit_reward": "algos.rewards.ranking",
    "LearnedRewardWrapper": "runs.learned_reward",
    "load_reward": "runs.learned_reward",
    "export": "runs.export",
    "plot": "runs.pictures",
    "imitate": "algos.imitation.imitate",
    "load": "algos.core.model",
    "load_expert_rollouts": "demos",
    "load_policy": "runs.folder",
}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `--help` and the workers' start quick.
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"irl_lib.{_HOMES.get(name, 'errors')}"), name)
