import numpy as np
import pytest
from scipy import stats

from irl_lib.nn import RunningMeanStd, init_mlp, logit_bernoulli_entropy, mlp, normc_initializer
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import product
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, TensorFlowOps
from tests.toys import run_script

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3)).astype(np.float32)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_network_gives_the_same_on_numpy_and_tensorflow(activation):
    params = init_mlp(np.random.default_rng(0), "net", [3, 4, 4, 2])
    graph = GraphFunction(lambda params, batch: mlp(TensorFlowOps(), params, "net", batch["x"], activation))
    np.testing.assert_allclose(graph(params, {"x": X}), mlp(NUMPY, params, "net", X, activation), atol=1e-5)


def test_batches_of_any_length_share_one_graph():
    builds = []
    graph = GraphFunction(lambda params, batch: builds.append(1) or batch["x"] * params["k"])
    for rows in (5, 2, 3):
        np.testing.assert_allclose(graph({"k": 2.0}, {"x": X[:rows]}), 2 * X[:rows])
    assert len(builds) == 1


def test_a_graphs_sums_do_not_depend_on_the_threads_of_what_ran_before_it(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_OVERRIDE_GLOBAL_THREADPOOL", raising=False)
    source = """
        import zlib
        import numpy as np
        from irl_lib.nn.backend import tensorflow
        from irl_lib.nn.graph import GraphFunction
        tf = tensorflow()
        GraphFunction(lambda _, batch: batch)(dict(), dict(x=np.zeros({size})))
        for rows in (4000, 40_000):
            x = np.random.default_rng(0).normal(size=(rows, 64))
            graph = GraphFunction(lambda _, batch: tf.matmul(batch["x"], batch["x"], transpose_a=True))
            print(zlib.crc32(graph(dict(), dict(x=x)).tobytes()))
    """
    one, several = (run_script(source.format(size=size), tmp_path).stdout.split() for size in (1, 2_000_000))
    assert one == several and len(one) == 2


def test_a_few_rows_give_the_same_together_as_apart():
    x, kernel = RNG.normal(size=(20, 64)).astype("f"), RNG.normal(size=(64, 6)).astype("f")
    np.testing.assert_array_equal(product(x, kernel), np.vstack([product(half, kernel) for half in np.split(x, 2)]))
    np.testing.assert_allclose(product(x, kernel), x.astype(float) @ kernel, atol=1e-4)


def test_normc_columns_have_the_given_norm():
    np.testing.assert_allclose(np.linalg.norm(normc_initializer(0.01)(RNG, (7, 3)), axis=0), 0.01)


def test_xavier_kernels_fill_glorots_range():
    kernel = init_mlp(RNG, "net", [40, 60], "xavier")["net/out/kernel"]
    assert 0.98 < abs(kernel).max() / np.sqrt(6 / 100) <= 1


def test_the_entropy_of_a_logit_is_that_of_its_coin():
    logits = np.array([-200.0, -3, 0, 0.5, 200])
    expected = stats.bernoulli(1 / (1 + np.exp(-logits))).entropy()
    np.testing.assert_allclose(logit_bernoulli_entropy(NUMPY, logits), expected, atol=1e-12)


def test_running_statistics_equal_those_of_all_rows_and_clip_at_five():
    rows, running = RNG.normal(1000, [1, 0.01], size=(100, 2)), RunningMeanStd(2)
    for part in np.split(rows, [1, 1, 30]):
        running.update(part)
    np.testing.assert_allclose([running.mean, running.std], [rows.mean(0), rows.std(0)], rtol=1e-6)
    np.testing.assert_array_equal(running(np.array([[2000.0, 0]])), [[5, -5]])


def test_a_graph_may_return_its_input_and_one_tensor_twice_and_later_takes_whole_numbers_for_floats():
    graph = GraphFunction(lambda params, batch: {"same": batch["x"], "twice": [TensorFlowOps().sum(batch["x"])] * 2})
    for rows in (np.float32([1, 2]), np.arange(1, 3)):
        result = graph({}, {"x": rows})
        assert result["same"].tolist() == [1, 2] and result["twice"] == [3, 3]
        assert type(result["twice"][0]) is np.float32


def test_a_few_rows_pass_through_a_stack_of_kernels():
    x, kernels = RNG.normal(size=(5, 4)), RNG.normal(size=(5, 4, 3))
    np.testing.assert_allclose(product(x, kernels), np.einsum("ri,kio->kro", x, kernels))


@pytest.mark.parametrize("shape, axis", [((600, 2), 1), ((600, 7), -1), ((600, 3, 4), 1), ((600, 3), 0), ((600, 1), 1)])
def test_sums_and_softmaxes_of_many_rows_are_those_of_few(shape, axis):
    x = np.random.default_rng(0).normal(0, 30, shape).astype("f")
    before = x.copy()
    np.testing.assert_allclose(NUMPY.sum(x, axis), x.sum(axis), rtol=1e-6, atol=1e-4)
    for function in (NUMPY.softmax, NUMPY.log_softmax):
        np.testing.assert_allclose(function(x), np.concatenate([function(x[:300]), function(x[300:])]), atol=1e-5)
    assert np.array_equal(x, before) and NUMPY.sum(x > 0, axis).dtype.kind == "i"
