"""Demonstrations that cover a part of the state."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from irl_lib import DemonstrationError, UsageError, fit_reward, load, load_reward
from irl_lib.algos import AIRL, FixedReward
from irl_lib.demos.checking.features import Features
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.envs.spaces import Space, Spaces
from tests.toys import POINT, SMALL, Point, point_experts, small_imitator

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

ROWS = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
NESTED = Spaces(Space.of(Dict(arm=Box(0, 9, (2,)), cell=Discrete(2), goal=Box(0, 9, (1,)))), POINT.action, 10)


def height(observations):
    return observations @ [[1.0], [2.0]]


def seen_through(function):
    return [{"observations": function(path["observations"])} for path in point_experts()]


@pytest.mark.parametrize(
    ("choice", "columns"),
    [("0:2,4", [0, 1, 4]), ([4, 0], [4, 0]), (-1, [4]), ("goal, arm", [4, 0, 1]), (["cell"], [2, 3])],
)
def test_columns_and_keys_pick_from_flat_rows(choice, columns):
    features = Features(choice, NESTED)
    assert features(np.arange(5.0)[None]).tolist() == [columns]
    assert features.spaces.observation.size == len(columns)


def test_a_file_may_hold_the_keys_alone_or_whole_observations():
    features, arm, goal = Features(["goal", "arm"], NESTED), np.arange(6.0).reshape(3, 2), np.full((3, 1), 7.0)
    for held in ({"arm": arm, "goal": goal}, {"arm": arm, "goal": goal, "cell": np.zeros(3)}, np.hstack([goal, arm])):
        demos = features.transitions(check_paths([{"observations": held}]), need_actions=False, need_next=False)
        np.testing.assert_array_equal(demos.observations, np.hstack([goal, arm]))
    assert features.names() == ["goal", "arm[0]", "arm[1]"]
    with pytest.raises(DemonstrationError, match="demo_features names"):
        features.select(check_paths([{"observations": arm}]))


@pytest.mark.parametrize(
    ("choice", "advice"),
    [
        ("9", "no number 9"),
        ("leg", "names 'leg'"),
        ("unheard_of:f", "--import unheard_of"),
        ("numpy:unheard_of", "no function"),
        (lambda observation: observation[0], "a row for each"),
        (lambda observation: observation["arm"], "raised IndexError"),
    ],
)
def test_a_choice_that_does_not_fit_is_refused(choice, advice):
    with pytest.raises(UsageError, match=advice):
        Features(choice, NESTED)


def test_what_gives_the_policy_the_experts_observations_is_refused():
    with pytest.raises(UsageError, match="AIRLDiscriminator gives the policy"):
        AIRL(Point, point_experts(), demo_features=[0])
    with pytest.raises(UsageError, match="warm_start gives the policy"):
        small_imitator(demo_features=[0], warm_start=True)


@pytest.mark.parametrize(
    ("choice", "function"), [(slice(1, None), lambda rows: rows[:, 1:]), (height, height)], ids=["columns", "function"]
)
def test_the_reward_and_the_shared_gate_see_the_features_and_the_policy_sees_all(choice, function, tmp_path):
    again = {"demo_features": choice} if callable(choice) else {}
    with small_imitator(experts=seen_through(function), demo_features=choice, max_gate_kl=None) as model:
        _, paths = model.step()
        model.save(tmp_path / "run")
    discriminator, path = model.discriminator, paths[0]
    expected = discriminator.get_reward(function(path["observations"]), None, function(path["next_observations"]))
    np.testing.assert_allclose(path["raw_rewards"], expected, rtol=1e-4)
    assert model.policy.spaces.observation.size == 2 and discriminator.input_size == 2
    gate = discriminator.get_external_parameters()(function(ROWS))
    assert np.ptp(gate[:, 0]) > 0.05
    np.testing.assert_allclose(model.algo.policy.gate(ROWS), gate, atol=1e-3)

    reward = load_reward(tmp_path / "run", **again)
    np.testing.assert_allclose(reward(path["observations"], None, path["next_observations"]), expected, rtol=1e-4)
    np.testing.assert_allclose(load(tmp_path / "run", Point, **again).algo.policy.gate(ROWS), gate, atol=1e-3)
    if again:
        with pytest.raises(UsageError, match="Pass it again"):
            load_reward(tmp_path / "run")

    ranked = fit_reward(tmp_path / "run", env=Point, steps_per_level=40, updates=5, **again)
    unseen = np.float32([2, -1] if again else [1, 0])
    np.testing.assert_allclose(ranked(ROWS + unseen, None, ROWS + unseen), ranked(ROWS, None, ROWS), atol=1e-4)
    FixedReward(Point, ranked, **SMALL).save(tmp_path / "new")
    resumed = load(tmp_path / "new", Point, **again)
    np.testing.assert_array_equal(resumed.reward(ROWS, None, ROWS), ranked(ROWS, None, ROWS))
