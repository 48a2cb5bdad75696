"""Behavioural cloning alone, and as the start of an adversarial run.

Usage: python cloning.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import BC, OptionGAN
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 40_000
experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))

with BC("Pendulum-v1", experts) as clone:
    clone.learn(steps)  # at most this many updates: it stops when the held-out error does not fall
    print(clone.evaluate(), "with a held-out error of", clone.history[-1]["BestError"])

with OptionGAN("Pendulum-v1", experts, warm_start=True, patience=2) as model:
    model.learn(steps)
    print(model.evaluate())
