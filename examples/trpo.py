"""TRPO on the environment's reward, keeping the policy of the best periodic evaluation beside the last.

Usage: python trpo.py [STEPS]
"""

import sys

from irl_lib.algos import TRPO

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000

with TRPO("CartPole-v1", eval_every=4000) as model:
    model.learn(steps)
    print(model.evaluate())
    print(f"The best evaluation gave {model.best_return:.0f}.")
