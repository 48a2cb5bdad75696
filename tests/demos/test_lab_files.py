"""Files as laboratories have them: named parts, mixed quality, odd first and last rows, and half-copied stores."""

import json
import shutil
import warnings

import h5py
import joblib
import numpy as np
import pytest
import scipy.io
import zarr
from gymnasium import spaces

from irl_lib.cli.main import main
from irl_lib.demos import load_expert_rollouts, save_rollouts
from irl_lib.demos.checking.checks import check_quality
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import DemonstrationError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


def rows_for(space, paths):
    own = Spaces(Space.of(space), Space.of(box(1)), 1000)
    return to_transitions(paths, own, need_actions=False, need_next=True).next_observations


def walk(steps, width, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=width) * 3 + np.cumsum(rng.normal(size=(steps, width)), axis=0) * 0.02


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "demos.npz", **arrays)
        return tmp_path / "demos.npz"

    return write


PARTS = {"velocity": walk(20, 2, 1), "goal": walk(20, 3, 2), "achieved_goal": walk(20, 3, 3)}
SPACE = spaces.Dict({key: box(part.shape[1]) for key, part in PARTS.items()})
IN_ORDER = np.hstack([PARTS[key] for key in SPACE.spaces])[1:].astype(np.float32)


@pytest.mark.parametrize("order", [list(PARTS), sorted(PARTS), ["goal", "velocity", "achieved_goal"]])
@pytest.mark.parametrize("form", ["keys", "fields", "table", "table with fields", "saved again"])
def test_named_parts_are_matched_to_a_dict_space_in_any_order(npz, tmp_path, order, form):
    fields = {"observations": [f"{key}*" for key in order]} if "fields" in form else None
    if "table" in form:
        names = [f"{'' if fields else 'obs_'}{key}_{at}" for key in order for at in range(PARTS[key].shape[1])]
        file = tmp_path / "demos.csv"
        np.savetxt(file, np.hstack([PARTS[key] for key in order]), delimiter=",", header=",".join(names), comments="")
    else:
        file = npz(**{key if fields else f"observations/{key}": PARTS[key] for key in order})
    paths = load_expert_rollouts(file, fields=fields, episode_length=20)
    if form == "saved again":
        save_rollouts(tmp_path / "own.npz", paths)
        paths = load_expert_rollouts(tmp_path / "own.npz")
    np.testing.assert_array_equal(rows_for(SPACE, paths), IN_ORDER)
    in_file = np.hstack([PARTS[key] for key in order])[1:].astype(np.float32)
    np.testing.assert_array_equal(rows_for(box(8), paths), in_file)


def test_parts_that_cannot_be_matched_keep_their_order_or_are_refused(npz):
    def rows(**parts):
        return rows_for(
            SPACE, load_expert_rollouts(npz(**parts), fields={"observations": list(parts)}, episode_length=20)
        )

    np.testing.assert_array_equal(rows(**dict(zip("xyz", (PARTS[key] for key in SPACE.spaces)))), IN_ORDER)
    np.testing.assert_array_equal(rows(v=PARTS["velocity"], **{k: PARTS[k] for k in list(PARTS)[1:]}), IN_ORDER)
    with pytest.raises(DemonstrationError, match="another order"):
        rows(x=PARTS["goal"][:, :1], velocity=PARTS["velocity"], y=walk(20, 5))
    with pytest.raises(DemonstrationError, match=r"its part '\w+' has \d columns"):
        rows(velocity=PARTS["goal"], goal=PARTS["velocity"], achieved_goal=PARTS["goal"])


@pytest.mark.parametrize(
    "width, words", [(4, "3 frames.*demo_features"), (5, "demo_features"), (24, "2 stacked frames")]
)
def test_another_width_gets_its_likely_cause(width, words):
    with pytest.raises(DemonstrationError, match=words):
        rows_for(box(12), [{"observations": walk(5, width)}])


def with_returns(returns):
    return [{"observations": walk(10, 2, n), "rewards": np.full(10, value / 10)} for n, value in enumerate(returns)]


def test_two_groups_are_shown_and_best_keeps_the_better(tmp_path, capsys):
    warnings.simplefilter("default")  # the command prints them
    save_rollouts(tmp_path / "a.npz", with_returns([10, -40, 4000, 60, 0, 30, 4100, -100]))
    main(["inspect", str(tmp_path / "a.npz")])
    out, err = capsys.readouterr()
    assert "from -100 to 4100, median 20" in out
    assert "two groups, 6 from -100 to 60 and 2 from 4,000 to 4,100" in err and "--best 2" in err
    main(["inspect", str(tmp_path / "a.npz"), "--best", "2", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["min_return"], summary["warnings"]) == (2, 4000, [])


@pytest.mark.parametrize(
    "returns", [[500] * 8, [3700, 3710, 3900, 3910], np.linspace(-400, 0, 20), [1] + [500] * 30, [-120, -240] * 5]
)
def test_an_even_spread_or_a_rare_failure_is_no_two_groups(returns):
    assert check_quality(check_paths(with_returns(returns))) == []


def test_without_rewards_lengths_show_two_groups_and_best_is_refused(tmp_path):
    paths = [{"observations": walk(steps, 2)} for steps in (200, 20, 200, 25, 200, 18)]
    assert "lengths fall into two groups" in check_quality(check_paths(paths))[0]
    save_rollouts(tmp_path / "a.npz", paths)
    with pytest.raises(DemonstrationError, match="6 of 6 episodes have no rewards"):
        load_expert_rollouts(tmp_path / "a.npz", best=2)


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("form", ["npz", "csv"])
@pytest.mark.parametrize("lengths", [[40], [5, 9, 7]])
def test_a_first_or_last_row_with_only_an_observation_is_no_step(npz, tmp_path, place, form, lengths):
    tables = [np.column_stack([walk(steps + 1, 4, steps), np.zeros(steps + 1)]) for steps in lengths]
    for table in tables:
        table[place, 2:4], table[-1, 4] = np.nan, 1
    rows = np.vstack(tables)
    file = npz(obs=rows[:, :2], actions=rows[:, 2:3], rewards=rows[:, 3], done=rows[:, 4])
    if form == "csv":
        file = tmp_path / "a.csv"
        lines = [",".join(map(str, row)).replace("nan", "") for row in rows.tolist()]
        file.write_text("\n".join(["obs_0,obs_1,action,reward,done", *lines]))
    for path, table in zip(load_expert_rollouts(file), tables):
        np.testing.assert_array_equal(path["observations"], table[:-1, :2])
        np.testing.assert_array_equal(path["next_observations"], table[1:, :2])
        np.testing.assert_array_equal(path["actions"], np.delete(table, place, axis=0)[:, 2:3])


def test_a_nan_that_the_marks_do_not_explain_is_still_refused(npz, refusal):
    actions = np.r_[np.nan, np.full(19, 0.5)]
    assert "NaN at episode 0, step 0" in refusal(npz(obs=walk(20, 2), actions=actions, done=np.arange(20) % 10 == 9))


@pytest.mark.parametrize("names", [("expert_observations", "expert_actions"), ("demoStates", "demoActs")])
def test_keys_with_a_common_prefix_are_understood(npz, refusal, names):
    arrays = dict(zip(names, (walk(20, 3), walk(20, 1))))
    (path,) = load_expert_rollouts(npz(**arrays), episode_length=20)
    assert (path["observations"].shape, path["actions"].shape) == ((20, 3), (20, 1))
    assert "unknown layout" in refusal(npz(**arrays, policy_observations=walk(20, 3)))


def test_splitting_at_jumps_also_ends_episodes_whose_reset_landed_nearby(npz):
    episodes = [walk(50, 3, seed) for seed in range(10)]
    episodes[4] += episodes[3][-1] - episodes[4][0]
    paths = load_expert_rollouts(npz(obs=np.vstack(episodes)), split_at_jumps=True)
    assert [len(path["observations"]) for path in paths] == [50] * 10


@pytest.mark.parametrize("keys", [("obs", "acs"), ("obs_log", "u")])
def test_the_trees_guess_keeps_actions_that_lie_beside_lists_of_dicts(npz, capsys, keys):
    observations, actions = np.empty(3, object), np.empty(3, object)
    for at, steps in enumerate((6, 9, 7)):
        observations[at] = [{"observation": row[:3], "desired_goal": row[3:]} for row in walk(steps + 1, 4, at)]
        actions[at] = walk(steps, 1)
    file = npz(**dict(zip(keys, (observations, actions))))
    main(["inspect", str(file), "--tree", "--json"])
    paths = load_expert_rollouts(file, fields=json.loads(capsys.readouterr().out)["trees"][0]["fields"])
    assert [len(path["actions"]) for path in paths] == [6, 9, 7]
    assert paths[0]["observations"].shape == (6, 4)


def test_a_reset_is_not_kept_as_the_final_observation(npz):
    states, done = walk(61, 4), np.arange(60) == 59
    assert "next_observations" in load_expert_rollouts(npz(obs=states[:-1], next_obs=states[1:], done=done))[0]
    states[-1] = walk(1, 4, 7)
    with pytest.warns(UserWarning, match="as after a reset"):
        (path,) = load_expert_rollouts(npz(obs=states[:-1], next_obs=states[1:], done=done))
    assert "next_observations" not in path and len(path["observations"]) == 60


@pytest.mark.parametrize("compress", [0, 3])
def test_every_appended_joblib_dump_is_read(tmp_path, compress):
    with open(tmp_path / "a.joblib", "wb") as file:
        for steps in (4, 6, 5):
            joblib.dump({"observations": walk(steps, 2, steps), "actions": walk(steps, 1)}, file, compress=compress)
    assert [len(path["actions"]) for path in load_expert_rollouts(tmp_path / "a.joblib")] == [4, 6, 5]


def test_matlabs_arrays_of_structs_and_empty_fields_are_read(tmp_path):
    episodes = [{"observations": walk(n, 3, n), "actions": walk(n, 2), "rewards": np.zeros((0, 0))} for n in (8, 12)]
    scipy.io.savemat(tmp_path / "old.mat", {"demos": episodes})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        demos = file.create_group("demos")
        demos.attrs["MATLAB_class"] = np.bytes_("struct")
        for name in episodes[0]:
            references = demos.create_dataset(name, (2, 1), h5py.ref_dtype)
            for at, episode in enumerate(episodes):
                is_empty = not episode[name].size
                item = file.create_dataset(
                    f"#refs#/{name}{at}", data=np.uint64([0, 0]) if is_empty else episode[name].T
                )
                item.attrs.update({"MATLAB_class": np.bytes_("double"), **({"MATLAB_empty": 1} if is_empty else {})})
                references[at, 0] = item.ref
    with open(tmp_path / "new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in ("old.mat", "new.mat"):
        paths = load_expert_rollouts(tmp_path / name)
        assert len(paths) == 2 and "rewards" not in paths[1]
        np.testing.assert_array_equal(paths[1]["observations"], episodes[1]["observations"])


def test_a_zarr_store_with_a_lost_chunk_is_not_read_as_zeros(tmp_path, refusal):
    store = tmp_path / "a.zarr"

    def without_chunk(name, number):
        shutil.rmtree(store, ignore_errors=True)
        for key, values in {
            "obs": walk(40, 1)[:, 0],
            "actions": walk(40, 1)[:, 0],
            "done": np.arange(40) == 39,
        }.items():
            zarr.open_group(str(store))
            zarr.open_array(str(store / key), mode="w", shape=40, chunks=10, dtype=values.dtype)[:] = values
        for chunk in (store / name).rglob(str(number)):
            chunk.unlink()
        return store

    assert len(load_expert_rollouts(without_chunk("done", 1))[0]["actions"]) == 40
    assert "lacks 1 of its 4 chunks" in refusal(without_chunk("obs", 1))
    with pytest.warns(UserWarning, match="lacks 1 of its 4 chunks"):
        load_expert_rollouts(without_chunk("actions", 1))


@pytest.mark.parametrize("options", [{"fields": "observations=0:6 actions=6:99"}, {"observation_columns": "0:9"}])
def test_columns_past_the_arrays_width_are_refused(tmp_path, options):
    np.save(tmp_path / "a.npy", walk(10, 8))
    with pytest.raises(DemonstrationError, match=r"there are 8 .*columns.* reaches past them"):
        load_expert_rollouts(tmp_path / "a.npy", episode_length=10, **options)


def test_an_unmarked_file_that_no_simulator_can_split_is_still_warned_of(npz):
    with pytest.warns(UserWarning, match="marks no episode ends"):
        load_expert_rollouts(npz(obs=np.arange(60) % 7), time_limit=100)
