"""A quicker `Policy.step`, for many steps with the same weights."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Optional, Tuple

import numpy as np

from irl_lib.nn.ops import Arrays
from irl_lib.nn.recording import Recording
from irl_lib.policies.base import Policy
from irl_lib.policies.gated import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy
from irl_lib.policies.mlp import CategoricalMLPPolicy, GaussianMLPPolicy

Step = Callable[[np.ndarray, np.ndarray, Optional[np.ndarray]], Tuple[np.ndarray, Arrays, np.ndarray]]

_RECORDABLE = (CategoricalMLPPolicy, GaussianMLPPolicy, GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy)
#: Recording takes about as long as it saves in this many steps.
_STEPS_WORTH_RECORDING = 30


def repeated_step(policy: Policy, steps: int) -> Step:
    """`policy.step` for about so many `steps`, in which neither the policy nor the arguments' shapes change."""
    return _RecordedStep(policy) if steps >= _STEPS_WORTH_RECORDING and _is_recordable(policy) else policy.step


def _is_recordable(policy: Policy) -> bool:
    """A user's own code may count, draw or branch, which a recording would miss."""
    return type(policy) in _RECORDABLE and not any(map(_is_users_code, vars(policy).values()))


def _is_users_code(value: Any) -> bool:
    return inspect.isroutine(value) or type(value).__module__.partition(".")[0] not in ("builtins", "numpy", "irl_lib")


class _RecordedStep:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._recording: Recording | None = None

    def __call__(
        self, observations: np.ndarray, memory: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        inputs = (observations, memory) if noise is None else (observations, memory, noise)
        if self._recording is None:
            self._recording = Recording(self._outputs, *inputs)
        outputs = self._recording(*inputs)
        return outputs.pop("actions"), outputs, memory

    def _outputs(self, observations: Any, memory: Any, noise: Any = None) -> Arrays:
        actions, dist, _ = self._policy.step(observations, memory, noise)
        return {**dist, "actions": actions}
