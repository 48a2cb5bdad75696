"""Swing up a pendulum from 300 comparisons of clips, which a function answers here. With ask="me", you do.

Usage: python preferences.py [STEPS]
"""

import sys

from irl_lib.algos import Preferences

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000


def is_higher(first, second):
    """Column 0 is the height of the pendulum's tip."""
    return first["observations"][:, 0].mean() > second["observations"][:, 0].mean()


with Preferences("Pendulum-v1", ask=is_higher) as model:
    model.learn(steps, progress=False)
    print(model.evaluate())
    print("Accuracy on held-out pairs:", model.held_out_accuracy)
