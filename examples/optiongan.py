"""OptionGAN learns to swing a pendulum up from states alone, and gains a third option halfway.

Usage: python optiongan.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load_expert_rollouts, load_policy
from irl_lib.algos import OptionGAN
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))

with OptionGAN("Pendulum-v1", experts, num_options=2, seed=0) as model:
    model.learn(steps // 2)
    model.rebuild_net(extra_options=1)
    model.learn(steps // 2)
    model.save("runs/optiongan")
    print(model.evaluate())

action, info = load_policy("runs/optiongan").act(np.array([-1.0, 0.0, 0.0]), deterministic=True)
print("Hanging at rest: torque", action, "and option weights", info["gate_dist"])
