"""Each further method from the command line."""

import csv
import json

import numpy as np
import pytest

from irl_lib import load_expert_rollouts, load_reward
from irl_lib.cli.main import main
from irl_lib.demos import bundled_demonstrations

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

BATCH = "timesteps_per_batch=100 n_envs=2 value_function=LinearVF"
SMALL = "policy.hidden_sizes=4 discriminator.hidden_sizes=4"
POOL = "epoch_length=100 min_pool_size=50 algo.batch_size=8 qf_hidden_sizes=4 eval_samples=0 xla=false"


def cli(command, *more):
    return main([*command.split(), *map(str, more)])


def progress(run):
    with open(run / "progress.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def states_only(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "states.npz"
    states = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))[0]["observations"]
    np.savez(path, observations=states, episode_starts=np.arange(len(states)) == 0)
    return path


@pytest.mark.parametrize(
    ("command", "method", "column"),
    [
        (f"imitate CartPole-v1 --method bgail --set {BATCH}", "bgail", "DiscriminatorRewardUncertainty"),
        (f"imitate Pendulum-v1 --method airl --set {BATCH}", "airl", "DiscriminatorLoss"),
        (f"train MountainCar-v0 --curiosity --set random_steps=50 {BATCH}", "curiosity", "CuriosityError"),
    ],
    ids=["bgail", "airl", "curiosity"],
)
def test_a_run_leaves_its_reward_and_can_be_resumed(command, method, column, tmp_path):
    assert cli(f"{command} {SMALL} --workers 0 --steps 100 --out", tmp_path) == 0
    assert json.loads((tmp_path / "config.json").read_text())["method"] == method
    first = load_reward(tmp_path).discriminator
    assert first.method_name == method
    assert cli("resume --steps 200", tmp_path) == 0
    assert [float(row[column]) > 0 for row in progress(tmp_path)] == [True, True]
    last = load_reward(tmp_path).discriminator
    assert any((last.params[name] != first.params[name]).any() for name in first.params)


def test_ddpg_imitates_from_states_alone(states_only, tmp_path):
    command = f"imitate Pendulum-v1 --method gail --algo ddpg --set {POOL} {SMALL} --steps 100"
    assert cli(command, "--demos", states_only, "--out", tmp_path) == 0
    (row,) = progress(tmp_path)
    assert float(row["AverageQLoss"]) > 0 and float(row["DiscriminatorLoss"]) > 0


def test_cloning_needs_no_budget_and_leaves_a_policy_that_eval_takes(tmp_path, capsys):
    command = "imitate CartPole-v1 --method bc --set patience=1 hidden_sizes=8 clone_learning_rate=0.02 --out"
    assert cli(command, tmp_path) == 0
    assert int(progress(tmp_path)[-1]["TotalTimesteps"]) < 10_000
    capsys.readouterr()
    assert cli("eval --episodes 1 --json", tmp_path) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 100


def test_a_warm_start_clones_once_and_its_hold_outlasts_a_resume(tmp_path):
    cloning = "warm_start=true patience=1 clone_learning_rate=0.05 warm_up_iterations=2 gradient_penalty_weight=0"
    assert cli(f"imitate CartPole-v1 --set {cloning} {BATCH} {SMALL} --workers 0 --steps 100 --out", tmp_path) == 0
    assert cli("resume --steps 300", tmp_path) == 0
    assert [float(row["PolicyHeld"]) for row in progress(tmp_path)] == [1, 1, 0]
    assert (tmp_path / "debug.log").read_text(encoding="utf-8").count("Cloned the policy") == 1


def refusal(capsys, run, *command):
    assert cli(*command, "--out", run) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert not (run / "config.json").exists()
    return line


@pytest.mark.parametrize("flags", ["--method bgail", "--method airl", "--method bc", "--set warm_start=true"])
def test_demonstrations_without_actions_are_named_where_actions_are_needed(flags, states_only, tmp_path, capsys):
    line = refusal(capsys, tmp_path, f"imitate Pendulum-v1 {flags} --demos", states_only)
    assert "states.npz" in line and "no actions" in line


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("imitate Pendulum-v1 --method airl --algo ddpg", "log π"),
        ("imitate Pendulum-v1 --method airl --algo ppoc", "no hidden choice of option"),
        ("imitate Pendulum-v1 --method bc --algo ppo", "warm_start=True"),
        ("imitate Pendulum-v1 --set patience=3", "needs warm_start=True"),
        ("imitate CartPole-v1 --algo ddpg", "Box"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_in_one_line_with_advice(command, advice, tmp_path, capsys):
    assert advice in refusal(capsys, tmp_path, command, "--steps", 100)


def test_an_earlier_versions_default_for_an_unused_setting_is_not_refused(tmp_path, capsys):
    assert cli(f"imitate CartPole-v1 --steps 100 --workers 0 --set {BATCH} {SMALL} --out", tmp_path / "old") == 0
    config = json.loads((tmp_path / "old" / "config.json").read_text())
    config["settings"]["trainer.patience"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert cli("imitate --config", tmp_path / "config.json", "--out", tmp_path / "new") == 0
    assert cli("resume --steps 200", tmp_path / "new") == 0
    assert cli("imitate --set patience=3 --config", tmp_path / "config.json", "--out", tmp_path / "other") == 2
    assert "patience needs warm_start=True" in capsys.readouterr().err
