"""A policy and a discriminator made of layers: `tf.layers` on TensorFlow 1.15, and Keras 3 on TensorFlow 2.

Usage: python tensorflow_layers.py [STEPS]
"""

import sys

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.nn import tensorflow
from irl_lib.policies import Policy

tf = tensorflow()  # tensorflow.compat.v1

try:
    from keras import StatelessScope, layers  # noqa: F401 (only Keras 3 has the first)

    def network(x, outputs):
        for width in (64, 64):
            x = layers.Dense(width, "tanh")(x)
        return layers.Dense(outputs)(x)

except ImportError:

    def network(x, outputs):
        for width in (64, 64):
            x = tf.layers.dense(x, width, tf.tanh)
        return tf.layers.dense(x, outputs)


class LayerPolicy(Policy):
    uses_tensorflow = True
    action_kinds = ("Discrete",)

    def forward(self, ops, params, inputs):
        return {"action_dist_logits": 0.1 * network(inputs["observations"], self.spaces.action.size)}


class LayerDiscriminator(MLPDiscriminator):
    uses_tensorflow = True

    def init_params(self, rng):
        return {}  # none of the base class's layers

    def logits(self, ops, params, inputs):
        return network(inputs, 1)[:, 0]


experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
with GAIL("CartPole-v1", experts, policy=LayerPolicy, discriminator=LayerDiscriminator, workers=0) as model:
    model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
    print(model.evaluate(episodes=3))
