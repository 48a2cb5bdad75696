"""A policy and a loss that get their weights from `tf.get_variable`, with scopes, reuse and initializers.

Usage: python tensorflow_variables.py [STEPS]
"""

import sys

from irl_lib import load_policy
from irl_lib.algos import PPO
from irl_lib.nn import normc_initializer, tensorflow
from irl_lib.policies import Policy

tf = tensorflow()  # tensorflow.compat.v1


def dense(x, width, name, std=1.0):
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", [x.shape[1], width], initializer=normc_initializer(std))
        return x @ kernel + tf.get_variable("bias", [width], initializer=tf.zeros_initializer())


class ScopedPolicy(Policy):
    uses_tensorflow = True
    action_kinds = ("Discrete",)

    def forward(self, ops, params, inputs):
        with tf.variable_scope("pi"):
            hidden = tf.tanh(dense(inputs["observations"], 32, "fc1"))
            return {"action_dist_logits": dense(hidden, self.spaces.action.size, "out", std=0.01)}


class PredictivePPO(PPO):
    """Also trains the policy's hidden layer to predict the advantage, through a layer that only the loss has."""

    def loss(self, params, batch):
        loss, stats = super().loss(params, batch)
        with tf.variable_scope("pi", reuse=True):
            hidden = tf.tanh(dense(batch["observations"], 32, "fc1"))
        error = tf.reduce_mean((dense(hidden, 1, "predictor", std=0.1)[:, 0] - batch["advantage"]) ** 2)
        return loss + 0.1 * error, {**stats, "PredictionError": error}


with PredictivePPO("CartPole-v1", ScopedPolicy(), workers=1) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 60_000)
    model.save("runs/variables")
    print(model.evaluate(episodes=3))
print("The saved weights:", *sorted(load_policy("runs/variables").params))
