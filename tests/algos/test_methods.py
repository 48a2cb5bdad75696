"""What the trainer gives the rewards that need more than rows."""

import copy

import gymnasium
import numpy as np
import pytest
from scipy.stats import norm

from irl_lib import UsageError
from irl_lib.algos import AIRL, METHODS, AdversarialTrainer, BayesianGAIL
from irl_lib.algos.imitation import adversarial
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import Discriminator
from irl_lib.discriminators.airl import AIRLDiscriminator
from irl_lib.nn.params import flatten
from irl_lib.samplers.paths import concatenate
from irl_lib.state import restore, snapshot
from tests.toys import SMALL, Point, point_experts, sample, scramble, small_trpo

EXPERTS = point_experts()


class Recorder(Discriminator):
    needs_episodes = needs_log_probs = True

    def step(self, observations, labels, **rows):
        self.seen = dict(observations=observations, labels=labels, **rows)

    def get_reward(self, observations, actions, log_probs):
        return log_probs

    def absorbing_reward(self, log_odds, observations, actions, log_probs):
        return log_probs


def log_probs_by_hand(policy, observations, actions):
    dist = policy.dist_info(observations)
    gaussian = norm(dist["action_dist_mu"], np.exp(dist["action_dist_logstd"]))
    inside = np.where(actions >= 1, gaussian.logsf(1), gaussian.logpdf(actions))
    return np.where(actions <= -1, gaussian.logcdf(-1), inside).sum(axis=1)


def test_both_sides_get_the_policys_log_probs_and_a_number_for_each_episode():
    finishers = [{**path, "terminated": True, "truncated": False} for path in EXPERTS]
    trainer = AdversarialTrainer(small_trpo(lambda: Point(wall=1.2), gamma=0.5), Recorder(), finishers)
    scramble(trainer.policy)
    sampled = sample(trainer.algo, 100)
    paths, seen = trainer.reward_paths(copy.deepcopy(sampled)), trainer.discriminator.seen
    expected = log_probs_by_hand(trainer.policy, seen["observations"], seen["actions"])
    np.testing.assert_allclose(seen["log_probs"], expected, atol=1e-4)
    np.testing.assert_allclose(concatenate(paths, "raw_rewards"), expected[seen["labels"] == 0], atol=1e-4)
    ended = next(path for path in paths if path["terminated"])
    assert ended["rewards"][-1] * trainer.reward_scale == pytest.approx(2 * ended["raw_rewards"][-1])
    np.testing.assert_array_equal(concatenate(trainer.scorer()(sampled), "rewards"), concatenate(paths, "rewards"))

    lengths = [len(path["observations"]) for path in paths + EXPERTS]
    pieces = np.split(seen["episodes"], np.cumsum(lengths)[:-1])
    assert all(len(set(piece)) == 1 for piece in pieces) and len(set(seen["episodes"])) == len(lengths)


def test_of_too_many_demonstrations_whole_episodes_are_drawn(monkeypatch):
    monkeypatch.setattr(adversarial, "_MOST_EXPERT_ROWS", 50)
    trainer = AdversarialTrainer(small_trpo(), Recorder(), EXPERTS)
    trainer.train_discriminator(sample(trainer.algo, 100))
    seen = trainer.discriminator.seen
    assert np.unique(seen["episodes"][seen["labels"] == 1], return_counts=True)[1].tolist() == [20, 20]


@pytest.mark.parametrize("name", METHODS)
def test_the_config_names_the_method_and_makes_it_again(name):
    env, experts = (
        (Point, EXPERTS) if name != "mce" else ("FrozenLake-v1", record_rollouts("FrozenLake-v1", lambda _: 1, 3))
    )
    config = METHODS[name](env, experts, **({"expert": "numpy:negative"} if name == "dagger" else {})).get_config()
    assert config["method"] == name
    assert METHODS[name](env, experts, **config["settings"]).get_config() == config


@pytest.mark.parametrize("method", [BayesianGAIL, AIRL])
def test_a_restored_reward_learns_the_same_from_the_same_batch(method):
    small = dict(hidden_sizes=(4,), batch_size=50, gradient_penalty_weight=0, compile=False)
    model, fresh = (method(Point, EXPERTS, discriminator=small, gamma=0.9, **SMALL) for _ in range(2))
    paths = sample(model.algo, 100)
    model.reward_paths(paths)
    restore(fresh, copy.deepcopy(snapshot(model)))
    results = [
        np.r_[concatenate(each.reward_paths(copy.deepcopy(paths)), "rewards"), flatten(each.discriminator.params)]
        for each in (model, fresh)
    ]
    np.testing.assert_array_equal(*results)


def test_airl_takes_the_learners_gamma_and_refuses_a_policy_that_hides_its_option():
    trainer = AdversarialTrainer(small_trpo(gamma=0.8), AIRLDiscriminator(), EXPERTS)
    assert (trainer.discriminator.gamma, trainer.get_config()["method"]) == (0.8, "airl")
    with pytest.raises(UsageError, match="no hidden choice of option"):
        AIRL(Point, EXPERTS, algo="ppoc")


@pytest.mark.parametrize(
    ("method", "algo", "warm_start"),
    [
        *[("bgail", algo, False) for algo in ("ppoc", "a3c")],
        *[("airl", algo, False) for algo in ("trpo", "a3c")],
        *[("airl", "acktr", True), ("bgail", "ppo", True)],
    ],
)
def test_it_learns_where_every_reward_of_the_environment_is_nan(method, algo, warm_start):
    def env():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: np.nan)

    experts = record_rollouts("CartPole-v1", lambda state: int(state[2] > 0), 2)
    settings = dict(SMALL, policy=dict(hidden_sizes=4), discriminator=dict(hidden_sizes=4, gradient_penalty_weight=0))
    if warm_start:
        settings.update(warm_start=True, patience=1, clone_learning_rate=0.1, warm_up_iterations=1)
    with METHODS[method](env, experts, algo=algo, **settings) as model:
        model.step()
        before = model.policy.get_param_values()
        model.step()
        assert abs(model.policy.get_param_values() - before).max() > 0
        assert np.isnan(model.history[-1]["TrueAverageReturn"]) and np.isfinite(model.reward_scale)
