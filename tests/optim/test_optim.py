import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.nn import tensorflow
from irl_lib.optim import conjugate_gradient, linesearch, linesearch2
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(12, 3)), "y": RNG.normal(size=12)}
INDICES = shuffled_minibatches(RNG, 12, 4, 2)
START = {"w": np.array([0.5, -0.5, 0.1], np.float32), "unused": np.ones((2, 2), np.float32)}
ONE = np.ones(1)


def test_conjugate_gradient_solves_the_system_and_stops_when_it_has():
    root, b, calls = RNG.normal(size=(6, 6)), RNG.normal(size=6), []
    matrix = root @ root.T + np.eye(6)
    x = conjugate_gradient(lambda v: calls.append(1) or matrix @ v, b, cg_iters=50)
    np.testing.assert_allclose(x, np.linalg.solve(matrix, b), atol=1e-5)
    assert len(calls) <= 7
    np.testing.assert_allclose(conjugate_gradient(matrix.dot, b, 1), b * (b @ b) / (b @ matrix @ b))


def test_conjugate_gradient_of_zero_is_zero():
    assert not conjugate_gradient(lambda v: v, np.zeros(3)).any()


def test_linesearch2_takes_the_first_step_within_the_kl_that_lowers_the_loss():
    def f(x):
        return x[0] ** 2, (x[0] - 1) ** 2

    assert linesearch2(f, ONE, ONE, max_kl=0.3) == pytest.approx(1 - 0.8**3)
    assert linesearch2(f, ONE, 4 * ONE, max_kl=99, backtrack_ratio=0.5) == 0
    assert linesearch2(f, ONE, ONE, max_kl=0.3, max_backtracks=3) == 1
    assert linesearch2(f, ONE, -ONE, max_kl=0.3) == 1
    assert linesearch2(f, ONE, -ONE, max_kl=0.3, allow_backwards_steps=True) == pytest.approx(1 + 0.8**3)
    assert linesearch2(lambda x: (np.nan, 0), ONE, ONE, max_kl=1, allow_backwards_steps=True) == 1


def test_linesearch_takes_the_first_step_that_gains_enough_of_what_was_expected():
    def f(x):
        return x[0] ** 2, 0

    # The whole step gains 0.19 of an expected 3.8; half of it gains 0.9975 of 1.9.
    assert linesearch(f, ONE, -1.9 * ONE, 3.8) == pytest.approx(0.05)
    assert linesearch(f, ONE, -1.9 * ONE, 3.8, accept_ratio=0.01) == pytest.approx(-0.9)
    assert linesearch(f, ONE, -1.9 * ONE, 3.8, backtrack_ratio=0.25) == pytest.approx(0.525)
    assert linesearch(f, ONE, -1.9 * ONE, 3.8, max_backtracks=1) == 1
    assert linesearch(f, ONE, ONE, -100) == 1


def squared_error(params, batch):
    tf = tensorflow()
    error = tf.reduce_sum(batch["x"] * params["w"], 1) - batch["y"]
    return batch["weight"] * tf.reduce_mean(error**2), {"W": params["w"]}


@pytest.mark.parametrize("mode", [{"compile": False}, {"compile": True}, {"xla": True}])
def test_every_mode_of_the_loop_is_adam(mode):
    w, m, v, seen = START["w"].astype(float), 0, 0, []
    for t, rows in enumerate(INDICES, 1):
        seen.append(w)
        gradient = 3 * 2 * DATA["x"][rows].T @ (DATA["x"][rows] @ w - DATA["y"][rows]) / len(rows)
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        w = w - 0.05 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    adam, params = MinibatchAdam(squared_error, **mode), START
    for part in (INDICES[:2], INDICES[2:]):
        params, stats = adam.run(params, DATA, part, 0.05, {"weight": 3.0})
    np.testing.assert_allclose(params["w"], w, atol=1e-4)
    np.testing.assert_allclose(stats["W"], np.mean(seen[2:], axis=0), atol=1e-4)
    np.testing.assert_array_equal(params["unused"], START["unused"])


def test_each_epoch_takes_each_row_once():
    assert sorted(INDICES[:3].ravel()) == sorted(INDICES[3:].ravel()) == list(range(12))


@pytest.mark.parametrize("mode", [{"compile": False}, {"compile": True}, {"xla": True}])
@pytest.mark.parametrize("made_inside", [True, False])
def test_a_loss_that_uses_a_variable_is_an_error(mode, made_inside):
    tf = tensorflow()
    outside = None if made_inside else tf.Variable(1.0)

    def loss(params, batch):
        return tf.reduce_sum(params["w"]) * (tf.Variable(1.0) if made_inside else outside), {}

    with pytest.raises(UsageError, match=r"tf\.Variable"):
        MinibatchAdam(loss, **mode).run(START, DATA, INDICES, 0.1)
