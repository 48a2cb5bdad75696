"""A task that can only be solved from its pixels."""

import gymnasium
import numpy as np
from gymnasium import spaces

SMALL_NET = dict(filters=(4,), kernel_sizes=(3,), strides=(2,), hidden_sizes=(16,))


class Spot(gymnasium.Env):
    """Each frame shows a bright square somewhere in dim noise. Naming its half (0 left, 1 right) pays 1, else −1.

    An episode has 10 frames, so guessing earns 0 and seeing earns 10.
    """

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def _frame(self):
        frame = self.np_random.integers(40, size=(8, 8, 1), dtype=np.uint8)
        self.side, row, column = self.np_random.integers([2, 7, 3])
        frame[row : row + 2, 4 * self.side + column :][:, :2] = 255
        return frame

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._frame(), {}

    def step(self, action):
        reward, self.t = 1.0 if action == self.side else -1.0, self.t + 1
        return self._frame(), reward, False, self.t == 10, {}


class SpotAndSwitch(Spot):
    """The observation also has a switch, which says whether to name the square's half or the other one."""

    observation_space = spaces.Dict(camera=Spot.observation_space, switch=spaces.Box(100, 101, (1,), np.float32))

    def _frame(self):
        frame, switch = super()._frame(), self.np_random.integers(2)
        self.side ^= switch
        return {"camera": frame, "switch": np.float32([100 + switch])}


class DimSpot(Spot):
    """The frames hold small codes, as those of a grid world do."""

    def _frame(self):
        return super()._frame() // 50
