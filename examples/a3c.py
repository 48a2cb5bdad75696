"""A3C: actor processes compute gradients, and the learner applies them as they arrive. A subclass adds to the loss.

Usage: python a3c.py [STEPS]
"""

import sys

from irl_lib.algos import A3C
from irl_lib.nn import TensorFlowOps

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000


class DecayingA3C(A3C):
    def loss(self, params, batch):
        loss, stats = super().loss(params, batch)
        penalty = 1e-3 * TensorFlowOps().sum(params["policy/out/kernel"] ** 2)
        return loss + penalty, {**stats, "Penalty": penalty}


with DecayingA3C("CartPole-v1", workers=2) as model:
    model.learn(steps)
    print(model.evaluate(), "penalty:", model.history[-1]["Penalty"])
