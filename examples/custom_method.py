"""Two methods in a few lines each: an adversarial one with a reward of its own, and one with no learner at all.

Usage: python custom_method.py [STEPS]
   or: irl-lib imitate CartPole-v1 --import custom_method --method nearest
"""

import sys

import numpy as np

from irl_lib import load_expert_rollouts
from irl_lib.algos import Imitator, Method
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import Discriminator
from irl_lib.settings import count, positive


class NearestState(Discriminator):
    """Pays for being near any of the expert's states."""

    width: float = positive(0.5, doc="How far the reward reaches, in the expert's standard deviations.")

    def setup(self, spaces, rng):
        super().setup(spaces, rng)
        self.states = np.zeros((1, spaces.observation.size))

    def step(self, observations, labels):
        expert = observations[labels == 1]
        self.states = expert[:: -(-len(expert) // 200)]
        return {}

    def get_reward(self, observations):
        differences = (observations[:, None] - self.states) / (self.states.std(axis=0) + 1e-6)
        return np.exp(-np.linalg.norm(differences, axis=2).min(axis=1) / self.width)

    def get_state(self):
        return {"states": self.states}

    def set_state(self, state):
        self.states = state["states"]


class Nearest(Method):
    """Any learner on that reward."""

    discriminator_class = NearestState


class HillClimbing(Imitator):
    """Tries random changes of the weights, and keeps those that make the expert's actions likelier."""

    tries: int = count(20, doc="Changes that are tried in each iteration.")

    needs_actions = True
    checkpointed = ("rng",)

    def build_method(self):
        self.rng = np.random.default_rng(self.algo.seed)

    def agreement(self, weights):
        self.algo.set_param_values(weights)
        actions, _, _ = self.algo.policy.step(self.demos.observations, None, None)
        return -float(np.abs(actions.ravel() - self.demos.actions.ravel()).mean())

    def step(self):
        weights = self.algo.get_param_values()
        tried = [weights, *(weights + 0.02 * self.rng.standard_normal((self.tries, len(weights))))]
        agreement = self.agreement(max(tried, key=self.agreement))
        return self.algo.record({"Agreement": agreement}, self.algo.sample(200))


if __name__ == "__main__":
    experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
    with Nearest("CartPole-v1", experts, width=1.0) as model:
        model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 60_000)
        print(model.evaluate())
