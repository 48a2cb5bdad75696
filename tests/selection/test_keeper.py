"""Which policy a named method ends with."""

import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import BC
from irl_lib.algos.selection import keeper
from tests.toys import Point, point_experts, small_imitator


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 200)
    monkeypatch.setattr(keeper, "_SHARE", 100)


def spoiling(model):
    """A callback that makes the policy expert-like for a while, and then sends it away from the origin."""

    def callback(row):
        gain = {1: -3, 3: 1}.get(row["Iteration"])
        if gain:
            model.algo.policy.params["policy/out/kernel"] = np.float32(gain * np.eye(2))

    return callback


def linear_imitator(env=Point, **settings):
    policy = dict(hidden_sizes=(), use_ob_rms=False)
    return small_imitator(env, gated=False, experts=point_experts(20), policy=policy, max_pathlength=20, **settings)


def test_the_run_keeps_its_best_policy_and_the_last_beside_it_and_checking_changes_no_weight(often, tmp_path):
    model, unjudged = linear_imitator(), linear_imitator(judge=False)
    for each in (model, unjudged):
        each.learn(1000, spoiling(each), progress=False).save(tmp_path / str(each.judge))
    np.testing.assert_array_equal(model.last_policy.get_param_values(), unjudged.policy.get_param_values())
    assert model.algo.total_timesteps == 1000 and "Nearness" not in unjudged.history[-1]
    assert model.nearness < model.history[-1]["Nearness"] / 3
    assert model.evaluate()["mean_return"] > -5 > -50 > unjudged.evaluate()["mean_return"]
    assert model.result["mean_return"] > -5 and unjudged.result["verdict"] == "unclear"
    run = tmp_path / "True"
    for kept in (load_policy(run), load(run, Point).policy):
        np.testing.assert_array_equal(kept.get_param_values(), model.policy.get_param_values())
    np.testing.assert_array_equal(load_policy(run, last=True).get_param_values(), model.algo.get_param_values())
    assert load(run, Point).result == model.result

    # Weights that the user sets afterwards are not overruled, and the verdict is no longer of them.
    model.algo.set_param_values(0 * model.algo.get_param_values())
    assert not model.policy.get_param_values().any() and model.nearness is None and not model.result["checks"]


def test_an_instance_is_checked_only_at_the_end_so_that_its_episodes_are_not_cut(often):
    model, unjudged = (linear_imitator(Point(), n_envs=1, judge=judge) for judge in (True, False))
    for each in (model, unjudged):
        each.learn(1000, progress=False)
    np.testing.assert_array_equal(model.last_policy.get_param_values(), unjudged.policy.get_param_values())
    assert [row.get("Nearness") is not None for row in model.history] == [False] * 4 + [True]


@pytest.mark.parametrize("settings", [dict(keep_nearest=False), dict(extrinsic_weight=1), dict(preset="paper")])
def test_where_the_last_policy_is_kept_the_verdict_is_of_that_one(settings, often):
    model = linear_imitator(**settings)
    model.learn(1000, spoiling(model), progress=False)
    assert model.policy is model.last_policy
    assert model.result["verdict"] == "short" and model.result["mean_return"] < -50


def test_cloning_is_checked_but_never_moves_an_instance_and_needs_no_working_environment():
    class OnlySpaces(Point):
        def step(self, action):
            raise NotImplementedError("spaces only")

    def clone(env):
        return BC(env, point_experts(), hidden_sizes=(), compare_demos=False).learn(1, progress=False)

    assert clone(Point).history[-1]["Nearness"] > 0 and clone(OnlySpaces()).nearness is None
    with pytest.warns(UserWarning, match="not judged.*spaces only"):
        assert clone(OnlySpaces).nearness is None


def test_keeping_the_nearest_cannot_be_switched_off_where_nothing_is_checked():
    with pytest.raises(UsageError, match="keep_nearest needs judge=True"):
        small_imitator(judge=False, keep_nearest=False)
