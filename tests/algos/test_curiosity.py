import copy

import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError, load
from irl_lib.algos import AdversarialTrainer
from irl_lib.algos.imitation.curiosity import Curiosity, CuriosityTrainer
from irl_lib.discriminators import MLPDiscriminator
from irl_lib.discriminators.curiosity import ForwardModel
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.features import add_pos_bias, flatten_two_dims, layernorm, unflatten_first_dim
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.params import flatten, gradients
from irl_lib.samplers.paths import concatenate
from irl_lib.samplers.random_agent import random_agent_ob_mean_std
from tests.toys import SMALL, Point, point_experts, scramble, sized, small_trpo


def small(env=Point, **settings):
    parts = dict(policy=dict(hidden_sizes=(4,)), value_function="LinearVF", discriminator=dict(hidden_sizes=(4,)))
    return Curiosity(env, **{**SMALL, **parts, "feature_size": 3, "random_steps": 100, **settings})


def test_the_helpers_give_the_same_on_arrays_and_on_tensors():
    x, params = np.random.default_rng(0).normal(2, 3, (2, 3, 4)).astype(np.float32), {}
    x[0, 0] = 1
    np.testing.assert_array_equal(add_pos_bias(x, params), x)
    assert params["pos_bias"].shape == (3, 4)
    params["pos_bias"] += np.arange(4)

    def helpers(x, shape, params):
        flat = flatten_two_dims(x)
        return layernorm(x), flat, unflatten_first_dim(flat, shape), add_pos_bias(x, params)

    def build(params, batch):
        results = helpers(batch["x"], tensorflow().shape(batch["x"]), params)
        return results, gradients(tensorflow().reduce_sum(results[0] + results[3]), {**params, **batch})

    in_graph, slopes = GraphFunction(build)(params, {"x": x})
    standard = (x - x.mean(axis=2, keepdims=True)) / (x.std(axis=2, keepdims=True) + 1e-8)
    for found in (helpers(x, x.shape, params), in_graph):
        for value, expected in zip(found, (standard, np.concatenate(x), x, x + np.arange(4))):
            np.testing.assert_allclose(value, expected, atol=1e-5)
    assert (slopes["pos_bias"] == 2).all() and np.isfinite(slopes["x"]).all()


class Echo(gymnasium.Env):
    """Shows the action that it was given, and must be reset after each."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1, 2))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, seed=None, options=None):
        self.ready = True
        return np.full((1, 2), 99.0), {}

    def step(self, action):
        assert self.ready
        self.ready = False
        return action[None], 0.0, True, False, {}


@pytest.mark.parametrize(
    ("actions", "mean", "std"),
    [
        (gymnasium.spaces.Box(np.float32([0, -np.inf]), np.float32([6, np.inf])), [3, 0], (3**0.5 + 1) / 2),
        (gymnasium.spaces.MultiDiscrete([2, 3]), [0.5, 1], (0.5 + (2 / 3) ** 0.5) / 2),
    ],
)
def test_a_random_agent_gives_each_elements_mean_and_one_deviation(actions, mean, std):
    found_mean, found_std = random_agent_ob_mean_std(Echo(actions), 3200)
    np.testing.assert_allclose(found_mean, [mean], atol=0.08)
    assert isinstance(found_std, float) and found_std == pytest.approx(std, rel=0.03)


@pytest.mark.parametrize("use_layernorm", [False, True])
def test_the_reward_is_the_squared_error_in_the_fixed_features(use_layernorm):
    settings = dict(feature_size=3, feature_hidden_sizes=(), hidden_sizes=(), use_layernorm=use_layernorm)
    model = scramble(sized(ForwardModel(**settings)))
    model.set_statistics(np.array([1.0, -1.0]), 2.0)
    states, actions, following = np.random.default_rng(0).normal(size=(3, 5, 2))

    def phi(rows):
        values = (rows - [1, -1]) / 2 @ model.fixed["phi/out/kernel"]
        return (values - values.mean(1)[:, None]) / values.std(1)[:, None] if use_layernorm else values

    change = np.hstack([phi(states), actions.clip(-1, 1)]) @ model.params["forward/out/kernel"]
    expected = ((phi(states) + change + model.params["forward/out/bias"] - phi(following)) ** 2).mean(axis=1)
    np.testing.assert_allclose(model.get_reward(states, actions, following), expected, rtol=1e-3)


def test_the_layers_the_activation_and_the_number_of_updates_follow_the_settings():
    settings = dict(feature_size=3, feature_hidden_sizes=(5,), hidden_sizes=(4,), activation="tanh")
    model = sized(ForwardModel(**settings, batch_size=4, num_epochs_per_step=2))
    states, actions, following = np.random.default_rng(0).normal(size=(3, 12, 2))
    first, last = model.fixed["phi/0/kernel"], model.fixed["phi/out/kernel"]
    assert (first.shape, model.params["forward/0/kernel"].shape) == ((2, 5), (5, 4))
    np.testing.assert_allclose(model.features(states), np.tanh(states @ first) @ last, atol=1e-5)
    model.step(states, actions=actions, next_observations=following)
    assert model._adam.moments["t"] == 2 * 12 / 4


@pytest.fixture(scope="module")
def run():
    settings = dict(gamma=0.9, intrinsic_weight=2, extrinsic_weight=0.5, num_epochs_per_step=30)
    with small(**settings, **{"discriminator.learning_rate": 0.01}) as model:
        features = model.discriminator.fixed["phi/out/kernel"].copy()
        return model, [model.step()[1] for _ in range(3)], features


def test_the_error_is_divided_by_the_deviation_of_its_discounted_sum_and_added_to_the_environments_reward(run):
    model, batches, _ = run
    running, sums = {0: 0.0, 1: 0.0}, []
    for paths in batches:
        for path in paths:
            for error in path["raw_rewards"]:
                running[path["agentid"]] = 0.9 * running[path["agentid"]] + error
                sums.append(running[path["agentid"]])
        true = -(concatenate(paths, "next_observations") ** 2).sum(axis=1)
        expected = 2 * concatenate(paths, "raw_rewards") / np.std(sums) + 0.5 * true
        np.testing.assert_allclose(concatenate(paths, "rewards"), expected, atol=1e-5)
    scored = model.scorer()(copy.deepcopy(paths))
    expected = 2 * concatenate(scored, "raw_rewards") / np.std(sums) + 0.5 * true
    np.testing.assert_allclose(concatenate(scored, "rewards"), expected, atol=1e-5)


def test_what_is_seen_often_stops_being_surprising_while_the_features_stay(run):
    model, _, features = run
    assert model.history[-1]["CuriosityError"] < 0.5 * model.history[0]["CuriosityError"]
    np.testing.assert_array_equal(model.discriminator.fixed["phi/out/kernel"], features)
    mean, std = random_agent_ob_mean_std(Point, 100)
    np.testing.assert_allclose([*model.discriminator.fixed["mean"], model.discriminator.fixed["std"]], [*mean, std])


def test_a_loaded_run_learns_the_same_from_the_same_batch(run, tmp_path):
    model, batches, _ = run
    model.save(tmp_path)
    twins = copy.deepcopy(model.discriminator), load(tmp_path, Point)
    assert twins[1].get_config()["method"] == "curiosity" and twins[1]._standardised
    original = copy.copy(model)
    original.discriminator, original.sum_statistics = twins[0], copy.deepcopy(model.sum_statistics)
    original._sums, results = dict(model._sums), []
    for trainer in (original, twins[1]):
        paths = trainer.reward_paths(copy.deepcopy(batches[0]))
        trainer.after_update(paths)
        results.append(np.r_[concatenate(paths, "rewards"), flatten(trainer.discriminator.params)])
    np.testing.assert_array_equal(*results)


def test_alone_it_never_reads_the_environments_reward():
    unknown = gymnasium.wrappers.TransformReward(Point(), lambda _: np.nan)
    model = small(unknown, n_envs=1, extrinsic_weight=0, std_per_element=True)
    assert (concatenate(model.step()[1], "rewards") > 0).all()
    assert len(set(model.discriminator.fixed["std"])) == 2


def test_parts_that_do_not_fit_are_refused():
    with pytest.raises(UsageError, match="pass actions and next_observations"):
        sized(ForwardModel()).get_reward(np.zeros((1, 2)))
    with pytest.raises(UsageError, match="needs a ForwardModel"):
        CuriosityTrainer(small_trpo(), MLPDiscriminator())
    with pytest.raises(UsageError, match="Give it to CuriosityTrainer"):
        AdversarialTrainer(small_trpo(), ForwardModel(), point_experts())
