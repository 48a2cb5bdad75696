"""Options that last, and holding one of them."""

import json

import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError, load, load_expert_rollouts, load_policy, load_reward
from irl_lib.algos import OptionGAN
from irl_lib.cli.main import main
from irl_lib.demos import record_rollouts
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.source import EnvSource
from irl_lib.nn.options import Gate
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, GaussianOptionPolicy
from irl_lib.samplers import evaluate_policy
from tests.toys import Point, scramble, sized


class LeftOrRight(gymnasium.Env):
    """The last column commands a side of the line."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.row = np.float32([self.np_random.uniform(-0.5, 0.5), self.np_random.integers(2)])
        return self.row.copy(), {}

    def step(self, action):
        self.row[0] += 0.3 * action[0]
        return self.row.copy(), 0.0, False, False, {}


gymnasium.register("LeftOrRight-v0", LeftOrRight, max_episode_steps=10)
EXPERTS = record_rollouts("LeftOrRight-v0", lambda row: [2 * row[1] - 1 - row[0]], 20)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = dict(workers=0, timesteps_per_batch=500, value_function="LinearVF", max_kl=0.05, judge=False)
    reward = dict(switching_cost=100, learning_rate=0.01, batch_size=50, hidden_sizes=16, gradient_penalty_weight=0)
    with OptionGAN("LeftOrRight-v0", EXPERTS, discriminator=reward, policy={"hidden_sizes": 8}, **settings) as model:
        folder = tmp_path_factory.mktemp("skills")
        model.learn(15_000, progress=False).save(folder)
    return folder


def test_the_gate_follows_the_command_and_a_held_option_does_its_own_skill_whatever_the_command(run):
    policy, rows = load_policy(run), np.concatenate([path["observations"] for path in EXPERTS])
    agreement = np.mean(policy.act(rows)[1]["gate_dist"].argmax(axis=1) == rows[:, 1])
    assert agreement in (0, 1) and policy.act(rows)[1]["gate_dist"].max(axis=1).min() > 0.9
    for option in (0, 1):
        paths = record_rollouts("LeftOrRight-v0", lambda row, held=option: policy.act(row, True, option=held)[0], 8)
        ends = np.array([path["observations"][-1] for path in paths])
        assert {*ends[:, 1]} == {0, 1} and (ends[:, 0] * (1 if option == agreement else -1) > 0.5).all()


def test_the_saved_reward_and_the_checkpoint_keep_the_command_from_the_options(run):
    rows = np.float32([[0.3, 0], [0.3, 1]])
    first, second = load_reward(run).options(rows, next_observation=rows).rewards
    np.testing.assert_allclose(first, second)
    np.testing.assert_allclose(*load(run).policy.act(rows, True, option=0)[0])


def test_the_commands_hold_an_option_and_report_each_ones_share_and_duration(run, tmp_path, capsys):
    assert main(["eval", str(run), "--json"]) == 0
    free = json.loads(capsys.readouterr().out)
    assert sum(free["option_shares"]) == 1 and free["option_durations"] == [10, 10]
    assert main(["eval", str(run), "--option", "1"]) == 0
    assert "Option 0: 0% of the steps\nOption 1: 100% of the steps, 10.0 in a row" in capsys.readouterr().out
    assert main(["record", str(run), "--option", "0", "--out", str(tmp_path / "held.npz")]) == 0
    assert len({np.sign(path["observations"][-1, 0]) for path in load_expert_rollouts(tmp_path / "held.npz")}) == 1
    assert main(["eval", str(run), "--option", "2"]) == 2 and "at most 1" in capsys.readouterr().err


def test_an_export_keeps_the_command_from_the_options_too(run, tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.runs.test_export import agree

    agree(load_policy(run), tmp_path / "policy.onnx", LeftOrRight.observation_space)


def test_the_cost_is_the_mean_squared_change_of_the_gate():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 20)
    before, after = rng.normal(size=(40, 2)), rng.normal(0.5, 2, size=(40, 2))
    reward = scramble(sized(OptionatedMLPDiscriminator(switching_cost=3, batch_size=None, learning_rate=1e-12)))
    logged = reward.step(before, labels, next_observations=after)["SwitchingLoss"]
    gate = reward.get_external_parameters()
    assert logged == pytest.approx(3 * ((gate(after) - gate(before)) ** 2).sum(axis=1).mean(), rel=1e-3)
    with pytest.raises(UsageError, match="switching_cost needs inputs that hold the next state"):
        OptionatedMLPDiscriminator(switching_cost=1, inputs="state")


class Clock(Point):
    def step(self, action):
        _, *rest = super().step(action)
        return (np.float32([self.t % 5 == 4, 0]), *rest)

    def reset(self, seed=None, options=None):
        return 0 * super().reset(seed)[0], {}


gymnasium.register("Clock-v0", Clock)


@pytest.mark.parametrize(
    ("env", "episodes"), [(Clock, 2), ("Clock-v0", 32), (lambda: gymnasium.vector.SyncVectorEnv([Clock] * 2), 3)]
)
def test_shares_and_durations_count_the_leading_option(env, episodes):
    policy = sized(GatedGaussianMLPPolicy(), EnvSource(Clock).spaces)
    layer = {"gate/out/kernel": np.float32([[0, 2], [0, 0]]), "gate/out/bias": np.float32([1, 0])}
    policy.set_external_values(Gate({**layer, "mean": np.zeros(2), "std": np.ones(2), "clip": 5.0}, "tanh"))
    result = evaluate_policy(policy, env, episodes)
    assert (result["option_shares"], result["option_durations"]) == ([0.8, 0.2], [4, 1])


@pytest.mark.parametrize("kind", [GatedGaussianMLPPolicy, GaussianOptionPolicy])
def test_a_policys_own_options_can_be_held_for_one_action(kind):
    policy, row = scramble(sized(kind(num_options=3)), 0.1), np.float32([0.1, 0.2])
    usual = policy.act(row, True)[0]
    assert len({policy.act(row, True, option=option)[0].tobytes() for option in range(3)}) == 3
    policy.reset()
    np.testing.assert_array_equal(policy.act(row, True)[0], usual)


def test_a_policy_with_no_options_or_equal_ones_has_none_to_hold():
    clone = sized(GatedGaussianMLPPolicy())
    clone.params = {name: clone.params[name.replace("option1", "option0")] for name in clone.params}
    for policy in (clone, sized(GaussianMLPPolicy())):
        assert "option_shares" not in evaluate_policy(policy, Point, 1)
        with pytest.raises(UsageError, match="no options that differ"):
            policy.act([0, 0], option=0)
