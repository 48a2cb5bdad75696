"""A learner of one's own: plain policy gradient. It saves, loads, resumes and takes a learned reward.

Usage: python custom_learner.py [STEPS]
"""

import sys

import irl_lib
from irl_lib.algos import GAIL, OnPolicyAlgorithm
from irl_lib.demos import bundled_demonstrations
from irl_lib.nn import TensorFlowOps
from irl_lib.optim import MinibatchAdam
from irl_lib.settings import positive


class PolicyGradient(OnPolicyAlgorithm):
    """One Adam step on −mean(advantage·log π) for each batch."""

    learning_rate: float = positive(0.01, doc="Adam's step size.")
    timesteps_per_batch = 1000

    name = "pg"  # for --algo
    checkpointed = ("adam",)  # what a checkpoint holds besides the policy and the value function

    def build_learner(self):
        self.adam = MinibatchAdam(self.loss)

    def loss(self, params, batch):
        ops, distribution = TensorFlowOps(), self.policy.distribution
        dist = self.policy.forward(ops, params, batch)
        log_probs = distribution.log_prob(ops, dist, batch["actions"])
        return -ops.mean(batch["advantage"] * log_probs), {"Entropy": ops.mean(distribution.entropy(ops, dist))}

    def learn_paths(self, paths):
        self.add_advantages(paths)
        arrays, indices = self.minibatches(self.make_batch(paths))
        with self.fitting_values(paths):
            self.policy.params, stats = self.adam.run(self.policy.params, arrays, indices, self.learning_rate)
        return stats


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
    with PolicyGradient("CartPole-v1", workers=0) as model:
        model.learn(steps)
        model.save("runs/pg")
    with irl_lib.load("runs/pg") as model:
        print("After resuming:", model.learn(steps).evaluate())

    experts = irl_lib.load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
    with GAIL("CartPole-v1", experts, algo=PolicyGradient, workers=0) as model:
        print("On a learned reward:", model.learn(2 * steps).evaluate())
