"""TRPO that prefers small actions: a subclass adds a setting and a term of the loss.

Usage: python custom_algorithm.py [STEPS]
"""

import sys

from irl_lib.algos import TRPO
from irl_lib.nn import TensorFlowOps


class GentleTRPO(TRPO):
    effort_weight: float = 0.001

    def loss(self, params, batch):
        ops = TensorFlowOps()
        loss, stats = super().loss(params, batch)
        effort = ops.mean(self.policy.forward(ops, params, batch)["action_dist_mu"] ** 2)
        return loss + self.effort_weight * effort, {**stats, "Effort": effort}


with GentleTRPO("Pendulum-v1", effort_weight=0.002) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 300_000)
    print(model.evaluate(), "with an effort of", model.history[-1]["Effort"])
