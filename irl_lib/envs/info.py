"""Reading rewards, successes and other numbers out of what an environment returns."""

from __future__ import annotations

import math
import reprlib
from typing import Any, Mapping

import numpy as np

from irl_lib.errors import UsageError

SUCCESS_KEYS = ("success", "is_success")
#: Where `LearnedRewardWrapper` puts the reward that it replaces.
TRUE_REWARD = "true_reward"


def as_number(value: Any) -> float:
    """A number, a truth value or an array of one of them as a float. Anything else is NaN."""
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError):
        return math.nan


def as_reward(reward: Any) -> float:
    """One step's reward as a float. A list or an array may hold it."""
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise UsageError(
            f"The environment's reward must be one number, not {reprlib.repr(reward)}. If it has none, return 0.0."
        ) from None


def success_so_far(before: bool | None, info: Mapping[str, Any]) -> bool | None:
    """Whether an episode counts as a success after a step with this `info`. None if it has not said.

    Each key keeps its usual meaning: `is_success` describes the present state, so its last value counts,
    and `success` counts if it was ever true.
    """
    now, ever = as_number(info.get("is_success")), as_number(info.get("success"))
    if not math.isnan(now):
        return bool(now)
    return before if math.isnan(ever) else bool(before or ever)
