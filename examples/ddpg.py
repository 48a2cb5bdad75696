"""DDPG on the environment's own reward, with Ornstein-Uhlenbeck noise and prioritised replay.

Usage: python ddpg.py [STEPS]
"""

import sys

from irl_lib.algos import DDPG

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000

with DDPG("Pendulum-v1", es="ou", prioritized_replay=True) as model:
    model.learn(steps)
    print(model.evaluate())
