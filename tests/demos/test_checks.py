"""The split is checked against the data: known conventions are mended, and anything else is warned about."""

from __future__ import annotations

import functools
import warnings

import gymnasium
import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts, record_rollouts
from tests.demos.containers import as_npz

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
POLICIES = {
    "MountainCar-v0": lambda state: 2 * int(state[1] >= 0),
    "CartPole-v1": lambda state: int(state[2] > 0),
    "Pendulum-v1": lambda state: np.sign(state[2:]),
}
TASKS = pytest.mark.parametrize(("env", "count"), [("MountainCar-v0", 2), ("MountainCar-v0", 9), ("CartPole-v1", 12)])


@functools.lru_cache(maxsize=None)
def recording(env, count, limit=None):
    return record_rollouts(env, POLICIES[env], count, seed=0, max_pathlength=limit)


def flat(paths, *more):
    arrays = {
        key: np.concatenate([path[key] for path in paths]) for key in ("observations", "actions", "rewards", *more)
    }
    return arrays, np.concatenate([path["timesteps"] == path["timesteps"][-1] for path in paths])


@pytest.fixture
def load(tmp_path):
    def load(tree, **options):
        as_npz(tmp_path / "demos.npz", tree)
        return load_expert_rollouts(tmp_path / "demos.npz", **options)

    return load


def assert_same(paths, expected, *more):
    for key in ("observations", "actions", "rewards", *more):
        np.testing.assert_equal([path[key] for path in paths], [path[key] for path in expected])


@pytest.mark.parametrize(("steps", "count"), [(300, 2), (130, 16), (40, 64)])
@pytest.mark.parametrize("kind", ["arrays", "records", "taking turns"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_what_a_vector_environment_gives_is_split_by_environment(load, env, kind, steps, count):
    warnings.filterwarnings("ignore", ".*marks no episode ends")  # in 40 steps, no Pendulum episode ends
    arrays, ends = flat(recording(env, 100 if env == "CartPole-v1" else 30, 100))
    lanes = [np.arange(start, start + steps) % len(ends) for start in np.resize(np.flatnonzero(ends) + 1, count)]
    grid = {key: rows[np.transpose(lanes)] for key, rows in {**arrays, "dones": ends}.items()}
    if kind == "records":
        paths = load([dict(zip(grid, row)) for row in zip(*grid.values())])
    elif kind == "arrays":
        paths = load(grid)
    else:
        paths = load(
            {key: rows.reshape(steps * count, *rows.shape[2:]) for key, rows in grid.items()}, environments=count
        )
    pieces = [piece for lane in lanes for piece in np.split(lane, np.flatnonzero(ends[lane][:-1]) + 1)]
    np.testing.assert_equal([path["observations"] for path in paths], [arrays["observations"][rows] for rows in pieces])


def test_environments_that_take_turns_are_noticed(load):
    states = np.stack([path["observations"] for path in recording("Pendulum-v1", 6, 100)], axis=1)
    with pytest.warns(UserWarning, match="--environments 6"):
        load({"obs": states.reshape(-1, 3), "dones": np.arange(600) == 599})


def test_episodes_and_steps_keep_their_order_of_axes(load):
    expected = recording("Pendulum-v1", 30, 20)
    assert_same(load({key: np.stack([path[key] for path in expected]) for key in flat(expected)[0]}), expected)


def test_episodes_that_drift_from_one_to_the_next_are_not_taken_for_steps(load):
    episodes = [{"obs": np.full((4, 2), float(number)), "rewards": np.ones(4)} for number in range(12)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert [path["observations"][0, 0] for path in load(episodes)] == list(range(12))


def test_axes_that_the_data_cannot_tell_apart_can_be_stated(load):
    noise = {"obs": np.random.default_rng(0).random((100, 4, 3))}
    with pytest.warns(UserWarning, match="read as 100 episodes of 4 steps.*--environments 4"):
        load(noise)
    assert len(load(noise, environments=1)) == 100
    assert len(load(noise, environments=4, episode_length=100)) == 4


@pytest.mark.skipif(int(gymnasium.__version__[0]) < 1, reason="gymnasium resets on the next step from 1.0")
@pytest.mark.parametrize("stored", [["next_observations", "rewards"], ["rewards"], []])
@pytest.mark.parametrize("env", POLICIES)
def test_the_rows_in_which_gymnasium_only_resets_are_left_out(load, env, stored):
    envs = gymnasium.make_vec(env, 2, vectorization_mode="sync")
    state, rows = envs.reset(seed=0)[0], []
    for _ in range(450):
        action = np.array([POLICIES[env](one) for one in state])
        following, reward, terminated, truncated, _ = envs.step(action)
        rows.append((state, action, terminated, truncated, following, reward))
        state = following
    names = ["observations", "actions", "terminated", "truncated", "next_observations", "rewards"]
    paths = load({name: np.array(column) for name, column in zip(names, zip(*rows)) if name in names[:4] + stored})
    for path, expected in zip(paths, recording(env, 2)):
        for key in ("observations", "next_observations", "actions", "terminated", "truncated"):
            np.testing.assert_equal(path[key], expected[key])


@TASKS
def test_an_environment_that_resets_within_the_step_loses_no_row(load, env, count):
    arrays, ends = flat(recording(env, count))
    sparse = {"rewards": 1.0 * ends, "next_observations": np.roll(arrays["observations"], -1, axis=0)}
    paths = load({**arrays, **sparse, "terminated": ends, "truncated": 0 * ends})
    np.testing.assert_equal(
        [path["observations"] for path in paths], [one["observations"] for one in recording(env, count)]
    )


@TASKS
@pytest.mark.parametrize("key", ["timeouts", "episode_terminals", None])
@pytest.mark.parametrize("held", [2, 15])
def test_a_terminal_flag_that_stays_set_ends_its_episode_once(load, env, count, key, held):
    arrays, ends = flat(recording(env, count))
    terminals = np.any([np.roll(ends, -shift) for shift in range(held)], axis=0)
    assert_same(load({**arrays, "terminals": terminals, **({key: ends} if key else {})}), recording(env, count))


@TASKS
def test_a_goal_that_is_passed_without_a_reset_is_no_end(load, env, count):
    arrays, ends = flat(recording(env, count))
    assert_same(load({**arrays, "terminals": np.roll(ends, -12), "timeouts": ends}), recording(env, count))


@TASKS
@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_the_unfilled_rest_of_a_buffer_is_left_out(load, env, count, rows, fill):
    arrays, ends = flat(recording(env, count))
    buffer = {
        key: np.concatenate(
            [array, np.full((rows, *array.shape[1:]), fill if array.dtype.kind == "f" else 0, array.dtype)]
        )
        for key, array in {**arrays, "dones": ends}.items()
    }
    with pytest.warns(UserWarning, match="unfilled buffer"):
        assert_same(load(buffer), recording(env, count))


@TASKS
@pytest.mark.parametrize(("mode", "flagged"), [("constant", False), ("constant", True), ("edge", True)])
def test_padding_without_stated_lengths_is_left_out(load, env, count, mode, flagged):
    episodes = [
        {**arrays, **({"dones": ends} if flagged else {})}
        for arrays, ends in (flat([one]) for one in recording(env, count))
    ]

    def pad(rows):
        return np.pad(rows, [(0, 200 - len(rows))] + [(0, 0)] * (rows.ndim - 1), mode)

    with pytest.warns(UserWarning, match="padding") as caught:
        assert_same(
            load({key: np.stack([pad(one[key]) for one in episodes]) for key in episodes[0]}), recording(env, count)
        )
    assert len(caught) == 1


def test_identical_rows_that_no_flag_explains_are_kept_with_a_warning(load):
    states = [np.pad(path["observations"], [(0, 30), (0, 0)], "edge") for path in recording("MountainCar-v0", 2)]
    with pytest.warns(UserWarning, match="2 of 2 episodes end in identical rows, 31 in the first"):
        assert len(load({"obs": states})[0]["observations"]) == len(states[0])


@TASKS
def test_flags_that_are_one_row_late_are_named_with_the_option_that_mends_them(load, env, count):
    arrays, ends = flat(recording(env, count))
    last = len(recording(env, count)[0]["actions"]) - 1
    arrays["dones"] = np.append(False, ends[:-1])
    with pytest.warns(
        UserWarning, match=f"jumps inside an episode.*episode 0, after step {last}.*episode_starts=dones"
    ):
        load(arrays)
    assert_same(load(arrays, fields="episode_starts=dones"), recording(env, count))


@TASKS
def test_flags_that_are_one_row_early_are_named_with_the_option_that_mends_them(load, env, count):
    arrays, ends = flat(recording(env, count))
    arrays["dones"] = np.roll(ends, -1)
    with pytest.warns(UserWarning, match="one row after each end.*--split-at-jumps --fields done=$"):
        load(arrays)
    assert_same(load(arrays, fields="done=", split_at_jumps=True), recording(env, count))


def test_a_missing_end_is_named_and_can_be_split_at_its_jump(load):
    expected = recording("MountainCar-v0", 9)
    arrays, ends = flat(expected)
    arrays["episode"] = np.minimum(np.cumsum(ends) - ends, 7)
    with pytest.warns(UserWarning, match="jumps inside an episode once in episode 7.*--split-at-jumps"):
        load(arrays)
    assert_same(load(arrays, split_at_jumps=True), expected)


@TASKS
def test_unmarked_episodes_of_uneven_length_can_be_split_at_their_jumps(load, env, count):
    assert_same(load(flat(recording(env, count))[0], split_at_jumps=True), recording(env, count))


def test_ends_at_which_the_state_runs_on_are_doubted(load):
    arrays, _ = flat(recording("Pendulum-v1", 1))
    with pytest.warns(UserWarning, match="does not jump at 3 of 3 episode ends.*--fields done="):
        load({**arrays, "dones": np.arange(200) % 50 == 49})


def test_flags_that_mean_the_opposite_give_one_step_episodes_and_a_warning(load):
    arrays, ends = flat(recording("MountainCar-v0", 2))
    with pytest.warns(UserWarning, match="have only one step.*--fields not_done=dones"):
        load({**arrays, "dones": ~ends})
    assert_same(load({**arrays, "dones": ~ends}, fields="not_done=dones"), recording("MountainCar-v0", 2))


@pytest.mark.parametrize(
    ("env", "count", "limit"), [("MountainCar-v0", 20, 118), ("CartPole-v1", 20, 40), ("Pendulum-v1", 6, 200)]
)
@pytest.mark.parametrize("more", [(), ("next_observations",)])
def test_a_file_without_timeouts_is_split_at_the_time_limit(load, env, count, limit, more):
    expected = recording(env, count, limit)
    arrays, ends = flat(expected, *more)
    ends[ends] = [path["terminated"] for path in expected]
    with pytest.warns(UserWarning, match=f"also split after {limit} steps"):
        assert_same(load({**arrays, "terminals": ends}), expected, "terminated", *more)


def test_the_environments_time_limit_splits_where_the_data_shows_nothing(load):
    noise = {"observations": np.random.default_rng(0).random((250, 3)), "terminals": np.arange(250) == 29}
    assert [len(path["timesteps"]) for path in load(noise)] == [30, 220]
    with pytest.warns(UserWarning, match="also split after 100 steps"):
        assert [len(path["timesteps"]) for path in load(noise, time_limit=100)] == [30, 100, 100, 20]


def test_an_episode_that_runs_on_past_the_time_limit_is_not_split(load):
    arrays, ends = flat(recording("Pendulum-v1", 1))
    assert len(load({**arrays, "terminals": ends}, time_limit=60)) == 1
