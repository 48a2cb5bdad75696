import gymnasium
import numpy as np

from irl_lib.algos.pretraining.candidates import RECIPES, Candidates
from irl_lib.algos.pretraining.labels import Labels
from irl_lib.envs.source import EnvSource
from irl_lib.policies import ConvolutionalPolicy, GaussianMLPPolicy
from tests.toys import sized


class Blank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (21, 21), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)


def dots(*places):
    frames = np.zeros((len(places), 21, 21), np.uint8)
    for frame, place in zip(frames, places):
        frame[place] = 255
    return frames.reshape(len(places), -1)


def test_a_clone_of_frames_also_knows_them_a_pixel_away():
    policy = sized(ConvolutionalPolicy(filters=(8, 8), hidden_sizes=(16,)), EnvSource(Blank).spaces)
    frames = dots((10, 7), (10, 11))
    maker = Candidates(policy, np.zeros((441, 0)), 400)
    clone = maker.clone(Labels(frames, np.array([[0], [1]])), RECIPES["plain"], np.random.default_rng(0))
    maker.close()
    nearby = dots(*((row, column + step) for column in (7, 11) for row in (9, 11) for step in (-1, 0, 1)))
    assert clone.distribution.mode(clone.dist_info(nearby)).ravel().tolist() == [0] * 6 + [1] * 6
    assert np.array_equal(frames, dots((10, 7), (10, 11)))


class Wide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (12,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))


def error_on_new_states(recipe, expert, states, relations, rows=30):
    policy, rng = sized(GaussianMLPPolicy(hidden_sizes=(16,)), EnvSource(Wide).spaces), np.random.default_rng(0)
    seen, new = states(rows, rng).astype("f"), states(500, rng).astype("f")
    clone = Candidates(policy, relations, 2000).clone(Labels(seen, expert(seen)), RECIPES[recipe], rng)
    assert clone.params.keys() == policy.params.keys()
    return abs(clone.act(new, True)[0] - expert(new)).mean()


def test_a_sparse_clone_ignores_the_columns_that_the_expert_does():
    errors = [
        error_on_new_states(
            name, lambda x: np.tanh(x[:, :1]), lambda n, rng: rng.normal(size=(n, 12)), np.zeros((12, 0))
        )
        for name in ("sparser", "plain")
    ]
    assert errors[0] < errors[1] / 2


def test_a_relation_lets_a_clone_see_a_small_difference_of_two_large_columns():
    def states(count, rng):
        rows = rng.normal(size=(count, 12))
        rows[:, 1] = rows[:, 0] + 0.02 * rows[:, 1]
        return rows

    difference = np.eye(12)[:, [1]] - np.eye(12)[:, [0]]
    errors = [
        error_on_new_states("sparser", lambda x: np.tanh(50 * x @ difference), states, relations, 300)
        for relations in (difference, np.zeros((12, 0)))
    ]
    assert errors[0] < errors[1] / 3
