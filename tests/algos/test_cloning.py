import copy

import numpy as np
import pytest

from irl_lib import DemonstrationError, UsageError, load, load_policy
from irl_lib.algos.imitation.bc import BC
from irl_lib.algos.imitation.imitate import HeadStartOptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.nn.options import Gate
from irl_lib.samplers.paths import concatenate
from irl_lib.state import restore, snapshot
from tests.toys import Point, point_experts, small_imitator

EXPERTS = point_experts(10)
STATES, ACTIONS = (concatenate(EXPERTS, name) for name in ("observations", "actions"))


def means(policy, states=STATES):
    return policy.dist_info(states)["action_dist_mu"]


@pytest.fixture(scope="module")
def clone():
    with BC(Point, EXPERTS, hidden_sizes=(8,), clone_learning_rate=0.01, patience=2, validation_share=0.2) as model:
        return model.learn(10**6, progress=False)


def test_cloning_stops_early_with_the_experts_return(clone):
    assert clone.algo.total_timesteps == 200 * len(clone.history) < 10**4
    assert clone.evaluate(20)["mean_return"] > 1.5 * clone.expert_return
    assert "stops early" in clone.logger.messages[-1]


def test_the_held_out_error_is_that_of_the_clipped_mean_on_stretches_that_training_never_sees(clone):
    held_out, training = clone.cloner.held_out, clone.cloner.training
    assert len(held_out) == 40 and sorted([*held_out, *training]) == list(range(200))
    assert set(held_out ^ 1) == set(held_out)
    mean, actions = means(clone.policy)[held_out], ACTIONS[held_out]
    errors = np.where((abs(actions) == 1) & (mean * actions > 1), 0, mean - actions) ** 2
    assert clone.history[-1]["BestError"] == pytest.approx(errors.mean(), rel=1e-3)
    assert abs(mean).max() > 1.2
    noise = np.exp(clone.policy.params["policy/logstd"])
    np.testing.assert_allclose(noise, np.maximum(np.sqrt(errors.mean(axis=0)), 0.01), rtol=1e-3)
    np.testing.assert_allclose(clone.policy.ob_rms.mean, STATES[training].mean(axis=0), atol=1e-6)


def test_a_clone_is_saved_and_resumed_like_any_model(clone, tmp_path):
    clone.save(tmp_path)
    np.testing.assert_array_equal(means(load_policy(tmp_path)), means(clone.policy))
    loaded, twin = load(tmp_path, Point), copy.deepcopy(clone)
    assert loaded.get_config()["method"] == "bc" and len(loaded.learn().history) == len(clone.history)
    for model in (loaded, twin):
        model.step()
    np.testing.assert_array_equal(loaded.cloner.params["policy/0/kernel"], twin.cloner.params["policy/0/kernel"])


def test_when_it_overfits_the_policy_stays_the_one_that_was_best_on_the_held_out_rows():
    rng = np.random.default_rng(0)
    coin = record_rollouts("CartPole-v1", lambda _: rng.integers(2), 3)
    model = BC("CartPole-v1", coin, hidden_sizes=(16,), clone_learning_rate=0.01, patience=3, validation_share=0.3)
    history = model.learn(10**6, progress=False).history
    assert len(history) == 4 and history[-1]["TrainingError"] < history[0]["TrainingError"]
    held_out = model.cloner.held_out
    odds = np.exp(model.policy.dist_info(concatenate(coin, "observations")[held_out])["action_dist_logits"])
    chosen = odds[np.arange(len(odds)), concatenate(coin, "actions")[held_out]] / odds.sum(axis=1)
    assert -np.log(chosen).mean() == pytest.approx(history[0]["ValidationError"], rel=1e-4)
    assert history[0]["ValidationError"] < history[-1]["ValidationError"]


def test_a_noise_that_depends_on_the_state_is_fitted_too_and_the_split_may_be_off():
    settings = dict(hidden_sizes=(8,), clone_learning_rate=0.02, clone_batch_size=8, clone_min_std=0.25)
    model = BC(Point, EXPERTS, gaussian_fixed_var=False, validation_share=0, **settings).learn(1, progress=False)
    assert (model.history[0]["ValidationError"], len(model.cloner.training)) == (None, 200)
    np.testing.assert_allclose(np.exp(model.policy.dist_info(STATES)["action_dist_logstd"]), 0.25, rtol=0.2)


def test_an_iteration_is_whole_epochs_of_the_batch_size():
    model = BC(Point, EXPERTS, hidden_sizes=(), clone_batch_size=2).learn(1, progress=False)
    assert model.algo.total_timesteps == 3 * 180 / 2


def test_ppo_goes_on_from_a_clone_in_smaller_steps_unless_it_is_given_a_rate(tmp_path):
    settings = dict(experts=EXPERTS, algo="ppo", warm_start=True, patience=1)
    assert small_imitator(experts=EXPERTS, algo="ppo").algo.learning_rate == 1e-3
    after_clone = HeadStartOptionGAN(Point, EXPERTS, algo="ppo", workers=0).algo
    assert (after_clone.learning_rate, after_clone.entcoeff) == (1e-4, 0)
    for given, rate in [({}, 1e-4), ({"algo.learning_rate": 1e-3}, 1e-3)]:
        model = small_imitator(**settings, **given)
        model.save(tmp_path / str(rate))
        assert model.algo.learning_rate == load(tmp_path / str(rate), env=Point).algo.learning_rate == rate


def test_a_warm_start_holds_the_clone_while_the_reward_and_the_values_learn_and_no_gate_changes_it():
    settings = dict(warm_start=True, warm_up_iterations=2, patience=1, clone_learning_rate=0.02, clone_min_std=0.1)
    model = small_imitator(experts=EXPERTS, max_gate_kl=None, **settings)
    assert abs(means(model.policy)).max() < 0.1
    model.step()
    cloned, values = copy.deepcopy(model.policy), model.algo.value_function.coeffs
    assert abs(np.clip(means(cloned), -1, 1) - ACTIONS).mean() < 0.05
    np.testing.assert_allclose(np.exp(cloned.dist_info(STATES)["action_dist_logstd"]), 0.1, rtol=1e-4)

    resumed = small_imitator(experts=EXPERTS, max_gate_kl=None, **settings)
    restore(resumed.algo, copy.deepcopy(snapshot(model.algo)))
    restore(resumed, copy.deepcopy(snapshot(model)))
    resumed._warm_start.clone()
    assert not any("Cloned" in line for line in resumed.logger.messages) and resumed._warm_start.iterations_left == 1

    model.step()
    gate = model.algo.policy.gate
    model.algo.set_external_parameters(Gate({**gate.arrays, "gate/out/bias": np.float32([9, -9])}, gate.activation))
    np.testing.assert_allclose(means(model.algo.policy), means(cloned), atol=1e-5)
    assert not np.array_equal(model.algo.value_function.coeffs, values)
    model.step()
    assert [row["PolicyHeld"] for row in model.history] == [1, 1, 0]
    assert abs(means(model.policy) - means(cloned)).max() > 1e-3
    np.testing.assert_allclose(model.policy.ob_rms.std, cloned.ob_rms.std, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (dict(algo="trpo"), "warm_start=True"),
        (dict(workers=2), "leave out workers"),
        (dict(gamma=0.9), "Unknown setting 'gamma'"),
        (dict(policy="GaussianOptionPolicy"), "no hidden choice of option"),
    ],
)
def test_settings_that_cloning_cannot_use_are_refused(settings, advice):
    with pytest.raises(UsageError, match=advice):
        BC(Point, EXPERTS, **settings)


def test_what_cannot_be_cloned_is_refused():
    states_only = [{"observations": path["observations"]} for path in EXPERTS]
    for make in (lambda: BC(Point, states_only), lambda: small_imitator(experts=states_only, warm_start=True)):
        with pytest.raises(DemonstrationError, match="no actions"):
            make()
    with pytest.raises(UsageError, match="patience needs warm_start=True"):
        small_imitator(patience=3)
    with pytest.raises(UsageError, match="validation_share=0"):
        BC(Point, [{"observations": STATES[:1], "actions": ACTIONS[:1]}])
    with pytest.raises(UsageError, match="needs Box actions"):
        BC("CartPole-v1", record_rollouts("CartPole-v1", lambda _: 0, 1), clone_min_std=0.5)
