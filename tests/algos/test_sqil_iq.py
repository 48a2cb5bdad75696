import numpy as np
import pytest

from irl_lib import UsageError, load
from irl_lib.algos import SAC, SQIL, IQLearn
from irl_lib.demos import record_rollouts
from irl_lib.samplers import evaluate_policy
from tests.algos.test_sac_td3 import critics, losses_of, one_batch
from tests.off_policy_toys import TINY, Steps, recording, stored
from tests.toys import Point, point_experts, same_future


def step_experts(episodes=5):
    return record_rollouts(Steps, lambda x: int(np.clip(round(-5 * x[0]), -1, 1)), episodes)


def without_reward(env):
    class Unpaid(env):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return (observation, np.nan, *rest)

    return Unpaid


def test_sqil_pays_one_for_the_experts_share_of_each_batch_and_only_logs_the_environments_reward():
    experts = point_experts()
    model = SQIL(Point, experts, algo=recording(SAC), **TINY, expert_share=0.25, use_ob_rms=False, judge=False)
    model.learn(80, progress=False)
    rewards, states = model.algo.given("rewards"), model.algo.given("observations")
    assert (rewards == [0] * 6 + [1] * 2).all() and (model.algo.given("expert") == rewards).all()
    assert (np.isin(states[..., 0], model.demos.observations[:, 0]) == rewards).all()
    assert not stored(model.algo.pools[0])["rewards"].any() and model.history[-1]["TrueAverageReturn"] < 0


@pytest.mark.parametrize("final_state", [True, False])
def test_only_a_demonstration_that_ended_early_has_a_terminal_step_even_if_its_final_state_is_missing(final_state):
    def env():
        return Point(wall=1.5)

    experts = [*record_rollouts(env, lambda x: np.ones(2), 2), *point_experts(1)]
    last = np.array([path["observations"][-1] for path in experts[:2]])
    if not final_state:
        experts = [
            {key: path[key] for key in ("observations", "actions", "terminated", "truncated")} for path in experts
        ]
    rows = SQIL(env, experts, max_pathlength=20).algo._expert_rows
    np.testing.assert_equal(rows["observations"][rows["terminated"]], last)
    moves = (rows["next_observations"] - rows["observations"])[~rows["terminated"]]
    np.testing.assert_allclose(moves, 0.2 * rows["actions"][~rows["terminated"]], atol=1e-6)


def test_iq_learns_policy_is_slower_than_its_critics_for_box_actions_unless_the_user_says_otherwise(tmp_path):
    IQLearn(Point, point_experts(), qf_learning_rate=0.02).save(tmp_path)
    assert load(tmp_path, Point).algo.policy_learning_rate == pytest.approx(0.002)
    assert IQLearn(Point, point_experts(), policy_learning_rate=0.001).algo.policy_learning_rate == 0.001
    assert IQLearn(Steps, step_experts()).algo.policy_learning_rate == 0.001


def test_iq_learns_loss_is_the_papers():
    model = IQLearn(Steps, step_experts(), algo=recording(SAC), **TINY, temperature=0.4, reward_penalty=0.3)
    model.step()
    algo, batch = model.algo, one_batch(model.algo)

    def values(prefix, observations):
        each = np.array([critics(algo, batch, prefix, observations, action) for action in np.eye(3)])
        return 0.4 * np.log(np.exp(each / 0.4).sum(axis=0))

    ahead = batch["discounts"] * values("target_qf", batch["next/observations"]).min(axis=0)
    rewards = critics(algo, batch, "qf", batch["observations"], batch["actions"]) - ahead
    each = (values("qf", batch["observations"]) - ahead + 0.3 * rewards**2).mean(axis=1) - rewards[:, 4:].mean(axis=1)
    assert losses_of(batch, qf=model.qf_loss)["qf"] == pytest.approx(each.sum(), rel=1e-3)


@pytest.mark.parametrize("method, env", [(SQIL, Point), (SQIL, Steps), (IQLearn, Point), (IQLearn, Steps)])
def test_it_learns_where_every_reward_of_the_environment_is_nan_and_goes_on_after_loading(method, env, tmp_path):
    experts = point_experts(10) if env is Point else step_experts(10)
    sizes = dict(TINY, qf_hidden_sizes=32, batch_size=64, epoch_length=200, steps_per_round=50, min_pool_size=100)
    rates = dict(qf_learning_rate=0.003, gamma=0.8, judge=False)
    if (method, env) != (IQLearn, Point):
        rates["policy_learning_rate"] = 0.003
    model = method(without_reward(env), experts, policy=dict(hidden_sizes=16), **sizes, **rates)
    returns = []
    model.learn(1200, lambda _: returns.append(evaluate_policy(model.policy, env, 20)["mean_return"]), progress=False)
    standing_still = -20 / 3 * (2 if env is Point else 1)
    assert sorted(returns)[-2] > standing_still / 2
    if (method, env) == (IQLearn, Steps):
        model.save(tmp_path)
        same_future(model, load(tmp_path, without_reward(env)))


@pytest.mark.parametrize(
    "method, settings, message",
    [
        (SQIL, {"algo": "ppo"}, "replay pool"),
        (SQIL, {"discriminator_samples": 5}, "needs a method with a discriminator"),
        (SQIL, {"patience": 5}, "needs warm_start"),
        (IQLearn, {"algo": "td3"}, "soft values"),
        (IQLearn, {"target_entropy": -5}, "tuned temperature"),
        (IQLearn, {"scale_reward": 5}, "given none"),
        (IQLearn, {"prioritized_replay": True}, "leave out prioritized_replay"),
    ],
)
def test_what_cannot_work_or_would_be_ignored_is_refused(method, settings, message):
    with pytest.raises(UsageError, match=message):
        method(Point, point_experts(1), **settings)


def test_demonstrations_without_actions_are_refused():
    with pytest.raises(UsageError, match="actions"):
        SQIL(Point, [{"observations": path["observations"]} for path in point_experts(1)])


@pytest.mark.parametrize(
    "settings, temperature",
    [({}, 0.01), ({"temperature": 0.2}, 0.2), ({"temperature": None}, None), ({"target_entropy": -3}, None)],
)
def test_sqil_fixes_the_temperature_unless_the_user_says_otherwise(settings, temperature, tmp_path):
    with SQIL(Point, point_experts(2), **settings) as model:
        assert model.algo.temperature == temperature
        model.save(tmp_path)
    with load(tmp_path, env=Point) as loaded:
        assert loaded.algo.temperature == temperature
