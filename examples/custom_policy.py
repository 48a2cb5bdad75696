"""Two linear policies: one that runs on NumPy and TensorFlow, and one in raw TensorFlow operations.

Usage: python custom_policy.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load_policy
from irl_lib.algos import TRPO
from irl_lib.nn import tensorflow
from irl_lib.policies import Policy


class LinearPolicy(Policy):
    action_kinds = ("Discrete",)

    def init_params(self, rng):
        return {"weights": np.zeros((self.spaces.observation.size, self.spaces.action.size))}

    def forward(self, ops, params, inputs):
        return {"action_dist_logits": inputs["observations"] @ params["weights"]}


class TensorFlowPolicy(LinearPolicy):
    uses_tensorflow = True  # each sampler then imports TensorFlow and runs a session

    def forward(self, ops, params, inputs):
        return {"action_dist_logits": tensorflow().einsum("ni,ia->na", inputs["observations"], params["weights"])}


for policy in (LinearPolicy(), TensorFlowPolicy()):
    folder = f"runs/{type(policy).__name__}"
    with TRPO("CartPole-v1", policy, workers=1) as model:
        model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 40_000)
        model.save(folder)
        print(model.evaluate(episodes=3))
    print(type(policy).__name__, "pushes", load_policy(folder).act([0, 0, 0.1, 0], deterministic=True)[0])
