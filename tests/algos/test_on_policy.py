import numpy as np
import pytest

from examples.custom_learner import PolicyGradient
from irl_lib import load, load_policy
from irl_lib.algos import A3C, ACKTR, GAIL, PPO, TRPO, OptionCritic, OptionGAN
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.params import flatten
from irl_lib.policies import (
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
    GaussianOptionPolicy,
    KfacValueFunction,
    LinearVF,
    LSTMPolicy,
    MLPConstrainedValueFunction,
)
from irl_lib.samplers.paths import concatenate
from tests.toys import SMALL, Point, point_experts, same_future, scramble, sized, small_trpo


def plain_policy(kind=GaussianMLPPolicy):
    return kind(hidden_sizes=(4,), use_ob_rms=False)


def moved(algo, train_steps):
    """The KL from the policy that sampled a batch to the one after the update, in each row."""
    paths = algo.step(train_steps=train_steps)[1]
    infos, inputs = [path["info"] for path in paths], {"observations": concatenate(paths, "observations")}
    sampled = {name: concatenate(infos, name) for name in infos[0]}
    if "option" in sampled:
        inputs["option_mask"] = NUMPY.one_hot(sampled["option"], 2)
    return algo.policy.distribution.kl(NUMPY, sampled, algo.policy.evaluate_inputs(inputs))


@pytest.mark.parametrize("line_search", ["linesearch2", "linesearch"])
def test_trpos_passes_share_one_trust_region(line_search):
    algo = small_trpo(policy=plain_policy(), max_kl=0.01, line_search=line_search)
    kl = moved(algo, 3).mean()
    assert 0.005 < kl <= 0.01 and algo.history[0]["KLDifference"] == pytest.approx(kl, rel=1e-3)


def test_ppo_and_option_critic_log_the_move_of_all_passes():
    for algo in (
        small_trpo(cls=PPO, policy=plain_policy()),
        OptionCritic(Point, plain_policy(GaussianOptionPolicy), **SMALL),
    ):
        kl, row = moved(algo, 3), algo.history[0]
        assert [row["KLDifference"], row["MaxKL"]] == pytest.approx([kl.mean(), kl.max()], rel=1e-2)


def test_acktrs_passes_share_one_step_and_adapt_its_size_once():
    one, three = (small_trpo(cls=ACKTR, policy=plain_policy(), cold_iter=0, momentum=0, desired_kl=9) for _ in range(2))
    kl = moved(three, 3).mean()
    assert three.history[0]["KLDifference"] == pytest.approx(kl, rel=1e-2)
    assert 0.5 < kl / moved(one, 1).mean() < 2 and three.step_factor == one.step_factor


@pytest.mark.parametrize("kind", [KfacValueFunction, MLPConstrainedValueFunction])
def test_any_value_function_learns_under_trpo(kind):
    with TRPO(Point, plain_policy(), kind(hidden_sizes=(4,)), **SMALL) as algo:
        before, paths = flatten(algo.value_function.params), algo.step()[1]
    values = np.concatenate([algo.value_function.predict(path) for path in paths])
    errors = [
        np.mean((each - concatenate(paths, "lambda_returns")) ** 2) for each in (values, concatenate(paths, "baseline"))
    ]
    assert errors[0] < errors[1] and (flatten(algo.value_function.params) != before).all()


def test_a3c_gives_a_gated_policy_a_value_network_and_goes_on_with_more_options(tmp_path):
    reward = dict(hidden_sizes=4, gate_hidden_sizes=3, gradient_penalty_weight=0)
    with OptionGAN(Point, point_experts(), algo=A3C, discriminator=reward, n_steps=20, **SMALL) as model:
        before = dict(model.algo.policy.params)
        model.learn(400, progress=False)
        assert all((model.algo.policy.params[name] != value).any() for name, value in before.items())
        gate, paths = model.algo.policy.gate, model.step()[1]
        np.testing.assert_allclose(paths[0]["info"]["gate_dist"], gate(paths[0]["observations"]), atol=1e-5)
        assert "value/out/kernel" in before and model.history[-1]["GateKL"] > 0
        model.rebuild_net()
        assert model.step()[1][0]["info"]["gate_dist"].shape[1] == 3
        model.save(tmp_path)
        same_future(model, load(tmp_path, Point))
    assert load_policy(tmp_path).act([0, 1])[1]["gate_dist"].shape == (3,)


@pytest.mark.parametrize("learner, gamma", [(PPO, 0.995), (OptionCritic, 0.99)])
def test_the_paper_preset_keeps_the_sources_discount_and_has_no_entropy_bonus(learner, gamma):
    model = learner(Point, preset="paper")
    assert (model.gamma, model.entcoeff) == (gamma, 0)


def test_the_paper_preset_has_the_sources_norms_threads_and_rows():
    options = OptionCritic(Point, preset="paper").policy.params
    acktr = ACKTR(Point, preset="paper")
    kernels = [options[f"{head}/kernel"] for head in ("value/out", "selection", "termination")]
    for kernel in [*kernels, acktr.value_function.params["value/out/kernel"]]:
        np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 1, 1e-5)
    assert acktr.optimizer.async_eigen_decomp and acktr.value_function.optimizer.async_eigen_decomp
    with A3C(Point, preset="paper", workers=0, timesteps_per_batch=20) as a3c:
        a3c.step()
    assert (a3c.history[0]["Timesteps"], a3c.history[0]["Updates"]) == (20, 4)


def test_the_paper_preset_logs_standardised_advantages_and_means_of_paths():
    policy = scramble(sized(plain_policy(GatedGaussianMLPPolicy)))
    with TRPO(lambda: Point(wall=1.0), policy, LinearVF(), preset="paper", **SMALL) as algo:
        gates = [path["info"]["gate_dist"][:, 0] for path in algo.step()[1]]
    by_path, by_step = np.mean([gate.mean() for gate in gates]), np.concatenate(gates).mean()
    assert algo.history[0]["MeanGateDist_0"] == pytest.approx(by_path) != by_step
    assert algo.history[0]["AdvantageAverage"] == pytest.approx(0, abs=1e-6)


def test_a_learner_in_one_file_learns_resumes_and_takes_a_learned_reward_or_an_lstm(tmp_path):
    small = dict(SMALL, gamma=0.8, value_function="LinearVF", policy=dict(hidden_sizes=4))
    with PolicyGradient(Point, plain_policy(), LinearVF(), gamma=0.8, learning_rate=0.05, **SMALL) as algo:
        assert (
            algo.evaluate(20)["mean_return"] < -8 < -3.5 < algo.learn(4000, progress=False).evaluate(20)["mean_return"]
        )
    small["policy"] = LSTMPolicy(hidden_sizes=(), n_lstm=2)
    reward = dict(hidden_sizes=4, gradient_penalty_weight=0)
    with GAIL(Point, point_experts(), algo="pg", discriminator=reward, window_length=2, **small) as model:
        model.step()
        model.save(tmp_path)
        same_future(model, load(tmp_path, Point))
