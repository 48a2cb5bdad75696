"""OptionGAN finds two skills in one file that does not say which is which, and each option is then drawn alone.

A point either circles the origin or parks there, as the last column of its state commands.

Usage: python skills.py [STEPS]
"""

import sys

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from irl_lib import load_expert_rollouts
from irl_lib.algos import OptionGAN
from irl_lib.demos import record_rollouts, save_rollouts


class CircleOrPark(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))  # the position, the velocity and the command
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.row = np.float32([*self.np_random.uniform(-1.5, 1.5, 2), 0, 0, self.np_random.integers(2)])
        return self.row.copy(), {}

    def step(self, action):
        self.row[2:4] = 0.8 * self.row[2:4] + 0.3 * action
        self.row[:2] += 0.1 * self.row[2:4]
        return self.row.copy(), 0.0, False, False, {}


def make_env():
    return gymnasium.wrappers.TimeLimit(CircleOrPark(), 100)


def expert(row):
    place = complex(*row[:2])
    wanted = -place if row[4] else place / abs(place) * (1j + 1.5 * (1 - abs(place)))
    return (np.array([wanted.real, wanted.imag]) - 0.8 * row[2:4]) / 0.3


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
episodes = record_rollouts(make_env, expert, episodes=20)
save_rollouts("runs/two_skills.npz", [{"observations": episode["observations"]} for episode in episodes])

with OptionGAN(make_env, load_expert_rollouts("runs/two_skills.npz"), switching_cost=100) as model:
    print(model.learn(steps).evaluate())
    policy = model.policy

figure = Figure(figsize=(8, 4.4), layout="tight")
for option, axes in enumerate(figure.subplots(1, 2, sharex=True, sharey=True)):
    for episode in record_rollouts(make_env, lambda row, held=option: policy.act(row, True, option=held)[0], 8):
        rows = episode["observations"]
        axes.plot(rows[:, 0], rows[:, 1], color=f"C{int(rows[0, 4])}", marker="o", markevery=[0])
    axes.set(title=f"Option {option} alone", aspect="equal")
figure.suptitle("From the dots on. The command was to circle (blue) or to park (orange).")
figure.savefig("runs/two_skills.png")
print("Wrote runs/two_skills.png")
