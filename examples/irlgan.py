"""IRLGAN: one discriminator that sees single states. A callback stops the run when it is good enough.

Usage: python irlgan.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import TRPO, AdversarialTrainer
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import MLPDiscriminator

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))


def go_on(metrics):
    return (metrics["EpisodeAveLength"] or 0) < 490


with AdversarialTrainer(TRPO("CartPole-v1"), MLPDiscriminator(inputs="state"), experts) as trainer:
    trainer.learn(steps, callback=go_on)
    print(trainer.evaluate())
