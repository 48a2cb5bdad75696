import copy
import json
import pickle
import re
import threading

import numpy as np
import pytest

from irl_lib.errors import UsageError
from irl_lib.nn import tensorflow
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.state import restore, snapshot
from tests.toys import ROOT

RNG = np.random.default_rng(0)
ROWS = 12
#: With these, the update is minus the natural gradient.
PLAIN = dict(learning_rate=1.0, momentum=0.0, clip_kl=1e9, cold_iter=0, epsilon=0.05)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def one_step(build, start, **settings):
    """Minimise Σ ⟨pull, θ⟩, whose gradient is `pull`. Returns the optimiser, the pulls and the changes."""
    tf, pulls = tensorflow(), {name: normal(*value.shape) for name, value in start.items()}
    optimizer = KfacOptimizer(**{**PLAIN, **settings})
    with tf.Graph().as_default(), tf.Session() as session:
        variables = {name: tf.Variable(value, name=name) for name, value in start.items()}
        feed = {}

        def fed(array):
            placeholder = tf.placeholder(tf.float32, (None, *array.shape[1:]))
            feed[placeholder] = array
            return placeholder

        loss = sum(tf.reduce_sum(variables[name] * pulls[name]) for name in start)
        train = optimizer.minimize(loss, build(tf, fed, **variables))
        session.run(tf.global_variables_initializer())
        session.run(train, feed)
        return optimizer, pulls, {name: value - start[name] for name, value in session.run(variables).items()}


def with_one(rows):
    return np.hstack([rows, np.ones((len(rows), 1))])


def second_moment(rows):
    return rows.T.astype(np.float64) @ rows / len(rows)


def assert_solves(fisher, names, pulls, changes, damping=0.05):
    pull, change = (np.concatenate([arrays[name].ravel() for name in names]) for arrays in (pulls, changes))
    np.testing.assert_allclose(change, -np.linalg.solve(fisher + damping * np.eye(len(pull)), pull), 2e-3, 2e-3)


def test_dense_layers_step_by_the_explicit_kronecker_solve():
    x, y = normal(ROWS, 3), normal(ROWS, 2)
    start = dict(w1=normal(3, 4), b1=normal(4), w2=normal(4, 2), unused=normal(2))

    def build(tf, fed, w1, b1, w2, unused):
        return tf.reduce_mean(tf.reduce_sum(tf.tanh(tf.nn.bias_add(fed(x) @ w1, b1)) @ w2 * fed(y), 1))

    _, pulls, changes = one_step(build, start, weight_decay_dict={"w2:0": 0.3})
    hidden = np.tanh(x @ start["w1"] + start["b1"])
    slopes = y @ start["w2"].T * (1 - hidden**2)
    assert_solves(np.kron(second_moment(with_one(x)), second_moment(slopes)), ["w1", "b1"], pulls, changes)
    assert_solves(np.kron(second_moment(hidden), second_moment(y)), ["w2"], pulls, changes, damping=0.35)
    assert_solves(0, ["unused"], pulls, changes)


@pytest.mark.parametrize("padding, every", [("SAME", 1), ("VALID", 1), ("VALID", 3)])
def test_a_convolution_steps_by_the_solve_on_its_patches_scaled_by_its_positions(padding, every, monkeypatch):
    if every > 1:
        monkeypatch.setattr("irl_lib.optim.kfac_blocks._MOST_PATCHES", 4 * ROWS // every)
    images, side = normal(ROWS, 5, 5, 2), 3 if padding == "SAME" else 2
    y = normal(ROWS, side, side, 3)

    def build(tf, fed, kernel, bias):
        outputs = tf.nn.conv2d(fed(images), kernel, [1, 2, 2, 1], padding) + bias
        return tf.reduce_mean(tf.reduce_sum(outputs * fed(y), [1, 2, 3]))

    _, pulls, changes = one_step(build, dict(kernel=normal(3, 3, 2, 3), bias=normal(3)))
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "constant") if padding == "SAME" else images
    corners = [(2 * i, 2 * j) for i in range(side) for j in range(side)]
    patches = np.array([image[i : i + 3, j : j + 3].ravel() for image in padded[::every] for i, j in corners])
    fisher = side**2 * np.kron(second_moment(with_one(patches)), second_moment(y.reshape(-1, 3)))
    assert_solves(fisher, ["kernel", "bias"], pulls, changes)


def test_a_weight_that_is_used_twice_pools_its_uses_and_counts_them():
    x, y, start = normal(ROWS, 3), normal(ROWS, 1), dict(w=normal(3, 3), b=normal(3), out=normal(3, 1))

    def build(tf, fed, w, b, out):
        return tf.reduce_mean((tf.tanh(fed(x) @ w + b) @ w + b) @ out * fed(y))

    _, pulls, changes = one_step(build, start)
    hidden, second = np.tanh(x @ start["w"] + start["b"]), y @ start["out"].T
    first = second @ start["w"].T * (1 - hidden**2)
    fisher = 2 * np.kron(second_moment(with_one(np.vstack([x, hidden]))), second_moment(np.vstack([first, second])))
    assert_solves(fisher, ["w", "b"], pulls, changes)


def test_kernels_that_take_one_product_together_are_blocks_of_their_own():
    x, y = normal(ROWS, 3), normal(ROWS, 3)

    def build(tf, fed, w1, b1, w2, b2):
        return tf.reduce_mean(tf.reduce_sum((fed(x) @ tf.concat([w1, w2], 1) + tf.concat([b1, b2], 0)) * fed(y), 1))

    _, pulls, changes = one_step(build, dict(w1=normal(3, 1), b1=normal(1), w2=normal(3, 2), b2=normal(2)))
    for names, slopes in ((["w1", "b1"], y[:, :1]), (["w2", "b2"], y[:, 1:])):
        assert_solves(np.kron(second_moment(with_one(x)), second_moment(slopes)), names, pulls, changes)


@pytest.mark.parametrize("written", ["added to the rows", "broadcast", "outside the mean"])
def test_a_free_vector_has_the_second_moment_of_its_per_sample_gradients(written):
    actions, start = normal(ROWS, 3), dict(logstd=0.3 * normal(3))

    def build(tf, fed, logstd):
        a = fed(actions)
        logstd = logstd + tf.zeros_like(a) if written == "added to the rows" else logstd
        squares = tf.reduce_sum(0.5 * (a / tf.exp(logstd)) ** 2, 1)
        if written == "outside the mean":
            return tf.reduce_mean(squares) + tf.reduce_sum(logstd)
        return tf.reduce_mean(squares + tf.reduce_sum(logstd, -1))

    _, pulls, changes = one_step(build, start)
    assert_solves(second_moment(1 - (actions / np.exp(start["logstd"])) ** 2), ["logstd"], pulls, changes)


def test_a_gain_and_a_bias_of_an_images_channels_sum_over_its_positions():
    x, y = normal(ROWS, 4, 3), normal(ROWS, 4, 3)

    def build(tf, fed, gain, bias):
        return tf.reduce_mean(tf.reduce_sum((fed(x) * gain + bias) * fed(y), [1, 2]))

    _, pulls, changes = one_step(build, dict(gain=normal(3), bias=normal(1, 1, 3)))
    assert_solves(second_moment((x * y).sum(1)), ["gain"], pulls, changes)
    assert_solves(second_moment(y.sum(1)), ["bias"], pulls, changes)


def test_a_wide_factor_keeps_the_blocks_along_its_diagonal():
    x, y = normal(ROWS, 4), normal(ROWS, 2)

    def build(tf, fed, w, b):
        return tf.reduce_mean(tf.reduce_sum((fed(x) @ w + b) * fed(y), 1))

    _, pulls, changes = one_step(build, dict(w=normal(4, 2), b=normal(2)), max_factor_size=3)
    inputs = second_moment(with_one(x))
    inputs[:3, 3:] = inputs[3:, :3] = 0
    assert_solves(np.kron(inputs, second_moment(y)), ["w", "b"], pulls, changes)


@pytest.mark.parametrize("use_resource", [False, True])
def test_the_two_halves_fit_a_regression_on_a_fed_learning_rate(use_resource):
    tf, x = tensorflow(), normal(50, 3) * np.float32([10, 1, 0.3])
    with tf.Graph().as_default(), tf.Session() as session:
        w = tf.Variable(np.zeros((3, 1)), use_resource=use_resource)
        rate, outputs = tf.placeholder(tf.float32, ()), x.astype(np.float64) @ w
        loss = tf.reduce_mean(0.5 * (outputs - x @ np.array([[1.0], [2], [3]])) ** 2)
        optimizer = KfacOptimizer(rate, 0.0, 1e9, epsilon=1e-6, cold_iter=0, weight_decay_dict={w: 1e-9})
        stats = optimizer.compute_and_apply_stats(tf.reduce_mean(outputs), [w])
        train = optimizer.apply_gradients([(tf.gradients(loss, w)[0], w)])
        session.run(w.initializer)
        session.run([train, stats], {rate: 0.5})
        np.testing.assert_allclose(session.run(w)[:, 0], [0.5, 1, 1.5], 1e-3)  # half of Newton's step
        assert optimizer.factors.count == 1


def test_graphs_that_it_cannot_serve_are_refused_with_advice():
    tf = tensorflow()
    with tf.Graph().as_default():
        table, w, b = (tf.Variable(normal(*shape), name=n) for n, shape in dict(t=(50, 2), w=(2, 2), b=(2,)).items())
        loss = tf.reduce_mean(tf.gather(table, [1, 2, 3]) @ w + b)
        for call, message in [
            (lambda: KfacOptimizer().minimize(loss, loss), "cannot factor 't'"),
            (lambda: KfacOptimizer().minimize(loss, tf.constant(1.0)), "none of the parameters"),
            (lambda: KfacOptimizer().minimize(loss, w + b), "^fisher_loss must be a scalar"),
            (lambda: KfacOptimizer().minimize(w + b, loss), "^loss must be a scalar"),
            (lambda: KfacOptimizer().minimize(0.5, loss), "in a static graph"),
            (lambda: KfacOptimizer().apply_gradients([(b, b)]), "compute_and_apply_stats first"),
            (lambda: KfacOptimizer(weight_decay_dict={"ww": 1}).minimize(loss, loss, [w, b]), "Did you mean 'w'"),
            (lambda: KfacOptimizer(weight_decay_dict={"b": 1}).minimize(loss, loss, [w, b]), "damped along"),
        ]:
            with pytest.raises(UsageError, match=message):
                call()


@pytest.mark.parametrize(
    "name, value", dict(momentum=1, epsilon=0, kfac_update=0, learning_rate=-1, cold_lr="x").items()
)
def test_a_setting_out_of_range_is_refused(name, value):
    with pytest.raises(UsageError, match=name):
        KfacOptimizer(**{name: value})


def step(optimizer, curvature, gradient=1.0):
    """The change of a single weight."""
    factors = {"w": {"A": np.ones((1, 1, 1)), "G": np.full((1, 1, 1), float(curvature))}}
    return optimizer.update({"w": np.zeros(1)}, {"w": np.full(1, gradient)}, factors)["w"][0]


def unclipped(**settings):
    return KfacOptimizer(**{**PLAIN, "epsilon": 1e-12, **settings})


def test_the_cold_phase_is_clipped_momentum_sgd_and_the_clip_ends_with_it():
    optimizer = unclipped(cold_iter=2, cold_lr=0.1, momentum=0.5, max_grad_norm=2)
    changes = [step(optimizer, 4, gradient) for gradient in (10, 1, 40)]
    assert changes == pytest.approx([-0.1 * 2, -0.1 * (0.5 * 2 + 1), -(1 - 0.5) * 40 / 4])
    assert step(unclipped(cold_iter=1, learning_rate=0.3, max_grad_norm=None), 4, 10) == pytest.approx(-3)


def test_the_factors_take_a_plain_mean_while_cold_and_then_decay():
    optimizer = unclipped(cold_iter=3, stats_decay=0.9)
    assert [step(optimizer, value) for value in (1, 2, 6, 13)][-1] == pytest.approx(-1 / (0.9 * 3 + 0.1 * 13))


def test_the_step_is_clipped_to_the_kl_before_it_enters_the_momentum():
    optimizer = unclipped(learning_rate=0.5, momentum=0.9, clip_kl=0.01)
    first = np.sqrt(0.01 / (0.25 * 2 * 8)) * 2
    assert step(optimizer, 4, 8) == pytest.approx(-0.05 * first)
    assert step(optimizer, 4, 0.04) == pytest.approx(-0.05 * (0.9 * first + 0.01))


@pytest.mark.parametrize("asynchronous, used", [(False, [1, 1, 3, 3, 5, 5, 7]), (True, [1, 1, 1, 1, 3, 3, 5])])
def test_a_decomposition_comes_every_kfac_update_steps_and_one_late_from_a_thread(asynchronous, used):
    optimizer = unclipped(kfac_update=2, stats_decay=0, async_eigen_decomp=asynchronous)
    assert [-1 / step(optimizer, value) for value in range(1, 8)] == pytest.approx(used)


def test_updates_go_on_while_the_thread_decomposes(monkeypatch):
    optimizer, release, eigh = unclipped(kfac_update=3, async_eigen_decomp=True), threading.Event(), np.linalg.eigh
    step(optimizer, 1)
    released = []
    monkeypatch.setattr(np.linalg, "eigh", lambda x: released.append(release.wait(20)) or eigh(x))
    assert [step(optimizer, 1) for _ in range(5)] == pytest.approx([-1] * 5)
    release.set()
    step(optimizer, 1)
    assert released[:2] == [True, True]


def failing(x):
    raise np.linalg.LinAlgError


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("broken", [failing, lambda x: (x[0] * np.nan, x)])
def test_a_failed_decomposition_keeps_the_last_good_one(monkeypatch, broken, asynchronous):
    optimizer = unclipped(kfac_update=1, stats_decay=0, async_eigen_decomp=asynchronous)
    step(optimizer, 2)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="eigendecomposition"):
        patch.setattr(np.linalg, "eigh", broken)
        assert [step(optimizer, 4) for _ in range(2)] == pytest.approx([-1 / 2] * 2)
        optimizer.get_state()  # waits for the thread
        patch.undo()
        assert [step(optimizer, 4) for _ in range(2)][-1] == pytest.approx(-1 / 4)
    assert optimizer.failures == 2


def test_without_any_good_decomposition_it_stays_cold(monkeypatch):
    monkeypatch.setattr(np.linalg, "eigh", failing)
    with pytest.warns(RuntimeWarning):
        assert step(unclipped(cold_lr=0.1), 2) == pytest.approx(-0.05)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_batch_that_is_not_finite_leaves_no_trace(bad):
    optimizer, spared = unclipped(momentum=0.5), unclipped(momentum=0.5)
    assert step(optimizer, 2) == step(spared, 2)
    with pytest.warns(RuntimeWarning, match="NaN"):
        assert step(optimizer, bad, bad) == 0
    assert [step(optimizer, 3) for _ in range(3)] == [step(spared, 3) for _ in range(3)]


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_its_state_is_plain_data_that_goes_on_to_the_same_bits(steps):
    settings = dict(momentum=0.5, cold_iter=2, kfac_update=3, async_eigen_decomp=True)
    optimizer = unclipped(**settings)
    for value in range(steps):
        step(optimizer, value + 1)
    json.dumps(snapshot(optimizer), default=np.ndarray.tolist)
    copies = restore(unclipped(**settings), copy.deepcopy(snapshot(optimizer))), pickle.loads(pickle.dumps(optimizer))
    first, *others = ([step(one, value) for value in range(3, 10)] for one in (optimizer, *copies))
    assert others == [first, first]


def test_the_manuals_snippet_fits_its_line(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "kfac.md").read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert re.findall(r"[\d.]+", capsys.readouterr().out) == ["1.", "2.", "3."]
