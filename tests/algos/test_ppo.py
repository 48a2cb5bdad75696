import copy

import numpy as np
import pytest
from scipy import stats

from irl_lib import UsageError
from irl_lib.algos import PPO
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.params import flatten, with_prefix
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, MLPConstrainedValueFunction
from irl_lib.samplers.paths import add_advantages, concatenate
from tests.toys import SMALL, Point, sample, scramble, small_trpo


def small_ppo(**settings):
    return small_trpo(cls=PPO, **settings)


def moved_batch(algo):
    """A batch, and then other weights than those that sampled it."""
    paths = sample(algo, 60)
    add_advantages(paths, algo.value_function, 0.9, 0.9)
    batch = algo.make_batch(paths)
    scramble(algo.policy, 0.2)
    return paths, batch


def surrogate_rows(batch, mu, logstd):
    old = stats.norm(batch["old/action_dist_mu"], np.exp(batch["old/action_dist_logstd"]))
    ratio = np.exp((stats.norm(mu, np.exp(logstd)).logpdf(batch["actions"]) - old.logpdf(batch["actions"])).sum(1))
    assert (ratio > 1.1).any() and (ratio < 0.9).any()
    advantage = batch["advantage"]
    return -advantage * np.where(advantage > 0, np.minimum(ratio, 1.1), np.maximum(ratio, 0.9))


def loss_of(algo, batch, **more_params):
    def build(params, batch):
        return algo.loss(params, {**batch, "clip_range": 0.1})

    return GraphFunction(build)({**algo.policy.params, **more_params}, batch)


def test_the_loss_is_the_clipped_surrogate_less_the_entropy_bonus():
    algo = small_ppo(entcoeff=0.3)
    _, batch = moved_batch(algo)
    mu, logstd = algo.policy.evaluate_inputs(batch).values()
    entropy = stats.norm(0, np.exp(logstd)).entropy().sum(1).mean()
    assert loss_of(algo, batch)[0] == pytest.approx(surrogate_rows(batch, mu, logstd).mean() - 0.3 * entropy, abs=1e-5)


def test_specialization_weighs_each_options_own_surrogate_by_the_gate():
    policy = GatedGaussianMLPPolicy(hidden_sizes=4, num_options=3)
    algo = small_ppo(policy=policy, use_specialization=True, entcoeff=0)
    _, batch = moved_batch(algo)
    mu, logstd = algo.policy.option_dists(NUMPY, algo.policy.params, batch).values()
    gate = algo.policy.evaluate_inputs(batch)["gate_dist"]
    expected = sum(gate[:, k] * surrogate_rows(batch, mu[:, k], logstd[:, k]) for k in range(3)).mean() / 3
    assert loss_of(algo, batch)[0] == pytest.approx(expected, abs=1e-5)


def test_a_constrained_value_function_trains_in_the_same_loss():
    values = MLPConstrainedValueFunction(hidden_sizes=4, normalize=False, target="returns")
    algo = PPO(Point, GaussianMLPPolicy(hidden_sizes=4), values, entcoeff=0, **SMALL)
    paths, batch = moved_batch(algo)
    batch.update(with_prefix("value_function", values.make_batch(paths)))
    old, returns = concatenate(paths, "baseline"), concatenate(paths, "returns")
    new = np.concatenate([scramble(copy.deepcopy(values), 0.2).predict(path) for path in paths])
    worse = np.maximum((new - returns) ** 2, (np.clip(new, old - 0.1, old + 0.1) - returns) ** 2)
    assert 0 < (worse > (new - returns) ** 2).mean() < 1
    surrogate = surrogate_rows(batch, *algo.policy.evaluate_inputs(batch).values()).mean()
    loss, _ = loss_of(algo, batch, **with_prefix("value_function", scramble(values, 0.2).params))
    assert loss == pytest.approx(0.5 * surrogate + 0.5 * worse.mean(), rel=1e-4)
    before = flatten(values.params)
    algo.step()
    assert (flatten(values.params) != before).all()


def test_each_epoch_takes_minibatches_and_the_schedule_scales_the_rate_and_the_clip_range():
    settings = dict(optim_epochs=3, optim_batchsize=50, learning_rate=0.01, clip_param=0.4, schedule="linear")
    algo = small_ppo(**settings).learn(800, progress=False)
    assert algo._adam.moments["t"] == 4 * 3 * 4
    assert [row["LearningRate"] for row in algo.history] == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert [row["ClipRange"] for row in algo.history] == pytest.approx([0.4, 0.3, 0.2, 0.1])

    # Adam's first step moves each weight by the rate itself.
    algo._adam.moments, algo.max_timesteps, algo.optim_epochs, algo.optim_batchsize = {}, 1000, 1, 200
    before = algo.get_param_values()
    algo.step()
    np.testing.assert_allclose(abs(algo.get_param_values() - before), 0.002, rtol=0.01)


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        (dict(schedule="constant"), [1, 1, 1, 1]),
        (dict(schedule="quadratic"), [1, 1, 0.5, 0.25]),
        (dict(schedule="linear", max_timesteps=1_000_000), [1, 0.6, 0.5, 0.01]),
        (dict(max_timesteps=625_000), [1, 0.901, 0.505, 0.01]),
    ],
)
def test_the_schedules(settings, scales):
    algo = small_ppo(**settings)
    for algo.total_timesteps, scale in zip([0, 400_000, 500_000, 1_200_000], scales):
        assert algo.step_scale() == pytest.approx(scale)


def test_a_nan_loss_is_named_and_changes_nothing():
    class Broken(PPO):
        def loss(self, params, batch):
            loss, logged = super().loss(params, batch)
            return loss + np.inf, logged

    algo = small_trpo(cls=Broken)
    before = algo.get_param_values()
    with pytest.raises(FloatingPointError, match=r"Broken\.loss or its gradient is NaN or infinite"):
        algo.step()
    assert (algo.get_param_values() == before).all() and not algo._adam.moments


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: small_ppo(use_specialization=True), "needs a gated policy"),
        (lambda: small_ppo(schedule="constant", max_timesteps=5), "needs schedule='linear'"),
        (lambda: small_ppo(window_length=5), "needs a policy with an LSTM"),
    ],
)
def test_what_would_be_ignored_is_refused(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()
