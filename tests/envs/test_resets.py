import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

from irl_lib.envs.resets import find_state_setter
from irl_lib.envs.source import EnvSource
from irl_lib.samplers.random_agent import random_actions
from tests.toys import Point


def setter_for(recipe):
    env = EnvSource(recipe).make()
    return (env, *find_state_setter(env, random_actions(env.spaces.action, np.random.default_rng(0), 48), 0))


class Rescaled(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return 3 * observation[::-1] + 1


class Shaken(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + self.np_random.normal(0, 0.01, observation.shape)


class LongPole(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.length = 1.0


class Arm(Point):
    """Whatever is written to `state` would be sent to the motors."""

    state = property(lambda self: self.x, lambda self, value: pytest.fail("The arm was commanded to jump."))


class MirroredPole(CartPoleEnv):
    """It might send each state on to a real cart."""

    def step(self, action):
        return super().step(action)


class Settable(Point):
    def set_observation(self, observation):
        self.x = observation


class Doubled(gymnasium.Wrapper):
    factor = 2

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return self.factor * observation, info


class Unchanged(Doubled):
    factor = 1


@pytest.mark.parametrize(
    "recipe",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "Acrobot-v1",
        "Walker2d-v4",
        "Reacher-v4",
        "HopperGravityHalf-v4",
        LongPole,
        lambda: Rescaled(gymnasium.make("CartPole-v1")),
    ],
)
def test_a_simulator_that_is_put_into_an_observed_state_repeats_the_step_from_it(recipe):
    if str(recipe).endswith("v4"):
        pytest.importorskip("mujoco")
    env, setter, steps = setter_for(recipe)
    assert steps == 56
    flatten, action = (
        env.spaces.observation.flatten_one,
        random_actions(env.spaces.action, np.random.default_rng(1), 1)[0],
    )
    before = flatten(env.reset(500))
    after = flatten(env.step(action)[0])
    elsewhere = flatten(env.reset(501))
    assert abs(elsewhere - before).max() > 1e-3
    setter.put(env, setter.aim(env, before, elsewhere))
    np.testing.assert_allclose(flatten(env.step(action)[0]), after, atol=1e-4)


@pytest.mark.parametrize("recipe", [Point, "FrozenLake-v1", lambda: Shaken(gymnasium.make("CartPole-v1"))])
def test_there_is_no_setter_where_the_trial_does_not_bear_one_out(recipe):
    assert setter_for(recipe)[1] is None


def test_an_entry_that_the_observation_has_clipped_keeps_the_simulators_own_value():
    pytest.importorskip("mujoco")
    env, setter, _ = setter_for("Hopper-v4")
    env.reset(0)
    env.raw.unwrapped.data.qvel[-1] = 14.0
    showing = np.float32(env.raw.unwrapped._get_obs())
    assert showing[-1] == 10 and setter.aim(env, showing, showing)[-1] == 14
    assert setter.aim(env, showing * np.float32(0.5), showing)[-1] == 5


def test_the_hook_gets_an_observation_in_the_environments_own_form_through_any_wrapper():
    class Nested(Point):
        observation_space = spaces.Dict(cell=spaces.Discrete(3, start=1), x=Point.observation_space)

        def set_observation(self, observation):
            given.append(observation)

    given = []
    env, setter, steps = setter_for(lambda: gymnasium.Wrapper(Nested()))
    row = env.spaces.observation.flatten_one({"cell": 3, "x": [0.5, -1]})
    setter.put(env, setter.aim(env, row, row))
    assert steps == 0 and given[0]["cell"] == 3 and given[0]["x"].tolist() == [0.5, -1]


@pytest.mark.parametrize("recipe", [Arm, Arm(), MirroredPole])
def test_an_environment_that_is_not_known_to_be_a_simulator_is_not_touched(recipe):
    assert setter_for(recipe)[1:] == (None, 0)


@pytest.mark.parametrize(("wrapper", "used"), [(Rescaled, False), (Doubled, False), (Unchanged, True)])
def test_the_hook_is_not_given_observations_that_a_wrapper_has_changed(wrapper, used):
    assert (setter_for(lambda: wrapper(Settable()))[1] is not None) == used
