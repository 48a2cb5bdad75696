"""ACKTR with an LSTM policy, on a CartPole that hides its velocities.

Usage: python acktr.py [STEPS]
"""

import sys

import gymnasium

from irl_lib.algos import ACKTR
from irl_lib.policies import LSTMPolicy

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000


class PositionsOnly(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation):
        return observation[::2]


with ACKTR(lambda: PositionsOnly(gymnasium.make("CartPole-v1")), LSTMPolicy(n_lstm=32)) as model:
    model.learn(steps)
    print(model.evaluate())
