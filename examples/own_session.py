"""A discriminator with its own graph, session, variables and `tf.train` optimizer.

Usage: python own_session.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load, load_expert_rollouts
from irl_lib.algos import GAIL
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import Discriminator
from irl_lib.nn import tensorflow

tf = tensorflow()  # tensorflow.compat.v1


class SessionDiscriminator(Discriminator):
    updates: int = 20

    def setup(self, spaces, rng):
        super().setup(spaces, rng)
        with tf.Graph().as_default():
            tf.set_random_seed(int(rng.integers(2**31)))
            self.observations_ph = tf.placeholder(tf.float32, [None, spaces.observation.size])
            self.labels_ph = tf.placeholder(tf.float32, [None])
            kernel = tf.get_variable("kernel", [spaces.observation.size, 32])
            hidden = tf.tanh(self.observations_ph @ kernel + tf.get_variable("bias", [32]))
            logits = (hidden @ tf.get_variable("out", [32, 1]))[:, 0]
            errors = tf.nn.sigmoid_cross_entropy_with_logits(labels=self.labels_ph, logits=logits)
            is_expert = self.labels_ph > 0.5
            self.error = sum(tf.reduce_mean(tf.boolean_mask(errors, side)) for side in (is_expert, ~is_expert))
            decay = 0.01 * sum(map(tf.nn.l2_loss, tf.trainable_variables()))
            self.train_op = tf.train.AdamOptimizer(3e-3).minimize(self.error + decay)
            self.rewards = tf.nn.softplus(logits)
            self.variables = {variable.op.name: variable for variable in tf.global_variables()}  # Adam's too
            self.session = tf.Session()
            self.session.run(tf.global_variables_initializer())

    def step(self, observations, labels, **_):
        feed = {self.observations_ph: observations, self.labels_ph: labels}
        return {"Loss": np.mean([self.session.run([self.error, self.train_op], feed)[0] for _ in range(self.updates)])}

    def get_reward(self, observations, actions=None, next_observations=None):
        return self.session.run(self.rewards, {self.observations_ph: observations})

    def get_state(self):
        return {name: np.asarray(value) for name, value in self.session.run(self.variables).items()}

    def set_state(self, state):
        for name, variable in self.variables.items():
            self.session.run(variable.initializer, {variable.initializer.inputs[1]: state[name]})

    def __reduce__(self):
        """A session cannot be pickled, and A3C sends the reward to its actors."""
        return rebuilt, (self.get_settings(), self.spaces, self.get_state())


def rebuilt(settings, spaces, state):
    discriminator = SessionDiscriminator(**settings)
    discriminator.setup(spaces, np.random.default_rng(0))
    discriminator.set_state(state)
    return discriminator


experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
with GAIL("CartPole-v1", experts, discriminator=SessionDiscriminator) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    model.save("runs/session")
    print(model.evaluate(episodes=3))
with load("runs/session") as loaded:
    rewards = [each.discriminator.get_reward(experts[0]["observations"]) for each in (model, loaded)]
    print("The loaded reward is the same:", np.array_equal(*rewards))
