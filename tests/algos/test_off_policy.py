"""The epoch around DDPG's updates: what is stored, drawn, scheduled and logged."""

import sys

import numpy as np
import pytest
from gymnasium import spaces

from irl_lib.algos import TRPO
from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.errors import UsageError
from irl_lib.policies import GaussianMLPPolicy
from irl_lib.policies.deterministic import DeterministicMLPPolicy
from irl_lib.samplers.paths import concatenate
from tests.off_policy_toys import Lopsided, Recording, small_ddpg, stored
from tests.toys import Point


def run(env=Point, epochs=1, **settings):
    model = small_ddpg(env, Recording, **settings)
    return model.learn(epochs * model.epoch_length, progress=False)


def falling():
    return Point(wall=1.5, drift=0.06)


def test_each_step_is_stored_once_and_only_real_ends_are_terminal():
    model = small_ddpg(falling, Recording, epoch_length=200)
    paths, rows = model.step()[1], stored(model.pools[0])
    for name in ("observations", "actions", "rewards", "next_observations"):
        np.testing.assert_allclose(rows[name], concatenate(paths, name), rtol=1e-6)
    assert any(path["truncated"] for path in paths) and rows["terminated"].any()
    np.testing.assert_equal(rows["terminated"], np.abs(rows["next_observations"]).max(axis=1) > 1.5)


def test_a_batch_has_scaled_rewards_unit_actions_and_no_discount_after_a_real_end():
    model = run(falling, epochs=3, scale_reward=3, discount=0.8)
    following = model.given("next/observations")
    np.testing.assert_allclose(model.given("rewards"), -3 * (following**2).sum(axis=-1), rtol=1e-5)
    np.testing.assert_allclose(model.given("discounts"), np.where(np.abs(following).max(axis=-1) > 1.5, 0, 0.8))
    model = run(Lopsided)
    moves = model.given("next/observations") - model.given("observations")
    np.testing.assert_allclose(model.given("actions"), (moves / 0.2 - [2, -0.5]) / [2, 0.5], atol=1e-4)


def test_the_observation_filter_sees_every_step_and_serves_the_critic():
    model = run(policy=DeterministicMLPPolicy(hidden_sizes=(4,)))
    seen = stored(model.pools[0])["observations"]
    standard = (seen - seen.mean(axis=0)) / seen.std(axis=0)
    assert np.abs(model.calls[-1]["observations"].reshape(-1, 1, 2) - standard).max(axis=2).min(axis=1).max() < 1e-4


@pytest.mark.parametrize("included", [True, False])
def test_the_step_at_the_time_limit_is_stored_if_asked_and_never_terminal(included):
    rows = stored(run(max_path_length=10, include_horizon_terminal_transitions=included).pools[0])
    assert rows["timesteps"].tolist() == list(range(9 + included)) * 4 and not rows["terminated"].any()


def test_an_episode_runs_on_through_epochs_and_evaluations():
    rows = stored(run(epochs=4, epoch_length=15, eval_samples=1).pools[0])
    assert rows["timesteps"].tolist() == list(range(20)) * 3


def test_an_instance_finishes_its_episode_before_evaluation_borrows_it():
    model = run(Point(), epochs=3, epoch_length=15, eval_samples=1)
    rows = stored(model.pools[0])
    assert rows["timesteps"].tolist() == list(range(20)) * 3
    np.testing.assert_allclose(rows["next_observations"], rows["observations"] + 0.2 * rows["actions"], atol=1e-6)


def test_training_waits_until_every_pool_has_its_minimum():
    assert run(min_pool_size=30).updates == 20
    model = small_ddpg(cls=Recording, average_on_policy_updates=True, epoch_length=1, min_pool_size=12)
    while min(map(len, model.pools)) < 12:
        assert not model.calls
        model.step()
    assert model.updates == 1


def test_with_the_coin_half_of_each_batch_comes_from_each_pool():
    model = run(epochs=2, average_on_policy_updates=True)
    plain = model.policy.dist_info(model.given("observations").reshape(-1, 2))["action_dist_mu"]
    noiseless = np.abs(model.given("actions") - plain.reshape(-1, 16, 2)).max(axis=-1) < 1e-6
    assert noiseless[:, 8:].all() and not noiseless[:, :8].any()


@pytest.mark.parametrize("rate, ratio, updates, policy_steps", [(2, 1.5, 60, [2, 1]), (0.25, 0.25, 7, [1, 0, 0, 0])])
def test_updates_follow_the_steps_at_the_given_rates(rate, ratio, updates, policy_steps):
    model = run(n_updates_per_sample=rate, policy_updates_ratio=ratio)
    assert model.given("policy_steps").tolist() == (policy_steps * 30)[:updates]


def test_targets_blend_by_tau_or_are_copied_every_so_many_steps():
    assert set(run(soft_target_tau=0.3).given("tau")) == {0.3}
    tau = run(soft_target=False, target_network_update_freq=12, n_updates_per_sample=2).given("tau")
    # Update i comes after step 10 + (i + 1)/2.
    assert set(tau) == {0, 1} and (10 + (np.flatnonzero(tau) + 1) / 2).tolist() == [12, 24, 36]


def test_the_target_policys_noise_has_its_deviation_and_its_clip():
    noise = run(epochs=5, target_policy_noise=0.2, target_noise_clip=0.3).given("target_noise")
    assert np.median(np.abs(noise)) == pytest.approx(0.2 * 0.6745, rel=0.07) and noise.max() == pytest.approx(0.3)


def test_learning_rates_fall_over_the_last_share_of_a_run():
    rates = dict(qf_learning_rate=0.1, policy_learning_rate=0.01, lr_decay_share=0.5, final_lr_scale=0.2)
    model = run(epochs=4, epoch_length=10, min_pool_size=10, **rates)
    np.testing.assert_allclose(model.given("qf_learning_rate"), [0.1, 0.1, 0.1, 0.06])
    np.testing.assert_allclose(model.given("policy_learning_rate"), [0.01, 0.01, 0.01, 0.006])


def test_errors_become_priorities_and_beta_rises_towards_one():
    priorities = dict(prioritized_replay=True, prioritized_replay_alpha=0.5, prioritized_replay_beta0=0.2)
    model, betas = small_ddpg(cls=Recording, epoch_length=10, min_pool_size=10, **priorities), []
    pool = model.pools[0]
    draw = pool.draw
    pool.draw = lambda rng, shape, beta: betas.append(beta) or draw(rng, shape, beta)
    model.learn(40, progress=False)
    np.testing.assert_allclose(betas, [0.2, 0.4, 0.6, 0.8])
    drawn = np.isin(stored(pool)["rewards"], model.given("rewards"))
    expected = np.sqrt(1 + np.abs(stored(pool)["rewards"]))
    np.testing.assert_allclose(pool.get_state()["priorities"][drawn], expected[drawn], rtol=1e-5)
    assert model.given("weights").min() < 0.95


def test_step_takes_given_paths_a_processor_and_more_updates():
    paths = small_ddpg(cls=Recording).step()[1]
    model = small_ddpg(cls=Recording)
    result = model.step(paths, lambda paths: [{**path, "rewards": 0 * path["rewards"] + 7} for path in paths], 3)
    assert result[0] == 1 and (model.total_timesteps, model.updates) == (40, 120) and model.samplers.transport is None
    assert (model.given("rewards") == 7).all()


class Fixed(Point):
    """Always starts at (1, 1), and counts the steps of all its kind."""

    steps = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:] = 1
        return self.x, {}

    def step(self, action):
        Fixed.steps += 1
        return super().step(action)


def test_each_epoch_ends_in_whole_noiseless_episodes_that_are_not_stored():
    model, Fixed.steps = small_ddpg(Fixed, Recording, eval_samples=41, discount=0.5), 0
    model.policy.params["policy/out/kernel"] *= 0
    model.policy.params["policy/out/bias"] -= np.arctanh(0.25)
    paths, row = model.step()[1], model.history[0]
    assert (Fixed.steps, len(model.pools[0]), row["Epoch"], row["TotalTimesteps"]) == (100, 40, 1, 40)
    rewards = -2 * (1 - 0.05 * np.arange(1, 21)) ** 2
    expected = dict.fromkeys(("AverageReturn", "MaxReturn", "MinReturn"), rewards.sum())
    expected.update(StdReturn=0, AverageAction=0.0625, AverageDiscountedReturn=rewards @ 0.5 ** np.arange(20))
    noisy = concatenate(paths, "rewards").reshape(2, 20).sum(axis=1)
    expected.update(
        AverageEsReturn=noisy.mean(), StdEsReturn=noisy.std(), MaxEsReturn=max(noisy), MinEsReturn=min(noisy)
    )
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_sampling_and_evaluating_in_processes_changes_nothing():
    with run(n_envs=2, eval_samples=1) as inline, run(n_envs=2, workers=1, eval_samples=1) as apart:
        np.testing.assert_equal(apart.calls, inline.calls)
        assert apart.history[0]["AverageReturn"] == inline.history[0]["AverageReturn"]


def test_evaluation_follows_a_new_environment():
    model = run(eval_samples=1)
    model.set_env(lambda: Point(drift=1.0))
    model.step()
    assert model.history[1]["AverageReturn"] < -1000 < model.history[0]["AverageReturn"]


def test_a_terminal_shows_a_bar_for_a_lone_epoch_and_only_one_for_a_run(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model = small_ddpg(cls=Recording)
    model.step()
    assert "10 steps" in capsys.readouterr().err
    model.learn(120)
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1 and "120 steps" in shown and " 10 steps" not in shown


def test_a_nan_reward_is_refused_before_it_is_stored():
    model = small_ddpg(cls=Recording)
    with pytest.raises(UsageError, match="reward in iteration 1 is NaN"):
        model.step(paths_processor=lambda paths: [{**path, "rewards": np.nan * path["rewards"]} for path in paths])
    assert len(model.pools[0]) == 0


class Unbounded(Point):
    action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)


@pytest.mark.parametrize(
    "make, advice",
    [
        (lambda: DDPG("CartPole-v1"), "need Box actions.*PPO"),
        (lambda: DDPG(Unbounded), "finite bounds"),
        (lambda: DDPG(Point, GaussianMLPPolicy()), "Use DeterministicMLPPolicy"),
        (lambda: TRPO(Point, DeterministicMLPPolicy()), "Use GaussianMLPPolicy"),
        (lambda: small_ddpg(replay_pool_size=19), r"replay_pool_size \(19\)"),
        (lambda: small_ddpg(prioritized_replay_alpha=1), "needs prioritized_replay=True"),
        (lambda: small_ddpg(target_network_update_freq=9), "needs soft_target=False"),
        (lambda: small_ddpg(soft_target=False, soft_target_tau=0.5), "needs soft_target=True"),
        (lambda: small_ddpg(target_policy_noise=0, target_noise_clip=1), "needs target_policy_noise"),
        (lambda: small_ddpg(lr_decay_share=0, final_lr_scale=0.5), "needs lr_decay_share"),
        (lambda: small_ddpg(soft_target_tau=0), "never move"),
        (lambda: small_ddpg(max_path_length=1, include_horizon_terminal_transitions=False), "Every step"),
        (lambda: small_ddpg(discount=0.9, gamma=0.9), "only one"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()
