import gymnasium
import numpy as np
import pytest

from irl_lib.algos.imitation import candidates
from irl_lib.algos.imitation.labels import Labels
from irl_lib.envs.source import EnvSource
from irl_lib.policies import ConvolutionalPolicy
from tests.toys import sized


class Blank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (21, 21), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)


def dots(*places):
    frames = np.zeros((len(places), 21, 21), np.uint8)
    for frame, place in zip(frames, places):
        frame[place] = 255
    return frames.reshape(len(places), -1)


@pytest.mark.parametrize("most_numbers", [10**7, 1])
def test_a_clone_of_frames_also_knows_them_a_pixel_away(monkeypatch, most_numbers):
    monkeypatch.setattr(candidates, "_MOST_SHIFTED_NUMBERS", most_numbers)
    policy = sized(ConvolutionalPolicy(filters=(8, 8), hidden_sizes=(16,)), EnvSource(Blank).spaces)
    frames = dots((10, 7), (10, 11))
    maker = candidates.CloneMaker(policy)
    clone = maker.clone(Labels(frames, np.array([[0], [1]])), 400, 5e-3, np.random.default_rng(0))
    maker.close()
    nearby = dots(*((row, column + step) for column in (7, 11) for row in (9, 11) for step in (-1, 0, 1)))
    assert clone.distribution.mode(clone.dist_info(nearby)).ravel().tolist() == [0] * 6 + [1] * 6
    assert np.array_equal(frames, dots((10, 7), (10, 11)))
