import numpy as np
import pytest
from gymnasium import spaces

from irl_lib.algos.imitation import fitting, forward_model, outlook, tracking
from irl_lib.algos.imitation.course import Course
from irl_lib.algos.imitation.exploring import Explorer
from irl_lib.algos.imitation.forward_model import ForwardModel, stretches
from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.nearness import Nearness
from irl_lib.algos.imitation.outlook import Outlook
from irl_lib.algos.imitation.rehearsal import Rehearsal, can_rehearse
from irl_lib.algos.imitation.tracking import Tracker
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.envs.source import EnvSource
from irl_lib.nn.ops import NUMPY
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.policies import CategoricalMLPPolicy, GatedGaussianMLPPolicy, GaussianMLPPolicy
from irl_lib.samplers import evaluate_policy
from tests.nn.test_variables import PlainVariablePolicy
from tests.toys import POINT, Point, scramble, sized


class Shifted(Point):
    """The Point, shown in other units and moved by unbounded actions that are a hundred times as large."""

    action_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def reset(self, seed=None, options=None):
        return 50 + 10 * super().reset(seed)[0], {}

    def step(self, action):
        self.x, self.t = np.float32(self.x + 0.002 * action), self.t + 1
        return 50 + 10 * self.x, -float(self.x @ self.x), False, self.t == self.limit, {}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for module, values in {
        forward_model: dict(_UPDATES=400, _HIDDEN_SIZES=(32,), _LEARNING_RATE=0.01),
        tracking: dict(_UPDATES=80, _BLOCKS=3, _BLOCK_STEPS=2, _LEARNING_RATE=0.03),
        outlook: dict(_UPDATES=400, _LEARNING_RATE=0.01),
        fitting: dict(MinibatchAdam=lambda loss, xla=False: MinibatchAdam(loss)),
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def explored(recipe=Point, expert=lambda x: -x):
    """An environment, its demonstrations, and an explorer that has taken random actions in the expert's range."""
    env, rng = EnvSource(recipe, None, 20).make(), np.random.default_rng(0)
    demos = to_transitions(record_rollouts(recipe, expert, 30), env.spaces, need_actions=True, need_next=True)
    explorer = Explorer(demos, env.spaces.action, rng)
    explorer.units = explorer.units.fitted_to(demos.actions)
    explorer.remember([job(env) for job in explorer.exploration_jobs([None], 1500, None)])
    return env, demos, explorer, rng


def demos_of(rows):
    return to_transitions([{"observations": np.float32(rows)}], POINT, need_actions=False, need_next=True)


def test_a_stretch_counts_no_step_beyond_a_break_or_the_end():
    before = np.array([[0], [1], [2], [7], [8]])
    rows, counts = stretches(before, before + 1, np.array([0, 2, 3]), 3)
    assert rows.tolist() == [[0, 1, 2], [2, 3, 4], [3, 4, 4]] and counts.tolist() == [[1, 1, 1], [1, 0, 0], [1, 1, 0]]


def test_the_forward_model_predicts_the_experts_steps_from_random_ones():
    _, demos, explorer, rng = explored()
    model = ForwardModel(demos)
    model.learn(explorer, rng)
    before, after = model.standard(demos.observations), model.standard(demos.next_observations)
    errors = model.predict(NUMPY, model.params, before, demos.actions) - after
    assert abs(errors).mean() < 0.15 * abs(after - before).mean()


@pytest.mark.parametrize(("slow", "ratio"), [(np.sin(0.25 * np.arange(500)), 3.85), (np.arange(500), 6)])
def test_a_slow_column_counts_for_more_and_a_clock_not_without_limit(slow, ratio):
    demos = demos_of(np.stack([slow, np.sin(np.arange(500))], axis=1))
    weights = Course(demos, ForwardModel(demos), 4).weights
    assert weights[0] / weights[1] == pytest.approx(ratio, rel=0.02) and weights.mean() == pytest.approx(1)


def test_the_outlook_sees_a_drift_that_has_not_yet_taken_a_state_off_course():
    angles = 0.1 * np.arange(1000)
    demos, rng = demos_of(np.stack([np.cos(angles), np.sin(angles)], axis=1)), np.random.default_rng(0)
    course = Course(demos, ForwardModel(demos), 4)
    ahead = Outlook(course)
    ahead.draw_weights(rng)
    ahead.learn(course.starts, lambda states: states * np.where(states[:, :1] > 0, 1.03, 1).astype("f"), rng)
    states = np.float32([[2**0.5, 0], [-(2**0.5), 0]])
    drifting, steady = ahead.predict(NUMPY, ahead.params, states)
    assert course.off_course(states).max() < 0.02 and steady < 0.15 and drifting > 0.4


@pytest.mark.parametrize("use_ob_rms", [True, False])
def test_a_policy_acts_inside_the_model_as_it_does_in_the_simulator(use_ob_rms, monkeypatch):
    _, demos, explorer, _ = explored()
    policy, model = scramble(sized(GaussianMLPPolicy(use_ob_rms=use_ob_rms))), ForwardModel(demos)
    if use_ob_rms:
        policy.ob_rms.freeze(0.1 * demos.observations + 0.2)
    monkeypatch.setattr(model, "predict", lambda ops, params, states, actions: actions)
    tracker = Tracker(demos, model, explorer)
    tracker._policy, tracker._input_names = policy, []
    actions, _ = tracker._step(NUMPY, policy.params, {}, model.standard(demos.observations))
    np.testing.assert_allclose(actions, policy.act(demos.observations, deterministic=True)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("recipe", "expert", "policy"),
    [
        (Point, lambda x: -x, GaussianMLPPolicy(hidden_sizes=(16,))),
        (Point, lambda x: -x, GatedGaussianMLPPolicy(hidden_sizes=(16,), use_ob_rms=False)),
        (Point, lambda x: -x, PlainVariablePolicy()),
        (Shifted, lambda x: 10 * (50 - x), GaussianMLPPolicy(hidden_sizes=(16,))),
    ],
)
def test_rehearsal_teaches_the_task_from_states_and_counts_its_steps(recipe, expert, policy):
    env, demos, explorer, rng = explored(recipe, expert)
    policy = sized(policy, env.spaces)
    policy.scale_to_actions(demos.actions)
    policy.set_param_values(policy.get_param_values() / 4)  # or new weights may happen to do the task
    if policy.ob_rms:
        policy.ob_rms.freeze(demos.observations)

    def run_jobs(jobs):
        return [job(env) for job in jobs]

    judge = Judge(Nearness(demos, 20), run_jobs, rng, 600)
    judge.offer(policy)
    assert evaluate_policy(policy, recipe, 30)["mean_return"] < 3 * demos.mean_return
    rehearsal = Rehearsal(policy, demos._replace(actions=None), explorer, judge, run_jobs)
    assert [rehearsal.round(200, None, np.inf, rng)["Explored"] for _ in range(3)] == [200] * 3
    policy.set_state(rehearsal._state)
    assert evaluate_policy(policy, recipe, 100)["mean_return"] > 1.2 * demos.mean_return
    assert judge.best_seen < judge.first / 4


def test_the_compiled_graph_trains_as_the_plain_one(monkeypatch):
    _, demos, explorer, rng = explored()
    model, results = ForwardModel(demos), []
    model.learn(explorer, rng)
    monkeypatch.setattr(tracking, "_UPDATES", 8)
    for adam in (fitting.MinibatchAdam, MinibatchAdam):
        monkeypatch.setattr(fitting, "MinibatchAdam", adam)
        policy = sized(GaussianMLPPolicy(hidden_sizes=(4,)))
        Tracker(demos, model, explorer).train(policy, 0.0, np.random.default_rng(0))
        results.append(policy.get_param_values())
    np.testing.assert_allclose(*results, atol=1e-3)
    assert abs(results[0] - sized(GaussianMLPPolicy(hidden_sizes=(4,))).get_param_values()).max() > 0.05


@pytest.mark.parametrize(
    ("finishes", "nearness", "foresights"),
    [(False, 0.1, [0, 0, 1 / 3, 2 / 3, 1, 1]), (False, 0.9, [0] * 6), (True, 0.1, [0] * 6)],
)
def test_the_outlook_comes_in_slowly_and_only_for_a_good_policy_whose_expert_goes_on(finishes, nearness, foresights):
    env, demos, explorer, _ = explored()
    judge = type("Judge", (), {"best_seen": nearness, "expert_finishes": finishes})
    rehearsal, found = Rehearsal(sized(GaussianMLPPolicy(), env.spaces), demos, explorer, judge, None), []
    for rehearsal.rounds in range(6):
        found.append(rehearsal._foresight(0.5))
    assert found == pytest.approx(foresights)


def test_it_is_not_for_choices_whole_numbers_or_a_policy_that_prepares_its_own_inputs():
    class Squaring(GaussianMLPPolicy):
        def inputs(self, observations):
            return super().inputs(observations**2)

    def with_actions(space):
        return EnvSource(type("Other", (Point,), {"action_space": space})).spaces

    demos = demos_of(np.random.default_rng(0).normal(size=(50, 2)))
    assert can_rehearse(sized(GaussianMLPPolicy()), demos)
    assert not can_rehearse(sized(Squaring()), demos)
    assert not can_rehearse(sized(CategoricalMLPPolicy(), with_actions(spaces.Discrete(3))), demos)
    assert not can_rehearse(sized(GaussianMLPPolicy(), with_actions(spaces.Box(-3, 3, (2,), np.int64))), demos)
