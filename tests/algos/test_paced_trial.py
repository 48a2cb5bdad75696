import os
import signal

import numpy as np
import pytest

from irl_lib import load
from irl_lib.algos.imitation import keeper
from irl_lib.algos.imitation.paced_trial import PacedTrial
from irl_lib.runs.plots import Run
from tests.toys import Point, small_imitator


def imitator(**settings):
    return small_imitator(gated=False, workers=2, policy=dict(hidden_sizes=(), use_ob_rms=False), **settings)


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 200)
    monkeypatch.setattr(keeper, "_SHARE", 2)
    monkeypatch.setattr(keeper, "_PIECE_SHARE", 2)


@pytest.fixture(scope="module")
def at_once():
    """The judge of a model that has offered it the untrained policy."""
    with imitator() as model:
        model._keeper.judge.offer(model.algo.policy)
    return model._keeper.judge


def other_job(samplers, policy):
    samplers.submit_jobs(policy, [lambda env: env.reset(1)])
    samplers.collect_jobs()


def kill(samplers, policy):
    os.kill(samplers.transport.pids[0], signal.SIGKILL)


def close(samplers, policy):
    samplers.close()


@pytest.mark.filterwarnings("ignore:Sampler 0")
@pytest.mark.parametrize("finish", [False, True])
@pytest.mark.parametrize("disturb", [None, other_job, kill, close])
def test_a_trial_in_pieces_has_the_verdict_of_one_at_once_whatever_comes_between_them(disturb, finish, at_once):
    with imitator() as model:
        judge, policy, samplers = model._keeper.judge, model.algo.policy, model.algo.samplers
        weights = policy.get_param_values()
        trial = PacedTrial(judge, policy, samplers)
        policy.set_param_values(weights + 1)
        assert [trial.advance(7) for _ in range(3)] == [None] * 3 and judge.steps == 14
        if disturb:
            disturb(samplers, policy)
        while (trial.finish() if finish else trial.advance(7)) is None:
            pass
    assert (judge.nearness, judge.kept_return) == (at_once.nearness, at_once.kept_return)
    assert judge.steps > at_once.steps if disturb else judge.steps == at_once.steps
    policy.set_state(judge.kept_state)
    np.testing.assert_array_equal(policy.get_param_values(), weights)


def test_training_goes_on_beside_the_judging_and_is_the_same_without_it(often):
    weights, runs = {}, []
    for judge in (False, True, True):
        with imitator(judge=judge) as model:
            model.learn(
                3000, lambda row: weights.update({row["TotalTimesteps"]: model.algo.get_param_values()}), progress=False
            )
        runs.append(model)
    unjudged, model, again = runs
    np.testing.assert_array_equal(model.algo.get_param_values(), unjudged.algo.get_param_values())
    for column in ("Nearness", "NearnessTimesteps", "JudgingTimesteps"):
        assert [row.get(column) for row in model.history] == [row.get(column) for row in again.history]

    late = [row for row in model.history if row.get("NearnessTimesteps")]
    assert len(late) > 1 and all(row["NearnessTimesteps"] < row["TotalTimesteps"] for row in late)
    drawn_at, _ = Run.of(model).curve("TotalTimesteps", "Nearness")
    assert drawn_at.tolist() == [*(row["NearnessTimesteps"] for row in late), 3000]
    with imitator() as fresh:
        fresh.algo.set_param_values(weights[late[0]["NearnessTimesteps"]])
        assert fresh._keeper.judge.offer(fresh.algo.policy) == late[0]["Nearness"]


@pytest.mark.parametrize("by_signal", [False, True])
def test_a_run_that_is_stopped_during_a_trial_saves_its_verdict(by_signal, often, tmp_path):
    def stop(row):
        assert model.nearness is None and model._keeper._trial
        return os.kill(os.getpid(), signal.SIGINT) if by_signal else False

    with imitator() as model:
        model.log_to(tmp_path)
        try:
            model.learn(3000, stop, progress=False)
        except KeyboardInterrupt:
            assert by_signal
    assert model.algo.iteration == 1 and load(tmp_path, Point).nearness == model.nearness > 0


def test_a_trial_is_dropped_when_the_environment_changes(often):
    def move(row):
        model.algo.set_env(lambda: Point(drift=0.2))
        return False

    with imitator() as model, imitator(env=lambda: Point(drift=0.2)) as there:
        model.learn(3000, move, progress=False)
        assert model.nearness == there._keeper.judge.offer(model.algo.policy)
