import shlex

import pytest

from irl_lib import load
from irl_lib.algos import OnPolicyAlgorithm
from irl_lib.cli.main import main


class Halting(OnPolicyAlgorithm):
    """Notes each update, and is interrupted once, in the second iteration of seed 1."""

    updates = []  # noqa: RUF012

    def learn_paths(self, paths):
        self.updates.append((self.seed, self.iteration))
        if self.updates == [(0, 0), (0, 1), (1, 0), (1, 1)]:
            raise KeyboardInterrupt


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setattr("irl_lib.algos.core.model.plot", lambda _: None)
    Halting.updates.clear()
    flags = "train CartPole-v1 --algo Halting --steps 20 --workers 0 --set timesteps_per_batch=10 n_envs=1"
    return [*flags.split(), "--out", str(tmp_path / "my runs; ls")]


def test_the_same_command_skips_finished_seeds_resumes_the_broken_one_and_runs_the_rest(command, tmp_path, capsys):
    out = tmp_path / "my runs; ls"
    assert main([*command, "--seeds", "0-2"]) == 130
    assert f"--out {shlex.quote(str(out))}" in capsys.readouterr().err
    finished = {path.name: path.stat().st_mtime_ns for path in (out / "seed-0").iterdir()}
    assert main([*command, "--seeds", "0-2"]) == 0
    assert Halting.updates[4:] == [(1, 1), (2, 0), (2, 1)]
    assert {path.name: path.stat().st_mtime_ns for path in (out / "seed-0").iterdir()} == finished
    assert [load(out / f"seed-{seed}").total_timesteps for seed in range(3)] == [20] * 3
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[-3:] == ["irl-lib", "compare", str(out)]


def test_seeds_of_another_command_are_not_taken_for_finished(command, capsys):
    assert main([*command, "--seeds", "0"]) == 0
    assert main([*command, "--seeds", "0,5", "--set", "gamma=0.5"]) == 2
    assert "other arguments (set)" in capsys.readouterr().err and len(Halting.updates) == 2
