"""A discriminator with a learned temperature and a penalty on large logits.

Usage: python custom_discriminator.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.nn import TensorFlowOps


class ModestDiscriminator(MLPDiscriminator):
    logit_penalty: float = 0.01

    def init_params(self, rng):
        return {**super().init_params(rng), "log_temperature": np.zeros(1)}

    def logits(self, ops, params, inputs):
        # Written in `ops`, this trains in TensorFlow and scores in NumPy.
        return super().logits(ops, params, inputs) * ops.exp(-params["log_temperature"])

    def loss(self, params, batch):
        ops = TensorFlowOps()
        loss, stats = super().loss(params, batch)
        penalty = self.logit_penalty * ops.mean(self.logits(ops, params, batch["inputs"]) ** 2)
        return loss + penalty, {**stats, "LogitPenalty": penalty}


experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
with GAIL("CartPole-v1", experts, discriminator=ModestDiscriminator, logit_penalty=0.02) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    print(model.evaluate(), "with a penalty of", model.history[-1]["DiscriminatorLogitPenalty"])
