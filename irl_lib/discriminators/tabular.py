"""A reward that is a table over discrete states."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import Discriminator, absorbed_steps
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays

MOST_STATES = 5000


def state_choices(space: Space) -> list[int] | None:
    """How many values each entry of a discrete observation can take, or None if an entry is not discrete."""
    if not space.parts:
        return space.choices if space.categorical else None
    parts = [state_choices(part) for part in space.parts.values()]
    return [count for part in parts if part for count in part] if all(parts) else None


def state_numbers(rows: np.ndarray, choices: list[int]) -> np.ndarray:
    """The number of the state in each flat row, whose entries are one-hot."""
    entries = np.split(rows, np.cumsum(choices)[:-1], axis=1)
    return np.ravel_multi_index([entry.argmax(axis=1) for entry in entries], choices)


def state_rows(choices: list[int]) -> np.ndarray:
    """The flat row of every state, in the order of their numbers."""
    entries = np.indices(choices).reshape(len(choices), -1)
    return np.hstack([np.eye(count, dtype=np.float32)[entry] for count, entry in zip(choices, entries)])


class TabularReward(Discriminator):
    """One reward for each discrete state, and one for each step after an episode has ended in it."""

    method_name = "mce"
    learns_from_expert = False

    @property
    def needs_next_observations(self) -> bool:
        return True  # only for an ending

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self.choices = state_choices(spaces.observation) or []
        if not self.choices:
            raise UsageError(
                f"A table of rewards needs discrete states, but the observations are {spaces.observation}. "
                "For other states, use airl or density."
            )
        states = np.prod(self.choices, dtype=float)
        if states > MOST_STATES:
            raise UsageError(f"A table of rewards holds at most {MOST_STATES:,} states, not {states:,.0f}.")
        #: (2, states): a step from each state, and a step after an ending in it.
        self.table = np.zeros((2, int(states)))

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        # A state that only ever ends episodes, such as a goal, has no reward but its ending's.
        step, after_ending = self.table[:, state_numbers(observations, self.choices)]
        return np.where(step == 0, after_ending, step)

    def get_learned_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return self.get_reward(observations)

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        if rows.get("next_observations") is None:
            raise UsageError("This reward's ending looks at next_observations, so pass them too.")
        after = self.table[1, state_numbers(rows["next_observations"], self.choices)]
        return absorbed_steps(gamma, self.spaces.max_pathlength) * after

    def get_state(self) -> Arrays:
        return {"table": self.table}

    def set_state(self, state: Arrays) -> None:
        self.table = state["table"]
