import ast
import importlib

import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import DAgger
from irl_lib.cli.main import main
from irl_lib.envs.spaces import Space
from tests.toys import ROOT, Point, point_experts, same_future

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

QUICK = dict(steps_per_round=100, clone_rounds=2, clone_learning_rate=0.01, hidden_sizes=16, workers=0)


def steer(observation):
    return -3 * observation


def balance(observation):
    return int(observation[2] + 0.3 * observation[3] > 0)


def test_it_learns_the_experts_actions_with_no_demonstrations_and_no_reward(tmp_path):
    def env():
        return gymnasium.wrappers.TransformReward(Point(), lambda _: np.nan)

    with DAgger(env, expert=steer, **QUICK) as model:
        model.learn(300, progress=False)
        states = np.random.default_rng(0).uniform(-0.8, 0.8, (50, 2))
        assert abs(model.policy.act(states, True)[0] - np.clip(steer(states), -1, 1)).mean() < 0.12
        assert len(model.cloner.training) + len(model.cloner.held_out) == 300
        model.save(tmp_path)
        with pytest.raises(UsageError, match="expert"):
            load(tmp_path, env)
        with load(tmp_path, env, expert=steer) as loaded:
            same_future(model, loaded)


def test_demonstrations_are_cloned_before_the_first_step():
    with DAgger(Point, point_experts(), expert=steer, **QUICK) as model:
        model.step()
        assert model.history[0]["TrueAverageReturn"] > -3


def test_the_expert_is_a_function_or_a_run_on_the_command_line(tmp_path):
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    start = ["imitate", "CartPole-v1", "--method", "dagger", "--steps", "200", "--set"]
    start += [f"{name}={value}" for name, value in QUICK.items()]
    assert main([*start, "--expert", f"{__name__}:balance", "--out", first]) == 0
    assert main([*start, "--expert", first, "--out", second]) == 0
    assert main(["resume", second, "--steps", "300"]) == 0
    assert [load_policy(second).act([0, 0, angle, 0], True)[0] for angle in (-0.1, 0.1)] == [0, 1]


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        (None, "expert must be"),
        ("not_imported:act", "--import not_imported"),
        (lambda _: [0, 0, 0], "one action of Box"),
        (lambda _: [np.nan, 0], "no action of"),
    ],
)
def test_a_missing_or_wrong_expert_is_refused(expert, message):
    with pytest.raises(UsageError, match=message):
        DAgger(Point, expert=expert, **QUICK).step()


def test_an_expert_sees_observations_as_the_environment_gives_them():
    spaces = gymnasium.spaces
    space = spaces.Dict(
        a=spaces.Box(-1, 1, (2, 2)), b=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)])
    )
    values, ours = [space.sample() for _ in range(4)], Space.of(space)
    np.testing.assert_equal(ours.unflatten(ours.flatten(ours.stack(values))), [dict(value) for value in values])


@pytest.mark.parametrize("file", ["imitation/dagger.py", "rl/sac.py", "rl/td3.py"])
def test_it_is_written_against_exported_names_alone(file):
    packages = ("", ".algos", ".policies", ".settings", ".nn", ".optim", ".samplers")
    exported = {name for package in packages for name in importlib.import_module(f"irl_lib{package}").__all__}
    for node in ast.walk(ast.parse((ROOT / "irl_lib/algos" / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("irl_lib"):
            assert {alias.name for alias in node.names} <= exported
