"""The base of the rewards that are fitted to data at hand, and have no adversary."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.spaces import as_rows
from irl_lib.errors import UsageError
from irl_lib.settings import choice


class FittedReward(Discriminator):
    """A function of the `features` of a transition."""

    inputs: str = choice(
        "state", "state_next", "state_action", "state_action_next", doc="What the reward sees of a transition."
    )

    learns_from_expert = False

    @property
    def needs_actions(self) -> bool:
        return "action" in self.inputs

    @property
    def needs_next_observations(self) -> bool:
        return "next" in self.inputs

    @property
    def size(self) -> int:
        """The number of `features`."""
        observation, action, _ = self.spaces
        return observation.size * (1 + self.needs_next_observations) + action.size * self.needs_actions

    def features(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The state, and as `inputs` says the action and the change of state: (N, size)."""
        observations = as_rows(observations)
        parts = [observations]
        if self.needs_actions:
            parts.append(self.spaces.action.flatten(self.spaces.action.clip(actions)))
        if self.needs_next_observations:
            parts.append(next_observations - observations)  # standardised alone, the change is as plain as the state
        return np.hstack(parts)

    def step(self, observations: np.ndarray, labels: np.ndarray, **rows: Any) -> dict[str, Any]:
        raise UsageError(f"A {type(self).__name__} is no adversary. Once it is fitted, train on it with FixedReward.")
