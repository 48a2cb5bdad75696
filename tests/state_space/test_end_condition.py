import numpy as np
import pytest

from irl_lib.state_space.end_condition import fit_end_condition


def reaching(count, seed, sensor=None, miss=0.0):
    """A point that moves to a goal, beside a column of noise. `sensor` maps the goal to how it is observed."""
    rng, left = np.random.default_rng(seed), 0.7 ** np.arange(30)[:, None]
    episodes = []
    for start, goal in rng.uniform(-1, 1, (count, 2, 2)):
        seen = goal if sensor is None else goal @ sensor
        episodes.append(np.c_[goal + miss + left * (start - goal), np.tile(seen, (30, 1)), rng.normal(size=30)])
    return episodes


def last(episodes):
    return np.array([rows[-1] for rows in episodes])


@pytest.mark.parametrize("sensor", [None, 1000 * np.eye(2), np.array([[0.7, 0.7], [-0.7, 0.7]])])
def test_a_goal_is_found_under_a_scaled_or_rotated_sensor_and_holds_for_new_goals(sensor):
    condition = fit_end_condition(reaching(25, 0, sensor), finished=False)
    assert condition.distance(last(reaching(50, 1, sensor))).max() < 0.01
    assert condition.distance(last(reaching(50, 1, sensor, miss=0.3))).min() > 0.2
    assert not condition.weights[4].any() and condition.relations.shape[1] >= 2


def test_two_copies_of_a_sensor_do_not_hide_the_goal():
    good, bad = ([np.hstack([rows, rows]) for rows in reaching(25, 0, miss=miss)] for miss in (0, 0.3))
    assert fit_end_condition(good, finished=False).distance(last(bad)).min() > 0.2


def test_the_reward_is_highest_at_the_goal():
    condition = fit_end_condition(reaching(25, 0), finished=False)
    rewards = condition.reward(reaching(1, 1)[0])
    assert rewards[-1] == pytest.approx(2, abs=0.02) and rewards[0] < 0.7


@pytest.mark.parametrize("seed", range(5))
def test_random_walks_have_no_end_condition(seed):
    walks = np.random.default_rng(seed).normal(size=(8 + 4 * seed, 40, 12)).cumsum(axis=1)
    assert fit_end_condition(list(walks), finished=True) is None


def test_neither_the_phase_of_a_gait_nor_a_few_episodes_make_one():
    phase = np.arange(400)[:, None] * 0.4 + [0, 1.5]
    gaits = [np.sin(phase) + 0.01 * np.random.default_rng(seed).normal(size=(400, 2)) for seed in range(10)]
    assert fit_end_condition(gaits, finished=False) is None
    assert fit_end_condition(reaching(4, 0), finished=False) is None
