from __future__ import annotations

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts, rollouts_from_arrays
from irl_lib.demos.paths import episode_length, episode_return
from irl_lib.errors import DemonstrationError


@pytest.fixture
def counting(pickled):
    """Three episodes of 7 steps, whose observations are (episode, step, -1)."""
    episodes = [[[episode, step, -1] for step in range(7)] for episode in range(3)]
    return pickled([{"obs": rows, "rewards": np.ones(7), "terminated": True} for rows in episodes])


def numbers(paths):
    return [path["observations"][0, 0] for path in paths]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"num_expert_rollouts": 2}, [0, 1]),
        ({"num_expert_rollouts": 10}, [0, 1, 2]),
        ({"num_expert_rollouts": -1}, [0, 1, 2]),
        ({"episodes": [2, 0]}, [2, 0]),
        ({"episodes": "-1,0:2"}, [2, 0, 1]),
        ({"episodes": slice(1, None), "num_expert_rollouts": 1}, [1]),
    ],
)
def test_episodes_can_be_picked(counting, options, expected):
    assert numbers(load_expert_rollouts(counting, **options)) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"episodes": "3"}, "there are 3 episodes, numbered from 0"),
        ({"episodes": "0-2"}, "like 0,3:5"),
        ({"episodes": "5:"}, "picks none"),
        ({"observation_columns": [3]}, "there are 3 observation columns"),
        ({"subsample": 0}, "subsample must be a whole number from 1 up"),
        ({"max_traj_len": 2.5}, "max_traj_len must be"),
    ],
)
def test_a_wrong_choice_is_explained(counting, options, cause):
    with pytest.raises(DemonstrationError, match=cause):
        load_expert_rollouts(counting, **options)


def test_a_cut_episode_is_truncated_and_knows_its_next_observation(counting):
    path = load_expert_rollouts(counting, max_traj_len=3)[0]
    assert path["next_observations"][:, 1].tolist() == [1, 2, 3]
    assert (path["terminated"], path["truncated"], episode_return(path)) == (False, True, 3.0)
    assert load_expert_rollouts(counting, max_traj_len=7)[0]["terminated"]


def test_thinning_keeps_true_pairs_and_the_real_length_and_return(counting):
    path = load_expert_rollouts(counting, subsample=3, observation_columns=":-1")[1]
    assert path["observations"].tolist() == [[1, 0], [1, 3]]
    assert path["next_observations"].tolist() == [[1, 1], [1, 4]]
    assert (path["timesteps"].tolist(), episode_length(path), episode_return(path)) == ([0, 3], 7, 7.0)


def test_each_path_remembers_its_file(pickled, tmp_path):
    files = [str(pickled([{"obs": [[number]]}], f"part{number}.pkl")) for number in (10, 9)]
    assert [path["source"] for path in load_expert_rollouts(files)] == files
    assert numbers(load_expert_rollouts(tmp_path)) == [9, 10]


def test_a_file_without_ends_warns_unless_the_length_is_given(tmp_path, recwarn):
    np.savez(tmp_path / "a.npz", obs=np.arange(5.0)[:, None], next_obs=np.arange(1.0, 6.0)[:, None])
    paths = load_expert_rollouts(tmp_path / "a.npz", episode_length=2)
    assert (numbers(paths), len(recwarn)) == ([0, 2, 4], 0)
    assert all(path["truncated"] and "next_observations" not in path for path in paths)
    with pytest.warns(UserWarning, match="a.npz marks no episode ends"):
        assert len(load_expert_rollouts(tmp_path / "a.npz")) == 1


ROWS = np.arange(10.0).reshape(5, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": ROWS, "episode_ends": [0, 0, 1, 0, 1]},
        {"observations": ROWS.tolist(), "terminated": [0, 0, 1, 0, 0], "truncated": [0, 0, 0, 0, 1]},
        {"observations": tuple(ROWS), "actions": (0, 1, 0, 1, 0), "episode_lengths": [3, 2]},
        {"observations": ROWS, "episode_length": 3},
        {"observations": ROWS, "episode_ends": [3, 5]},
        {"observations": ROWS, "episode_ends": [2, 4]},
        {"observations": [ROWS[:3], ROWS[3:]], "terminated": True},
        {"observations": [ROWS[:3], ROWS[3:]], "actions": [[0, 1, 0], [1, 1]], "terminated": [True, False]},
        {"observations": [ROWS[[0, 1, 2, 0]], ROWS[[3, 4, 0]]], "rewards": [[1, 1, 1], [1, 1]]},
    ],
)
def test_arrays_come_flat_or_as_a_list_per_episode(arrays):
    paths = rollouts_from_arrays(**arrays)
    assert [path["observations"].tolist() for path in paths] == [ROWS[:3].tolist(), ROWS[3:].tolist()]


def test_episodes_of_equal_length_are_told_from_steps():
    episodes = rollouts_from_arrays([ROWS, ROWS], [[0] * 5] * 2, terminated=[True, False])
    assert [(path["observations"].shape, path["terminated"]) for path in episodes] == [((5, 2), True), ((5, 2), False)]
    (matrices,) = rollouts_from_arrays(np.stack([ROWS, ROWS]), terminated=[False, True])
    assert matrices["observations"].shape == (2, 5, 2)
    (vectorised,) = rollouts_from_arrays(list(ROWS[:, None]), [[0]] * 5, truncated=[[0], [0], [0], [0], [1]])
    assert vectorised["observations"].shape == (5, 1, 2)


def test_dict_observations_come_by_key_by_episode_or_by_step():
    by_step = [{"x": row, "n": index} for index, row in enumerate(ROWS)]
    by_episode = [{"x": ROWS[:3], "n": [0, 1, 2]}, {"x": ROWS[3:], "n": [3, 4]}]
    for paths in (
        rollouts_from_arrays({"x": ROWS, "n": np.arange(5)}, episode_lengths=[3, 2]),
        rollouts_from_arrays(by_step, episode_lengths=[3, 2]),
        rollouts_from_arrays([by_step[:3], by_step[3:]]),
        rollouts_from_arrays(by_episode),
    ):
        np.testing.assert_equal([path["observations"] for path in paths], by_episode)


def test_values_that_are_neither_flags_nor_rising_row_numbers_are_refused():
    with pytest.raises(DemonstrationError, match="'episode_ends' must be true or false, or rising numbers of rows"):
        rollouts_from_arrays(ROWS, episode_ends=[5, 3])
