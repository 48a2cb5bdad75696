import copy
import pickle
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import UsageError, load_expert_rollouts, load_policy
from irl_lib.algos import TRPO, OptionGAN
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Space
from irl_lib.policies import LinearVF
from tests.toys import ROOT, SMALL, Point, python, run_script, sample, small_trpo

SPACES = {
    "Box": spaces.Box(-1, 2, (2, 3), np.float32),
    "Discrete": spaces.Discrete(3, start=1),
    "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
    "MultiBinary": spaces.MultiBinary(2),
    "Dict": spaces.Dict(b=spaces.Box(0, 255, (2, 2, 1), np.uint8), a=spaces.Tuple([spaces.Discrete(2)] * 2)),
    "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.Dict(x=spaces.Box(0, 1, (), np.float32))]),
}


class Noise(gymnasium.Env):
    """It has no time limit."""

    def __init__(self, observation="Box", action="Box"):
        self.observation_space, self.action_space = SPACES[observation], SPACES[action]

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1, False, False, {}


@pytest.mark.parametrize("name", SPACES)
def test_observations_flatten_as_gymnasium_flattens_them(name):
    SPACES[name].seed(0)
    values, ours = [SPACES[name].sample() for _ in range(5)], Space.of(SPACES[name])
    expected = [spaces.flatten(SPACES[name], value) for value in values]
    np.testing.assert_array_equal(ours.flatten(ours.stack(values)), expected)
    np.testing.assert_array_equal(ours.flatten_one(values[0]), expected[0])


def documented_spaces():
    text = (ROOT / "docs" / "environments.md").read_text(encoding="utf-8")
    return re.findall(r"^\| (\w+) (observations|actions) \| (yes|no) \| (yes|no) \|$", text, re.MULTILINE)


def test_the_manuals_table_covers_every_kind_of_space():
    assert len(documented_spaces()) == 2 * len(SPACES)


@pytest.mark.parametrize("kind", SPACES)
def test_the_manuals_table_of_spaces_is_true(kind, tmp_path):
    table = {role: answers for name, role, *answers in documented_spaces() if name == kind}
    assert table["observations"] == ["yes", "yes"]
    world = {"observation": kind, "action": kind}
    if table["actions"] != ["yes", "yes"]:
        assert table["actions"] == ["no", "no"]
        for make in (TRPO, lambda env, **more: OptionGAN(env, [], **more)):
            with pytest.raises(UsageError, match=f"{kind} actions are not supported"):
                make(Noise, env_kwargs=world)
        world["action"] = "Discrete"
    settings = {**SMALL, "env_kwargs": world, "max_pathlength": 7, "timesteps_per_batch": 28}
    expert = TRPO(Noise, value_function=LinearVF(), **settings).learn(1, progress=False)
    recorded = record_rollouts(Noise, lambda seen: expert.policy.act(seen)[0], 3, env_kwargs=world, max_pathlength=7)
    save_rollouts(tmp_path / "demos.npz", recorded)
    settings.update(inputs="state_action_next", gradient_penalty_weight=0, value_function="LinearVF")
    settings.update(policy=dict(hidden_sizes=3), discriminator=dict(hidden_sizes=3, gate_hidden_sizes=2, compile=False))
    model = OptionGAN(Noise, load_expert_rollouts(tmp_path / "demos.npz"), **settings)
    model.learn(1, progress=False).save(tmp_path)
    assert expert.history[0]["KLDifference"] > 0 < model.history[0]["KLDifference"]
    assert model.history[0]["EpisodeAveLength"] == model.evaluate(1)["mean_length"] == 7
    env = Noise(**world)
    assert env.action_space.contains(load_policy(tmp_path).act(env.reset()[0])[0])


def test_an_environment_without_a_time_limit_gets_one_of_1000_steps():
    assert small_trpo(Noise).evaluate(1)["mean_length"] == 1000
    assert EnvSource("CartPole-v1").spaces.max_pathlength == 500


def test_a_limit_beyond_the_environments_own_is_refused_with_the_way_to_raise_it():
    with pytest.raises(UsageError, match="max_episode_steps=300"):
        TRPO("Pendulum-v1", max_pathlength=300)
    assert TRPO("Pendulum-v1", env_kwargs={"max_episode_steps": 300}).evaluate(1)["mean_length"] == 300


def test_a_function_that_returns_one_shared_environment_is_refused():
    env = Point()
    with pytest.raises(UsageError, match="same environment each time"):
        TRPO(lambda: gymnasium.wrappers.TimeLimit(env, 5))


def changed(change):
    """A Point whose steps return `change(observation, reward)` as their first two values."""

    class Changed(Point):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return (*change(observation, reward), *rest)

    return Changed


@pytest.mark.parametrize("reward", [np.ones(1), [1], (1.0,), np.float32(1), True])
def test_a_reward_may_be_a_list_or_an_array_of_one_number(reward):
    assert TRPO(changed(lambda x, _: (x, reward))).evaluate(1)["mean_return"] == 20


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x, r: (x, None), "reward must be one number, not None"),
        (lambda x, r: (x, [1, 2]), r"reward must be one number, not \[1, 2\]"),
        (lambda x, r: (None, r), r"must be a value of Box\(2\), but this is None"),
        (lambda x, r: (x[:1], r), r"must be a value of Box\(2\), but this is an array of shape \(1,\)"),
        (lambda x, r: ({"x": x}, r), r"but this is a dict of x: an array of shape \(2,\)"),
        (lambda x, r: (x, r, r), r"step must return \(observation, reward"),
    ],
)
def test_a_malformed_step_is_named_wherever_the_environment_runs(change, message):
    env = changed(change)
    algo = small_trpo(env)
    for use in (lambda: sample(algo, 4), algo.evaluate, lambda: record_rollouts(env, np.zeros_like, 1)):
        with pytest.raises(UsageError, match=message):
            use()


def test_a_dict_observation_that_lacks_a_part_is_named():
    with pytest.raises(UsageError, match=r"must be a value of Dict.*but this is a dict of a: \(0, 1\)"):
        Space.of(SPACES["Dict"]).flatten_one({"a": (0, 1)})


def test_whole_number_actions_are_rounded():
    space = Space.of(spaces.Box(-3, 3, (4,), np.int64))
    assert space.clip(np.array([[1.999, -1.999, 0.4, 7]])).tolist() == [[2, -2, 0, 3]]


def test_the_seed_reaches_an_environment_that_keeps_its_simulator_in_env():
    class Simulator:
        def reset(self):
            pass

    class Owner(Point):
        env = None

        def __init__(self):
            super().__init__()
            self.env = Simulator()

    for make in (Owner, lambda: gymnasium.wrappers.TimeLimit(Owner(), 5)):
        np.testing.assert_array_equal(EnvSource(make).make().reset(3), Point().reset(seed=3)[0])


def test_the_seed_reaches_an_older_environment_through_envcompatibility():
    gym = pytest.importorskip("gym")
    package = gym if hasattr(gym.wrappers, "compatibility") else gymnasium

    class Old:
        observation_space, action_space = package.spaces.Discrete(9), package.spaces.Discrete(2)

        def seed(self, seed):
            self.start = seed

        def reset(self):
            return self.start

        step = close = staticmethod(lambda *_: None)

    source = EnvSource(lambda: package.wrappers.TimeLimit(package.wrappers.compatibility.EnvCompatibility(Old()), 5))
    assert source.make().reset(7) == 7


def test_an_id_that_gymnasium_has_dropped_is_found_in_gym(monkeypatch):
    gym = pytest.importorskip("gym")
    if isinstance(gymnasium.spec("Hopper-v3").entry_point, str):
        pytest.skip("this gymnasium still has the task")
    monkeypatch.setitem(gym.envs.registry, "Hopper-v3", gym.envs.registry["MountainCar-v0"])
    assert repr(EnvSource("Hopper-v3").spaces.action) == "Discrete(3)"


def test_a_copied_or_pickled_gravity_variant_keeps_its_gravity():
    pytest.importorskip("mujoco")
    env = EnvSource("HopperGravityHalf-v4", {"ctrl_cost_weight": 0.5}).make().raw
    for other in (copy.deepcopy(env), pickle.loads(pickle.dumps(env)), copy.deepcopy(copy.deepcopy(env))):
        assert other.unwrapped.model.opt.gravity[2] == pytest.approx(-9.81 / 2)
        assert other.unwrapped._ctrl_cost_weight == 0.5


def test_an_unsupported_space_is_refused():
    env = Noise()
    env.observation_space = spaces.Text(5)
    with pytest.raises(UsageError, match="Text is not supported"):
        TRPO(env)


def test_an_instance_runs_inline_with_the_users_changes_and_stays_open():
    env = Point()
    env.limit, env.close = 5, None
    with TRPO(env, value_function=LinearVF(), timesteps_per_batch=13, eval_every=1) as algo:
        algo.step()
        _, paths = algo.step()
    assert (algo.samplers.n_envs, algo.samplers.workers, algo.history[1]["EpisodeAveLength"]) == (1, 0, 5)
    assert paths[0]["timesteps"][0] == 0, "evaluation took over the episode, so a new one must start"
    with pytest.raises(UsageError, match="runs inline as the only one"):
        TRPO(env, workers=1)


def test_the_real_gym_package_works_in_workers_whichever_api_it_has():
    gym = pytest.importorskip("gym")
    from gym.envs.classic_control import CartPoleEnv

    def make():
        return gym.wrappers.TimeLimit(CartPoleEnv(), 15)

    runs = []
    for workers in (0, 1):
        with TRPO(make, value_function=LinearVF(), **{**SMALL, "workers": workers, "timesteps_per_batch": 600}) as algo:
            runs.append(algo.step()[1])
    np.testing.assert_array_equal(runs[0][-1]["observations"], runs[1][-1]["observations"])
    assert algo.spaces.max_pathlength == 15
    assert {(path["terminated"], path["truncated"]) for path in runs[0]} >= {(True, False), (False, True)}
    for path in runs[0]:
        assert path["terminated"] == (abs(path["next_observations"][-1][2]) > np.radians(12))


def test_the_older_api_is_seeded_by_env_seed_and_marks_time_limits_in_info():
    gym = pytest.importorskip("gym")

    class Old(gym.Env):
        observation_space = gym.spaces.Tuple([gym.spaces.Discrete(9), gym.spaces.Dict(a=gym.spaces.Discrete(2))])
        action_space = gym.spaces.Discrete(2)

        def seed(self, seed=None):
            self.start = seed

        def reset(self):
            return self.start, {"a": 1}

        def step(self, action):
            return self.reset(), 1, True, {"TimeLimit.truncated": True} if action else {}

    env = EnvSource(Old).make()
    assert env.reset(7) == (7, {"a": 1})
    assert (env.step(0)[2:], env.step(1)[2:]) == ((True, False), (False, True))


SCRIPT = """
import {package} as package
import numpy as np
from irl_lib.envs.source import EnvSource
from irl_lib.policies import CategoricalMLPPolicy
from irl_lib.samplers.pool import SamplerPool

class Mine(package.Env):
    observation_space, action_space = package.spaces.Discrete(2), package.spaces.Discrete(2)
    def __init__(self, pay=1):
        self.pay = pay
    def reset(self, seed=None, options=None):
        return (0, {{}}) if new_api else 0
    def step(self, action):
        return (1, self.pay, False, False, {{}}) if new_api else (1, self.pay, False, {{}})

new_api = package.__name__ == "gymnasium" or package.__version__ >= "0.26"
package.envs.register("ByClass-v0", entry_point=Mine, max_episode_steps=3)
package.envs.register("ByName-v0", entry_point="__main__:Mine", max_episode_steps=3)
print("script ran")
unchecked = dict(disable_env_checker=True) if new_api else dict()
for env in ("ByClass-v0", "ByName-v0", lambda pay: package.make("ByName-v0", pay=pay, **unchecked)):
    source, policy = EnvSource(env, dict(pay=2)), CategoricalMLPPolicy()
    policy.setup(source.spaces, np.random.default_rng(0))
    pool = SamplerPool(source, 1, 1, 0, print)
    pool.submit(policy, 5, False)
    print([path["rewards"].tolist() for path in pool.collect()])
"""


@pytest.mark.parametrize("package", ["gymnasium", "gym"])
def test_an_id_registered_only_in_an_unguarded_script_reaches_the_workers(package, tmp_path):
    pytest.importorskip(package)
    output = run_script(SCRIPT.format(package=package), tmp_path).stdout
    assert output == "script ran\n" + "[[2.0, 2.0, 2.0], [2.0, 2.0]]\n" * 3


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "hide.py").write_text("import sys; sys.modules['mujoco'] = None")
    result = python("-m", "irl_lib", "train", "Hopper-v4", "--import", "hide", cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "'mujoco' extra" in result.stderr


def test_mujocos_warnings_go_to_the_log_and_not_to_the_terminal_or_a_stray_file(tmp_path):
    pytest.importorskip("mujoco")
    source = """
        import gymnasium, numpy as np
        from irl_lib.algos import TRPO

        class Unstable(gymnasium.Wrapper):
            def step(self, action):
                self.unwrapped.data.qvel[0] = np.nan
                return self.env.step(action)

        for env in ("HalfCheetah-v5", lambda: Unstable(gymnasium.make("HalfCheetah-v5"))):
            algo = TRPO(env, n_envs=1, workers=1)
            algo.samplers.submit(algo.policy, 2, False)
            algo.samplers.collect()
            print("unstable" in "".join(algo.logger.messages))
    """
    result = run_script(source, tmp_path)
    assert (result.stdout, result.stderr) == ("False\nTrue\n", "")
    assert [file.name for file in tmp_path.iterdir()] == ["script.py"]


def test_an_unknown_id_gets_the_advice_to_import_it():
    with pytest.raises(UsageError, match="--import MODULE"):
        EnvSource("Unregistered-v0")
