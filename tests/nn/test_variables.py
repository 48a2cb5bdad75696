"""Networks and losses that get their weights the TensorFlow way."""

import copy
import pickle

import numpy as np
import pytest

import irl_lib
from irl_lib.algos import A3C, ACKTR, BC, DDPG, GAIL, PPO, TRPO, AdversarialTrainer, OptionCritic
from irl_lib.discriminators import AIRLDiscriminator, MLPDiscriminator
from irl_lib.errors import UsageError
from irl_lib.nn import add_pos_bias, normc_initializer, tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.params import flatten, gradients
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.policies import (
    ActorCriticPolicy,
    DeterministicMLPPolicy,
    GaussianMLPPolicy,
    GaussianOptionPolicy,
    LinearVF,
    Policy,
)
from tests.toys import SMALL, Point, point_experts, same_future, sized, small_trpo

tf = tensorflow()
IS_TF1 = tf.__version__.startswith("1.")
ROWS = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
only_keras = pytest.mark.skipif(tuple(map(int, tf.__version__.split(".")[:2])) < (2, 16), reason="needs Keras 3")


def by_get_variable(x, width, name):
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", (int(x.shape[1]), width), initializer=normc_initializer(0.5))
        return x @ kernel + tf.get_variable("bias", (width,), initializer=tf.zeros_initializer())


def by_layers(x, width, name=None, **options):
    """`tf.layers` on TensorFlow 1, and Keras on 2."""
    if IS_TF1:
        return tf.layers.dense(x, width, name=name, **options)
    return pytest.importorskip("keras", minversion="3").layers.Dense(width, name=name, **options)(x)


def gaussian(mu):
    logstd = tf.get_variable("logstd", initializer=tf.fill([2], -0.5))
    return {"action_dist_mu": mu, "action_dist_logstd": logstd + tf.zeros_like(mu)}


class VariablePolicy(ActorCriticPolicy):
    uses_tensorflow = True

    def init_params(self, rng):
        return {}

    def trunk(self, ops, params, inputs):
        return tf.tanh(by_layers(inputs["observations"], 3)), {}

    def forward(self, ops, params, inputs):
        features, _ = self.trunk(ops, params, inputs)
        value = by_get_variable(features, 1, "value/out")[:, 0]
        return {**gaussian(by_layers(features, 2)), "value": value}


class PlainVariablePolicy(Policy):
    uses_tensorflow = True

    def forward(self, ops, params, inputs):
        return gaussian(by_layers(tf.tanh(by_layers(inputs["observations"], 3)), 2))


class VariableDeterministicPolicy(DeterministicMLPPolicy):
    uses_tensorflow = True

    def init_params(self, rng):
        return {}

    def forward(self, ops, params, inputs):
        return {"action_dist_mu": tf.tanh(by_layers(by_get_variable(inputs["observations"], 3, "first"), 2))}


class VariableOptionPolicy(GaussianOptionPolicy):
    uses_tensorflow = True

    def forward(self, ops, params, inputs):
        dist = super().forward(ops, params, inputs)
        return {**dist, "action_dist_mu": add_pos_bias(dist["action_dist_mu"])}


class PullsAVariable:
    """A loss with a weight of its own, which it pulls from 0 towards 1."""

    def loss(self, params, batch):
        loss, stats = super().loss(params, batch)
        alpha = tf.get_variable("alpha", (), initializer=tf.zeros_initializer())
        return loss + (alpha - 1) ** 2, {**stats, "Alpha": alpha}


class VariableTRPO(PullsAVariable, TRPO):
    pass


class VariablePPO(PullsAVariable, PPO):
    pass


class VariableACKTR(PullsAVariable, ACKTR):
    pass


class VariableA3C(PullsAVariable, A3C):
    pass


class VariableOptionCritic(PullsAVariable, OptionCritic):
    pass


class VariableDDPG(PullsAVariable, DDPG):
    def qf_loss(self, params, batch):
        loss, stats = super().qf_loss(params, batch)
        return loss + (tf.get_variable("alpha", initializer=0.0) + 1) ** 2, stats


class VariableDiscriminator(PullsAVariable, MLPDiscriminator):
    uses_tensorflow = True

    def init_params(self, rng):
        return {}

    def logits(self, ops, params, inputs):
        return by_layers(tf.tanh(by_get_variable(inputs, 3, "first")), 1)[:, 0]


OFF_POLICY = dict(epoch_length=60, min_pool_size=20, batch_size=8, qf_hidden_sizes=(4,), eval_samples=0, xla=False)
LEARNERS = {
    "trpo": lambda: small_trpo(cls=VariableTRPO, policy=PlainVariablePolicy()),
    "ppo": lambda: VariablePPO(Point, PlainVariablePolicy(), LinearVF(), optim_epochs=1, **SMALL),
    "acktr": lambda: VariableACKTR(Point, VariablePolicy(), **SMALL),
    "a3c": lambda: VariableA3C(Point, VariablePolicy(), n_steps=25, **SMALL),
    "ppoc": lambda: VariableOptionCritic(Point, VariableOptionPolicy(hidden_sizes=(3,)), optim_epochs=1, **SMALL),
    "ddpg": lambda: VariableDDPG(Point, VariableDeterministicPolicy(), workers=0, n_envs=1, **OFF_POLICY),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_the_variables_of_a_policy_and_a_loss_train_and_resume_under_every_learner(name, tmp_path):
    with LEARNERS[name]() as model:
        first = dict(model.policy.params)
        model.step()
        params = model.policy.params
        assert params.keys() == {*first, "loss/alpha"} and params["loss/alpha"] > 0
        assert [name for name in first if np.array_equal(first[name], params[name])] == []
        assert name != "ddpg" or model.qf_params["loss/alpha"] < 0
        model.save(tmp_path)
        acted = irl_lib.load_policy(tmp_path).act([0.3, -0.2], deterministic=True)[0]
        np.testing.assert_array_equal(acted, model.policy.act([0.3, -0.2], deterministic=True)[0])
        with irl_lib.load(tmp_path, Point) as loaded:
            same_future(model, loaded)


def test_variables_travel_to_sampler_and_learner_processes():
    def weights(**where):
        with small_trpo(cls=VariableTRPO, policy=PlainVariablePolicy(), **where) as model:
            return model.learn(400, progress=False).get_param_values()

    np.testing.assert_array_equal(weights(workers=1, learner_process=True), weights(workers=0))


def test_a_run_is_the_same_whether_its_networks_use_ops_or_variables():
    def network(x, scope, outputs):
        with tf.variable_scope(scope, reuse=True):
            return by_get_variable(tf.tanh(by_get_variable(x, 4, "0")), outputs, "out")

    class SamePolicy(GaussianMLPPolicy):
        uses_tensorflow = True

        def _outputs(self, ops, params, inputs):
            return network(inputs["observations"], "policy", 2)

    class SameDiscriminator(MLPDiscriminator):
        uses_tensorflow = True

        def logits(self, ops, params, inputs):
            return network(inputs, "logit", 1)[:, 0]

    def weights(policy, discriminator):
        parts = small_trpo(policy=policy(hidden_sizes=4)), discriminator(hidden_sizes=4, batch_size=None)
        with AdversarialTrainer(*parts, point_experts()) as trainer:
            trainer.learn(400, progress=False)
            return np.append(trainer.policy.get_param_values(), flatten(trainer.discriminator.params))

    ours, theirs = weights(GaussianMLPPolicy, MLPDiscriminator), weights(SamePolicy, SameDiscriminator)
    np.testing.assert_allclose(theirs, ours, atol=1e-3)


def test_a_policy_with_variables_can_be_cloned():
    with BC(Point, point_experts(), policy=PlainVariablePolicy, clone_learning_rate=0.02) as model:
        model.learn(400, progress=False)
        np.testing.assert_allclose(model.policy.act([0.1, -0.1], deterministic=True)[0], [-0.3, 0.3], atol=0.12)


def test_a_discriminators_variables_train_through_the_gradient_penalty_and_are_saved(tmp_path):
    with GAIL(Point, point_experts(), discriminator=VariableDiscriminator, value_function="LinearVF", **SMALL) as model:
        first = dict(model.discriminator.params)
        assert sorted(first) == ["dense/bias", "dense/kernel", "first/bias", "first/kernel"]
        model.step()
        assert model.history[-1]["DiscriminatorGradientPenalty"] > 0 < model.discriminator.params["loss/alpha"]
        assert not any(np.array_equal(first[name], model.discriminator.params[name]) for name in first)
        model.save(tmp_path)
        rewards = model.discriminator.get_reward(ROWS, None, ROWS)
        np.testing.assert_array_equal(irl_lib.load_reward(tmp_path)(ROWS, None, ROWS), rewards)
        with irl_lib.load(tmp_path, Point) as loaded:
            same_future(model, loaded)


def test_two_networks_of_one_discriminator_do_not_share_unnamed_layers():
    class Shaped(AIRLDiscriminator):
        uses_tensorflow = True

        def init_params(self, rng):
            return {}

        def unshaped(self, ops, params, inputs):
            return by_layers(inputs[:, :2], 1)[:, 0]

        def potential(self, ops, params, states):
            return by_layers(states, 1)[:, 0]

    discriminator = sized(Shaped())
    params = discriminator.params
    assert sorted(params) == [f"{net}/dense/{part}" for net in ("potential", "unshaped") for part in ("bias", "kernel")]
    r, h = (ROWS @ params[f"{net}/dense/kernel"][:, 0] for net in ("unshaped", "potential"))
    np.testing.assert_allclose(discriminator.get_learned_reward(ROWS), r, atol=1e-6)
    np.testing.assert_allclose(discriminator.get_logits(ROWS, ROWS, ROWS), r - 0.01 * h, atol=1e-6)


def policy_of(network, seed=0):
    class Mine(Policy):
        uses_tensorflow, use_ob_rms = True, False

        def forward(self, ops, params, inputs):
            return {"action_dist_mu": network(inputs["observations"])}

    return sized(Mine(), seed=seed)


def test_scopes_name_the_weights_and_reuse_shares_them():
    def network(x):
        with tf.variable_scope("pi", initializer=tf.constant_initializer(2.0)) as scope:
            x = x * tf.get_variable("w", (2,))
            scope.reuse_variables()
            x = x * tf.get_variable("w")
        with tf.variable_scope("pi", reuse=tf.AUTO_REUSE):
            return x * tf.get_variable("w", (2,)) + tf.get_variable("b", initializer=np.float32([1, 2]))

    policy = policy_of(network)
    assert sorted(policy.params) == ["pi/b", "pi/w"]
    np.testing.assert_allclose(policy.dist_info(ROWS)["action_dist_mu"], 8 * ROWS + [1, 2], atol=1e-6)


def test_the_seed_fixes_every_kind_of_initializer():
    def network(x):
        x = x @ tf.get_variable("default", (2, 2)) @ tf.get_variable("same_shape", (2, 2))
        x = x @ tf.get_variable("tensor", initializer=tf.random_normal((2, 2)))
        x = x @ tf.get_variable("normc", (2, 2), initializer=normc_initializer(3.0))
        return by_layers(x, 2, "out", use_bias=False)

    first, again, other = (policy_of(network, seed).params for seed in (0, 0, 1))
    np.testing.assert_equal(again, first)
    assert not any(np.allclose(first[name], other[name]) for name in first)
    assert not np.allclose(first["default"], first["same_shape"])
    np.testing.assert_allclose(np.linalg.norm(first["normc"], axis=0), 3, rtol=1e-5)


def test_a_loss_sees_the_collections_and_reuses_the_networks_weights():
    def network(x):
        fixed = tf.get_variable("fixed", initializer=np.float32([1, 1]), trainable=False)
        return by_layers(x * fixed, 2, "out", kernel_regularizer=lambda kernel: tf.reduce_sum(kernel**2))

    policy = policy_of(network)

    def build(params, batch):
        outputs = [policy.forward(irl_lib.nn.TensorFlowOps(), params, batch)["action_dist_mu"] for _ in range(2)]
        with tf.variable_scope("out", reuse=True):
            reused = tf.get_variable("kernel")
        listed = [variable for variable in tf.trainable_variables("out") if "bias" not in variable.name]
        return tf.losses.get_regularization_loss(), reused, listed, gradients(tf.reduce_sum(outputs), params)

    penalty, reused, listed, slopes = GraphFunction(build)(policy.params, {"observations": ROWS})
    kernel = policy.params["out/kernel"]
    np.testing.assert_allclose(penalty, np.sum(kernel**2), rtol=1e-5)
    np.testing.assert_array_equal([reused, *listed], [kernel, kernel])
    assert slopes["out/kernel"].all() and not slopes["fixed"].any()


@pytest.mark.parametrize("mode", [dict(compile=False), dict(compile=True), dict(xla=True)], ids=str)
def test_a_layer_in_a_loss_trains_however_the_loop_runs(mode):
    def loss(params, batch):
        return tf.reduce_mean((by_layers(batch["x"], 1)[:, 0] * params["w"] - batch["y"]) ** 2), {}

    adam, data = MinibatchAdam(loss, **mode), {"x": ROWS, "y": ROWS @ [1, -2]}
    params, _ = adam.run({"w": np.ones(1, np.float32)}, data, np.tile(np.arange(5), (300, 1)), 0.05)
    np.testing.assert_allclose(params["loss/dense/kernel"][:, 0] * params["w"], [1, -2], atol=0.02)


def reuse_what_is_missing(x):
    with tf.variable_scope("pi", reuse=True):
        return x * tf.get_variable("w", (2,))


@pytest.mark.parametrize(
    "network, message",
    [
        (reuse_what_is_missing, "no variable 'pi/w' to reuse"),
        (lambda x: x * tf.get_variable("w", (2,)) @ tf.get_variable("w", (2, 2)), "different names or scopes"),
        (lambda x: x * tf.get_variable("w"), "needs a full shape"),
        (lambda x: x * tf.get_variable("w", (2,), tf.float64), "Only float32"),
        (lambda x: x * tf.get_variable("w", (2,), constraint=abs), "constraint"),
        (lambda x: x * tf.Variable(1.0), "tf.get_variable"),
    ],
)
def test_what_cannot_be_kept_as_a_weight_is_refused(network, message):
    with pytest.raises(UsageError, match=message):
        policy_of(network)


def test_batch_normalisation_in_training_is_refused():
    def network(x):
        if IS_TF1:
            return tf.layers.batch_normalization(x, training=True)
        return pytest.importorskip("keras", minversion="3").layers.BatchNormalization()(x, training=True)

    with pytest.raises(UsageError, match="batch normalisation"):
        policy_of(network)


def test_a_network_with_variables_must_say_that_it_uses_tensorflow(monkeypatch):
    class Forgetful(GaussianMLPPolicy):
        def forward(self, ops, params, inputs):
            return super().forward(ops, params, {"observations": add_pos_bias(inputs["observations"])})

    with pytest.raises(UsageError, match="Forgetful asks for TensorFlow variables, so set uses_tensorflow"):
        sized(Forgetful())
    # If TensorFlow is imported only later, the first loss finds it out.
    monkeypatch.setattr(Forgetful, "_refuse_variables", lambda self: None)
    policy = sized(Forgetful())
    loss = GraphFunction(lambda params, batch: policy.forward(irl_lib.nn.TensorFlowOps(), params, batch))
    with pytest.raises(UsageError, match="set uses_tensorflow"):
        loss(policy.params, {"observations": ROWS})


def test_a_missing_weight_is_an_error_and_is_not_drawn_anew():
    policy = sized(PlainVariablePolicy())
    del policy.params["logstd"]
    with pytest.raises(UsageError, match="no weight 'logstd'"):
        policy.act([0, 0])


class KeepsLayers(Policy):
    uses_tensorflow, use_ob_rms = True, False

    def setup(self, spaces, rng):
        import keras

        super().setup(spaces, rng)
        self.built = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(3)])
        self.unbuilt = keras.Sequential([keras.layers.LayerNormalization(), keras.layers.Dense(2, name="head_1")])

    def forward(self, ops, params, inputs):
        return gaussian(self.unbuilt(self.built(inputs["observations"])))


@only_keras
def test_keras_models_that_a_policy_keeps_start_from_their_values_and_survive_copying():
    policy = sized(KeepsLayers())
    assert sorted({name.partition("/")[0] for name in policy.params}) == [
        *("dense", "dense_1", "head_1", "layer_normalization", "logstd")
    ]
    np.testing.assert_array_equal(policy.params["dense_1/kernel"], policy.built.layers[1].kernel.numpy())
    with small_trpo(policy=policy) as model:
        model.step()
    expected = policy.dist_info(ROWS)
    for other in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), sized(KeepsLayers(), seed=1)):
        other.set_state(policy.get_state())
        np.testing.assert_equal(other.dist_info(ROWS), expected)
