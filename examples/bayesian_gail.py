"""Bayesian GAIL on CartPole. The particles disagree most where neither the expert nor the learner has been.

Usage: python bayesian_gail.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import BayesianGAIL
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))

with BayesianGAIL("CartPole-v1", experts, num_particles=5) as model:
    model.learn(steps)
    print(model.evaluate())

for name, state in (("upright", [0.0, 0.0, 0.0, 0.0]), ("racing off", [2.0, 3.0, -0.2, 3.0])):
    reward, doubt = model.discriminator.get_reward(state, 1), model.discriminator.get_uncertainty(state, 1)
    print(f"Pushing right while {name}: reward {reward[0]:.2f} with a deviation of {doubt[0]:.2f}")
