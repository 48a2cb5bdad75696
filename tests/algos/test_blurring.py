import gymnasium
import numpy as np
import pytest

from irl_lib.algos.imitation import blurring
from irl_lib.algos.imitation.blurring import blurred, blurred_linearly
from irl_lib.algos.imitation.candidates import CloneMaker
from irl_lib.algos.imitation.labels import Labels
from irl_lib.envs.source import EnvSource
from irl_lib.policies import GaussianMLPPolicy
from tests.toys import sized

GAINS = np.array([15.0, 47.0, 14.5, 7.5])
# A cart with a pole, close to upright: what one step makes of the state, and what the action adds to it.
MOTION = np.array([[1, 0, 0.04, 0], [0, 1, 0, 0.04], [0, -0.11, 1, 0], [0, 1.2, 0, 0.98]])
PUSH = np.array([0.007, -0.016, 0.335, -0.78])


class Cart(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-3, 3, (1,))


SPACES = EnvSource(Cart).spaces


def coming_to_rest(rng):
    states = [rng.uniform(-0.01, 0.01, (10, 4)) - [0.08, 0, 0, 0]]
    for _ in range(199):
        states.append(states[-1] @ (MOTION + np.outer(PUSH, GAINS)).T)
    states = np.concatenate(states)
    return Labels(states.astype(np.float32), (states @ GAINS[:, None]).astype(np.float32))


def test_a_linearly_blurred_clone_has_the_experts_gains_around_its_pose():
    rng = np.random.default_rng(0)
    labels, maker = coming_to_rest(rng), CloneMaker(sized(GaussianMLPPolicy(), SPACES))
    clone = maker.clone(blurred_linearly(labels, 0.3, SPACES.action, rng), 4000, 3e-3, rng)
    maker.close()
    nudges = 1e-4 * np.eye(4, dtype=np.float32)
    above, below = (clone.distribution.mode(clone.dist_info(states)).ravel() for states in (nudges, -nudges))
    np.testing.assert_allclose((above - below) / 2e-4, GAINS, rtol=0.1)


def test_linear_noise_has_the_states_shape_and_keeps_a_linear_experts_law_with_idle_and_repeated_columns():
    rng = np.random.default_rng(0)
    moving = rng.standard_normal((500, 2)) @ [[1e-3, 50], [0, 5]]
    states = np.column_stack([moving, moving[:, 0], np.full(500, 7.0)])
    law = np.array([[200], [-0.003], [0], [0]])
    copies = blurred_linearly(Labels(states, states @ law, np.arange(500)), 0.3, SPACES.action, rng)
    noise = copies.observations - states[copies.trust]
    np.testing.assert_allclose(np.cov(noise.T), 0.09 * np.cov(states.T), rtol=0.05, atol=1e-12)
    np.testing.assert_allclose(copies.actions, copies.observations @ law, atol=5e-3)


def test_linear_noise_leaves_actions_within_their_bounds():
    states = np.linspace(-1, 1, 100)[:, None]
    copies = blurred_linearly(Labels(states, 3 * np.sign(states)), 0.3, SPACES.action, np.random.default_rng(0))
    assert abs(copies.actions).max() == 3


@pytest.mark.parametrize(("dtype", "most_numbers"), [(np.uint8, 10**9), (np.float32, 1000)])
def test_pixels_and_very_wide_states_get_no_noise(dtype, most_numbers, monkeypatch):
    monkeypatch.setattr(blurring, "MOST_NUMBERS", most_numbers)
    labels, rng = Labels(np.eye(4, dtype=dtype), np.ones((4, 1))), np.random.default_rng(0)
    assert blurred(labels, 0.1, rng) is labels and blurred_linearly(labels, 0.1, SPACES.action, rng) is labels
