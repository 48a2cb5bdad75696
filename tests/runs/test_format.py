"""What a checkpoint's files hold, in which order they are written, and how version 1 is read."""

import errno
import shutil

import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import BC
from irl_lib.cli.main import main
from irl_lib.runs import checkpoint
from irl_lib.runs.checkpoint import leaves, read_checkpoint
from irl_lib.runs.migration import migrate
from irl_lib.state import restore, snapshot
from tests.toys import ROOT, Point, point_experts, small_trpo

VERSION_1 = ROOT / "tests/runs/checkpoints-1"


def cloner(episodes=5):
    return BC(Point, point_experts(episodes), policy=dict(hidden_sizes=4), judge=False)


def test_a_disk_without_room_for_the_checkpoint_still_gets_the_finished_policy(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    algo = small_trpo("Pendulum-v1")
    algo.learn_paths = lambda paths: algo.policy.set_param_values(algo.get_param_values() + 1)
    algo.log_to(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match=r"checkpoint\.npz: No space left"):
        patch.setattr(checkpoint, "write_archive", full)
        algo.learn(400, progress=False)
    algo.close()
    np.testing.assert_array_equal(load_policy(tmp_path).get_param_values(), algo.get_param_values())
    assert main(["eval", str(tmp_path), "--episodes", "1"]) == 0
    with load(tmp_path) as older, pytest.warns(UserWarning, match="had got further"):
        older.log_to(tmp_path)
    np.testing.assert_array_equal(load_policy(tmp_path / "replaced-1").get_param_values(), algo.get_param_values())


def test_the_demonstrations_are_written_once_and_again_only_if_damaged(tmp_path):
    model, demos = cloner(300), tmp_path / "checkpoint_demos.npz"
    model.log_to(tmp_path)
    written = demos.stat().st_ino, demos.stat().st_mtime_ns
    model.save(tmp_path)
    assert (demos.stat().st_ino, demos.stat().st_mtime_ns) == written
    states = model.experts[7]["observations"].tobytes()
    assert [path.name for path in tmp_path.glob("*.npz") if states in path.read_bytes()] == [demos.name]
    assert load(tmp_path / "previous_checkpoint.npz", Point).experts[7]["observations"].tobytes() == states
    demos.write_bytes(demos.read_bytes().replace(states, states[::-1]))
    with pytest.raises(UsageError, match=r"checkpoint_demos\.npz is damaged"):
        load(tmp_path, Point)
    model.save(tmp_path)
    assert len(load(tmp_path, Point).experts) == 300


def test_a_checkpoint_never_goes_on_with_missing_or_other_demonstrations(tmp_path):
    cloner(3).save(tmp_path / "a")
    cloner(4).save(tmp_path / "b")
    (tmp_path / "a/checkpoint_demos.npz").replace(tmp_path / "b/checkpoint_demos.npz")
    for name, cause in [("a", "has no checkpoint_demos"), ("b", "other demonstrations")]:
        with pytest.raises(UsageError, match=cause):
            load(tmp_path / name, Point)


@pytest.mark.parametrize("run", sorted(VERSION_1.iterdir()), ids=lambda run: run.name)
def test_no_key_of_a_migrated_checkpoint_is_a_private_name(run):
    assert [name for name, _ in leaves(read_checkpoint(run)["state"]) if "/_" in name] == []


def test_a_folder_of_version_1_is_saved_as_version_2_with_its_demonstrations(tmp_path):
    run = shutil.copytree(VERSION_1 / "bc", tmp_path / "run")
    before = read_checkpoint(run)["demos"]
    load(run).save(run)
    assert (run / "checkpoint_demos.npz").exists()
    np.testing.assert_equal(read_checkpoint(run)["demos"], before)


def test_a_renamed_attribute_keeps_its_key():
    class Before:
        checkpointed, _adam = ("_adam",), 1

    class After:
        checkpointed, _optimizer = ("_optimizer as adam",), 0

    assert snapshot(restore(After(), snapshot(Before()))) == snapshot(Before()) == {"adam": 1}


def test_a_users_own_state_comes_whole_from_either_version():
    class Helper:
        checkpointed, _seen = ("_seen",), 0

    class Base:
        checkpointed, _rng = ("_rng",), 0

    class Mine(Base):
        checkpointed = ("rng", "_count", "table", "helper")

        def __init__(self):
            self.rng, self._count, self.table, self.helper = 0, 0, {}, Helper()

    stored = {"_rng": 1, "rng": 2, "_count": 3, "table": {"_rng": 4}, "helper": {"_seen": 5}}
    content = {"format_version": 1, "config": {}, "state": {"algo": stored, "trainer": None}}
    first = restore(Mine(), migrate(content)["state"]["algo"])
    for mine in (first, restore(Mine(), snapshot(first))):
        assert (mine._rng, mine.rng, mine._count, mine.table, mine.helper._seen) == (1, 2, 3, {"_rng": 4}, 5)
