"""Swing up a pendulum on a kernel density estimate of the expert's states.

Usage: python density.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import Density
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))

with Density("Pendulum-v1", experts, inputs="state") as model:
    model.learn(steps)
    print(model.evaluate())
