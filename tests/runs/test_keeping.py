"""No file of the user's, and no trained run, is lost."""

import builtins
import errno
import fcntl
import io
import json
import os
import shutil
import zipfile

import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy, plot
from irl_lib.algos import TRPO
from irl_lib.cli.main import main
from irl_lib.runs.folder import read_config, read_rows
from tests.toys import Point, small_trpo

USERS = {
    "config.json": '{"settings": {"lr": 3}}',
    "debug.log": "2024-01-01 10:00:00 | my own notes\n",
    "progress.csv": "TotalTimesteps,mine\n1,2\n",
    "plot.png": "my picture",
    "policy.npz.tmp": "my draft",
    ".lock": "mine",
}


class Idle(TRPO):
    """Its weights count its iterations."""

    def learn_paths(self, paths):
        self.policy.set_param_values(self.get_param_values() * 0 + (self.iteration + 1) / 100)
        return {}


def idle(**settings):
    return small_trpo("Pendulum-v1", cls=Idle, **settings)


def iteration_of(run):
    return round(100 * float(load_policy(run).get_param_values()[0]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with idle() as model:
        model.log_to(folder)
        model.learn(600, progress=False)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.filterwarnings("ignore:.*is not a run's", "ignore:.*held another run")
@pytest.mark.parametrize("logging", [False, True])
def test_the_users_files_stay_and_the_run_beside_them_is_whole(tmp_path, logging):
    for name, text in USERS.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="irl_lib.config.json"), idle() as model:
        if logging:
            model.log_to(tmp_path)
        model.learn(200, progress=False).save(tmp_path)
    assert main(["resume", str(tmp_path), "--steps", "400"]) == 0
    assert (read_config(tmp_path)["env"], len(read_rows(tmp_path))) == ("Pendulum-v1", 2)
    assert plot(tmp_path) == tmp_path / "irl_lib.plot.png"
    idle().save(tmp_path)
    idle().save(tmp_path)
    assert len(read_rows(tmp_path / "replaced-1")) == iteration_of(tmp_path / "replaced-1") == 2
    assert {name: (tmp_path / name).read_text() for name in USERS} == USERS


@pytest.mark.parametrize("name", ["config.json", "debug.log", "progress.csv", "plot.png"])
def test_a_file_that_the_user_later_put_in_a_run_stays(run, name):
    (run / name).write_text("mine")
    assert main(["resume", str(run), "--steps", "800"]) == 0
    assert (run / name).read_text() == "mine"
    assert (run / f"irl_lib.{name}").stat().st_size


def test_a_run_that_fails_at_once_takes_only_its_own_files_away(tmp_path):
    for name, text in USERS.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TypeError):
        main(["train", "Pendulum-v1", "--env-kwargs", "g=strong", "--workers", "0", "--out", str(tmp_path)])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == USERS


def test_another_or_a_stale_model_moves_the_run_aside_whole(run):
    stale = load(run)
    assert main(["resume", str(run), "--steps", "800"]) == 0
    for number, model in enumerate([stale, idle()], 1):
        before = contents(run)
        with pytest.warns(UserWarning, match=f"held another run.*replaced-{number}"):
            model.save(run)
        assert contents(run / f"replaced-{number}") == before
    assert [load(folder).iteration for folder in (run / "replaced-1", run / "replaced-2", run)] == [4, 3, 0]
    assert not (run / "previous_checkpoint.npz").exists()


def test_an_archive_of_the_users_moves_aside(tmp_path):
    np.savez(tmp_path / "policy.npz", mine=[1])
    with pytest.raises(UsageError, match=r"policy\.npz"):
        idle().log_to(tmp_path)
    with pytest.warns(UserWarning, match="replaced-1"):
        idle().save(tmp_path)
    assert np.load(tmp_path / "replaced-1" / "policy.npz")["mine"] == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_replaces_its_own_earlier_saves_without_a_word(run):
    model = load(run)
    for _ in range(2):
        model.learn(200, progress=False).save(run)
    model.log_to(run)
    model.learn(200, progress=False).close()
    assert iteration_of(run) == len(read_rows(run)) == 6
    assert not list(run.glob("replaced*"))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("fault", ["damaged", "deleted"])
def test_going_back_to_an_earlier_checkpoint_keeps_the_newer_policy_and_log(run, fault, released, capsys):
    if released:
        config = read_config(run)
        del config["saved_steps"]
        (run / "config.json").write_text(json.dumps(config))
    (run / "checkpoint.npz").write_text("x") if fault == "damaged" else (run / "checkpoint.npz").unlink()
    before = contents(run)
    assert main(["resume", str(run), "--steps", "200"]) == 0
    said = capsys.readouterr().err
    assert "at 0 steps, which is 600 steps back" in said and "replaced-1" in said
    assert contents(run / "replaced-1") == before
    assert (iteration_of(run / "replaced-1"), iteration_of(run)) == (3, 1)


def test_an_old_checkpoint_that_was_put_back_by_hand_does_not_cost_the_policy(run):
    shutil.copy(run / "previous_checkpoint.npz", run / "checkpoint.npz")
    assert main(["resume", str(run), "--steps", "200"]) == 0
    assert iteration_of(run / "replaced-1") == 3


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO, errno.ESTALE, errno.EMFILE])
@pytest.mark.parametrize("when", ["opened", "read"])
def test_a_checkpoint_that_the_system_will_not_read_is_not_damaged(run, monkeypatch, capsys, number, when):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    class Failing(io.FileIO):
        read = refuse

    def opening(path, *arguments, real=open, **options):
        if path == run / "checkpoint.npz":
            return refuse() if when == "opened" else Failing(path)
        return real(path, *arguments, **options)

    before = contents(run)
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", opening)
        assert main(["resume", str(run), "--steps", "800"]) == 2
    assert capsys.readouterr().err == f"irl-lib: error: Cannot read {run}/checkpoint.npz: {os.strerror(number)}.\n"
    assert contents(run) == before and zipfile.is_zipfile(run / "checkpoint.npz")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_without_locks_or_fsync_a_run_saves_and_a_killed_one_leaves_nothing_in_the_way(tmp_path, monkeypatch, number):
    def unsupported(number):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", lambda *_: unsupported(number))
    monkeypatch.setattr(os, "fsync", lambda *_: unsupported(errno.EINVAL))
    model = idle(checkpoint_seconds=0)
    model.log_to(tmp_path / "run")
    # A copy of a live run's folder is what a kill leaves.
    model.learn(400, lambda row: row["Iteration"] < 2 or shutil.copytree(tmp_path / "run", tmp_path / "killed"), False)
    (tmp_path / "killed" / ".lock").write_text("4242\nanother-host\n")
    assert main(["resume", str(tmp_path / "killed")]) == 0
    assert iteration_of(tmp_path / "run") == iteration_of(tmp_path / "killed") == 2


def test_whatever_is_logged_or_noted_a_checkpoint_is_written(tmp_path):
    model, circle = small_trpo(cls=Idle), {}
    circle["self"] = circle
    odd = {"Visits": {(0, 1): 2, np.int64(3): {b"x": {1}}}, "Circle": circle, "Complex": 1j, "Long": np.longdouble(1)}
    model.logger.record_all(odd)
    model.notes["grid"] = {(2, 3): np.arange(2)}
    model.log_to(tmp_path)
    model.learn(200, progress=False)
    loaded = load(tmp_path, Point)
    assert loaded.history[0]["Visits"] == {"(0, 1)": 2, "3": {"b'x'": "{1}"}}
    assert loaded.notes["grid"] == {"(2, 3)": [0, 1]}


def test_a_folder_may_have_a_name_that_is_not_utf_8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    with idle() as model:
        model.log_to(folder)
        model.learn(200, progress=False)
    assert iteration_of(folder) == len(list(folder.glob("events.*"))) == len(list(folder.glob("plot.png"))) == 1
