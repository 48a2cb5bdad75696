"""PPO makes an expert, in a run that can go on after an interrupt: start the script again.

Usage: python ppo.py [STEPS]
"""

import os
import sys

from irl_lib.algos import PPO

steps, run = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000, "runs/cartpole-ppo"

with PPO.load(run) if os.path.exists(run) else PPO("CartPole-v1") as model:
    model.log_to(run)
    if model.total_timesteps < steps:
        model.learn(steps - model.total_timesteps)
    print(model.evaluate())
