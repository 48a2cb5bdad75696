import itertools

import gymnasium
import numpy as np
import pytest
from scipy.sparse import csr_matrix

from irl_lib import UsageError, load, load_policy, load_reward
from irl_lib.algos import MCEIRL, FixedReward
from irl_lib.algos.rewards.causal_entropy import dual, soft_values, visits
from irl_lib.algos.rewards.transition_model import table_of
from irl_lib.cli.main import main
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.discriminators import TabularReward
from irl_lib.envs.source import EnvSource
from tests.toys import SMALL, Point, jacobian, point_experts

LAKE = dict(env_kwargs=dict(is_slippery=False, max_episode_steps=12), workers=0, judge=False)
ROUTE = {0: 1, 4: 1, 8: 2, 9: 2, 10: 1, 14: 2}


def lake(**more):
    return gymnasium.make("FrozenLake-v1", **LAKE["env_kwargs"], **more)


def lake_experts(*left_out):
    paths = record_rollouts(lake, lambda state: ROUTE[int(state)], 3)
    return [{name: path[name] for name in path if name not in ("actions", "rewards", *left_out)} for path in paths]


def test_two_steps_with_chance_give_the_values_worked_out_by_hand():
    # From state 0, action 0 stays and action 1 reaches state 1 half of the time. Only state 1 pays, ln 9.
    transitions = csr_matrix([[1, 0], [0.5, 0.5], [0, 1], [0, 1]])
    values, policy = soft_values(transitions, np.log([1, 9]), 2)
    # V₁ = (ln 2, ln 18), so Q₀(0, ·) = (ln 2, ln 6). An agent that chose its luck would have ln 10 for the second.
    np.testing.assert_allclose(np.exp(values), [8, 9 * 36])
    np.testing.assert_allclose(policy[:, 0], [[1 / 4, 3 / 4], [1 / 2, 1 / 2]])
    np.testing.assert_allclose(visits(transitions, policy, np.array([1, 0])).sum(axis=1), [1 + 5 / 8, 3 / 8])


def test_without_chance_a_path_is_as_likely_as_the_exponential_of_its_return():
    rng = np.random.default_rng(0)
    following, rewards = rng.integers(3, size=(3, 2)), rng.normal(size=3)
    counts = []
    for actions in itertools.product(range(2), repeat=4):
        states = list(itertools.accumulate([0, *actions[:-1]], lambda state, action: following[state, action]))
        counts.append(np.bincount(states, minlength=3))
    weights = np.exp(np.array(counts) @ rewards)
    transitions = csr_matrix(np.eye(3)[following.ravel()])
    values, policy = soft_values(transitions, rewards, 4)
    assert values[0] == pytest.approx(np.log(weights.sum()))
    np.testing.assert_allclose(visits(transitions, policy, np.eye(3)[0]).sum(axis=1), weights @ counts / weights.sum())


def test_the_gradient_is_that_of_the_objective():
    rng = np.random.default_rng(0)
    problem = csr_matrix(rng.dirichlet(np.ones(4), 12)), rng.dirichlet(np.ones(4)), rng.random(4), 5, 0.3
    rewards = rng.normal(size=4)
    np.testing.assert_allclose(dual(rewards, *problem)[1], jacobian(lambda r: dual(r, *problem)[0], rewards), 1e-6)


@pytest.mark.parametrize("left_out", [(), ("next_observations",)], ids=["whole", "without the last state"])
def test_it_finds_the_goal_from_states_alone_and_takes_no_step(left_out, monkeypatch):
    with MCEIRL("FrozenLake-v1", lake_experts(*left_out), **LAKE) as model:
        monkeypatch.setattr(model.algo, "sample", None)
        model.learn(10_000, progress=False)
        assert model.is_finished() and model.evaluate(1)["mean_return"] == 1
        assert model.history[-1]["VisitationGap"] < 0.1
        assert model.discriminator.table[1].argmax() == 15 and (model.discriminator.table[1, [5, 7, 11, 12]] < 0).all()


def test_the_tables_rewards_change_nothing():
    def scrambled():
        env = lake()
        for outcomes in (each for actions in env.unwrapped.P.values() for each in actions.values()):
            outcomes[:] = [(chance, state, np.nan, ends) for chance, state, _, ends in outcomes]
        return env

    models = [MCEIRL(env, lake_experts(), workers=0, judge=False) for env in (lake, scrambled)]
    first, second = (model.learn(50, progress=False).discriminator.table for model in models)
    np.testing.assert_array_equal(first, second)


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 3 - action


def test_behind_a_wrapper_that_changes_actions_the_transitions_are_estimated(tmp_path):
    def env():
        return Reversed(lake())

    assert table_of(EnvSource(lake)) is not None and table_of(EnvSource(env)) is None
    with MCEIRL(env, lake_experts(), sample_steps=300, workers=0, judge=False) as model:
        model.learn(900, progress=False).save(tmp_path)
        assert model.evaluate(1)["mean_return"] == 1
        with load(tmp_path, env) as loaded:
            model.algo.samplers.close()
            model.step(), loaded.step()
            np.testing.assert_array_equal(loaded.discriminator.table, model.discriminator.table)


class Parity(gymnasium.Env):
    """Two coins. The episode goes on while the action says whether they differ."""

    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2)] * 2)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.coins = (0, 0)
        return self.coins, {}

    def step(self, action):
        wrong = action != self.coins[0] ^ self.coins[1]
        self.coins = tuple(map(int, self.np_random.integers(2, size=2)))
        return self.coins, 1.0 - wrong, bool(wrong), False, {}


def test_states_of_several_entries_each_get_their_own_action():
    experts = record_rollouts(Parity, lambda coins: coins[0] ^ coins[1], 10, max_pathlength=6)
    with MCEIRL(Parity, experts, max_pathlength=6, sample_steps=300, workers=0, judge=False) as model:
        assert model.learn(600, progress=False).evaluate(10)["mean_return"] == 6


def test_the_command_resumes_and_its_reward_trains_another_agent_and_is_drawn(tmp_path, capsys):
    run, demos = tmp_path / "run", tmp_path / "demos.npz"
    save_rollouts(demos, lake_experts())
    env = ["FrozenLake-v1", "--env-kwargs", "is_slippery=false", "max_episode_steps=12"]
    command = ["imitate", *env, "--demos", demos, "--method", "mce", "--workers", 0, "--out", run, "--steps", 1]
    for words in ([*command, "--set", "lbfgs_steps=3"], ["resume", run, "--steps", 60], ["reward", run, "--map"]):
        assert main([str(word) for word in words]) == 0
    assert (run / "reward_map.png").exists() and load_policy(run).act(0, deterministic=True)[0] == 1
    assert load_reward(run)(15) > 0 > load_reward(run)(5)
    settings = dict(SMALL, timesteps_per_batch=600, max_kl=0.1, policy=dict(hidden_sizes=()), value_function="LinearVF")
    with FixedReward("FrozenLake-v1", run, env_kwargs=LAKE["env_kwargs"], **settings) as student:
        assert isinstance(student.reward.discriminator, TabularReward)
        assert student.learn(18_000, progress=False).evaluate(1)["mean_return"] == 1


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (dict(algo="trpo"), "takes no algo"),
        (dict(policy=dict(hidden_sizes=(8,))), "policy is a table"),
        (dict(sample_steps=5), "sample_steps needs transitions that are estimated"),
    ],
)
def test_a_setting_that_it_would_ignore_is_refused(settings, advice):
    with pytest.raises(UsageError, match=advice):
        MCEIRL("FrozenLake-v1", lake_experts(), **LAKE, **settings)


def test_states_or_actions_that_are_not_discrete_are_refused():
    with pytest.raises(UsageError, match="needs Discrete actions"):
        MCEIRL(Point, point_experts(1))
    with pytest.raises(UsageError, match="needs discrete states"):
        MCEIRL("CartPole-v1", record_rollouts("CartPole-v1", lambda _: 0, 1))
