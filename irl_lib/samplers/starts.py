"""Starting episodes in demonstrated states: the reference state initialisation of DeepMimic (Peng et al. 2018)."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import StateSetter, find_state_setter
from irl_lib.envs.source import EnvSource
from irl_lib.samplers.random_agent import random_actions

#: Random steps that show whether the simulator's state can be set.
_TRIAL_STEPS = 48


class DemoStarts(NamedTuple):
    """A `share` of episodes starts in one of the (N, size) flat observations `states`. It can be sent to a worker."""

    setter: StateSetter
    states: np.ndarray
    share: float

    def move(self, env: Env, showing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Perhaps move `env`, which has just been reset to `showing`. Returns the episode's first observation."""
        if rng.random() >= self.share:
            return showing
        row = self.states[rng.integers(len(self.states))]
        self.setter.put(env, self.setter.aim(env, row, showing))
        # A column that does not follow the simulator's state, such as a wrapper's goal, stays as the reset drew it.
        first, moved = showing.copy(), np.r_[self.setter.columns, self.setter.derived]
        first[moved] = row[moved]
        return first


def state_setter_for(source: EnvSource) -> tuple[StateSetter | None, int]:
    """What puts this environment into an observed state, or None; and the steps that it took to find out."""
    with contextlib.closing(source.make()) as env:
        return find_state_setter(env, random_actions(env.spaces.action, np.random.default_rng(0), _TRIAL_STEPS), 0)
