import numpy as np
import pytest

from irl_lib.algos import GAIL, AdversarialTrainer, OptionGAN
from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import Discriminator
from irl_lib.errors import UsageError
from irl_lib.policies.deterministic import GatedDeterministicMLPPolicy
from irl_lib.samplers.paths import concatenate
from tests.off_policy_toys import TINY, Recording, small_ddpg, stored
from tests.toys import Point, point_experts


class Counting(Discriminator):
    """Pays 10 plus the state's first entry, times the number of its steps so far. Being absorbed pays 5."""

    def __init__(self):
        super().__init__()
        self.learner_rows = []

    def step(self, observations, labels):
        self.learner_rows.append(observations[labels == 0])
        return {"Steps": len(self.learner_rows)}

    def get_reward(self, observations):
        return len(self.learner_rows) * (10 + observations[:, 0])

    def absorbing_reward(self, log_odds, observations):
        return np.full(len(observations), 5.0)


def counting(env=Point, experts=None, algo=None, **settings):
    learner = small_ddpg(env, Recording, **(algo or {}))
    return AdversarialTrainer(
        learner, Counting(), experts or point_experts(), **{"normalize_rewards": False, **settings}
    )


def multiples(call):
    return call["rewards"] / (10 + call["observations"][..., 0])


@pytest.mark.parametrize("first", [True, False])
def test_old_rows_get_the_reward_of_the_discriminator_as_it_is_when_they_are_drawn(first):
    trainer = counting(train_discriminator_first=first).learn(80, progress=False)
    assert len(trainer.algo.calls) == trainer.history[-1]["DiscriminatorSteps"] == 7
    for steps, call in enumerate(trainer.algo.calls, first):
        np.testing.assert_allclose(multiples(call), steps, rtol=1e-5)


def test_the_discriminator_sees_all_pools_uniformly_whatever_the_priorities():
    settings = dict(prioritized_replay=True, average_on_policy_updates=True, discriminator_samples=16_000)
    trainer = counting(lambda: Point(drift=0.01), algo=settings).learn(80, progress=False)
    states, counts = np.unique(trainer.discriminator.learner_rows[-1], axis=0, return_counts=True)
    pooled = np.concatenate([stored(pool)["observations"] for pool in trainer.algo.pools])
    np.testing.assert_equal(states, np.unique(pooled, axis=0))
    assert counts.sum() == 16_000 and np.abs(counts - 200).max() < 50


def test_the_discriminator_may_learn_less_often_than_the_policy():
    trainer = counting(algo={"discriminator_interval": 30}).learn(80, progress=False)
    assert [round(multiples(call).mean()) for call in trainer.algo.calls] == [1, 2, 2, 2, 3, 3, 3]


def test_rewards_are_divided_by_their_running_size_on_the_pool():
    trainer = counting(normalize_rewards=True, reward_scale_decay=0.5).learn(40, progress=False)
    sizes = [steps * (10 + rows[:, 0]).mean() for steps, rows in enumerate(trainer.discriminator.learner_rows, 1)]
    scale = sizes[0] / 4 + sizes[1] / 4 + sizes[2] / 2
    np.testing.assert_allclose(multiples(trainer.algo.calls[-1]), 3 / scale, rtol=1e-4)


@pytest.mark.parametrize("absorbing", [True, False])
def test_where_the_expert_ends_early_a_terminal_row_gains_the_worth_of_being_absorbed(absorbing):
    def env():
        return Point(wall=1.5, drift=0.2)

    experts = record_rollouts(env, lambda x: np.ones(2), 5)
    trainer = counting(env, experts, {"discount": 0.8}, absorbing_states=absorbing).learn(40, progress=False)
    call = trainer.algo.calls[-1]
    ended = call["discounts"] == 0
    extra = call["rewards"] - 3 * (10 + call["observations"][..., 0])
    assert ended.any()
    np.testing.assert_allclose(extra, ended * absorbing * 5 * 0.8 / 0.2, atol=1e-4)


def test_the_logs_show_both_rewards():
    trainer = counting().learn(40, progress=False)
    paths, row = trainer.step()[1], trainer.history[-1]
    true = -(concatenate(paths, "next_observations") ** 2).sum() / 2
    learned = np.repeat([4, 5, 6, 7], 10) @ (10 + concatenate(paths, "observations")[:, 0]) / 2
    assert [row["TrueAverageReturn"], row["AverageEsReturn"], row["RawAverageReturn"]] == pytest.approx(
        [true, true, learned], rel=1e-5
    )


def test_after_stop_inverse_old_and_new_rows_have_the_environments_reward():
    trainer = counting().learn(40, progress=False)
    trainer.stop_inverse()
    trainer.algo.calls.clear()
    trainer.step()
    expected = -(trainer.algo.given("next/observations") ** 2).sum(axis=-1)
    np.testing.assert_allclose(trainer.algo.given("rewards"), expected, rtol=1e-5)
    assert len(trainer.discriminator.learner_rows) == 3


@pytest.mark.parametrize("need, advice", [("needs_log_probs", "log π"), ("needs_episodes", "whole episodes")])
def test_a_reward_that_a_pool_cannot_serve_is_refused(need, advice):
    needy = Counting()
    setattr(needy, need, True)
    with pytest.raises(UsageError, match=f"{advice}.*TRPO"):
        AdversarialTrainer(small_ddpg(), needy, point_experts())


class Scrambled(Point):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return (observation, np.random.default_rng().normal(0, 100), *rest)


def test_the_environments_reward_never_reaches_the_learner():
    settings = dict(prioritized_replay=True, discriminator_samples=50)
    runs = [
        counting(env, algo=settings, normalize_rewards=True).learn(80, progress=False) for env in (Point, Scrambled)
    ]
    assert runs[0].history[-1]["TrueAverageReturn"] != runs[1].history[-1]["TrueAverageReturn"]
    np.testing.assert_equal(runs[0].algo.calls, runs[1].algo.calls)
    np.testing.assert_equal(runs[0].discriminator.learner_rows, runs[1].discriminator.learner_rows)


def imitator(method, env=Point, algo=None, **settings):
    sizes = {"policy.hidden_sizes": (16,), "discriminator.hidden_sizes": (16,), "discriminator.batch_size": 50}
    own = {f"algo.{name}": value for name, value in {**TINY, "discriminator_samples": 50, **(algo or {})}.items()}
    return method(env, point_experts(10), algo=DDPG, **{**own, **sizes, **settings})


def test_gail_learns_the_task_from_states_with_a_scrambled_reward():
    settings = dict(qf_hidden_sizes=(32, 32), min_pool_size=500, replay_pool_size=3000, epoch_length=500)
    settings.update(batch_size=64, steps_per_round=50, discriminator_samples=500, gamma=0.8, es_sigma=0.3)
    with imitator(GAIL, Scrambled, settings, learning_rate=0.01) as model:
        model.learn(2500, progress=False).algo.set_env(Point)
        assert model.evaluate()["mean_return"] > -2.5  # standing still earns about -13, and the expert -0.7


def test_optiongan_shares_its_gate_within_the_limit_and_grows():
    with imitator(OptionGAN, max_gate_kl=None, gradient_penalty_weight=0, gate_hidden_sizes=(3,)) as model:
        policy, states = model.algo.policy, np.float32([[0.3, -0.5], [1, 0]])
        assert isinstance(policy, GatedDeterministicMLPPolicy)
        model.step()
        np.testing.assert_equal(policy.gate(states), model.discriminator.get_external_parameters()(states))
        # What is evaluated and saved keeps the gate of its last update.
        assert (model.policy.gate(states) != policy.gate(states)).all()
        model.max_gate_kl = model.history[0]["GateKL"] / 100
        model.rebuild_net(1)
        model.step()
        row = model.history[-1]
        assert row["GateStep"] < 1 and row["GateKL"] <= model.max_gate_kl and "MeanGateDist_2" in row
