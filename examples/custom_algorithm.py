"""TRPO with an entropy bonus: a subclass adds a setting and a term of the loss.

Usage: python custom_algorithm.py [STEPS]
"""

import sys

from irl_lib.algos import TRPO


class ExploringTRPO(TRPO):
    entcoeff: float = 0.01

    def loss(self, params, batch):
        loss, stats = super().loss(params, batch)
        bonus = self.entcoeff * stats["Entropy"]
        return loss - bonus, {**stats, "EntropyBonus": bonus}


with ExploringTRPO("CartPole-v1", entcoeff=0.02) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 60_000)
    print(model.evaluate(), "with a bonus of", model.history[-1]["EntropyBonus"])
