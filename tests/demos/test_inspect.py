from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from irl_lib.cli import inspect
from irl_lib.errors import UsageError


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


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, irl_lib.cli.inspect; assert 'numpy' not in sys.modules; import irl_lib.demos; "
        "print(*{'tensorflow', 'h5py', 'pyarrow', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).split() == []
