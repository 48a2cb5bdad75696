"""The calls that a script written for the sources makes on K-FAC, the policies and the small helpers."""

import numpy as np
import pytest

from irl_lib.algos import GAIL
from irl_lib.errors import UsageError
from irl_lib.nn import logit_bernoulli_entropy, normc_initializer, tensorflow
from irl_lib.nn.ops import NUMPY
from irl_lib.optim import KfacOptimizer
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy
from tests.toys import SMALL, Point, point_experts, sized

tf = tensorflow()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_minimize_is_an_operation_that_also_unpacks_as_the_sources_pair(asynchronous, capsys):
    with tf.Graph().as_default(), tf.Session() as session:
        kernel = tf.Variable([[1.0]], name="kernel")
        loss = tf.reduce_mean((tf.constant([[1.0], [2.0]]) @ kernel) ** 2)
        result = KfacOptimizer(0.1, async_eigen_decomp=asynchronous, verbose=1).minimize(loss, loss)
        update_op, q_runner = result
        assert update_op is result and isinstance(update_op, tf.Operation)
        if asynchronous:
            assert q_runner.create_threads(session, coord=tf.train.Coordinator(), start=True) == []
        else:
            assert q_runner is None
        with tf.control_dependencies([update_op]):
            after = tf.identity(loss)
        session.run(tf.global_variables_initializer())
        losses = [session.run([loss, fetch])[0] for fetch in (update_op, tf.group(result), after, loss)]
    assert losses[0] > losses[1] > losses[2] > losses[3]
    assert "K-FAC has a block for each of: kernel." in capsys.readouterr().out


def test_hid_size_and_num_hid_layers_size_a_policy():
    assert sized(GaussianMLPPolicy(hid_size=5, num_hid_layers=3)).params["policy/2/kernel"].shape == (5, 5)
    assert GatedGaussianMLPPolicy(hid_size=5).hidden_sizes == (5, 5)
    assert GaussianMLPPolicy(**GaussianMLPPolicy(num_hid_layers=1).get_settings()).hidden_sizes == (64,)
    with GAIL(Point, point_experts(), preset="paper", hid_size=7, **SMALL) as model:
        assert model.policy.hidden_sizes == (7, 7)
    with pytest.raises(UsageError, match="Give either"):
        GaussianMLPPolicy(hid_size=5, hidden_sizes=(6, 6))


def test_normc_initializer_serves_tensorflow_and_numpy():
    with tf.Graph().as_default(), tf.Session() as session:
        variable = tf.get_variable("w", (5, 3), initializer=normc_initializer(0.5))
        session.run(variable.initializer)
        kernels = session.run([variable, normc_initializer(0.5)([5, 3]), normc_initializer(0.5)([5, 3], tf.float64)])
    kernels.append(normc_initializer(0.5)(np.random.default_rng(0), (5, 3)))
    np.testing.assert_allclose(np.linalg.norm(kernels, axis=1), 0.5, rtol=1e-5)


def test_logit_bernoulli_entropy_takes_a_tensor_alone():
    logits, expected = np.float32([0, np.log(3)]), [np.log(2), np.log(4) - 0.75 * np.log(3)]
    with tf.Graph().as_default(), tf.Session() as session:
        found = session.run(logit_bernoulli_entropy(tf.constant(logits)))
    for each in (found, logit_bernoulli_entropy(logits=logits), logit_bernoulli_entropy(NUMPY, logits)):
        np.testing.assert_allclose(each, expected, rtol=1e-6)
