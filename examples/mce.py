"""Maximum causal entropy IRL: find where FrozenLake's goal is, from the states of an expert's episodes.

Usage: python mce.py [STEPS]
"""

import sys

from irl_lib import load_reward
from irl_lib.algos import MCEIRL
from irl_lib.demos import record_rollouts

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
best_actions = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
experts = record_rollouts("FrozenLake-v1", lambda state: best_actions[state], 100)

with MCEIRL("FrozenLake-v1", experts, workers=0) as model:
    model.learn(steps)  # of L-BFGS, and only a limit
    model.save("runs/mce")
    print(model.evaluate(100))

print(load_reward("runs/mce")(range(16)).reshape(4, 4).round(2))
