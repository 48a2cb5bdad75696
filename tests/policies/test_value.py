import numpy as np
import pytest

from irl_lib.nn.graph import GraphFunction
from irl_lib.policies import LinearVF, MLPValueFunction
from tests.toys import scramble, sized

RNG = np.random.default_rng(0)
STATES, TIMES = RNG.normal(size=(200, 2)).astype(np.float32), np.arange(200) % 20
RETURNS = STATES[:, 0] + TIMES / 10


def path(returns=RETURNS, **more):
    return {"observations": STATES, "timesteps": TIMES, "returns": returns, "lambda_returns": returns, **more}


def test_the_linear_function_is_ridge_regression_on_its_features():
    value = sized(LinearVF())
    assert not value.predict(path()).any()
    value.fit([path()])
    features = np.column_stack([STATES, STATES**2, TIMES / 100, (TIMES / 100) ** 2, np.ones(200)])
    weights = np.linalg.lstsq(np.vstack([features, np.sqrt(2) * np.eye(7)]), np.r_[RETURNS, np.zeros(7)], rcond=None)[0]
    np.testing.assert_allclose(value.predict(path()), features @ weights, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_adam_fits_state_and_time_at_any_scale_of_reward(scale):
    value = sized(MLPValueFunction(hidden_sizes=16, epochs=150, batch_size=100, learning_rate=0.01))
    value.fit([path(0 * RETURNS, lambda_returns=scale * (RETURNS + 50))])
    assert np.std(value.predict(path()) / scale - 50 - RETURNS) < 0.1


def test_new_units_leave_the_predictions_as_they_were():
    value = sized(MLPValueFunction(hidden_sizes=4, learning_rate=1e-12))
    value.fit([path()])
    before = value.predict(path())
    value.fit([path(30 * RETURNS + 7)])
    np.testing.assert_allclose(value.predict(path()), before, atol=1e-3)


def test_lbfgs_goes_mixfrac_of_the_way_to_the_returns():
    value = sized(MLPValueFunction(hidden_sizes=8, optimizer="lbfgs", mixfrac=0.1, normalize=False, target="returns"))
    expected = RETURNS + 0.9 * value.predict(path())
    value.fit([path(10 * RETURNS, lambda_returns=None)])
    assert np.abs(value.predict(path()) - expected).mean() < 0.05


def test_the_penalty_is_on_the_kernels_alone():
    value = scramble(sized(MLPValueFunction(hidden_sizes=(), l2_penalty_weight=0.3)))
    kernel, bias = value.params["value/out/kernel"][:, 0], value.params["value/out/bias"]
    features = np.column_stack([STATES, TIMES / 20])
    loss, _ = GraphFunction(value.loss)(value.params, {"features": features, "targets": RETURNS})
    assert loss == pytest.approx(np.mean((features @ kernel + bias - RETURNS) ** 2) + 0.15 * kernel @ kernel, rel=1e-5)
