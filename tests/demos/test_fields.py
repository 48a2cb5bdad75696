"""`fields` says which keys or columns hold what."""

from __future__ import annotations

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.errors import DemonstrationError
from tests.demos import containers as c

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = np.random.default_rng(0).normal(size=(10, 5))
ODD = {"pos": ROWS[:, :2], "speed": ROWS[:, 2], "u": ROWS[:, 3:], "over": np.arange(10) % 5 == 4}
STEPS = [dict(zip(ODD, row)) for row in zip(*ODD.values())]


def assert_are_the_rows(paths):
    np.testing.assert_equal([path["observations"] for path in paths], [ROWS[:5, :3], ROWS[5:, :3]])
    np.testing.assert_equal([path["actions"] for path in paths], [ROWS[:5, 3:], ROWS[5:, 3:]])


@pytest.mark.parametrize(
    ("write", "tree"),
    [
        *((write, ODD) for write in (c.as_npz, c.as_hdf5, c.as_zarr, c.as_matlab, c.as_parquet, c.as_csv, c.as_torch)),
        (c.as_json_lines, STEPS),
        (c.as_pickle, [STEPS[:5], STEPS[5:]]),
        (c.as_hdf5, {"runs": [{key: rows[part] for key, rows in ODD.items()} for part in (slice(5), slice(5, 10))]}),
        (c.as_npz, {f"{key}_{at}": rows[5 * at : 5 * at + 5] for key, rows in ODD.items() for at in (0, 1)}),
        (c.as_npz, {key: rows.reshape(2, 5, *rows.shape[1:]) for key, rows in ODD.items()}),
    ],
)
def test_keys_are_named_and_joined_in_any_container(tmp_path, write, tree):
    write(tmp_path / "a", tree)
    assert_are_the_rows(
        load_expert_rollouts(tmp_path / "a", fields=["observations=pos,speed", "actions=u", "done=over"])
    )


@pytest.mark.parametrize(
    "fields",
    [
        "observations=0:3 actions=3:",
        "obs=0,1 obs=2 action=-2:",
        "actions=3+4",
        {"observations": slice(3), "actions": [3, 4]},
    ],
)
@pytest.mark.parametrize("kind", ["npy", "episodes", "table", "header", "npz"])
def test_columns_are_named_by_position(tmp_path, kind, fields):
    with (tmp_path / "a").open("wb") as file:
        if kind in ("table", "header"):
            np.savetxt(file, ROWS, delimiter=",", header="x,y,v,f,g" * (kind == "header"), comments="")
        else:
            (np.savez if kind == "npz" else np.save)(file, ROWS.reshape(2, 5, 5) if kind == "episodes" else ROWS)
    if fields == "actions=3+4" and kind == "header":
        fields = "observations=x+y+v actions=3+4"
    assert_are_the_rows(load_expert_rollouts(tmp_path / "a", fields=fields, episode_length=5))


def test_a_source_may_pick_columns_or_be_a_pattern(pickled):
    data = pickled({"joint_10": ROWS[:, 2], "joint_9": ROWS[:, :2], "log": ROWS, "dones": ODD["over"]})
    assert_are_the_rows(load_expert_rollouts(data, fields="observations=joint_* actions=log[3,4]"))


def test_the_places_of_tuples_can_be_named(pickled):
    data = pickled([(step["over"], step["u"], step["pos"], step["speed"]) for step in STEPS])
    assert_are_the_rows(load_expert_rollouts(data, fields="observations=2,3 actions=1 done=0"))


def test_robomimics_parts_are_joined_in_the_given_order_with_their_successors(tmp_path):
    def demo(rows):
        parts = {"object": rows[:, 2:3], "eef_pos": rows[:, :2], "camera": np.ones((5, 4, 4, 3), np.uint8)}
        following = {key: part + 1 for key, part in parts.items()}
        return {"obs": parts, "next_obs": following, "actions": rows[:, 3:], "states": rows, "dones": [0, 0, 0, 1, 1]}

    c.as_hdf5(
        tmp_path / "a", {"data": {"demo_10": demo(ROWS[5:]), "demo_9": demo(ROWS[:5])}, "mask": {"train": ["demo_9"]}}
    )
    paths = load_expert_rollouts(tmp_path / "a", fields={"observations": ["obs/eef_pos", "obs/object"]})
    assert_are_the_rows(paths)
    np.testing.assert_equal(paths[0]["next_observations"], ROWS[:5, :3] + 1)
    (seen, _) = load_expert_rollouts(tmp_path / "a", fields="observations=obs.camera,obs.object")
    assert {key: part.dtype for key, part in seen["next_observations"].items()} == {"camera": np.uint8, "object": float}


@pytest.mark.parametrize(
    "fields", ["observations=data/pos,data/speed", "observations=pos,speed episode_ends=meta/episode_ends"]
)
def test_what_lies_beside_named_observations_is_still_found(pickled, fields):
    data = pickled(
        {"data": {"pos": ODD["pos"], "speed": ODD["speed"], "action": ODD["u"]}, "meta": {"episode_ends": [5, 10]}}
    )
    assert_are_the_rows(load_expert_rollouts(data, fields=fields))


def test_one_of_several_groups_is_chosen_and_a_field_can_be_left_out(pickled, refusal):
    arrays = {"obs": ROWS[:, :3], "actions": ODD["u"], "rewards": ROWS[:, 0], "dones": ODD["over"]}
    data = pickled({"expert": arrays, "random": {**arrays, "obs": ROWS}})
    assert "several keys hold steps: 'expert', 'random'. Choose one, as in --fields episodes=expert" in refusal(data)
    paths = load_expert_rollouts(data, fields="episodes=expert rewards=")
    assert_are_the_rows(paths)
    assert "rewards" not in paths[0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("observations", "takes NAME=SOURCE"),
        ("observatoins=pos", "has no name 'observatoins'"),
        ("observations=", "cannot leave out the observations"),
        ("observations=pos,sped", "names 'sped', which is not in or under 'pos', 'speed', 'u', 'over'"),
        ("observations=pos actions=v", "names 'v', but the keys are 'pos'"),
        ("observations=pos[5]", "there are 2 columns"),
        ("observations=speed rewards=u", r"'u' has shape \(10, 2\), where one value for each step"),
        ("observations=pos done=speed", "'speed' must be true or false"),
        ("observations=pos done=over,speed", "only observations and actions can join"),
    ],
)
def test_a_wrong_choice_is_explained_in_the_files_own_keys(pickled, fields, cause):
    with pytest.raises(DemonstrationError, match=cause):
        load_expert_rollouts(pickled(ODD), fields=fields)


def test_a_path_reaches_into_each_record(tmp_path):
    records = [
        {"obs": {"p": step["pos"], "v": step["speed"]}, "info": {"u": step["u"]}, "done": step["over"]}
        for step in STEPS
    ]
    c.as_json_lines(tmp_path / "a", records)
    assert_are_the_rows(load_expert_rollouts(tmp_path / "a", fields="observations=obs/p,obs/v actions=info/u"))


def test_numbered_observations_beside_one_array_of_actions_are_not_taken_for_episodes(pickled, refusal):
    data = pickled({"obs_0": ROWS[:, :2], "obs_1": ROWS[:, 2:3], "actions": ODD["u"], "dones": ODD["over"]})
    assert "unknown layout" in refusal(data)
    assert_are_the_rows(load_expert_rollouts(data, fields="observations=obs_*"))
