"""Option-critic. The deliberation cost `dc` makes its options last.

Usage: python option_critic.py [STEPS]
"""

import sys

from irl_lib.algos import OptionCritic

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000

with OptionCritic("CartPole-v1", num_options=2, dc=0.05) as model:
    model.learn(steps)
    print(model.evaluate())
    print(f"An option lasts {model.history[-1]['OptionLength']:.1f} steps.")
