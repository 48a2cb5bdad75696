"""Recordings that lack velocities or rows, and observations that have far more than the state."""

import gymnasium
import numpy as np
import pytest

from irl_lib import fit_reward, load, load_policy, load_reward
from irl_lib.algos import HeadStartOptionGAN, OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.rates import as_recorded, recorded_rate
from irl_lib.demos.selection import resample
from irl_lib.state import snapshot

pytestmark = pytest.mark.usefixtures("no_pictures")
SETTINGS = dict(
    workers=0,
    compare_demos=False,
    value_function="LinearVF",
    discriminator=dict(hidden_sizes=4, gradient_penalty_weight=0),
    policy=dict(hidden_sizes=16),
    model_hidden_sizes=32,
    model_updates=160,
    candidate_updates=496,
    clone_recipes="plain",
    exploration_steps=600,
    check_steps=640,
)


class Cart(gymnasium.Env):
    """A position and a velocity. It is paid for resting at 0."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.t = np.float32([self.np_random.uniform(-2, 2), 0]), 0
        return self.row.copy(), {}

    def step(self, action):
        self.row[1] += 0.15 * action[0]
        self.row[0] += 0.3 * self.row[1]
        self.t += 1
        return self.row.copy(), -abs(self.row[0]), False, self.t == 40, {}


EXPERTS = record_rollouts(Cart, lambda row: [-0.5 * row[0] - row[1]], 20)
POSES = [{"observations": path["observations"][:, :1]} for path in EXPERTS]


def half_rate(path):
    rows = path["observations"][::2]
    return resample({"observations": rows, "timesteps": np.arange(len(rows))}, 0.5)


@pytest.mark.parametrize(
    ("demos", "features"), [(POSES, [0]), (POSES, lambda rows: rows[:, :1]), (list(map(half_rate, EXPERTS)), None)]
)
def test_a_recording_that_lacks_velocities_or_rows_is_completed_and_cloned(demos, features):
    with HeadStartOptionGAN(
        Cart, demos, demo_features=features, stages="inverse_model", max_pathlength=40, **SETTINGS
    ) as model:
        model.learn(callback=lambda row: bool(model.pretraining.waiting) and row["Iteration"] < 3, progress=False)
    assert model.evaluate(20)["mean_return"] > 1.3 * np.mean([path["rewards"].sum() for path in EXPERTS])
    velocities = model.pretraining.workspace.paired.observations[:38, 1], EXPERTS[0]["observations"][:38, 1]
    assert abs(velocities[0] - velocities[1]).mean() < 0.25 * abs(velocities[1]).mean()


def test_a_run_on_poses_that_is_saved_and_loaded_repeats_the_unbroken_one(tmp_path):
    settings = {**SETTINGS, "model_updates": 8, "candidate_updates": 16, "max_pathlength": 40}
    with HeadStartOptionGAN(Cart, POSES, demo_features=[0], **settings) as whole:
        whole.step()
        whole.save(tmp_path)
        whole.step()
    with load(tmp_path, Cart) as resumed:
        resumed.step()
    np.testing.assert_equal(snapshot(resumed), snapshot(whole))


@pytest.mark.parametrize("rate", [1, 1 / 2, 1 / 3, 2 / 3, 2 / 5, 1 / 10])
def test_resampled_rows_show_the_rate_at_which_they_were_recorded(rate):
    states = np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0).astype(np.float32)
    assert recorded_rate(as_recorded(states, rate)) == pytest.approx(rate)


@pytest.mark.parametrize("curve", [np.sin, np.square, np.abs, np.positive, np.zeros_like])
def test_smooth_or_straight_motion_is_not_taken_for_resampling(curve):
    assert recorded_rate(curve(np.arange(-100, 100)[:, None] * 0.013 + 0.001).astype(np.float32)) == 1


class WithForces(gymnasium.ObservationWrapper):
    """The pendulum's 3 columns, 6 spiky ones that follow from them, and a goal that a reset draws."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=30))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (10,))

    def reset(self, **keywords):
        self.goal = np.random.default_rng(keywords.get("seed")).uniform()
        return super().reset(**keywords)

    def observation(self, state):
        return np.float32([*state, *np.exp(3 * state[:2]), *state[:2] * state[2], state[2] ** 2, 0, self.goal])


def test_columns_that_follow_from_the_state_are_dropped_where_they_are_the_majority(tmp_path):
    experts = record_rollouts(WithForces, lambda state: -state[2:3], 8)
    settings = {**SETTINGS, "stages": "actions"}
    with HeadStartOptionGAN(WithForces, experts, **settings) as model:
        model.step()
        model.save(tmp_path)
    assert model.state_columns == load(tmp_path, WithForces).state_columns == (0, 1, 2, 9)
    rows = experts[0]["observations"]
    spiked = rows + np.float32([0, 0, 0, 99, 99, 99, 99, 99, 99, 0])
    policy, reward = load_policy(tmp_path), load_reward(tmp_path)
    ranked = fit_reward(tmp_path, env=WithForces, updates=5, steps_per_level=30)
    for answer in (lambda rows: policy.act(rows, True)[0], lambda rows: reward(rows, None, rows), ranked):
        np.testing.assert_allclose(answer(spiked), answer(rows), atol=1e-5)
    np.testing.assert_array_equal(load(tmp_path, WithForces).experts[0]["observations"], rows)
    assert HeadStartOptionGAN("Pendulum-v1", record_rollouts("Pendulum-v1", lambda _: [0], 1)).state_columns == ()
    assert OptionGAN(WithForces, experts, compare_demos=False).discriminator.input_size == 20


def test_the_default_commands_networks_grow_with_the_actions_unless_a_size_is_given():
    class Many(Cart):
        action_space = gymnasium.spaces.Box(-1, 1, (17,))

    states = [{"observations": path["observations"]} for path in EXPERTS]
    model = HeadStartOptionGAN(Many, states, compare_demos=False, discriminator=dict(hidden_sizes=5))
    assert model.policy.hidden_sizes == model.algo.value_function.hidden_sizes == (128, 128)
    assert model.discriminator.hidden_sizes == (5,)
    assert OptionGAN(Many, states, compare_demos=False).policy.hidden_sizes == (64, 64)
