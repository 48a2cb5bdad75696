"""Stable-Baselines3's `predict`, in both directions."""

import gymnasium
import numpy as np
import pytest

from irl_lib import UsageError
from irl_lib.algos import DAgger
from irl_lib.demos import record_rollouts
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.policies import CategoricalMLPPolicy, GaussianMLPPolicy, LSTMPolicy
from irl_lib.samplers import evaluate_policy
from tests.toys import Point, Recall, scramble, sized


class Remembers:
    """Solves `Recall` through its state, and without it cannot."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        rows = np.reshape(observation, (-1, 2))
        seen = np.where(episode_start, rows[:, 0] > 0, state[0] if state else 0)
        actions = (seen if deterministic else 1 - seen).astype(int)
        return actions.reshape(np.shape(observation)[:-1]), (seen,)


class Says:
    def __init__(self, answer):
        self.answer = answer

    def predict(self, *_, **__):
        return self.answer


@pytest.mark.parametrize("width", [0, 1, 3])
def test_a_recurrent_model_is_evaluated_with_its_state(width):
    env = gymnasium.vector.SyncVectorEnv([Recall] * width) if width else Recall
    assert evaluate_policy(Remembers(), env, 8)["mean_return"] == 1
    assert evaluate_policy(Remembers(), env, 8, deterministic=False)["mean_return"] == -1


def test_a_recurrent_model_is_recorded_with_its_state():
    for deterministic, total in [(True, 1), (False, -1)]:
        paths = record_rollouts(Recall, Remembers(), 8, deterministic=deterministic)
        assert [path["rewards"].sum() for path in paths] == [total] * 8


def test_dagger_asks_a_recurrent_model_along_whole_episodes():
    with DAgger(Recall, expert=Remembers(), steps_per_round=20, n_envs=2, workers=0) as model:
        given = []
        model.cloner.add = lambda *arrays: given.append(arrays)
        model._clone = dict
        for _ in range(2):
            model.step()
    for observations, labels, _ in given:
        np.testing.assert_equal(labels.reshape(-1, 3).T, [observations[::3, 0] > 0] * 3)
    assert len(given) == 2


def test_a_function_whose_predict_is_another_call_is_still_a_function():
    def act(observation):
        return -observation

    act.predict = lambda rows: 1 / 0
    assert len(record_rollouts(Point, act, 1)) == 1
    with pytest.raises(UsageError, match="its own noise"):
        record_rollouts(Point, act, 1, deterministic=False)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (len, "no predict"),
        (Says(1), r"\(action, state\)"),
        (Says(([0, 1], None)), "shape"),
        (Says((2, None)), "no act"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate_policy(model, Recall)


def test_predict_keeps_the_batch_axis_also_of_one_row():
    spaces = gymnasium.spaces
    seen = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,)))
    chooser = sized(CategoricalMLPPolicy(), Spaces(Space.of(seen), Space.of(spaces.Discrete(2)), 9))
    mover = scramble(sized(GaussianMLPPolicy()))
    for axes in [(), (1,), (2,)]:
        action, state = mover.predict(np.ones((*axes, 2)), deterministic=True)
        assert (action.shape, state) == ((*axes, 2), None)
        np.testing.assert_allclose(action.reshape(-1, 2)[0], mover.act(np.ones(2), True)[0], rtol=1e-5)
        assert chooser.predict({"a": np.ones(axes, int), "b": np.ones((*axes, 2))})[0].shape == axes


def test_predict_carries_each_rows_memory_until_its_episode_starts():
    policy, seen = scramble(sized(LSTMPolicy()), 0.1), np.full((2, 2), 0.3)
    first, second = (policy.act(seen[0], True)[0] for _ in range(2))
    _, state = policy.predict(seen, deterministic=True)
    actions, _ = policy.predict(seen, state, np.array([True, False]), deterministic=True)
    assert abs(first - second).max() > 1e-3
    np.testing.assert_allclose(actions, [first, second], atol=1e-6)
    with pytest.raises(UsageError, match="2 episodes, not 1"):
        policy.predict(seen[0], state)
