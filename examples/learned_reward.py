"""Load a run's reward, look at its options, and train a new policy on it through a gymnasium wrapper.

Usage: python learned_reward.py [STEPS]
"""

import sys

import gymnasium

from irl_lib import load_expert_rollouts, load_reward
from irl_lib.algos import TRPO, OptionGAN
from irl_lib.demos import bundled_demonstrations
from irl_lib.samplers import evaluate_policy

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))

with OptionGAN("CartPole-v1", experts) as model:
    model.learn(steps)
    model.save("runs/reward")

reward = load_reward("runs/reward")
states = experts[0]["observations"]
print("The expert's mean reward:", reward(states[:-1], next_observation=states[1:]).mean())
print("Its first step:", reward.options(states[0], next_observation=states[1]))

# The wrapper is an ordinary environment, so any library's learner could stand here.
with TRPO(lambda: reward.wrap(gymnasium.make("CartPole-v1"))) as student:
    student.learn(steps)
    print(evaluate_policy(student.policy, "CartPole-v1"))
