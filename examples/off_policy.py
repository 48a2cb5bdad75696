"""Imitation from states alone in few environment steps: GAIL with DDPG, which uses each step many times.

Usage: python off_policy.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))

# Where steps are expensive, leave out the evaluation after each epoch.
with GAIL("Pendulum-v1", experts, algo="ddpg", eval_samples=0) as model:
    model.learn(steps)
    print(model.evaluate())
