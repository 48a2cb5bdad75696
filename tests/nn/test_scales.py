"""Filters and actions whose scale comes from the data, and the device that graphs run on."""

import gymnasium
import numpy as np
import pytest

import irl_lib
from irl_lib.algos import GAIL, OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.nn import RunningMeanStd, graph, tensorflow
from irl_lib.policies import GaussianMLPPolicy
from tests.toys import SMALL, Point, scramble, sized, small_trpo

NOISE = np.random.default_rng(0).normal(size=(500, 5))
# An ordinary column, a tiny one, one that hardly varies, rounding noise, and zeros.
ROWS = NOISE * [1, 1e-6, 1e-6, 1e-17, 0] + [0, 0, 1, 0, 0]


@pytest.mark.parametrize("take", [RunningMeanStd.update, RunningMeanStd.freeze])
def test_a_tiny_column_is_standardised_and_noise_is_not_blown_up(take):
    rms, other = RunningMeanStd(5), RunningMeanStd(5)
    take(rms, ROWS)
    other.set_state(rms.get_state())
    other.update(ROWS)
    for each in (rms, other):
        np.testing.assert_allclose(each(ROWS).std(axis=0), [1, 1, 0, 0, 0], atol=0.011)


def test_a_filter_that_was_saved_without_a_floor_or_was_given_one_keeps_it():
    saved, given, ordinary = RunningMeanStd(5), RunningMeanStd(5, min_std=1e-4), RunningMeanStd(5)
    saved.set_state({"count": 500, "mean": ROWS.mean(axis=0), "var": ROWS.var(axis=0)})
    for each in (saved, given):
        each.update(ROWS)
        assert each.std[1] == np.float32(1e-4)
    ordinary.update(NOISE)
    assert sorted(ordinary.get_state()) == ["count", "mean", "var"]


class Tiny(Point):
    def reset(self, **options):
        return 1e-6 * super().reset(**options)[0], {}

    def step(self, action):
        observation, *rest = super().step(action)
        return (1e-6 * observation, *rest)


def test_observations_of_a_millionth_learn():
    with small_trpo(Tiny, gamma=0.8, max_kl=0.05) as model:
        assert model.learn(3000, progress=False).evaluate(10)["mean_return"] > -4


class Strong(Point):
    """Its first action is unbounded, and in units 200 times as small as the second's."""

    action_space = gymnasium.spaces.Box(np.float32([-np.inf, -100]), np.float32([np.inf, 100]))

    def step(self, action):
        self.x, self.t = self.x + np.float32(0.2 * np.clip(action / [200, 1], -1, 1)), self.t + 1
        return self.x, -float(self.x @ self.x), False, self.t == self.limit, {}


def strong_experts():
    return record_rollouts(Strong, lambda x: np.clip(-3 * x, -1, 1) * [200, 1], 10)


@pytest.mark.parametrize("method", [GAIL, OptionGAN])
def test_unbounded_actions_take_the_experts_scale_which_is_saved(method, tmp_path):
    with method(Strong, strong_experts(), **SMALL) as model:
        np.testing.assert_allclose(model.policy.action_radius, [200, 100])
        actions = model.step()[1][0]["actions"]
        assert 60 < actions[:, 0].std() < 240
        model.save(tmp_path)
        expected = model.policy.act([0.5, 0.5], deterministic=True)[1]
    np.testing.assert_equal(irl_lib.load_policy(tmp_path).act([0.5, 0.5], deterministic=True)[1], expected)


def test_only_a_new_policy_takes_a_scale_and_a_state_without_one_undoes_it():
    spaces, actions = EnvSource(Strong).spaces, [[100, -1], [300, 1]] * 1000
    policy, trained = sized(GaussianMLPPolicy(), spaces), scramble(sized(GaussianMLPPolicy(), spaces))
    for each in (policy, trained):
        each.scale_to_actions(actions, loose_bounds=True)
    np.testing.assert_allclose([policy.action_radius, trained.action_radius], [[100, 1], [1, 100]])
    np.testing.assert_allclose(policy.act([0, 0], deterministic=True)[0], [200, 0])
    policy.set_state(trained.get_state())
    np.testing.assert_equal(policy.act([1, 1], deterministic=True), trained.act([1, 1], deterministic=True))


@pytest.fixture
def back_to_the_cpu():
    yield
    graph.use_device("cpu")


def test_a_gpu_that_is_not_there_is_an_error_and_its_run_opens_on_the_cpu(tmp_path, back_to_the_cpu):
    with pytest.raises(UsageError, match="device must be cpu, gpu or gpu:N"):
        small_trpo(device="cuda")
    with small_trpo(device="gpu:99") as model:
        model.save(tmp_path)
        with pytest.raises(UsageError, match=r"device is 'gpu:99', but TensorFlow finds \d GPUs"):
            model.step()
    with irl_lib.load(tmp_path, Point, device="cpu") as loaded:
        assert loaded.step()[0] == 1


def test_the_updates_ask_for_the_gpu_and_acting_does_not(monkeypatch, back_to_the_cpu):
    class InSession(GaussianMLPPolicy):
        uses_tensorflow = True

    tf, asked = tensorflow(), []
    gpu = type("Device", (), {"device_type": "GPU"})
    monkeypatch.setattr(tf.Session, "list_devices", lambda session: asked.append(session.graph) or [gpu])
    with small_trpo(policy=InSession(hidden_sizes=(4,)), device="gpu") as model:
        model.policy.act([0, 0])
        assert asked == []
        model.step()  # without a GPU, TensorFlow falls back on the CPU
    products = [op for each in asked for op in each.get_operations() if op.type == "MatMul"]
    assert {op.device for op in products} == {"/device:GPU:0"}
