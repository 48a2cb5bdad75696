import json
import os
import shutil

import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError, fit_reward, load, load_reward
from irl_lib.algos import AIRL, BC, FixedReward
from irl_lib.cli.main import main
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.discriminators import AIRLDiscriminator, RankedReward
from irl_lib.envs.source import EnvSource
from irl_lib.runs.folder import read_rows, write_network
from irl_lib.runs.learned_reward import LearnedReward, is_stale
from irl_lib.runs.reward_report import RewardReport
from irl_lib.runs.saved_run import SavedRun
from irl_lib.samplers.graded import Level, graded_paths
from tests.toys import ROOT, SMALL, Point, point_experts, run_script, same_future, sized, small_trpo

QUICK = dict(updates=300, hidden_sizes=(16,), learning_rate=0.01)
TINY = dict(SMALL, policy=dict(hidden_sizes=(4,)), value_function="LinearVF")
NEAR_TO_FAR = np.array([[0, 0], [0.4, 0.4], [0.9, 0.9]])
gymnasium.register("RankedPoint-v0", Point, max_episode_steps=20)


class Corridor(gymnasium.Env):
    """Action 1 goes right and 0 left. The right end is the goal, and the left a pit. Both end the episode."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.cell += 2 * action - 1
        return np.float32([self.cell / 5]), np.nan, abs(self.cell) == 5, False, {}


def cli(*words):
    return main([str(word) for word in words])


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("irl_lib.algos.core.model.plot", lambda _: None)  # a picture takes longer than these runs


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloned")
    with BC("RankedPoint-v0", point_experts(20), policy=dict(hidden_sizes=(16,)), workers=0, judge=False) as model:
        model.learn(1000, progress=False).save(folder)
    fit_reward(folder, steps_per_level=400, **QUICK)
    return folder


@pytest.fixture
def run(cloned, tmp_path):
    return shutil.copytree(cloned, tmp_path / "run")


def stay_at(distance, episodes=3, steps=20):
    rng = np.random.default_rng(0)
    return [{"observations": distance + rng.normal(0, 0.05, (steps, 2))} for _ in range(episodes)]


def test_a_clones_ranked_reward_rises_towards_the_experts_states_and_is_never_negative(run):
    reward = load_reward(run, ranked=True)
    rewards = reward(NEAR_TO_FAR, np.zeros((3, 2)), NEAR_TO_FAR)
    assert rewards[0] > rewards[1] > rewards[2] and rewards[0] > 0.5
    far = np.random.default_rng(0).normal(0, 30, (100, 2))
    assert reward(far, far, far).min() >= 0 and not reward.ending(far, far, far).any()
    with pytest.raises(UsageError, match="ranked=True"):
        load_reward(run)
    script = "import sys, irl_lib; irl_lib.load_reward('run/ranked_reward.npz'); assert 'tensorflow' not in sys.modules"
    run_script(script, run.parent)


def test_where_the_expert_finishes_its_ending_beats_any_step_and_a_crash_does_not(tmp_path):
    experts = record_rollouts(lambda: gymnasium.wrappers.TransformReward(Corridor(), lambda _: 0), lambda _: 1, 9)
    with BC(Corridor, experts, max_pathlength=30, workers=0, judge=False) as model:
        model.learn(200, progress=False).save(tmp_path)
    # This environment's own reward is NaN, which would spoil a fit that looked at it.
    reward = fit_reward(tmp_path, env=Corridor, steps_per_level=300, **QUICK)
    cells = np.linspace(-0.8, 0.8, 9)[:, None]
    assert reward.ending([0.8]) > 99 * reward(cells).max() * 1.5
    assert reward.ending([-0.8]) < 99 * reward(cells).min() + 1 and reward.discriminator.end_share == 0.25
    assert fit_reward(tmp_path, env=Corridor, steps_per_level=10, updates=1, finishes=False).ending([0.8]) == 0


def train_on(run):
    with load(run) as model:
        model.algo.set_param_values(0.9 * model.algo.get_param_values())
        model.save(run)


def test_a_reward_that_is_older_than_the_runs_policy_is_fitted_again_with_its_settings(run):
    def rewards():
        return FixedReward(Point, run, **TINY).reward(NEAR_TO_FAR)

    before = load_reward(run, ranked=True)(NEAR_TO_FAR)
    np.testing.assert_array_equal(rewards(), before)
    train_on(run)
    with pytest.warns(UserWarning, match="has trained on"):
        load_reward(run, ranked=True)
    after = rewards()
    assert (after != before).all() and (load_reward(run, ranked=True)(NEAR_TO_FAR) == after).all()
    np.testing.assert_array_equal(fit_reward(run, steps_per_level=400, **QUICK)(NEAR_TO_FAR), after)


def test_a_reward_of_the_first_release_is_stale_if_the_policy_was_written_later(run):
    network = load_reward(run, ranked=True).discriminator
    network.recipe = {}
    write_network(run / "ranked_reward.npz", network)
    assert not is_stale(network, run)
    os.utime(run / "ranked_reward.npz", (0, 0))
    assert is_stale(network, run)


def test_a_reward_from_the_users_ranking_is_replaced_only_on_request(run):
    own = fit_reward(run, groups=[stay_at(0.9), stay_at(0)], **QUICK)(NEAR_TO_FAR)
    train_on(run)
    for kept in (fit_reward(run), FixedReward(Point, run, **TINY).reward, load_reward(run, ranked=True)):
        np.testing.assert_array_equal(kept(NEAR_TO_FAR), own)
    with pytest.raises(UsageError, match="refit=True"):
        fit_reward(run, updates=5)
    assert fit_reward(run, refit=True, steps_per_level=100, **QUICK)(NEAR_TO_FAR).argmax() == 0


def test_a_level_scales_box_actions_about_their_centre_and_replaces_discrete_ones():
    class Always:
        def __init__(self, action):
            self.act, self.reset = lambda *_, **__: (action, {}), lambda: None

    def actions(env, action, level):
        paths = graded_paths(Always(action), EnvSource(env).make(), level, 3000, np.random.default_rng(0))
        return np.concatenate([path["actions"] for path in paths])

    box = actions("Pendulum-v1", np.array([1.0]), Level(0, 0.5, 0.1))
    assert (box.mean(), box.std()) == pytest.approx((0.5, 0.2), abs=0.02)
    assert actions("MountainCar-v0", 2, Level(0, 0.7, 0.5)).mean() == pytest.approx(0.7 * 2 + 0.3 * 1, abs=0.06)
    assert (np.diff(actions("MountainCar-v0", 2, Level(0, 0, 0.1))) != 0).mean() == pytest.approx(0.1 * 2 / 3, abs=0.02)


def test_a_run_of_the_first_format_gets_a_ranked_reward_beside_its_discriminator(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "runs" / "format-1", tmp_path / "old")
    before = load_reward(old)(NEAR_TO_FAR, None, NEAR_TO_FAR)
    with pytest.raises(UsageError, match="Give experts"):
        fit_reward(old, env=Point)
    fit_reward(old, env=Point, experts=old / "demos.npz", steps_per_level=20, updates=2)
    assert isinstance(load_reward(old, ranked=True).discriminator, RankedReward)
    np.testing.assert_array_equal(load_reward(old)(NEAR_TO_FAR, None, NEAR_TO_FAR), before)


def test_a_users_groups_get_evenly_spaced_rewards_in_a_folder_of_their_own(tmp_path):
    fit_reward(tmp_path / "new", env=Point, groups=[stay_at(0), stay_at(0.4, 30), stay_at(0.8)], **QUICK)
    found = load_reward(tmp_path / "new", ranked=True)([[0, 0], [0.4, 0.4], [0.8, 0.8]])
    np.testing.assert_allclose(found, [1, 0.5, 0], atol=0.12)


@pytest.mark.parametrize(("steps", "finishes"), [((20, 10, 5), False), ((5, 10, 20), True)])
def test_preferred_pairs_order_the_rewards_and_say_whether_ending_soon_is_the_aim(steps, finishes, tmp_path):
    best, middle, worst = ({**stay_at(x, 1, n)[0], "terminated": True} for x, n in zip((0.4, 0, 0.8), steps))
    reward = fit_reward(tmp_path, env=Point, pairs=[(best, middle), (middle, worst)], **QUICK)
    found = [reward(episode["observations"]).mean() for episode in (best, middle, worst)]
    assert found[0] == pytest.approx(1, abs=0.02) and found[0] - 0.1 > found[1] > found[2] + 0.1
    assert (reward.ending([0.4, 0.4]) > 0) == finishes


@pytest.mark.parametrize(("consistent", "low", "high"), [(True, 1, 1), (False, 0.2, 0.8)])
def test_the_accuracy_on_pairs_is_of_those_that_the_fit_has_not_seen(consistent, low, high, tmp_path):
    places = np.random.default_rng(0).uniform(-1, 1, (100, 2, 2))
    places[:, 0, 0] += 3 * consistent
    pairs = [[{"observations": np.tile(place, (2, 1))} for place in pair] for pair in places]
    assert low <= fit_reward(tmp_path, env=Point, pairs=pairs, **QUICK).discriminator.held_out_accuracy <= high


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (dict(groups=[stay_at(0)]), "at least two groups"),
        (dict(groups=[]), "at least two groups"),
        (dict(pairs=[]), "at least one"),
        (dict(pairs=[(stay_at(0), stay_at(1, 2))]), "3 better and 2 worse"),
        (dict(groups=[], pairs=[]), "not both"),
        (dict(groups=[stay_at(0), [{"observations": np.zeros((4, 3))}]]), "shape"),
        (dict(groups=[stay_at(0), stay_at(1)], steps_per_level=5), "steps_per_level needs"),
        (dict(steps_per_level=10**7), "at most 7,142,857"),
        (dict(update=5), "Did you mean 'updates'"),
        (dict(env="CartPole-v1"), "shape|space"),
        (dict(demo_features=[0]), "was not trained with demo_features"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_and_leaves_the_saved_reward(arguments, advice, run):
    before = (run / "ranked_reward.npz").read_bytes()
    with pytest.raises(UsageError, match=advice):
        fit_reward(run, **arguments)
    assert (run / "ranked_reward.npz").read_bytes() == before


def test_a_run_that_imitates_nobody_has_no_ranked_reward(tmp_path):
    small_trpo().save(tmp_path)
    with pytest.raises(UsageError, match="no imitation run"):
        FixedReward(Point, tmp_path)
    with pytest.raises(UsageError, match="no ranked reward yet"):
        load_reward(tmp_path, ranked=True)


def test_the_report_compares_rankings_and_finds_the_input_that_matters(run):
    network = sized(RankedReward(hidden_sizes=()))
    network.params = {"reward/out/kernel": np.float32([[0.0], [3.0]]), "reward/out/bias": np.float32([100])}
    report = RewardReport(LearnedReward(network), SavedRun(run))
    assert [effect[0] for effect in report.effects] == ["observation[1]", "observation[0]"]
    assert report.effects[0][3] > 1 and report.effects[1][3] < 1e-3
    report.true_returns, report.learned_returns = np.array([1, 2, 3, 4]), np.array([10, 30, 20, 40])
    assert (report.correlation, report.pairs_in_order) == pytest.approx((0.8, 5 / 6))
    report.true_returns = np.ones(4)
    assert report.correlation is None and report.pairs_in_order is None


def test_the_command_fits_reports_and_draws_and_keeps_a_users_own_ranking(run, tmp_path, capsys):
    quick = ("--set", "updates=300", "learning_rate=0.01")
    assert cli("reward", run, "--json", *quick, "steps_per_level=400") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["rank_correlation"] > 0.8 and len(result["levels"]) == 7 and (run / "reward.png").exists()

    for name, distance in (("far", 0.8), ("near", 0)):
        save_rollouts(tmp_path / f"{name}.npz", stay_at(distance))
    own = tmp_path / "own"
    files = tmp_path / "far.npz", tmp_path / "near.npz"
    assert cli("reward", own, "--env", "RankedPoint-v0", "--pairs", *files, *quick) == 0
    assert "fewer than 5 pairs" in capsys.readouterr().out
    shutil.copy(own / "ranked_reward.npz", run)
    assert cli("reward", run, "--out", tmp_path / "own.svg") == 0
    assert "Kept the reward" in capsys.readouterr().out and (tmp_path / "own.svg").exists()
    assert load_reward(run, ranked=True)([0.8, 0.8]) > 0.8
    assert cli("reward", run, *quick) == cli("reward", run, "--kind", "discriminator") == 2
    assert cli("reward", tmp_path / "absent") == 2 and not (tmp_path / "absent").exists()


def test_a_new_agent_is_paid_what_the_wrapper_pays_and_logs_the_true_return(tmp_path):
    finishers = [{**path, "terminated": True, "truncated": False} for path in point_experts()]
    AIRL(Point, finishers, gamma=0.8, max_pathlength=100).save(tmp_path)
    with FixedReward(Point, tmp_path, env_kwargs=dict(wall=1), gamma=0.8, **TINY) as model:
        _, paths = model.step()
    reward = load_reward(tmp_path)
    assert isinstance(model.reward.discriminator, AIRLDiscriminator) and any(path["terminated"] for path in paths)
    for path in paths:
        expected = reward(path["observations"])
        expected[-1] += path["terminated"] * reward.ending(
            path["observations"][-1], None, path["next_observations"][-1]
        )
        np.testing.assert_allclose(path["rewards"], expected, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(path["true_rewards"], -(path["next_observations"] ** 2).sum(axis=1), rtol=1e-4)
    assert model.history[-1]["TrueAverageReturn"] < 0


def test_a_learner_behind_the_wrapper_reports_the_true_return(cloned):
    reward = load_reward(cloned, ranked=True)
    with small_trpo(lambda: reward.wrap(Point())) as model:
        assert model.step()[1][0]["rewards"].min() >= 0
        assert model.history[-1]["TrueAverageReturn"] < 0 and model.evaluate(1)["mean_return"] < 0


def test_such_a_run_saves_and_goes_on_exactly_without_the_rewards_run(run, tmp_path):
    with FixedReward(Point, run, **TINY) as model:
        model.learn(200, progress=False).save(tmp_path / "new")
        shutil.rmtree(run)
        with load(tmp_path / "new", Point) as loaded:
            same_future(model, loaded)


def test_train_fits_a_missing_reward_and_then_resumes_and_evaluates_in_a_changed_environment(
    run, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(RankedReward, "updates", 5)
    (run / "ranked_reward.npz").unlink()
    out, small = (
        tmp_path / "new",
        ("--workers", 0, "--set", "timesteps_per_batch=200", "n_envs=2", "value_function=LinearVF"),
    )
    train = ("train", "RankedPoint-v0", "--env-kwargs", "drift=0.05", "--steps", 200, *small)
    assert cli(*train, "--reward", run, "--reward-kind", "discriminator", "--out", out) == 2
    assert cli(*train, "--reward-kind", "ranked") == cli("train", "CartPole-v1", "--reward", run) == 2
    assert cli(*train, "--reward", run, "--out", out) == 0 and (run / "ranked_reward.npz").exists()
    assert cli("train", "--config", out / "config.json", "--out", tmp_path / "again") == 0
    shutil.rmtree(run)
    assert cli("resume", out, "--steps", 400) == 0
    assert [float(row["RecentTrueReturn"]) < 0 for row in read_rows(out)] == [True, True]
    capsys.readouterr()
    assert cli("eval", out, "--json") == 0 and json.loads(capsys.readouterr().out)["mean_return"] < 0


@pytest.mark.parametrize(
    "learner",
    [
        dict(algo="a3c", workers=0, n_actors=1, timesteps_per_batch=100),
        dict(algo="ddpg", workers=0, epoch_length=140, min_pool_size=130, qf_hidden_sizes=4, eval_samples=0, xla=False),
    ],
    ids=["a3c", "ddpg"],
)
def test_learners_that_score_elsewhere_are_paid_by_it_too(learner, cloned):
    reward = load_reward(cloned, ranked=True)
    with FixedReward(Point, reward, **learner) as model:
        path = model.step()[1][0]
    expected = reward(path["observations"], path["actions"], path["next_observations"])
    np.testing.assert_allclose(path["raw_rewards"], expected, rtol=1e-4)
