import shutil

import gymnasium
import numpy as np
import pytest

from irl_lib import fit_reward, load, load_reward
from irl_lib.algos import BC, TRPO, FixedReward
from irl_lib.demos import record_rollouts
from irl_lib.runs.folder import write_network
from irl_lib.state_space.closeness import fit_closeness
from tests.toys import ROOT, SMALL, Point, run_script

QUICK = dict(steps_per_level=400, updates=300, hidden_sizes=(16,), learning_rate=0.01)
TINY = dict(SMALL, value_function="LinearVF")


class Errand(Point):
    """Columns 2 and 3 are a goal, which is drawn between −1 and 1."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)

    def reset(self, seed=None, options=None):
        place, info = super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return np.r_[place, self.goal], info

    def step(self, action):
        place, *rest = super().step(action)
        return (np.r_[place, self.goal], *rest)


def cloned(folder, env, expert, episodes):
    with BC(env, record_rollouts(env, expert, episodes), policy=dict(hidden_sizes=()), workers=0, judge=False) as model:
        model.learn(1000, progress=False).save(folder)
    return fit_reward(folder, **QUICK)


gymnasium.register("Errand-v0", Errand, max_episode_steps=20)
gymnasium.register("DriftingPoint-v0", Point, max_episode_steps=20)


@pytest.fixture(scope="module")
def homing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("homing")
    cloned(folder, "DriftingPoint-v0", lambda x: -x, 20)
    return folder


@pytest.fixture(autouse=True)
def no_updates(monkeypatch):
    monkeypatch.setattr(TRPO, "learn_paths", lambda *_: {})


@pytest.fixture
def run(homing, tmp_path):
    return shutil.copytree(homing, tmp_path / "run")


def test_closeness_falls_with_the_distance_in_units_of_the_demonstrations_spread():
    angles = np.linspace(0, 20 * np.pi, 500)
    circle = np.c_[1000 * np.cos(angles), np.sin(angles), np.full(500, 7.0)]
    poor = np.c_[np.zeros((500, 2)), np.sqrt(10) * np.sin(angles)]
    closeness = fit_closeness([circle, circle], poor, None, np.random.default_rng(0))
    # The circle's radius is the unit. The constant column takes its scale from the poor states.
    found = closeness(np.array([[1000, 0, 7], [0, 0, 7], [0, 3, 7], [0, 1, 8]]))
    np.testing.assert_allclose(found, np.exp([0, -1, -2, -1]), atol=0.03)


def test_a_grade_that_is_high_everywhere_pays_nothing_far_from_the_demonstrations(run):
    reward = load_reward(run, ranked=True)
    reward.discriminator.params["reward/out/kernel"] *= 0
    reward.discriminator.params["reward/out/bias"][:] = 1
    assert reward([0, 0]) > 0.7 and reward([[5, 5], [-9, 0]]).max() < 0.01
    run_script(
        "import sys, irl_lib; irl_lib.load_reward('run', ranked=True)([0, 0]); assert 'tensorflow' not in sys.modules",
        run.parent,
    )


def test_it_pays_for_reaching_a_goal_that_nobody_demonstrated(tmp_path):
    reward = cloned(tmp_path, "Errand-v0", lambda x: 4 * (x[2:] - x[:2]), 20)
    for goal in ([0.3, -0.2], [3.0, -3.0]):
        at, beside, at_origin = reward(np.c_[[goal, np.add(goal, 0.2), [-1, 1]], [goal] * 3])
        assert at > 0.7 and at > beside + 0.2 and beside > at_origin
    np.testing.assert_array_equal(load_reward(tmp_path, ranked=True)(np.eye(4)), reward(np.eye(4)))


def test_a_reward_that_the_first_release_stored_gives_the_same_values():
    reward = load_reward(ROOT / "tests" / "results" / "ranked_reward-1.npz", ranked=True)
    states = [[0, 0], [0.4, -0.4], [9, 9]]
    np.testing.assert_allclose(
        [reward(states), reward.ending(states)],
        [[0.921339, 0.9067398, 0.001582993], [175.965, 170.4326, 0.0005194517]],
        rtol=1e-5,
    )


def agent(run, kernel, bias=(0, 0), **settings):
    """A new agent whose action is kernel·state + bias, after one step of training that changes nothing."""
    policy = dict(hidden_sizes=(), use_ob_rms=False)
    with FixedReward("DriftingPoint-v0", run, policy=policy, **TINY, **settings) as model:
        model.algo.set_param_values(np.r_[0, 0, bias, kernel * np.eye(2).ravel()])
        return model.learn(1, progress=False)


def test_an_agent_like_the_expert_matches_and_a_poor_one_is_short_without_exploiting(run):
    good, poor = agent(run, -1).result, agent(run, 1).result
    assert (good["verdict"], good["exploited"], poor["verdict"], poor["exploited"]) == (
        "matched",
        False,
        "short",
        False,
    )
    assert good["earnings"]["policy"] == pytest.approx(good["earnings"]["demonstrations"], rel=0.15)
    assert not (run / "exploits").exists() and agent(run, -1, judge=False).result["verdict"] == "unclear"


def test_an_exploit_is_named_and_the_next_fit_pays_less_for_it(run, tmp_path):
    settings = dict(QUICK, end_share=0, survival_share=0)
    before = fit_reward(run, **settings)([0.25, 0.25])
    flawed = load_reward(run, ranked=True).discriminator
    flawed.params["reward/out/kernel"] *= 0
    flawed.params["reward/out/bias"][:], flawed.closeness = 1, None
    write_network(run / "ranked_reward.npz", flawed)
    changed = agent(run, -4, (1, 1), env_kwargs=dict(drift=0.001))
    assert changed.result["exploited"] and not (run / "exploits").exists()
    model = agent(run, -4, (1, 1))
    assert model.result["exploited"] and f"irl-lib reward {run}" in model.logger.messages[-1]
    assert fit_reward(run, **settings)([0.25, 0.25]) < 0.7 * before
    model.save(tmp_path / "new")
    shutil.rmtree(run)
    with load(tmp_path / "new") as loaded:
        assert loaded.result == model.result and loaded.learn(1, progress=False).result["exploited"]
