import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.algos import PPO, OptionCritic
from irl_lib.envs.source import EnvSource
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.params import gradients
from irl_lib.policies import CategoricalOptionPolicy, GaussianMLPPolicy, GaussianOptionPolicy, LinearVF
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, sample, scramble, sized

X = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)


def small_ppoc(env=Point, **settings):
    algo = OptionCritic(env, GaussianOptionPolicy(hidden_sizes=4, num_options=3), **{**SMALL, **settings})
    scramble(algo.policy)
    return algo


def fixed_choices(beta, mu):
    policy = sized(GaussianOptionPolicy(hidden_sizes=4, num_options=len(mu)))
    policy.params.update(
        {"termination/bias": np.log(np.divide(beta, np.subtract(1, beta))), "selection/bias": np.log(mu)}
    )
    return policy


def test_an_option_runs_until_beta_ends_it_and_mu_picks_the_next():
    policy, rows = fixed_choices([0.2, 0.9, 0.5], [0.1, 0.3, 0.6]), 20_000
    zeros, noise = np.zeros((rows, 2), np.float32), policy.noise(np.random.default_rng(0), rows)
    for memory, drawn, shares in [([0, 0, 0], 1, [0.1, 0.3, 0.6]), ([1, 0, 0], 0.2, [0.82, 0.06, 0.12])]:
        _, info, after = policy.step(zeros, np.tile(np.float32(memory), (rows, 1)), noise)
        assert (info["option_drawn"].mean(), *after.mean(0)) == pytest.approx([drawn, *shares], abs=0.01)
        assert (after.argmax(1) == info["option"]).all()
    assert policy.step(zeros[:3], np.eye(3, dtype=np.float32), None)[1]["option"].tolist() == [0, 2, 2]
    assert np.bincount(policy.get_option(zeros)) / rows == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
    assert policy.get_tpred(zeros[:3], [2, 0, 1]) == pytest.approx([0.5, 0.2, 0.9])
    assert policy.get_term(zeros, 1).mean() == pytest.approx(0.9, abs=0.01)
    with pytest.raises(UsageError, match="from 0 to 2"):
        policy.get_vpred(X, 3)


@pytest.mark.parametrize(
    "policy",
    [
        sized(GaussianOptionPolicy()),
        sized(GaussianOptionPolicy(gaussian_fixed_var=False)),
        sized(CategoricalOptionPolicy(), EnvSource("MountainCar-v0").spaces),
    ],
)
def test_each_option_has_an_action_head_of_its_own(policy):
    scramble(policy, 0.1)
    first, second = (
        policy.evaluate_inputs({"observations": X, "option_mask": np.tile(row, (6, 1))}) for row in np.eye(2)
    )
    assert all(len(first[name]) == 6 and (first[name] != second[name]).all() for name in first)


def test_returns_are_scaled_charged_for_each_termination_and_bootstrapped_by_the_value_on_arrival():
    algo = small_ppoc(lambda: Point(limit=7, wall=1.2), dc=0.3, scale_reward=0.5, gamma=0.9, lam=0.8)
    paths, policy = sample(algo, 100), algo.policy
    algo.add_advantages(paths)
    assert {path["terminated"] for path in paths} == {True, False}
    for path in paths:
        option, drawn, last = path["info"]["option"], path["info"]["option_drawn"], path["next_observations"][-1]
        assert drawn[0] or path["timesteps"][0] > 0
        log_mu, beta, q = (head[0] for head in policy.get_heads(last))
        ends = beta[option[-1]]
        total = 0 if path["terminated"] else (1 - ends) * q[option[-1]] + ends * (np.exp(log_mu) @ q - 0.3)
        following, ended = total, False
        for t in reversed(range(len(option))):
            total = 0.5 * path["rewards"][t] - 0.3 * ended + 0.9 * (0.2 * following + 0.8 * total)
            assert path["lambda_returns"][t] == pytest.approx(total, abs=1e-5)
            following, ended = policy.get_vpred(path["observations"][t], option[t])[0], drawn[t]


def test_each_head_has_its_loss_and_mu_and_beta_leave_the_trunks_alone():
    algo = small_ppoc(dc=0.3, option_entcoeff=0.2, entcoeff=0)
    paths = sample(algo, 60)
    algo.add_advantages(paths)
    names = ("SurrogateLoss", "ValueLoss", "OptionLoss", "TerminationLoss")

    def build(params, batch):
        loss, stats = algo.loss(params, {**batch, "clip_range": 0.2})
        return loss, stats, [gradients(stats[name], params) for name in names]

    loss, stats, slopes = GraphFunction(build)(algo.policy.params, algo.make_batch(paths))
    reached = [{name.split("/")[0] for name, slope in each.items() if slope.any()} for each in slopes]
    assert reached == [{"policy"}, {"value"}, {"selection"}, {"termination"}]

    log_mu, beta, q = algo.policy.get_heads(concatenate(paths, "observations"))
    mu, infos = np.exp(log_mu), [path["info"] for path in paths]
    advantage = q - (mu * q).sum(1, keepdims=True)
    before = np.nonzero(concatenate(infos, "memory"))
    assert len(before[0]) == (concatenate(paths, "timesteps") > 0).sum()
    expected = [0, (concatenate(paths, "advantage") ** 2).mean(), 0.2 * (mu * log_mu).sum(1).mean()]
    expected.append((beta * (advantage + 0.3))[before].sum() / 60)
    assert [stats[name] for name in names] == pytest.approx(expected, abs=1e-4)
    assert loss == pytest.approx(sum(expected), abs=1e-4)
    np.testing.assert_allclose(slopes[2]["selection/bias"][:2], softmax_slope(mu, advantage - 0.2 * log_mu), atol=1e-5)


def softmax_slope(mu, worth):
    return -(mu * (worth - (mu * worth).sum(1, keepdims=True))).mean(0)[:2]


def test_termination_has_its_own_rate_and_a_higher_cost_gives_longer_options():
    def last_row(dc):
        settings = dict(dc=dc, termination_learning_rate=0.1, optim_epochs=1, schedule="constant", **SMALL)
        algo = OptionCritic(Point, GaussianOptionPolicy(hidden_sizes=4), **settings)
        algo.step()
        moves = [abs(algo.policy.params[f"{name}/bias"]) for name in ("termination", "selection")]
        np.testing.assert_allclose(moves, [[0.1] * 2, [0.001] * 2], rtol=0.02)
        algo.optim_epochs = 20
        return algo.learn(6000, progress=False).history[-1]

    free, costly = last_row(0), last_row(1)
    assert costly["OptionLength"] > 1.5 * free["OptionLength"]


def test_num_options_sizes_the_default_policy():
    assert OptionCritic("CartPole-v1", num_options=5).policy.get_heads(np.zeros(4)).q.shape == (1, 5)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: OptionCritic(Point, GaussianMLPPolicy()), "Use GaussianOptionPolicy"),
        (lambda: OptionCritic(Point, use_specialization=True), "needs a gated policy"),
        (lambda: OptionCritic(Point, None, LinearVF()), "predicts its own values"),
        (lambda: OptionCritic(Point, GaussianOptionPolicy(), num_options=3), "your own policy"),
        (lambda: PPO(Point, GaussianOptionPolicy()), "no hidden choice of option"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()
