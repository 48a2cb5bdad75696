import types

import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import load, load_policy
from irl_lib.algos import ALGOS, BC, PPO, OptionGAN
from irl_lib.algos.core.assembly import Assembly
from irl_lib.demos import record_rollouts
from irl_lib.envs.spaces import spaces_of
from irl_lib.nn.ops import NUMPY
from irl_lib.policies import ConvolutionalPolicy, ConvolutionalValueFunction
from irl_lib.policies.images import convolve
from irl_lib.runs.folder import write_network
from irl_lib.settings import from_file
from tests.pixels import SMALL_NET, DimSpot, Spot, SpotAndSwitch
from tests.toys import same_future, sized

TINY = dict(timesteps_per_batch=40, n_envs=2, workers=0)
ON_POLICY = ["trpo", "ppo", "ppoc", "acktr", "a3c"]


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def seeing(space):
    return spaces_of(types.SimpleNamespace(observation_space=space, action_space=spaces.Box(-1, 1, (1,))), 10)


@pytest.mark.parametrize(
    "shape, kernel_sizes, strides",
    [
        ((7, 7, 3), (3, 3), (1, 2)),
        ((2, 9), (2, 2), (1, 2)),
        ((36, 36, 3), (6, 3), (3, 2)),
        ((4, 84, 84), (8, 4), (4, 2)),
    ],
)
def test_the_kernels_fit_the_image(shape, kernel_sizes, strides):
    for network in ConvolutionalPolicy(hidden_sizes=()), ConvolutionalValueFunction(hidden_sizes=()):
        settings = sized(network, seeing(image(*shape))).get_settings()
        assert (settings["kernel_sizes"], settings["strides"]) == (kernel_sizes, strides)


def test_a_stored_policy_whose_kernels_are_too_large_still_opens(tmp_path):
    settings = dict(kernel_sizes=(8, 4), strides=(4, 2), use_ob_rms=False)
    with from_file(settings):
        policy = sized(ConvolutionalPolicy(**settings), seeing(image(7, 7, 3)))
    write_network(tmp_path / "policy.npz", policy)
    frame = np.full((7, 7, 3), 9)
    assert load_policy(tmp_path).act(frame)[1]["value"] == policy.act(frame)[1]["value"]


def test_each_image_of_a_dict_has_its_own_convolutions_and_only_the_rest_is_standardised():
    space = spaces.Dict(a=image(2, 5, 6), b=spaces.Tuple([spaces.Box(-99, 99, (2,)), image(5, 5)]))
    space.seed(0)
    policy, values = sized(ConvolutionalPolicy(**SMALL_NET), seeing(space)), [space.sample() for _ in range(9)]
    rows = np.array([policy.spaces.observation.flatten_one(value) for value in values])
    policy.ob_rms.update(rows)
    first = np.array([value["a"].transpose(1, 2, 0) for value in values])
    vectors, second = (np.array([value["b"][index] for value in values]) for index in (0, 1))
    expected = [
        convolve(NUMPY, policy.params, first, [2], "relu", "image0/")[0],
        convolve(NUMPY, policy.params, second[..., None], [2], "relu", "image1/")[0],
        (vectors - vectors.mean(axis=0)) / vectors.std(axis=0),
    ]
    features, _ = policy.convolutions(NUMPY, policy.params, policy.inputs(rows)["observations"])
    np.testing.assert_allclose(features, np.hstack(expected), atol=1e-4)


def test_frames_of_small_codes_are_stretched_once_and_for_all():
    policy, codes = sized(ConvolutionalPolicy(), seeing(image(2, 2))), np.uint8([[0, 1, 2, 5]])
    before = policy.inputs(codes)["observations"].ravel()
    for rows in codes, 2 * codes:
        policy.ob_rms.update(rows)
    for seen in before, policy.inputs(codes)["observations"].ravel():
        np.testing.assert_allclose(seen, [0, 51, 102, 255], 1e-5)


@pytest.mark.parametrize("name", ON_POLICY)
def test_images_get_convolutions_by_default_and_stay_bytes(name):
    for env, dtype in (Spot, np.uint8), (SpotAndSwitch, np.float32):
        algo = ALGOS[name](env)
        assert algo.policy.sees_images and algo.policy.row_dtype == dtype
        assert isinstance(getattr(algo, "value_function", None), ConvolutionalValueFunction) == (name in ON_POLICY[:2])


@pytest.mark.parametrize("name", ON_POLICY)
def test_every_learner_trains_the_convolutions_of_a_dict_under_a_gate_and_goes_on_after_loading(name, tmp_path):
    settings = dict(TINY, algo=name, policy=SMALL_NET, num_options=2)
    with Assembly(SpotAndSwitch, settings).make_algo() as algo:
        before = algo.policy.params["image0/conv/0/kernel"]
        algo.step()
        assert (algo.policy.params["image0/conv/0/kernel"] != before).any()
        algo.save(tmp_path)
        same_future(algo, load(tmp_path, SpotAndSwitch))


@pytest.mark.parametrize("env", [DimSpot, SpotAndSwitch])
def test_ppo_learns_from_dim_frames_and_from_a_frame_with_a_vector(env):
    networks = ConvolutionalPolicy(**SMALL_NET), ConvolutionalValueFunction(**SMALL_NET)
    settings = dict(timesteps_per_batch=200, optim_batchsize=50, learning_rate=0.005, n_envs=10, workers=0, gamma=0)
    with PPO(env, *networks, **settings) as algo:
        assert algo.learn(4000, progress=False).evaluate()["mean_return"] > 8


def test_imitation_takes_the_policies_for_images():
    experts = record_rollouts(Spot, lambda frame: int(frame[:, 4:].max() == 255), 30)
    with BC(Spot, experts, policy=SMALL_NET) as model:
        assert model.learn(400, progress=False).evaluate()["mean_return"] > 8
    reward = dict(hidden_sizes=4, gate_hidden_sizes=3, gradient_penalty_weight=0)
    with OptionGAN(Spot, experts, policy=SMALL_NET, discriminator=reward, **TINY) as model:
        assert model.step()[1][0]["observations"].dtype == np.uint8
    assert model.policy.sees_images and model.policy.gate
