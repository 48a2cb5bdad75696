import numpy as np
import pytest

from irl_lib.state_space.distance import held_out_distance, state_distance, worst_direction


def noise(seed, episodes=8, columns=40):
    return np.random.default_rng(seed).normal(size=(episodes, 250, columns))


@pytest.mark.parametrize("columns", [2, 40])
def test_a_shift_in_one_column_counts_the_same_however_many_others_there_are(columns):
    ours, theirs = noise(0, columns=columns), noise(1, columns=columns)
    ours[..., 1] += 1
    assert state_distance(ours, theirs, chance=0) == pytest.approx(1 / np.sqrt(1.1), abs=0.08)
    assert abs(worst_direction(ours, theirs)[1]) > 0.9


def test_a_broken_relation_shows_although_every_column_is_alike():
    ours, theirs = noise(0), noise(1)
    theirs[..., 0] = theirs[..., 1]
    assert state_distance(ours, theirs) > 0.7 and state_distance(ours, noise(1)) < 0.03


def test_goals_that_differ_by_chance_do_not_count():
    goals = [noise(seed, 12, 4) * 0.05 + noise(seed + 50, 12, 4)[:, :1] for seed in range(6)]
    plain, discounted = ([state_distance(each, goals[0], chance) for each in goals[1:]] for chance in (0, 1.5))
    assert np.mean(plain) > 0.4 and np.mean(discounted) < 0.15


@pytest.mark.parametrize("episodes", [1, 2, 9])
def test_any_number_of_demonstrations_can_be_held_out(episodes):
    assert 0 < held_out_distance(list(noise(0, episodes, 3)), chance=0) < 0.4
