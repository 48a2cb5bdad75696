import numpy as np
import pytest

from irl_lib.errors import UsageError
from irl_lib.samplers.exploration import GaussianStrategy
from irl_lib.samplers.paths import concatenate
from tests.off_policy_toys import Lopsided, Recording, small_ddpg, stored
from tests.toys import Point

RADIUS = np.array([2, 0.5])


def explore(steps=4000, **settings):
    """A learner that has taken these steps, and the noise of each in units of ±1, as (episodes, 20, 2)."""
    settings = {"uniform_warmup": False, "min_pool_size": 5000, "replay_pool_size": 5000, **settings}
    model = small_ddpg(Lopsided, Recording, epoch_length=steps, steps_per_round=70, **settings)
    paths = model.step()[1]
    plain = model.policy.dist_info(concatenate(paths, "observations"))["action_dist_mu"]
    return model, ((concatenate(paths, "actions") - plain) / RADIUS).reshape(-1, 20, 2)


def test_gaussian_noise_is_independent_and_scaled_to_the_bounds():
    _, noise = explore(es="gaussian", es_sigma=0.05)
    np.testing.assert_allclose(noise.std(axis=(0, 1)), 0.05, rtol=0.05)
    assert abs(np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]) < 0.05


def test_ou_noise_carries_over_rounds_and_starts_from_zero_in_each_episode():
    _, noise = explore(es="ou", es_sigma=0.02, es_theta=0.1)
    before = np.concatenate([np.zeros_like(noise[:, :1]), noise[:, :-1]], axis=1)
    fresh = noise - 0.9 * before
    np.testing.assert_allclose(fresh.std(axis=(0, 2)), 0.02, rtol=0.12)
    assert (noise * before).sum() / (before * before).sum() == pytest.approx(0.9, abs=0.02)


def test_noisy_actions_stay_within_the_bounds():
    _, noise = explore(200, es_sigma=5)
    assert 0.99 < np.abs(noise).max() < 1.1


def test_the_warm_up_is_uniform_until_training_starts():
    model, noise = explore(2000, uniform_warmup=True, es_sigma=0, min_pool_size=1400)
    actions = stored(model.pools[0])["actions"][:1400]
    np.testing.assert_allclose(
        np.quantile(actions / RADIUS, [0, 0.25, 1], axis=0), [[0, -2], [0.5, -1.5], [2, 0]], atol=0.08
    )
    assert np.abs(noise[70:]).max() < 1e-6


def test_a_fair_coin_sends_noiseless_steps_to_the_second_pool_and_no_step_to_both():
    model, _ = explore(1000, average_on_policy_updates=True)
    noisy, noiseless = map(stored, model.pools)
    assert len(noisy["actions"]) + len(noiseless["actions"]) == 1000 and 450 < len(noiseless["actions"]) < 550
    for rows, expected in ((noisy, False), (noiseless, True)):
        plain = model.policy.dist_info(rows["observations"])["action_dist_mu"]
        assert ((np.abs(rows["actions"] - plain).max(axis=1) < 1e-5) == expected).all()


class Learning(GaussianStrategy):
    def get_and_clear_losses(self):
        return [1.0, 2.0, 6.0]


@pytest.mark.parametrize("es", [Learning, "Learning"])
def test_a_strategy_of_ones_own_has_its_losses_logged(es):
    model = small_ddpg(Point, Recording, es=es)
    model.step()
    assert model.history[0]["ESLoss"] == 3 and model.get_config()["settings"]["algo.es"] == "Learning"


@pytest.mark.parametrize("settings, advice", [({"es": "pink"}, "OUStrategy"), ({"es_theta": 0.1}, "needs es='ou'")])
def test_noise_that_cannot_be_had_is_refused(settings, advice):
    with pytest.raises(UsageError, match=advice):
        small_ddpg(**settings)
