from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from irl_lib.cli import inspect
from irl_lib.errors import UsageError
from tests.demos import containers


@pytest.fixture
def run(capsys):
    def run(*words):
        parser = argparse.ArgumentParser()
        inspect.add_arguments(parser)
        parser.set_defaults(env_kwargs=None)
        inspect.run(parser.parse_args([str(word) for word in words]))
        return capsys.readouterr().out

    return run


@pytest.fixture
def demos(pickled):
    return pickled([{"obs": np.zeros((n, 3)), "acts": np.full((n, 1), 5.0), "rews": np.ones(n)} for n in (4, 6)])


def test_json_gives_counts_shapes_and_the_return(run, demos, pickled):
    keys = ("episodes", "steps", "observation_shape", "action_shape", "mean_return")
    assert [json.loads(run(demos, "--json"))[key] for key in keys] == [2, 10, [3], [1], 5.0]
    states = pickled([{"obs": {"x": np.eye(2)}}], "states.pkl")
    assert [json.loads(run(states, "--json"))[key] for key in keys] == [1, 2, {"x": [2]}, None, None]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--demo-episodes 1", [1, 6, [3]]),
        ("--num-expert-rollouts 1", [1, 4, [3]]),
        ("--max-traj-len 3", [2, 6, [3]]),
        ("--subsample 2", [2, 5, [3]]),
        ("--observation-columns :-1", [2, 10, [2]]),
        ("--episode-length 2", [5, 10, [3]]),
        ("--fields observations=acts --fields actions=", [2, 10, [1]]),
    ],
)
def test_each_flag_reaches_the_loader(run, demos, flags, expected):
    summary = json.loads(run(demos, "--json", *flags.split()))
    assert [summary["episodes"], summary["steps"], summary["observation_shape"]] == expected


def test_an_environment_is_checked_for_shapes_and_ranges(run, demos):
    with pytest.warns(UserWarning, match="100% of the action values lie outside"):
        text = run(demos, "--env", "Pendulum-v1")
    assert "2, of 4 to 6 steps" in text and "see the warnings" in text
    with pytest.raises(UsageError, match=r"\(3,\).*\(4,\)"):
        run(demos, "--env", "CartPole-v1")


def test_episodes_longer_than_the_time_limit_are_warned_about(run, pickled):
    demos = pickled([{"obs": np.random.default_rng(0).random((steps, 3))} for steps in (200, 201, 250)])
    with pytest.warns(UserWarning):
        (note,) = json.loads(run(demos, "--env", "Pendulum-v1", "--json"))["warnings"]
    assert "2 of 3 episodes are longer than the time limit of 200 steps, up to 250" in note


def test_a_file_without_timeouts_is_split_at_the_environments_limit(run, pickled):
    demos = pickled({"obs": np.random.default_rng(0).random((600, 3)), "terminals": np.zeros(600)})
    with pytest.warns(UserWarning, match="split after 200 steps"):
        assert json.loads(run(demos, "--env", "Pendulum-v1", "--json"))["episodes"] == 3


def test_frames_from_0_to_1_are_caught_for_a_space_of_bytes(run, pickled, monkeypatch):
    class Camera(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 255, (6, 6, 3), np.uint8)
        action_space = gymnasium.spaces.Discrete(2)

    monkeypatch.setitem(gymnasium.registry, "Camera-v0", gymnasium.envs.registration.EnvSpec("Camera-v0", Camera))
    frames = np.random.default_rng(0).integers(256, size=(5, 6, 6, 3), dtype=np.uint8)
    assert run(pickled([{"obs": frames}]), "--env", "Camera-v0").endswith("fits\n")
    with pytest.warns(UserWarning, match="frames run from 0 to 1"):
        run(pickled([{"obs": frames / 255}]), "--env", "Camera-v0")


ODD = {"angles": np.linspace(0, 1, 12).reshape(6, 2), "speed": np.ones(6), "cmd": np.ones((6, 4)), "name": ["a"] * 6}


@pytest.mark.parametrize(
    ("write", "tree", "line"),
    [
        (containers.as_npz, ODD, "angles: float64 (6, 2)"),
        (containers.as_hdf5, {"logs": {"t1": {"arm": ODD}, "t2": {"arm": ODD}}}, "t1 (and 1 more like it)"),
        (containers.as_json, [dict(zip(ODD, row)) for row in zip(*ODD.values())], "a list of 6"),
        (containers.as_npz, {f"{key}_{at}": ODD[key] for at in (0, 1) for key in ODD}, "cmd_0 (and 1 more like it)"),
        (containers.as_csv, ODD, "cmd: float64 (6, 4)"),
    ],
)
def test_an_unknown_layout_is_drawn_with_fields_that_load_it(run, capsys, tmp_path, write, tree, line):
    write(tmp_path / "a", tree)
    with pytest.raises(UsageError, match=r"unknown layout.*--fields"):
        run(tmp_path / "a")
    text = capsys.readouterr().out
    assert line in text and text == run(tmp_path / "a", "--tree")
    fields = shlex.split(text.rpartition("--fields")[2])
    assert json.loads(run(tmp_path / "a", "--tree", "--json"))["trees"][0]["fields"] == fields
    summary = json.loads(run(tmp_path / "a", "--json", "--episode-length", 6, "--fields", *fields))
    assert [summary["observation_shape"], summary["action_shape"]] == [[3], [4]]


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, irl_lib.cli.inspect; assert 'numpy' not in sys.modules; import irl_lib.demos; "
        "print(*{'tensorflow', 'h5py', 'pyarrow', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).split() == []
