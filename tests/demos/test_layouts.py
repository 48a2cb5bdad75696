"""Any episodes written in any layout come back the same, and mangled bytes give our error and no other."""

from __future__ import annotations

import json
import pickle
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irl_lib.demos import load_expert_rollouts, save_rollouts
from irl_lib.errors import DemonstrationError
from tests.demos import containers
from tests.demos.containers import objects

seeded = settings(derandomize=True, deadline=None, database=None)


def make_episodes(lengths, width, action_width, seed):
    """`obs` includes the final observation. An action width of 0 means discrete actions."""
    random = np.random.default_rng(seed)
    return [
        {
            "obs": random.normal(size=(steps + 1, width)),
            "acts": random.normal(size=(steps, action_width)) if action_width else random.integers(3, size=steps),
            "rews": random.normal(size=steps),
            "last": np.arange(steps) == steps - 1,
        }
        for steps in lengths
    ]


any_episodes = st.builds(
    make_episodes,
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(0, 9),
)


def column(episodes, name):
    rows = {"now": ("obs", slice(-1)), "next": ("obs", slice(1, None))}.get(name, (name, slice(None)))
    return [episode[rows[0]][rows[1]] for episode in episodes]


def flat(episodes, **keys):
    return {key: np.concatenate(column(episodes, name)) for key, name in keys.items()}


def dicts(episodes, **keys):
    return [dict(zip(keys, values)) for values in zip(*(column(episodes, name) for name in keys.values()))]


def write_npz(target, arrays):
    with target.open("wb") as file:
        np.savez(file, **arrays)


def write_hdf5(target, arrays):
    with h5py.File(target, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, track_times=False)


def ours(target, episodes):
    save_rollouts(target, dicts(episodes, observations="obs", actions="acts", rewards="rews"))


def rllab(target, episodes):
    target.write_bytes(pickle.dumps(dicts(episodes, observations="now", actions="acts", rewards="rews"), 2))


def cs285(target, episodes):
    keys = {"observation": "now", "action": "acts", "reward": "rews", "next_observation": "next", "terminal": "last"}
    target.write_bytes(pickle.dumps(dicts(episodes, **keys), pickle.HIGHEST_PROTOCOL))


def bayesian_gail(target, episodes):
    paths = dicts(episodes, ob="now", ac="acts", rew="rews")
    target.write_bytes(pickle.dumps([{key: list(rows) for key, rows in path.items()} for path in paths], 0))


def stable_baselines(target, episodes):
    arrays = flat(episodes, obs="now", actions="acts", rewards="rews", episode_starts="last")
    write_npz(target, {**arrays, "episode_starts": np.roll(arrays["episode_starts"], 1)})


def baselines(target, episodes):
    even = len({len(episode["rews"]) for episode in episodes}) == 1
    columns = {key: column(episodes, name) for key, name in (("obs", "now"), ("acs", "acts"), ("rews", "rews"))}
    arrays = {key: np.array(value) if even else objects(value) for key, value in columns.items()}
    write_npz(target, {**arrays, "ep_rets": [episode["rews"].sum() for episode in episodes]})


def imitation_npz(target, episodes):
    indices = np.cumsum([len(episode["rews"]) for episode in episodes])[:-1]
    arrays = flat(episodes, obs="obs", acts="acts", rews="rews")
    write_npz(target, {**arrays, "indices": indices, "terminal": [True] * len(episodes)})


def openai_imitation(target, episodes):
    lengths = [len(episode["rews"]) for episode in episodes]
    arrays = {"len_B": lengths}
    for key, name in (("obs_B_T_Do", "now"), ("a_B_T_Da", "acts"), ("r_B_T", "rews")):
        parts = [rows.reshape(len(rows), -1) if name == "acts" else rows for rows in column(episodes, name)]
        arrays[key] = [np.concatenate([rows, 0 * rows[[0] * (max(lengths) - len(rows))]]) for rows in parts]
    write_hdf5(target, arrays)


def d4rl(target, episodes):
    arrays = flat(episodes, observations="now", next_observations="next", actions="acts", rewards="rews", ends="last")
    odd = np.cumsum(arrays["ends"]) % 2 == 1
    write_hdf5(target, {**arrays, "terminals": arrays["ends"] & odd, "timeouts": arrays["ends"] & ~odd})


def groups(target, episodes):
    paths = dicts(episodes, observations="obs", actions="acts", rewards="rews", terminations="last")
    write_hdf5(target, {f"episode_{9 + i}/{key}": rows for i, path in enumerate(paths) for key, rows in path.items()})


def table(target, episodes, delimiter=",", decimal="."):
    arrays = flat(episodes, obs="now", action="acts", reward="rews", done="last")
    arrays = {key: rows.reshape(len(rows), -1) for key, rows in arrays.items()}
    names = [f"{key}_{i}" for key in ("obs", "action") for i in range(arrays[key].shape[1])] + ["reward", "done"]
    rows = [
        [repr(value) for array in arrays.values() for value in array[i].tolist()] for i in range(len(arrays["obs"]))
    ]
    target.write_text("".join(delimiter.join(row) + "\n" for row in [names, *rows]).replace(".", decimal))


def spreadsheet(target, episodes):
    table(target, episodes, ";", ",")


def spaces(target, episodes):
    table(target, episodes, "  ")


def arrow_table(episodes):
    pyarrow = pytest.importorskip("pyarrow", reason="needs the pyarrow extra")
    columns = {name: [rows.tolist() for rows in column(episodes, name)] for name in ("obs", "acts", "rews")}
    return pyarrow, pyarrow.table({**columns, "infos": [["{"]] * len(episodes), "terminal": [True] * len(episodes)})


def hugging_face(target, episodes):
    pyarrow, rows = arrow_table(episodes)
    target.mkdir()
    shards = {"data-00000-of-00002.arrow": rows[:1], "data-00001-of-00002.arrow": rows[1:]}
    for name, shard in shards.items():
        with pyarrow.ipc.new_stream(str(target / name), rows.schema) as writer:
            writer.write_table(shard)
    (target / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))


def parquet(target, episodes):
    _, rows = arrow_table(episodes)
    pytest.importorskip("pyarrow.parquet").write_table(rows, target)


WITH_FINAL = [ours, cs285, imitation_npz, d4rl, groups, hugging_face, parquet]
WITHOUT_FINAL = [rllab, bayesian_gail, stable_baselines, baselines, openai_imitation, table, spreadsheet, spaces]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("write", WITH_FINAL + WITHOUT_FINAL)
@settings(seeded, max_examples=20)
@given(episodes=any_episodes)
def test_any_episodes_in_any_layout_come_back_the_same(write, episodes):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "demos"), episodes)
        paths = load_expert_rollouts(Path(folder, "demos"))
    for key, name in (("observations", "now"), ("actions", "acts"), ("rewards", "rews")):
        assert [path[key].tolist() for path in paths] == [rows.tolist() for rows in column(episodes, name)]
    finals = [path["next_observations"].tolist() for path in paths if "next_observations" in path]
    assert finals == [rows.tolist() for rows in column(episodes, "next") if write in WITH_FINAL]


damage = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)


NEWER = [
    containers.as_joblib,
    containers.as_torch,
    containers.as_old_torch,
    containers.as_json,
    containers.as_json_lines,
]


@pytest.mark.parametrize(
    "write", [ours, rllab, cs285, bayesian_gail, baselines, d4rl, table, hugging_face, parquet, *NEWER]
)
@settings(seeded, max_examples=40)
@given(edits=damage, kept=st.one_of(st.just(1.0), st.floats(0, 1)))
def test_mangled_bytes_give_our_error_and_no_other(write, edits, kept):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        target = Path(folder, "demos")
        write(target, make_episodes([3, 2], 2, 1, seed=0))
        victim = min(target.iterdir()) if target.is_dir() else target
        data = bytearray(victim.read_bytes())
        for where, removed, added in edits:
            start = int(where * len(data))
            data[start : start + removed] = added
        victim.write_bytes(data[: int(kept * len(data))])
        try:
            paths = load_expert_rollouts(target)
        except DemonstrationError as error:
            assert str(target) in str(error) and "\n" not in str(error)
        else:
            assert paths and all(np.isfinite(path["observations"]).all() for path in paths)


def test_d4rl_tells_terminations_from_timeouts_and_a_last_piece_is_truncated(tmp_path):
    flags = {"terminals": [0, 1, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0]}
    write_hdf5(tmp_path / "d.hdf5", {"observations": np.eye(5), "infos/qpos": np.zeros(2), **flags})
    endings = [(path["terminated"], path["truncated"]) for path in load_expert_rollouts(tmp_path / "d.hdf5")]
    assert endings == [(True, False), (False, True), (False, True)]


def test_a_next_observation_that_belongs_to_the_next_episode_is_dropped(tmp_path):
    states = np.arange(7.0)[:, None]
    starts = objects([True, np.array([False]), np.array([False]), np.array([True]), False, False])
    write_npz(tmp_path / "o.npz", {"obs": states[:-1], "next_obs": states[1:], "episode_starts": starts})
    assert ["next_observations" in path for path in load_expert_rollouts(tmp_path / "o.npz")] == [False, False]


def test_a_listed_path_is_split_at_an_inner_end_but_not_where_the_flag_stays_set(pickled):
    data = [{"obs": np.eye(7), "rewards": np.ones(6), "dones": [0, 1, 0, 1, 1, 1]}]
    paths = load_expert_rollouts(pickled(data))
    assert [len(path["observations"]) for path in paths] == [2, 4]
    assert "next_observations" not in paths[0]


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_what_minari_writes_comes_back_as_minari_reads_it(storage, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari", reason="needs the minari extra")
    pytest.importorskip("pyarrow", reason="needs the pyarrow extra")
    from gymnasium.spaces import Box, Dict, Discrete, Tuple
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), pair=Tuple([Discrete(3), Box(-1, 1, (2, 2))]))
    random = np.random.default_rng(0)
    buffers = [
        EpisodeBuffer(
            observations={
                "image": random.integers(255, size=(steps + 1, 32, 32, 3), dtype=np.uint8),
                "pair": (random.integers(3, size=steps + 1), random.random((steps + 1, 2, 2), np.float32)),
            },
            actions=random.integers(2, size=steps),
            rewards=list(random.random(steps)),
            terminations=[False] * (steps - 1) + [steps == 2],
            truncations=[False] * (steps - 1) + [steps != 2],
        )
        for steps in (2, 3)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = minari.create_dataset_from_buffers(
            "mine/test-v0", buffers, observation_space=space, action_space=Discrete(2), data_format=storage
        )
    paths = load_expert_rollouts("mine/test-v0")
    assert [(path["terminated"], path["truncated"]) for path in paths] == [(True, False), (False, True)]
    for path, episode in zip(paths, dataset.iterate_episodes()):
        np.testing.assert_array_equal(path["observations"]["image"], episode.observations["image"][:-1])
        np.testing.assert_equal(path["next_observations"]["pair"], [part[1:] for part in episode.observations["pair"]])
        np.testing.assert_equal([path["actions"], path["rewards"]], [episode.actions, episode.rewards])
