"""Batches for a policy that may have a memory.

Where a gradient passes through the memory, the batch's rows form windows of consecutive steps, and a part of the batch
must consist of whole windows. In any other batch each row is a window of its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy
from irl_lib.policies.recurrent import MEMORY, NEXT_MEMORY
from irl_lib.samplers.paths import Path, concatenate

# These say how the last window is filled up, so a choice of whole windows has no use for them.
_FILLING = ("windows/rows", "windows/padding")


class Windows:
    """The whole windows of a batch from `make_batch`. The few rows that do not fill a last window are in none.

    Attributes:
        arrays: the batch's arrays that have an entry for each row or, if named `windows/…`, for each window.
        length: the rows in a window.
        count: how many whole windows there are.
    """

    def __init__(self, batch: Arrays) -> None:
        self.arrays = {name: values for name, values in batch.items() if name not in _FILLING}
        self.length: int = batch["windows/carried"].shape[1] if "windows/carried" in batch else 1
        self.count = len(batch["actions"]) // self.length

    def indices(self, chosen: np.ndarray) -> Arrays:
        """For (…, K) window numbers, what to take of each array: (…, K) windows, or their (…, K·length) rows."""
        rows = (chosen[..., None] * self.length + np.arange(self.length)).reshape(*chosen.shape[:-1], -1)
        return {name: chosen if name.startswith("windows/") else rows for name in self.arrays}

    def take(self, chosen: slice) -> Arrays:
        """A batch of these windows."""
        indices = self.indices(np.arange(self.count)[chosen])
        return {name: values[indices[name]] for name, values in self.arrays.items()}


class States(NamedTuple):
    """N states: flat observations, the policy's (N, memory_size) memory there or None, and the episode's step."""

    observations: np.ndarray
    memory: np.ndarray | None
    timesteps: np.ndarray


def visited_states(policy: Policy, paths: list[Path]) -> States:
    """The state before each step of the paths."""
    memory = concatenate([path["info"] for path in paths], MEMORY) if policy.memory_size else None
    return States(concatenate(paths, "observations"), memory, concatenate(paths, "timesteps"))


def final_states(policy: Policy, paths: list[Path]) -> States:
    """The state after each path's last step."""
    return States(
        np.array([path["next_observations"][-1] for path in paths]),
        np.array([path[NEXT_MEMORY] for path in paths]) if policy.memory_size else None,
        np.array([path["timesteps"][-1] + 1 for path in paths]),
    )


def outputs_at(policy: Policy, observations: np.ndarray, memory: np.ndarray | None) -> Arrays:
    """What a path's `info` would hold at N states. A memory of None is that of an episode's start."""
    if memory is None or not policy.memory_size:
        return policy.dist_info(observations)
    return {**policy.step(observations, memory, None)[1], MEMORY: memory}


def replayed_outputs(policy: Policy, inputs: Arrays) -> Arrays:
    """What the policy now makes of a batch, without the next memory."""
    return {name: values for name, values in policy.evaluate_inputs(inputs).items() if name != NEXT_MEMORY}
