"""What a run's files name runs only if the user names it too."""

import json
import shlex
import sys
import types

import gymnasium
import pytest

from irl_lib import UsageError, load, load_reward, trust
from irl_lib.algos import DAgger
from irl_lib.cli.main import main
from irl_lib.demos import bundled_demonstrations, load_expert_rollouts
from tests.toys import Point, small_imitator, small_trpo


@pytest.fixture
def calls(monkeypatch):
    """The calls of `loaded:first`, whose module happens to be imported."""
    module, made = types.ModuleType("loaded"), []
    module.first = lambda rows=None, **_: made.append(rows) or rows[..., :1]
    monkeypatch.setitem(sys.modules, "loaded", module)
    monkeypatch.setattr(trust, "_named", set())
    return made


def hand_over(calls):
    """As if the run were now opened by someone else."""
    calls.clear()
    trust._named.clear()


def edit_config(run, **entries):
    (run / "config.json").write_text(json.dumps({**json.loads((run / "config.json").read_text()), **entries}))


def refused(capsys, *command):
    assert main([*map(str, command)]) == 2
    return capsys.readouterr().err


def test_a_gravity_task_makes_nothing_but_a_mujoco_task(tmp_path, calls, capsys):
    small_trpo("Pendulum-v1").save(tmp_path)
    edit_config(tmp_path, env="Walker2dGravityHalf-v4", env_kwargs={"task": "loaded:first"})
    assert "never runs code" in refused(capsys, "eval", tmp_path)
    assert "MuJoCo tasks" in refused(capsys, "eval", tmp_path, "--import", "loaded")
    assert calls == []


@pytest.mark.parametrize("value", ["loaded:first", "this: ", [{"inner": ("this:s",)}], {"loaded.part:Id-v0": 1}])
def test_no_maker_gets_a_stored_name_of_code_unless_the_user_gives_it_again(tmp_path, monkeypatch, calls, value):
    seen = []
    spec = gymnasium.envs.registration.EnvSpec("Open-v0", lambda hook: seen.append(hook) or Point())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    small_trpo(spec.id, env_kwargs={"hook": value}).save(tmp_path)
    seen.clear()
    for arguments in ({}, {"env": spec.id}):
        with pytest.raises(UsageError, match="never runs code"):
            load(tmp_path, **arguments)
    assert main(["train", "--config", str(tmp_path), "--out", str(tmp_path / "again")]) == 2
    assert seen == [] and "this" not in sys.modules
    load(tmp_path, env_kwargs={"hook": value})
    assert seen == [value]


def test_stored_demo_features_are_called_only_once_the_user_names_them(tmp_path, calls, capsys):
    experts = load_expert_rollouts(bundled_demonstrations("Pendulum-v1"), 10, 2)
    small_imitator("Pendulum-v1", False, experts, demo_features="loaded:first", judge=False).save(tmp_path)
    load(tmp_path)
    hand_over(calls)
    for opening in (load, load_reward):
        with pytest.raises(UsageError, match="--import loaded"):
            opening(tmp_path)
    for command in (
        ["resume", tmp_path],
        ["reward", tmp_path],
        ["train", "Pendulum-v1", "--reward", tmp_path, "--out", tmp_path / "new"],
        ["imitate", "--config", tmp_path, "--demos", bundled_demonstrations("Pendulum-v1"), "--out", tmp_path / "new"],
    ):
        assert "--import loaded" in refused(capsys, *command)
    assert calls == []
    for opening in (load, load_reward):
        opening(tmp_path, demo_features=sys.modules["loaded"].first)
    assert calls


def test_a_stored_expert_is_asked_only_once_the_user_names_its_module(tmp_path, calls, capsys):
    small = dict(workers=0, n_envs=1, steps_per_round=10, clone_rounds=1, judge=False, policy=dict(hidden_sizes=2))
    DAgger("Pendulum-v1", expert="loaded:first", **small).save(tmp_path)
    hand_over(calls)
    assert "--import loaded" in refused(capsys, "resume", tmp_path, "--steps", 10) and calls == []
    assert main(["resume", str(tmp_path), "--steps", "10", "--import", "loaded"]) == 0 and len(calls) == 10


def test_a_suggested_flag_holds_stored_text_as_one_word(tmp_path, capsys):
    small_trpo("Pendulum-v1").save(tmp_path)
    edit_config(tmp_path, env="two words; $(x):Id-v0")
    assert shlex.split(refused(capsys, "eval", tmp_path).partition("add: ")[2]) == ["--import", "two words; $(x)"]
