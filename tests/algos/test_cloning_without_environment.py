import json

import numpy as np
import pytest

import irl_lib
from irl_lib.algos import BC
from irl_lib.cli.main import main
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.errors import DemonstrationError, UsageError


def arm_episodes(count):
    rng = np.random.default_rng(0)
    states = [{"angle": rng.normal(size=(40, 2)), "goal": rng.normal(size=(40, 1))} for _ in range(count)]
    return [{"observations": each, "actions": 30 * (each["goal"] - each["angle"])} for each in states]


@pytest.mark.parametrize("episodes, steps", [(20, 80), (2, 8)])
def test_the_error_is_that_on_steps_that_the_fit_never_saw(episodes, steps):
    with BC(experts=arm_episodes(episodes)) as model:
        before = model.held_out_error()
        found = model.learn(600, progress=False).held_out_error()
        assert len(model.cloner.training) + len(model.cloner.held_out) == 40 * episodes - steps
        assert found["steps"] == steps and found["error"] < 0.3 * min(found["constant_error"], before["error"])
        with pytest.raises(UsageError, match="no environment"):
            model.evaluate()


def test_the_command_clones_from_a_file_alone_and_the_run_loads_resumes_and_plays(tmp_path, capsys):
    expert = lambda seen: int(seen @ [0.05, 0.3, 6, 1] > 0)  # noqa: E731
    save_rollouts(tmp_path / "a.npz", record_rollouts("CartPole-v1", expert, episodes=5, seed=0))
    run = str(tmp_path / "run")
    assert not main(["imitate", "--method", "bc", "--demos", str(tmp_path / "a.npz"), "--out", run, "--steps", "600"])
    shown = "".join(capsys.readouterr())
    assert "Demonstrations: 5 of 500 steps" in shown and "On held-out episodes (500 steps), the error rate" in shown
    assert json.loads((tmp_path / "run" / "config.json").read_text())["held_out"]["error"] < 0.1
    assert not main(["resume", run, "--steps", "1000"])
    with irl_lib.load(run) as model:
        assert model.algo.total_timesteps >= 1000
    capsys.readouterr()
    assert not main(["eval", run, "--env", "CartPole-v1", "--episodes", "2", "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] > 400
    assert main(["eval", run]) == 2 and "--env ID" in capsys.readouterr().err


def test_without_an_environment_it_needs_actions_and_a_file(capsys):
    with pytest.raises(DemonstrationError, match="needs actions"):
        BC(experts=[{"observations": np.zeros((5, 2))}])
    assert main(["imitate", "--method", "bc"]) == 2 and "--demos" in capsys.readouterr().err


@pytest.mark.parametrize(
    "actions, space",
    [
        ([0, 2, 1], "Discrete(3)"),
        ([[0, 1.0], [1, 0]], "Discrete(2)"),
        ([[200.0, 31], [5, 7]], "Box(2)"),
        ([-1, 1], "Box(1)"),
    ],
)
def test_the_action_space_comes_from_the_recorded_actions(actions, space):
    with BC(experts=[{"observations": np.eye(len(actions)), "actions": np.array(actions)}]) as model:
        assert repr(model.algo.spaces.action) == space
