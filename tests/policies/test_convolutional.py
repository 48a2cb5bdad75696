import itertools
import types

import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import load_policy
from irl_lib.algos import TRPO
from irl_lib.envs.spaces import Space, is_image, spaces_of
from irl_lib.errors import UsageError
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import product
from irl_lib.nn.ops import NUMPY, TensorFlowOps
from irl_lib.policies import LinearVF
from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.convolutional import ConvolutionalPolicy, build_shared_network
from tests.pixels import SMALL_NET, Spot
from tests.toys import scramble, sized


def frames_of(*shape, dtype=np.uint8, high=255):
    env = types.SimpleNamespace(observation_space=spaces.Box(0, high, shape, dtype), action_space=spaces.Discrete(3))
    return spaces_of(env, 10)


def test_a_convolution_sums_its_window_and_pads_the_odd_zero_at_the_end():
    image = np.arange(1.0, 17).reshape(1, 4, 4, 1)
    assert NUMPY.conv2d(image, np.ones((3, 3, 1, 1)), 2)[0, :, :, 0].tolist() == [[54, 45], [72, 54]]


def test_convolutions_agree_on_numpy_and_tensorflow():
    rng = np.random.default_rng(0)
    arrays = {"x": rng.normal(size=(2, 7, 10, 3)), **{f"k{n}": rng.normal(size=(n, n + 1, 3, 2)) for n in (1, 3, 8)}}

    def convolve(ops, a):
        return [ops.conv2d(a["x"], a[f"k{n}"], stride) for n, stride in itertools.product((1, 3, 8), (1, 2, 4))]

    for ours, theirs in zip(convolve(NUMPY, arrays), GraphFunction(lambda a: convolve(TensorFlowOps(), a))(arrays)):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_default_network_is_the_sources():
    policy = sized(ConvolutionalPolicy(initializer="xavier"), frames_of(84, 84, 4))
    kernels = {name[:-7]: value for name, value in policy.params.items() if name.endswith("/kernel")}
    assert {name: kernel.shape for name, kernel in kernels.items()} == {
        "conv/0": (8, 8, 4, 16),
        "conv/1": (4, 4, 16, 32),
        "trunk/0": (3872, 256),
        "policy/out": (256, 3),
        "value/out": (256, 1),
    }
    assert abs(kernels["conv/0"]).max() == pytest.approx(np.sqrt(6 / (64 * 4 + 64 * 16)), rel=0.01)
    features, layers = build_shared_network(NUMPY, policy.params, np.full((1, 84, 84, 4), 255, np.uint8))
    assert list(layers) == ["conv1", "conv2", "fc1"] and features.dtype == np.float32 and features.min() == 0
    np.testing.assert_allclose(layers["conv1"][0, 9, 9], kernels["conv/0"].sum((0, 1, 2)).clip(0), atol=1e-5)


@pytest.mark.parametrize(
    "size, arrange, settings",
    [
        ((9, 7, 2), lambda image: image.transpose(2, 0, 1), {}),
        ((9, 7, 6), lambda image: np.stack([image[..., :3], image[..., 3:]]), {}),
        ((9, 7, 1), lambda image: image[..., 0], {}),
        ((9, 3, 5), lambda image: image.transpose(2, 0, 1), {"channels": "first"}),
        ((3, 9, 5), lambda image: image, {"channels": "last"}),
    ],
)
def test_every_layout_of_the_frames_reaches_the_network_with_the_channels_last(size, arrange, settings):
    image = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    policy = scramble(sized(ConvolutionalPolicy(**SMALL_NET, **settings), frames_of(*arrange(image).shape)))
    features, _ = build_shared_network(NUMPY, policy.params, image[None], strides=[2])
    value = features @ policy.params["value/out/kernel"] + policy.params["value/out/bias"]
    assert policy.act(arrange(image))[1]["value"] == pytest.approx(value.item(), rel=1e-5)


def test_both_heads_stand_on_one_trunk():
    policy = scramble(sized(ActorCriticPolicy(hidden_sizes=(3,), use_ob_rms=False)))
    p, rows = policy.params, np.array([[0.3, -1], [2, 0.5]], np.float32)
    features, dist = np.tanh(product(rows, p["trunk/0/kernel"]) + p["trunk/0/bias"]), policy.dist_info(rows)
    np.testing.assert_allclose(dist["action_dist_mu"], product(features, p["policy/out/kernel"]) + p["policy/out/bias"])
    np.testing.assert_allclose(dist["value"], features @ p["value/out/kernel"][:, 0] + p["value/out/bias"], rtol=1e-5)


def test_only_bytes_on_two_to_four_axes_are_an_image():
    assert is_image(frames_of(4, 84, 84).observation) and not is_image(Space.of(spaces.Discrete(256)))
    others = frames_of(128), frames_of(8, 8, dtype=np.float32), frames_of(8, 8, high=1), frames_of(2, 2, 2, 2, 2)
    assert not any(is_image(other.observation) for other in others)


@pytest.mark.parametrize(
    "shape, settings, advice",
    [
        ((128,), {}, "use ActorCriticPolicy"),
        ((8, 8), {"filters": (4,)}, "one entry for each"),
        ((8, 8), {"kernel_sizes": (9, 4)}, "no larger than the image"),
        ((8, 8), {"channels": "first"}, "three axes"),
        ((8, 8), {"init_std": 2}, "needs Box actions"),
    ],
)
def test_what_cannot_work_is_refused_with_advice(shape, settings, advice):
    with pytest.raises(UsageError, match=advice):
        sized(ConvolutionalPolicy(**settings), frames_of(*shape))


def test_trpo_learns_from_pixels_and_the_saved_policy_still_sees(tmp_path):
    settings = dict(timesteps_per_batch=200, n_envs=10, workers=0, gamma=0, max_kl=0.05)
    with TRPO(Spot, ConvolutionalPolicy(**SMALL_NET), LinearVF(), **settings) as model:
        assert model.step()[1][0]["observations"].dtype == np.uint8
        assert model.learn(2000, progress=False).evaluate()["mean_return"] > 8
        model.save(tmp_path)
    frame = Spot().reset(seed=0)[0]
    assert load_policy(tmp_path).act(frame)[1]["value"] == model.policy.act(frame)[1]["value"]
