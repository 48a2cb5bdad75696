from __future__ import annotations

import os

import gymnasium
import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts, record_rollouts, save_rollouts
from irl_lib.errors import UsageError


def without_source(paths):
    return [{key: value for key, value in path.items() if key != "source"} for path in paths]


def test_a_recording_replays_from_its_seed_with_clipped_actions():
    paths = record_rollouts("Pendulum-v1", lambda observation: 9 * observation[:1], 2, seed=3, max_pathlength=10)
    env = gymnasium.make("Pendulum-v1")
    for path, seed in zip(paths, (3, None)):
        np.testing.assert_array_equal(env.reset(seed=seed)[0], path["observations"][0])
        np.testing.assert_array_equal(path["actions"], np.clip(9 * path["observations"][:, :1], -2, 2))
        observations, rewards, *_ = zip(*map(env.step, path["actions"]))
        np.testing.assert_equal([path["next_observations"], path["rewards"]], [np.array(observations), rewards])
        assert (len(rewards), path["terminated"], path["truncated"]) == (10, False, True)


def test_an_observation_that_the_environment_changes_in_place_is_copied():
    class Counter(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 9, (1,))
        action_space = gymnasium.spaces.Discrete(1)

        def reset(self, seed=None):
            self.count = np.zeros(1, np.float32)
            return self.count, {}

        def step(self, action):
            self.count += 1
            return self.count, 0.0, self.count[0] == 3, False, {}

    assert record_rollouts(Counter, lambda _: 0, 1)[0]["observations"].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("action", "cause"),
    [((0, {}), "Return only the action"), ([0, 1], r"shape \(2,\)"), (0.5, "no action of"), (None, "only numbers")],
)
def test_a_wrong_action_is_explained(action, cause):
    with pytest.raises(UsageError, match=cause):
        record_rollouts("CartPole-v1", lambda _: action, 1)


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1"])
@pytest.mark.parametrize("options", [{}, {"subsample": 3}, {"max_traj_len": 2}])
def test_saved_paths_load_unchanged(tmp_path, env, options):
    save_rollouts(tmp_path / "whole.npz", record_rollouts(env, lambda _: 1, 4))
    paths = load_expert_rollouts(tmp_path / "whole.npz", **options)
    save_rollouts(tmp_path / "new" / "again", paths)
    np.testing.assert_equal(without_source(load_expert_rollouts(tmp_path / "new" / "again")), without_source(paths))


def test_nested_observations_and_optional_fields_are_saved_without_a_pickle(tmp_path):
    first = {"a": np.eye(2), "b": (np.arange(2), {7: np.ones((2, 1, 3))})}
    second = {"b": (np.arange(3), {7: np.zeros((3, 1, 3))}), "a": np.ones((3, 2))}
    save_rollouts(tmp_path / "a.npz", [{"obs": first}, {"obs": second, "next_obs": second, "actions": [0, 1, 0]}])
    paths = load_expert_rollouts(tmp_path / "a.npz")
    np.testing.assert_equal([path["observations"] for path in paths], [first, second])
    np.testing.assert_equal(paths[1]["next_observations"], second)
    assert ["actions" in path for path in paths] == [False, True]
    with np.load(tmp_path / "a.npz", allow_pickle=False) as arrays:
        assert not any(array.dtype.hasobject for array in arrays.values())


def test_next_observations_take_almost_no_room(tmp_path):
    rows = np.random.default_rng(0).random((1001, 10), np.float32)
    save_rollouts(tmp_path / "a.npz", [{"observations": rows[:-1], "next_observations": rows[1:]}])
    assert (tmp_path / "a.npz").stat().st_size < rows.nbytes


def test_a_newer_format_is_refused(tmp_path, refusal):
    np.savez(tmp_path / "a.npz", irl_lib_format=2)
    assert "format 2, and this irl_lib reads up to 1" in refusal(tmp_path / "a.npz")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.npz").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(UsageError, match=r"a.npz: cannot write it: No space left"):
        save_rollouts(tmp_path / "a.npz", [{"obs": np.eye(2)}])
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a.npz": b"earlier"}
