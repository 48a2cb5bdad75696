import gymnasium
import numpy as np
import pytest

from irl_lib.algos import DDPG
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.policies import GaussianMLPPolicy
from irl_lib.runs.learned_reward import LearnedReward
from irl_lib.samplers import evaluate_policy
from irl_lib.samplers.statistics import EpisodeTracker
from tests.toys import Point, sample, sized, small_trpo


def telling(tell):
    """A Point of four steps whose info is `tell(episode, step)`. Episodes count from 0."""

    class Telling(Point):
        episode = -1

        def reset(self, seed=None, options=None):
            self.episode += 1
            self.limit = 4
            return super().reset(seed)

        def step(self, action):
            return (*super().step(action)[:4], tell(self.episode, self.t))

    return Telling


def rows(env, batches, steps, **settings):
    algo, tracker = small_trpo(env, n_envs=1, **settings), EpisodeTracker()
    return [tracker.update(sample(algo, steps)) for _ in range(batches)]


@pytest.mark.parametrize(
    "tell, rate",
    [
        (lambda episode, step: {"success": np.bool_(episode == 1 and step == 2)}, 0.25),
        (lambda episode, step: {"is_success": float(step == 2 or (episode < 3 and step == 4))}, 0.75),
        (lambda episode, step: {"success": True} if episode == 2 and step == 4 else {}, 0.25),
        (lambda episode, step: {"success": False}, 0),
        (lambda episode, step: {"success": "unknown"}, None),
        (lambda episode, step: {}, None),
    ],
)
def test_success_counts_if_it_was_ever_true_and_is_success_if_it_is_true_at_the_end(tell, rate):
    assert evaluate_policy(sized(GaussianMLPPolicy()), telling(tell), 4).get("success_rate") == rate
    assert rows(telling(tell), 1, 16)[0].get("SuccessRate") == rate


def test_a_success_is_remembered_into_the_batch_in_which_its_episode_ends():
    found = rows(telling(lambda episode, step: {"success": (episode, step) == (0, 1)}), 4, 2)
    assert [row["SuccessRate"] for row in found] == [None, 1, None, 0]


def test_named_numbers_of_the_info_are_logged_and_a_name_that_never_comes_is_pointed_out():
    env = telling(lambda episode, step: {"height": step, **({"bump": 7} if step == 2 else {})})
    with pytest.warns(RuntimeWarning, match="log_info names 'hieght'"):
        (row,) = rows(env, 1, 6, log_info=["height", "bump", "hieght"])
    assert (row["Info/height/Mean"], row["Info/height/Final"]) == (pytest.approx(13 / 6), 4)
    assert (row["Info/bump/Mean"], row["Info/bump/Final"], row["Info/hieght/Mean"]) == (7, None, None)


@pytest.mark.parametrize("vector", [None, "SyncVectorEnv", "AsyncVectorEnv"])
def test_behind_a_learned_reward_the_learner_gets_that_and_the_reports_give_the_environments_own(vector):
    reward = LearnedReward(sized(MLPDiscriminator()))

    def wrapped():
        return reward.wrap(Point())

    algo = small_trpo((lambda: getattr(gymnasium.vector, vector)([wrapped] * 2)) if vector else wrapped)
    with algo:
        paths = [path for path in sample(algo, 80) if len(path["rewards"]) == 20]
        own = np.mean([-(path["next_observations"] ** 2).sum() for path in paths])
        row = EpisodeTracker().update(paths)
        assert row["TrueAverageReturn"] == row["RecentTrueReturn"] == pytest.approx(own, rel=1e-5)
        learned = reward(paths[0]["observations"], next_observation=paths[0]["next_observations"])
        np.testing.assert_allclose(paths[0]["rewards"], learned, rtol=1e-5)
        assert algo.evaluate(2)["mean_return"] == pytest.approx(evaluate_policy(algo.policy, Point, 2)["mean_return"])


def test_ddpgs_evaluation_gives_the_environments_own_return_behind_a_learned_reward():
    reward, found = LearnedReward(sized(MLPDiscriminator())), []
    for env in (Point, lambda: reward.wrap(Point())):
        with DDPG(env, workers=0, epoch_length=20, eval_samples=20) as algo:
            algo.step()
        found.append(algo.history[0]["AverageReturn"])
    assert found[0] == found[1] < 0
