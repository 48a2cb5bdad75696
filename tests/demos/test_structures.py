"""Any episodes, in any structure, in any container that can hold it, come back the same."""

from __future__ import annotations

import collections
import functools
import sys

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from tests.demos import containers as c

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Transition = collections.namedtuple("Transition", "state action next_state reward done")


def make_episodes(seed):
    """Two halves of equal steps, for two environments. Nothing in the values shows where an episode ends."""
    random = np.random.default_rng(seed)
    lengths = random.integers(5, 9, size=random.integers(1, 3)).tolist()
    width, action_width = random.integers(2, 5), seed % 2 * random.integers(2, 4)
    return [
        {
            "obs": random.normal(size=(steps, width)),
            "action": random.normal(size=(steps, action_width)) if action_width else random.integers(3, size=steps),
            "reward": random.normal(size=steps),
        }
        for steps in lengths + lengths[::-1]
    ]


def lengths_of(episodes):
    return np.array([len(episode["obs"]) for episode in episodes])


def joined(episodes):
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}


def steps_of(arrays):
    return [dict(zip(arrays, row)) for row in zip(*arrays.values())]


def flags(episodes):
    return {**joined(episodes), "done": np.concatenate([np.arange(n) == n - 1 for n in lengths_of(episodes)])}


def codes(episodes):
    return {**joined(episodes), "terminal": flags(episodes)["done"] * 2}


def episode_numbers(episodes):
    return {**joined(episodes), "episode": np.repeat(np.arange(len(episodes)), lengths_of(episodes))}


def row_numbers(episodes):
    return {"data": joined(episodes), "meta": {"episode_ends": np.cumsum(lengths_of(episodes))}}


def first_rows(episodes):
    return {**joined(episodes), "episode_starts": np.cumsum(lengths_of(episodes)) - lengths_of(episodes)}


def by_environment(episodes):
    halves = flags(episodes[: len(episodes) // 2]), flags(episodes[len(episodes) // 2 :])
    return {key: np.stack([half[key] for half in halves], axis=1) for key in halves[0]}


def padded(episodes):
    def pad(rows):
        return np.concatenate([rows, np.zeros((9 - len(rows), *rows.shape[1:]), rows.dtype)])

    return {
        **{key: np.stack([pad(one[key]) for one in episodes]) for key in episodes[0]},
        "lengths": lengths_of(episodes),
    }


def list_of_episodes(episodes):
    return episodes


def lists_of_arrays(episodes):
    return {key: [episode[key] for episode in episodes] for key in episodes[0]}


def numbered_keys(episodes):
    return {"env": "Toy-v0", "top10": 3.5, **{f"demo_{8 + index}": one for index, one in enumerate(episodes)}}


def numbered_suffixes(episodes):
    return {"count": 4, **{f"{key}_{8 + index}": one[key] for index, one in enumerate(episodes) for key in one}}


def step_dicts(episodes):
    return steps_of(flags(episodes))


def episodes_of_step_dicts(episodes):
    return [steps_of(episode) for episode in episodes]


def step_tuples(episodes):
    return [tuple(step.values()) for step in step_dicts(episodes)]


def episodes_of_step_tuples(episodes):
    return [[tuple(step.values()) for step in steps_of(episode)] for episode in episodes]


def episode_tuples(episodes):
    return [tuple(episode.values()) for episode in episodes]


def tuples_of_rows(episodes):
    return {key: [tuple(episode[key]) for episode in episodes] for key in episodes[0]}


TABULAR = [flags, codes, episode_numbers, step_dicts]
COLUMNAR = [*TABULAR, by_environment, padded, list_of_episodes, lists_of_arrays, episodes_of_step_dicts]
GROUPED = [*COLUMNAR, row_numbers, first_rows, numbered_keys, numbered_suffixes]
EVERY = [*GROUPED, step_tuples, episodes_of_step_tuples, episode_tuples, tuples_of_rows]
PYTHONIC = [c.as_pickle, c.as_joblib, c.as_packed_joblib, c.as_torch, c.as_old_torch, c.as_json, c.as_json_lines]
HOLDS = {
    **dict.fromkeys([*PYTHONIC, c.as_npz], EVERY),
    c.as_hdf5: GROUPED,
    c.as_matlab: GROUPED,
    # zarr has no single numbers, and a file for each of a step's values would be slow.
    c.as_zarr: [one for one in GROUPED if one not in (step_dicts, episodes_of_step_dicts)],
    c.as_parquet: [one for one in COLUMNAR if one is not episodes_of_step_dicts],
    c.as_csv: TABULAR,
}


@pytest.mark.parametrize(("write", "arrange"), [(write, arrange) for write in HOLDS for arrange in HOLDS[write]])
def test_episodes_in_any_structure_and_container_come_back_the_same(tmp_path, write, arrange):
    for seed in range(2 if write is c.as_zarr else 6):
        episodes = make_episodes(seed)
        write(tmp_path / f"demos{seed}", arrange(episodes))
        paths = load_expert_rollouts(tmp_path / f"demos{seed}")
        found = [[path[key].tolist() for key in ("observations", "actions", "rewards")] for path in paths]
        assert found == [[rows.tolist() for rows in episode.values()] for episode in episodes], seed


EPISODES = make_episodes(2)


def assert_are_the_episodes(paths):
    np.testing.assert_equal([path["observations"] for path in paths], [episode["obs"] for episode in EPISODES])
    np.testing.assert_equal([path["actions"] for path in paths], [episode["action"] for episode in EPISODES])


def test_neither_torch_nor_joblib_is_imported(tmp_path, monkeypatch):
    c.as_joblib(tmp_path / "a", EPISODES)
    c.as_torch(tmp_path / "b", EPISODES)
    for name in ("torch", "joblib", "joblib.numpy_pickle"):
        monkeypatch.setitem(sys.modules, name, None)
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "a"))
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "b"))


def test_codes_tell_a_terminal_state_from_a_time_limit(pickled):
    paths = load_expert_rollouts(pickled({"states": np.eye(5), "terminal": [0, 1, 0, 0, 2]}))
    assert [(path["terminated"], path["truncated"]) for path in paths] == [(True, False), (False, True)]


@pytest.mark.parametrize("order", ["s a r n d", "s a n r d", "s a r n d t i", "s n a r d", "named"])
def test_the_places_of_a_tuple_are_told_by_their_values(pickled, order):
    arrays = flags(EPISODES)
    places = dict(zip("sard", arrays.values()), n=np.roll(arrays["obs"], -1, axis=0), t=0 * arrays["done"])
    places["i"] = [{"x": 1}] * len(arrays["obs"])
    rows = zip(*(places[place] for place in order.replace("named", "s a n r d").split()))
    paths = load_expert_rollouts(pickled([Transition(*row) if order == "named" else row for row in rows]))
    assert_are_the_episodes(paths)
    assert np.concatenate([path["rewards"] for path in paths]).tolist() == arrays["reward"].tolist()


@pytest.mark.parametrize("idle", ["first", "last"])
def test_a_record_without_an_action_gives_its_episode_one_more_observation(tmp_path, idle):
    rows = []
    for episode in EPISODES:
        states = [*episode["obs"], np.full(episode["obs"].shape[1], 9.0)]
        steps = [{"action": action} for action in episode["action"]]
        rows += [
            {"obs": state, **step} for state, step in zip(states, [{}, *steps] if idle == "first" else [*steps, {}])
        ]
    c.as_json_lines(tmp_path / "a", rows)
    paths = load_expert_rollouts(tmp_path / "a")
    assert_are_the_episodes(paths)
    assert all(path["next_observations"][-1, 0] == 9 for path in paths)


def test_a_record_that_lacks_a_value_is_named(pickled, refusal):
    rows = step_dicts(EPISODES)
    del rows[3]["action"]
    assert "record 3 has no 'action'" in refusal(pickled(rows))


@pytest.mark.parametrize("write", [c.as_pickle, c.as_json, c.as_hdf5, c.as_parquet])
@pytest.mark.parametrize("arrange", [list, steps_of], ids=["arrays", "records"])
def test_text_is_left_out_with_a_note_and_frames_stay_bytes(tmp_path, write, arrange):
    frames = np.random.default_rng(0).integers(256, size=(12, 7, 7, 3), dtype=np.uint8)
    parts = {"image": frames, "direction": np.arange(12) % 4, "mission": np.array(["go"] * 12)}
    arrays = {"obs": parts, "action": np.arange(12) % 3, "done": np.arange(12) % 6 == 5}
    as_records = arrange is steps_of or write is c.as_parquet
    write(tmp_path / "a", steps_of({**arrays, "obs": steps_of(parts)}) if as_records else arrays)
    with pytest.warns(UserWarning, match="'obs/mission' holds text") as caught:
        paths = load_expert_rollouts(tmp_path / "a")
    assert len(caught) == 1 and paths[1]["observations"]["image"].dtype == np.uint8
    np.testing.assert_equal(paths[1]["observations"], {"image": frames[6:], "direction": parts["direction"][6:]})


def test_a_log_may_open_with_its_settings(tmp_path):
    c.as_json_lines(tmp_path / "a", [{"env": "Toy-v0"}, *step_dicts(EPISODES)])
    with pytest.warns(UserWarning, match="first or last record has no observation"):
        assert_are_the_episodes(load_expert_rollouts(tmp_path / "a"))


@pytest.mark.parametrize("write", [c.as_pickle, c.as_npz, c.as_parquet])
def test_numbered_columns_are_the_parts_of_one_observation(tmp_path, write):
    arrays = flags(EPISODES)
    write(tmp_path / "a", {**{f"obs_{at}": column for at, column in enumerate(arrays.pop("obs").T)}, **arrays})
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "a"))


def test_matlab_matrices_may_have_a_column_for_each_step(tmp_path):
    c.as_matlab(tmp_path / "a", {key: rows.T for key, rows in flags(EPISODES).items()})
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "a"))


def test_matlab_7_3_keeps_its_axes_in_reverse_and_its_cells_by_reference(tmp_path):
    with c.h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for key in ("obs", "action"):
            cells = [
                file.create_dataset(f"#refs#/{key}{at}", data=np.atleast_2d(one[key].T))
                for at, one in enumerate(EPISODES)
            ]
            file.create_dataset(key, data=[[cell.ref] for cell in cells], dtype=c.h5py.ref_dtype)
            for item in (*cells, file[key]):
                item.attrs["MATLAB_class"] = np.bytes_("double" if item in cells else "cell")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "a.mat"))


@pytest.mark.parametrize("suffix", ["dat", "txt", "npy", "json"])
@pytest.mark.parametrize("name", ["run{}_{}", "episode_{}/{}"])
def test_a_folder_may_have_a_file_for_each_field_of_each_episode(tmp_path, suffix, name):
    (tmp_path / "README.txt").write_text("Recorded on a Tuesday.")
    write = {"npy": np.save, "json": c.as_json}.get(suffix, functools.partial(np.savetxt, fmt="%.17g"))
    for index, episode in enumerate(EPISODES):
        for key, rows in episode.items():
            target = tmp_path / f"{name.format(8 + index, key)}.{suffix}"
            target.parent.mkdir(exist_ok=True)
            write(target, rows)
    assert_are_the_episodes(load_expert_rollouts(tmp_path))


def test_logs_and_weights_beside_the_data_are_left_out(tmp_path):
    c.as_npz(tmp_path / "demos.npz", flags(EPISODES))
    c.as_torch(tmp_path / "policy.pt", {"weight": np.eye(2)})
    (tmp_path / "rewards.txt").write_text("1.5\n2.5\n")
    with pytest.warns(UserWarning, match="'policy.pt', 'rewards.txt' in this folder"):
        assert_are_the_episodes(load_expert_rollouts(tmp_path))


@pytest.mark.parametrize("orient", ["columns", "split"])
def test_a_data_frame_saved_as_json_loads(tmp_path, orient):
    arrays = dict(reversed(list(flags(EPISODES).items())))
    by_column = {key: {str(row): value for row, value in enumerate(rows)} for key, rows in arrays.items()}
    split = {"columns": list(arrays), "data": list(zip(*arrays.values()))}
    c.as_json(tmp_path / "a", by_column if orient == "columns" else split)
    assert_are_the_episodes(load_expert_rollouts(tmp_path / "a"))
