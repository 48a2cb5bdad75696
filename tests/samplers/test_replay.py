import copy

import gymnasium
import numpy as np
import pytest

from irl_lib.envs.spaces import Space
from irl_lib.samplers.replay import PrioritizedReplayPool, ReplayPool, SumTree, path_rows
from irl_lib.state import restore, snapshot
from tests.toys import POINT


def numbered(first, last, terminated=False):
    """Rows whose every field tells their number."""
    numbers = np.arange(first, last)
    pairs = np.stack([numbers, -numbers], axis=1)
    path = dict(observations=pairs, actions=pairs / 8, rewards=2 * numbers, next_observations=pairs + 1)
    return path_rows({**path, "timesteps": numbers, "terminated": terminated})


def frequencies(pool, draws=200_000):
    indices, _ = pool.draw(np.random.default_rng(0), (100, draws // 100))
    return np.bincount(indices.ravel(), minlength=pool.capacity) / draws


def test_only_the_last_step_of_a_terminated_path_is_terminal():
    assert numbered(0, 3, terminated=True)["terminated"].tolist() == [False, False, True]
    assert not numbered(0, 3)["terminated"].any()


@pytest.mark.parametrize("cuts", [(0, 3, 4, 8), (0, 8), (0, 1, 1, 8)])
def test_a_full_pool_overwrites_its_oldest_rows_in_place(cuts):
    pool = ReplayPool(5, POINT)
    arrays = dict(pool.arrays)
    for first, last in zip(cuts, cuts[1:]):
        pool.add(numbered(first, last))
    assert len(pool) == 5 and all(pool.arrays[name] is arrays[name] for name in arrays)
    np.testing.assert_equal(pool.rows(np.array([3, 4, 0, 1, 2])), numbered(3, 8))


def test_a_plain_pool_draws_its_filled_rows_equally_often():
    pool = ReplayPool(8, POINT)
    pool.add(numbered(0, 5))
    np.testing.assert_allclose(frequencies(pool), [0.2] * 5 + [0] * 3, rtol=0.02)


@pytest.mark.parametrize("leaves", [1, 2, 7, 100])
def test_the_sum_tree_finds_what_a_running_sum_finds(leaves):
    rng, tree, values = np.random.default_rng(0), SumTree(leaves), np.zeros(leaves)
    for _ in range(3):
        indices, new = rng.integers(leaves, size=leaves), rng.random(leaves)
        tree.set(indices, new)
        values[indices] = new
    sums = rng.random((4, 50)) * values.sum()
    assert tree.total == pytest.approx(values.sum())
    np.testing.assert_equal(tree.find(sums), np.searchsorted(values.cumsum(), sums, side="right"))


def test_the_sum_tree_never_finds_an_empty_leaf():
    tree = SumTree(8)
    tree.set(np.array([1, 2]), np.array([0.1, 0.2]))
    assert tree.find(np.array([0.0, tree.total, 1.0])).tolist() == [1, 2, 2]


@pytest.mark.parametrize("alpha, shares", [(1, [1, 4, 9, 16, 16]), (0.5, [1, 2, 3, 4, 4]), (0, [1] * 5)])
def test_rows_are_drawn_in_proportion_to_their_error_to_the_alpha_and_new_ones_most(alpha, shares):
    pool = PrioritizedReplayPool(6, POINT, alpha)
    pool.add(numbered(0, 4))
    pool.report_errors(np.array([[0, 1], [2, 3]]), np.array([[1.0, -4], [9, -16]]))
    pool.add(numbered(4, 5))
    np.testing.assert_allclose(frequencies(pool), np.array([*shares, 0]) / sum(shares), rtol=0.04)


def test_importance_weights_undo_the_priorities_as_far_as_beta_says():
    pool = PrioritizedReplayPool(3, POINT, 1)
    pool.add(numbered(0, 3))
    pool.report_errors(np.arange(3), np.array([1.0, 4, 16]))
    for beta, expected in ((1, [1, 1 / 4, 1 / 16]), (0.5, [1, 1 / 2, 1 / 4])):
        indices, weights = pool.draw(np.random.default_rng(0), (2, 500), beta)
        np.testing.assert_allclose(weights, np.array(expected)[indices], rtol=1e-5)


@pytest.mark.parametrize("rows", [0, 30, 130])
def test_a_checkpoint_holds_the_filled_part_and_gives_the_same_future(rows):
    pool, fresh = (PrioritizedReplayPool(100, POINT, 0.6) for _ in range(2))
    pool.add(numbered(0, rows))
    if rows:
        pool.report_errors(np.arange(20), np.arange(20.0))
    tree = copy.deepcopy(snapshot(pool))
    assert {len(array) for array in tree["@state"].values() if array.ndim} == {min(rows, 100)}
    futures = []
    for each in (pool, restore(fresh, tree)):
        each.add(numbered(200, 205))
        indices, weights = each.draw(np.random.default_rng(0), (2, 50), 0.5)
        futures.append((each.rows(indices), weights))
    np.testing.assert_equal(*futures)


FRAME = gymnasium.spaces.Box(0, 255, (4, 4, 3), np.uint8)
BOTH = gymnasium.spaces.Dict(arm=gymnasium.spaces.Box(-1, 1, (2,)), camera=FRAME, door=gymnasium.spaces.Discrete(2))


def pool_with(space, *batches):
    pool = ReplayPool(10, POINT._replace(observation=Space.of(space)))
    for rows in batches:
        others = {name: array[: len(rows)] for name, array in pool.arrays.items()}
        pool.add({**others, "observations": rows, "next_observations": rows[::-1]})
    return pool


def check_holds(pool, space, rows):
    loaded = pool_with(space)
    loaded.set_state(pool.get_state())
    for each in (pool, loaded):
        np.testing.assert_equal(each.rows(np.arange(len(rows))[None])["observations"][0], rows)


@pytest.mark.parametrize("space, size", [(FRAME, 48), (BOTH, 48 + 4 * 4)])
def test_frames_stay_bytes_also_beside_other_numbers(space, size):
    space.seed(0)
    rows = np.array([Space.of(space).flatten_one(space.sample()) for _ in range(3)])
    pool = pool_with(space, rows)
    assert pool.get_state()["observations"].nbytes == pool.get_state()["next_observations"].nbytes == 3 * size
    check_holds(pool, space, rows)


@pytest.mark.parametrize("space, later", [(FRAME, 0.5), (BOTH, 0.5), (BOTH["arm"], 1.7e9 + 0.25)])
def test_values_that_the_spaces_type_would_round_are_kept_whole(space, later):
    batches = [np.full((2, Space.of(space).size), value) for value in (1.0, later)]
    check_holds(pool_with(space, *batches), space, np.concatenate(batches))
