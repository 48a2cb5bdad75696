"""Curiosity alone drives a car up the mountain. It never sees the environment's reward.

Usage: python curiosity.py [STEPS]
"""

import sys

from irl_lib.algos import Curiosity

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000

with Curiosity("MountainCar-v0", extrinsic_weight=0) as model:
    model.learn(steps)
    print(model.evaluate(deterministic=False))

reached = [row["TotalTimesteps"] for row in model.history if (row["EpisodeMinLength"] or 200) < 200]
print(f"It first reached the goal by step {reached[0]:,}." if reached else "It has not reached the goal yet.")
