"""Look at a run's discriminator, then fit a ranked reward and train a new agent on it alone.

Usage: python learned_reward.py [STEPS]
"""

import sys

from irl_lib import fit_reward, load_expert_rollouts, load_reward
from irl_lib.algos import FixedReward, OptionGAN
from irl_lib.demos import bundled_demonstrations

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))

with OptionGAN("CartPole-v1", experts) as model:
    model.learn(steps)
    model.save("runs/reward")

reward = load_reward("runs/reward")
states = experts[0]["observations"]
print("The expert's mean reward:", reward(states[:-1], next_observation=states[1:]).mean())
print("Its first step:", reward.options(states[0], next_observation=states[1]))

# For another library's learner, ranked.wrap(env) is an ordinary gymnasium environment.
ranked = fit_reward("runs/reward")
with FixedReward("CartPole-v1", ranked) as student:
    student.learn(steps)
    print(student.evaluate())
