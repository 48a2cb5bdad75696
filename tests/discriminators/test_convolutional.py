import numpy as np
import pytest

import irl_lib
from irl_lib.algos import GAIL, OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import ConvolutionalDiscriminator, MLPDiscriminator, OptionatedConvolutionalDiscriminator
from irl_lib.envs.source import EnvSource
from irl_lib.policies.images import shift_frames
from tests.pixels import DimSpot, Spot, SpotAndSwitch
from tests.toys import SMALL, same_future, sized

TINY = dict(filters=(4, 4), hidden_sizes=(8,))


def spot_experts(env=Spot):
    simulator = env()
    return record_rollouts(simulator, lambda _: int(simulator.side), 20)


def test_frames_move_by_their_own_offsets_and_their_edges_repeat():
    frames = np.tile(np.arange(9).reshape(1, 1, 3, 3, 1), (2, 1, 1, 1, 1))
    shifted = shift_frames(frames, np.array([[1, 0], [0, -1]]))[:, 0, :, :, 0]
    assert shifted.tolist() == [[[0, 1, 2], [0, 1, 2], [3, 4, 5]], [[1, 2, 2], [4, 5, 5], [7, 8, 8]]]


def test_both_states_of_a_row_move_alike_and_other_columns_stay():
    spaces = EnvSource(SpotAndSwitch, max_pathlength=10).spaces
    reward = sized(ConvolutionalDiscriminator(inputs="state_action_next", random_shift=2, **TINY), spaces)
    states = np.random.default_rng(0).random((50, 65), np.float32)
    inputs = np.hstack([states, np.ones((50, 2), np.float32), states])
    shifted = reward.make_batch(inputs, np.zeros(50))["inputs"]
    np.testing.assert_array_equal(shifted[:, :65], shifted[:, 67:])
    np.testing.assert_array_equal(shifted[:, 64:67], inputs[:, 64:67])
    assert (shifted != inputs).any(axis=1).mean() > 0.8


@pytest.mark.parametrize("env", [Spot, DimSpot])
def test_it_learns_from_the_pixels_which_action_is_the_experts(env):
    experts, spaces = spot_experts(env), EnvSource(env, max_pathlength=10).spaces
    frames = np.concatenate([path["observations"] for path in experts]).reshape(200, -1)
    right = np.concatenate([path["actions"] for path in experts]).ravel()
    settings = dict(inputs="state_action", num_epochs_per_step=150, learning_rate=0.01, gradient_penalty_weight=0)
    reward = sized(ConvolutionalDiscriminator(**settings, filters=(4, 4), batch_size=50), spaces)
    reward.step(np.tile(frames[:150], (2, 1)), np.repeat([0, 1], 150), actions=np.r_[1 - right[:150], right[:150]])
    assert reward.filter(reward.features(frames, right))[:, :64].max() == 1
    assert (reward.get_reward(frames[150:], right[150:]) > reward.get_reward(frames[150:], 1 - right[150:])).all()


@pytest.mark.parametrize(
    "method, usual", [(GAIL, ConvolutionalDiscriminator), (OptionGAN, OptionatedConvolutionalDiscriminator)]
)
def test_images_get_it_by_default_and_the_run_goes_on_from_its_files(method, usual, tmp_path):
    parts = dict(policy=TINY, value_function=TINY, discriminator=dict(TINY, random_shift=1), judge=False)
    with method(SpotAndSwitch, spot_experts(SpotAndSwitch), **SMALL, **parts) as model:
        assert type(model.discriminator) is usual
        model.learn(200, progress=False).save(tmp_path)
        assert model.get_config()["method"] == method.name
        observation, _ = SpotAndSwitch().reset(seed=0)
        row = model.algo.spaces.observation.flatten_one(observation)[None]
        saved = irl_lib.load_reward(tmp_path)(observation, next_observation=observation)
        assert saved == pytest.approx(model.discriminator.get_reward(row, None, row)[0])
        with irl_lib.load(tmp_path, SpotAndSwitch) as loaded:
            same_future(model, loaded)


def test_a_named_discriminator_and_one_on_features_stay_dense():
    for settings in (dict(discriminator=MLPDiscriminator), dict(demo_features="0:8")):
        assert type(GAIL(Spot, spot_experts(), **settings).discriminator) is MLPDiscriminator
