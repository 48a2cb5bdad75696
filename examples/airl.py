"""AIRL learns to swing a pendulum up, and with it a reward of the state alone, which then trains a new agent.

Usage: python airl.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load_expert_rollouts, load_reward
from irl_lib.algos import AIRL, FixedReward
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))

with AIRL("Pendulum-v1", experts, inputs="state") as model:
    model.learn(steps)
    print(model.evaluate())
    model.save("runs/airl")

reward = load_reward("runs/airl")
angles = np.radians([0, 45, 90, 135, 180])
at_rest = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
print("r at rest, from upright to hanging:", reward(at_rest).round(2))

with FixedReward("Pendulum-v1", reward) as student:
    print("A new agent on r alone:", student.learn(steps).evaluate())
