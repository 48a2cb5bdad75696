import numpy as np
import pytest

from irl_lib.discriminators.policy_term import clipped_log_probs
from irl_lib.envs.source import EnvSource
from irl_lib.nn.ops import NUMPY
from irl_lib.policies import GatedSquashedGaussianMLPPolicy, SquashedGaussianMLPPolicy
from tests.off_policy_toys import Lopsided
from tests.toys import scramble, sized

SPACES = EnvSource(Lopsided).spaces


@pytest.fixture(params=[SquashedGaussianMLPPolicy, GatedSquashedGaussianMLPPolicy])
def policy(request):
    return scramble(sized(request.param(hidden_sizes=3), SPACES), 0.3)


def dist_of(policy, rows):
    return policy.dist_info(np.tile(np.float32([0.3, -0.6]), (rows, 1)))


def test_the_density_integrates_to_one_and_the_samples_and_the_entropy_follow_it(policy):
    cells = (np.arange(300) + 0.5) / 300
    grid, area = np.stack(np.meshgrid(4 * cells, -cells), -1).reshape(-1, 2), 4 / 300**2
    dist, distribution = dist_of(policy, len(grid)), policy.distribution
    logs = distribution.log_prob(NUMPY, dist, grid)
    samples = distribution.sample(dist, policy.noise(np.random.default_rng(0), len(grid)))
    assert np.exp(logs).sum() * area == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(samples.mean(axis=0), np.exp(logs) @ grid * area, atol=0.02)
    assert distribution.entropy(NUMPY, dist)[0] == pytest.approx(-np.exp(logs) @ logs * area, abs=0.02)
    np.testing.assert_allclose(distribution.sample(dist, 0 * samples)[0], distribution.mode(dist)[0], atol=1e-6)


def test_airl_gets_that_density_and_a_finite_chance_for_an_action_at_a_bound(policy):
    actions, dist = np.float32([[1, -0.3], [4, -0.3], [3.999, -0.3]]), dist_of(policy, 3)
    logs = clipped_log_probs(SPACES.action, dist, actions)
    assert logs[0] == pytest.approx(policy.distribution.log_prob(NUMPY, dist, actions)[0], abs=1e-4)
    assert np.isfinite(logs[1]) and logs[1] == logs[2]


def test_setting_the_noise_keeps_the_noiseless_action(policy):
    before = dist_of(policy, 1)["action_dist_mu"]
    policy.set_noise(0.07)
    np.testing.assert_allclose(np.exp(dist_of(policy, 1)["action_dist_raw_logstd"]), 0.07, rtol=1e-5)
    np.testing.assert_equal(dist_of(policy, 1)["action_dist_mu"], before)
