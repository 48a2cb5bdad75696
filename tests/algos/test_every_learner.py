import copy
import json

import numpy as np
import pytest

from examples.custom_method import NearestState
from irl_lib import UsageError, load, load_policy
from irl_lib.algos import ALGOS, GAIL, OptionGAN
from irl_lib.algos.core.assembly import Assembly
from irl_lib.cli.main import main
from irl_lib.samplers import evaluate_policy
from tests.toys import Point, point_experts, same_future

BATCH = dict(timesteps_per_batch=200, n_envs=10)
VALUES = {"value_function.hidden_sizes": 16, "value_function.learning_rate": 0.01}
SETTINGS = {
    "trpo": {**BATCH, **VALUES},
    "ppo": {**BATCH, **VALUES, "algo.learning_rate": 0.01},
    "acktr": {**BATCH, "value_function.hidden_sizes": 16},
    "ppoc": {**BATCH, "algo.learning_rate": 0.01},
    "a3c": {**BATCH, "n_steps": 2, "algo.learning_rate": 0.005, "value_learning_rate": 0.005},
    "ddpg": dict(epoch_length=200, eval_samples=0, min_pool_size=100, qf_hidden_sizes=32, xla=False),
}
SETTINGS["ddpg"].update({"algo.batch_size": 32}, qf_learning_rate=0.01, soft_target_tau=0.1, replay_pool_size=5000)
OFF_POLICY = ("ddpg", "sac", "td3")
SETTINGS.update(dict.fromkeys(OFF_POLICY, SETTINGS["ddpg"]))
SHORT = [dict(timesteps_per_batch=40), dict(epoch_length=40, steps_per_round=20, min_pool_size=20)]
every_learner = pytest.mark.parametrize("name", ALGOS)


def settings_for(name, **more):
    return {"algo": name, "workers": 0, "gamma": 0.8, "policy.hidden_sizes": 16, **SETTINGS[name], **more}


def learner(name, env=Point, **more):
    return Assembly(env, settings_for(name, **more)).make_algo()


@pytest.fixture(scope="module", params=ALGOS)
def trained(request):
    with learner(request.param) as algo:
        algo.return_before = algo.evaluate(20)["mean_return"]
        yield algo.learn(1000 if request.param in OFF_POLICY else 4000, progress=False)


def test_it_learns(trained):
    assert trained.return_before < -8
    assert trained.evaluate(20)["mean_return"] > -3.5


def test_a_saved_run_gives_the_same_policy_and_goes_on_as_the_model_does(trained, tmp_path):
    trained.save(tmp_path)
    assert evaluate_policy(load_policy(tmp_path), Point, 3) == trained.evaluate(3)
    loaded = load(tmp_path, Point)
    assert (type(loaded), loaded.history) == (type(trained), trained.history)
    same_future(trained, loaded)


def test_step_takes_a_processor_given_paths_and_more_passes(trained):
    def spoil(paths):
        paths[0]["rewards"][-1] = np.nan

    paths = trained.step()[1]
    iteration, steps, before = trained.iteration, trained.total_timesteps, trained.get_param_values()
    for given in (None, copy.deepcopy(paths)):
        with pytest.raises(UsageError, match=r"reward in iteration .* is NaN"):
            trained.step(given, spoil)
    trained.samplers.close()
    assert trained.step(paths, train_steps=2)[0] == iteration + 1 and trained.samplers.transport is None
    assert trained.total_timesteps == steps + 200 and (trained.get_param_values() != before).any()


@pytest.mark.parametrize(
    ("name", "command"), [(name, "imitate") for name in ALGOS] + [("ppo", "train"), ("td3", "train")]
)
def test_it_runs_from_the_command_line(name, command, tmp_path, no_pictures):
    small_reward = {"gradient_penalty_weight": 0, "discriminator.hidden_sizes": []}
    settings = {**settings_for(name), "policy.hidden_sizes": [], **(small_reward if command == "imitate" else {})}
    pairs = [f"{key}={json.dumps(value)}" for key, value in settings.items() if key != "algo"]
    method = ["--method", "gail"] if command == "imitate" else []
    assert (
        main(
            [command, "Pendulum-v1", *method, "--algo", name, "--steps", "200", "--out", str(tmp_path), "--set", *pairs]
        )
        == 0
    )
    model = load(tmp_path)
    assert type(model.algo) is ALGOS[name] and model.history[-1]["TotalTimesteps"] == 200
    assert ("DiscriminatorLoss" in model.history[-1]) == (command == "imitate")


class StayOrQuit(Point):
    """Quitting pays 1. Staying pays 0.7 and meets the time limit, so it is better only if that is bootstrapped."""

    def step(self, action):
        quits = bool(action[0] > 0)
        return self.reset()[0], 1.0 if quits else 0.7, quits, not quits, {}


@every_learner
def test_a_time_limit_is_bootstrapped_and_a_termination_is_not(name):
    algo = learner(name, StayOrQuit).learn(1000 if name in OFF_POLICY else 3000, progress=False)
    assert algo.evaluate(20)["mean_return"] < 0.75


class Scrambled(Point):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return (observation, np.random.default_rng().normal(), *rest)


@every_learner
def test_in_imitation_the_seed_decides_the_weights_and_the_environments_reward_does_not(name, tmp_path):
    def imitator(env, seed):
        small = dict(hidden_sizes=4, gate_hidden_sizes=3, gradient_penalty_weight=0)
        settings = {**settings_for(name, seed=seed), **SHORT[name in OFF_POLICY]}
        if name in ("trpo", "ppo"):
            settings = {key: value for key, value in settings.items() if key not in VALUES}
            settings["value_function"] = "LinearVF"
        return OptionGAN(env, point_experts(), discriminator=small, **settings)

    model, scrambled = imitator(Point, 1), imitator(Scrambled, 1)
    start = model.policy.get_param_values()
    assert (start != imitator(Point, 2).policy.get_param_values()).any()
    weights = [each.learn(80, progress=False).policy.get_param_values() for each in (model, scrambled)]
    np.testing.assert_array_equal(*weights)
    assert (weights[0] != start).any()
    if name in ("trpo", "a3c", "td3"):  # one for each way in which a method drives its learner
        model.save(tmp_path)
        same_future(model, load(tmp_path, Point))


@pytest.mark.parametrize("name", ["trpo", "ppo", "acktr", "ppoc", "a3c"])
def test_a_subclass_cannot_reach_the_environments_reward_in_imitation(name):
    seen = []

    class Watching(ALGOS[name]):
        def make_batch(self, paths):
            seen.extend(key for path in paths for key in path)
            return super().make_batch(paths)

    with GAIL(Point, point_experts(), discriminator=NearestState, **{**settings_for(name), "algo": Watching}) as model:
        model.step()
    assert "rewards" in seen and "true_rewards" not in seen
