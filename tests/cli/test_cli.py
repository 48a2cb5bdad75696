import json
import os
import shutil
import signal
import time

import numpy as np
import pytest

from irl_lib import load_expert_rollouts, load_policy
from irl_lib.cli import training
from irl_lib.cli.main import main
from irl_lib.cli.values import parse_pairs
from irl_lib.demos import bundled_demonstrations
from tests.toys import ROOT, python

QUICK = ["--steps", "2e2", "--workers", "0", "--set", "timesteps_per_batch=100", "n_envs=2", "value_function=LinearVF"]


def cli(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "cartpole"
    assert cli("imitate", "CartPole-v1", "--seed", 3, "--num-expert-rollouts", 1, "--out", folder, *QUICK) == 0
    return folder


def test_imitate_defaults_to_auto_on_the_bundled_demonstrations(run):
    config = json.loads((run / "config.json").read_text())
    assert (config["method"], config["steps"], config["settings"]["algo.seed"]) == ("auto", 200, 3)
    assert (config["expert_return"], config["settings"]["discriminator.inputs"]) == (500, "state_next")
    assert "tensorflow" in config["versions"]
    names = {file.name.split(".")[0] for file in run.glob("[a-z]*")}
    assert names == {
        "checkpoint",
        "checkpoint_demos",
        "previous_checkpoint",
        "config",
        "debug",
        "discriminator",
        "last_policy",
        "events",
        "plot",
        "policy",
        "progress",
    }


def test_an_earlier_config_repeats_its_run_and_flags_override_it(run, tmp_path):
    assert cli("imitate", "--config", run / "config.json", "--out", tmp_path / "same") == 0
    np.testing.assert_array_equal(
        load_policy(run).get_param_values(), load_policy(tmp_path / "same").get_param_values()
    )
    changes = ["--seed", 4, "--steps", 1, "--set", "num_options=3", "value_function=MLPValueFunction"]
    assert cli("imitate", "--config", run / "config.json", "--out", tmp_path / "other", *changes) == 0
    settings = json.loads((tmp_path / "other" / "config.json").read_text())["settings"]
    assert (settings["algo.seed"], settings["policy.num_options"], settings["algo.n_envs"]) == (4, 3, 2)


def test_resume_takes_an_imitation_run_further_with_more_environments(run, tmp_path, capsys):
    moved = shutil.copytree(run, tmp_path / "moved")
    assert cli("resume", moved, "--steps", 3000, "--set", "n_envs=4") == 0
    assert "after 3,0" in capsys.readouterr().out
    config = json.loads((moved / "config.json").read_text())
    assert (config["steps"], config["expert_return"], config["settings"]["algo.n_envs"]) == (3000, 500, 4)


def test_runs_that_start_at_the_same_moment_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = []
    monkeypatch.setattr(training, "_learn", lambda model, steps, out, _: folders.append(out))
    assert cli("train", "CartPole-v1") == cli("train", "CartPole-v1") == 0
    assert folders == [os.path.join("runs", f"CartPole-v1-trpo-{number}") for number in (1, 2)]


def test_record_writes_the_episodes_that_eval_measures(run, tmp_path, capsys):
    assert cli("eval", run, "--episodes", 1, "--seed", 5, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert cli("record", run, "--episodes", 2, "--seed", 5, "--out", tmp_path / "demos.npz") == 0
    first, _ = load_expert_rollouts(tmp_path / "demos.npz")
    steps = len(first["actions"])
    assert result.items() >= {"episodes": 1, "mean_return": steps, "std_return": 0, "mean_length": steps}.items()
    assert cli("record", run, "--out", tmp_path / "demos.npz") == 2
    assert cli("eval", run) == 0
    assert "(expert: 500.0)" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["--help"], ["imitate", "--help"], ["eval", "RUN"], ["inspect", "DEMOS"]])
def test_tensorflow_is_not_imported_by(arguments, run):
    names = {"RUN": run, "DEMOS": bundled_demonstrations("CartPole-v1")}
    result = python("-X", "importtime", "-m", "irl_lib", *[names.get(word, word) for word in arguments])
    assert result.returncode == 0
    assert "irl_lib.errors" in result.stderr
    assert "tensorflow" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("imitate CartPol-v1 --demos DEMOS", "CartPol"),
        ("train nowhere:Env-v0", "Cannot import 'nowhere'"),
        ("train CartPole-v1 --import nowhere", "Cannot import 'nowhere'"),
        ("imitate CartPole-v1 --demos missing.npz", "missing.npz"),
        ("imitate Pendulum-v1 --demos DEMOS", "shape (4,)"),
        ("imitate Acrobot-v1", "--demos"),
        ("imitate CartPole-v1 --set max_kll=1", "Did you mean 'max_kl'"),
        ("imitate CartPole-v1 --set policy.max_kl=1", "algo.max_kl"),
        ("imitate CartPole-v1 --set num_options=0", "num_options must be"),
        ("imitate CartPole-v1 --set max_kl=0,01", "max_kl must be"),
        ("imitate CartPole-v1 --set max_kl", "KEY=VALUE"),
        ("imitate CartPole-v1 --set preset=paper", "a flag of its own"),
        ("imitate CartPole-v1 --method gail --set lambda_s=1", "Unknown setting 'lambda_s'"),
        ("imitate CartPole-v1 --steps 0", "--steps must be"),
        ("imitate CartPole-v1 --steps many", "not a whole number"),
        ("imitate CartPole-v1 --out RUN", "already holds a run"),
        ("imitate CartPole-v1 --out DEMOS", "Cannot write"),
        ("train", "Name an environment"),
        ("train CartPole-v1 --algo sarsa", "'sarsa'"),
        ("train CartPole-v1 --env-kwargs colour=red", "colour"),
        ("train --config RUN", "imitate --method auto"),
        ("train --config DEMOS", "is not a run's config.json"),
        ("resume missing", "missing does not exist"),
        ("resume .", "no checkpoint.npz"),
        ("resume DEMOS", "Name the run's folder"),
        ("resume FORMAT1", "has no checkpoint.npz, so it cannot go on"),
        ("resume RUN --set gamma=0.5", "keeps its gamma"),
        ("resume RUN --set env=Pendulum-v1", "a flag of its own"),
        ("resume RUN --set algo.eval_every=0", "eval_every must be"),
        ("resume RUN --workers 3", "Raise n_envs"),
        ("resume RUN --env Pendulum-v1", "The run has Box(4)"),
        ("eval missing", "missing does not exist"),
        ("eval .", "no policy.npz"),
        ("eval RUN --episodes 0", "at least 1 episode"),
        ("eval RUN --env Pendulum-v1", "Box(4)"),
    ],
)
def test_a_mistake_gets_one_line_and_status_two_before_anything_is_written(
    arguments, cause, run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"RUN": run, "DEMOS": bundled_demonstrations("CartPole-v1"), "FORMAT1": ROOT / "tests/runs/format-1"}
    assert cli(*[names.get(word, word) for word in arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_values_are_read_as_people_type_them():
    typed = [
        "a=1e-3",
        "b=64,64",
        "c=[8]",
        "d=false",
        "e=None",
        "f=wgan",
        "g=my/file.xml",
        'h="1"',
        '{"i": true}',
        "j=a-b",
    ]
    expected = dict(a=0.001, b=(64, 64), c=[8], d=False, e=None, f="wgan", g="my/file.xml", h="1", i=True, j="a-b")
    assert parse_pairs("--set", typed) == expected
    assert parse_pairs("--env-kwargs", ["range=(-inf, inf)"]) == {"range": (-np.inf, np.inf)}


def test_a_run_that_fails_before_its_first_iteration_leaves_its_folder_free(tmp_path):
    with pytest.raises(TypeError):
        cli("train", "Pendulum-v1", "--env-kwargs", "g=strong", "--out", tmp_path, *QUICK)
    assert not list(tmp_path.iterdir())


MODULE = """
import gymnasium
from tests.toys import Point
print("a module may print")
gymnasium.register("Point-v0", entry_point=Point)
"""


def test_ctrl_c_keeps_a_run_on_the_users_own_environment_with_its_arguments(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    arguments = ["train", "mine:Point-v0", "--env-kwargs", "limit=7", *QUICK, "--steps", "1e6", "--workers", 1]
    process, run = python("-m", "irl_lib", *arguments, cwd=tmp_path, start=True), tmp_path / "runs/mine-Point-v0-trpo-1"
    while process.poll() is None and not (run / "progress.csv").exists():
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60)[1] == "a module may print\nirl-lib: interrupted\n"
    assert process.returncode == 130
    assert "--import mine" in python("-m", "irl_lib", "eval", run, cwd=tmp_path).stderr
    result = python("-m", "irl_lib", "eval", run, "--import", "mine", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["mean_length"] == 7


def test_the_bundled_demonstrations_are_small_and_expert():
    least = {"CartPole-v1": 500, "Pendulum-v1": -200, "Hopper-v5": 3000}
    assert sum(os.path.getsize(bundled_demonstrations(env)) for env in least) < 1_000_000
    for env, bound in least.items():
        assert np.mean([path["rewards"].sum() for path in load_expert_rollouts(bundled_demonstrations(env))]) >= bound
