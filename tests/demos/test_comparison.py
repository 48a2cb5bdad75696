"""Recordings that disagree with the simulator, and clean ones that must be left alone."""

import functools
import json
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import irl_lib
from irl_lib.algos import BC, GAIL
from irl_lib.cli.main import main
from irl_lib.demos import load_expert_rollouts, record_rollouts, save_rollouts
from irl_lib.demos.checking.comparison import compare
from irl_lib.demos.checking.features import Features
from irl_lib.envs.source import EnvSource
from irl_lib.errors import DemonstrationError


class Sled(gymnasium.Env):
    """Pushed to a goal. It shows its velocity, position and goal, and its state may not be set."""

    observation_space, action_space = Box(-np.inf, np.inf, (6,)), Box(-2, 2, (2,))
    steps = 0

    def __init__(self, stops=False):
        self.stops = stops

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = np.vstack([np.zeros(2), self.np_random.uniform(-1, 1, (2, 2))])
        return np.float32(self.rows.ravel()), {}

    def step(self, action):
        Sled.steps += 1
        self.rows[0] = 0.9 * self.rows[0] + 0.05 * np.clip(action, -2, 2)
        self.rows[1] += 0.15 * self.rows[0]
        return np.float32(self.rows.ravel()), 0.0, bool(self.stops and self.rows[1, 0] > 2), False, {}


def sled(stops=False):
    return gymnasium.wrappers.TimeLimit(Sled(stops), 60)


def swing_up(o):
    if o[0] > 0.85:
        return np.clip([-10 * o[1] - 2 * o[2]], -2, 2)
    return np.clip([3 * o[2] * (15 - 15 * o[0] - o[2] ** 2 / 2) + 0.01], -2, 2)


TASKS = {
    "sled": (sled, lambda o: np.clip(8 * (o[4:] - o[2:4]) - 6 * o[:2], -2, 2)),
    "sled that stops": (functools.partial(sled, True), lambda o: [1.5, o[5]]),
    "pendulum": ("Pendulum-v1", swing_up),
    "cartpole": ("CartPole-v1", lambda o: int(o @ [0.05, 0.3, 6, 1] > 0)),
    "car": ("MountainCar-v0", lambda o: 2 * int(o[1] >= 0)),
    "acrobot": ("Acrobot-v1", lambda o: 2 * int(o[5] > 0)),
}


@functools.lru_cache(None)
def recording(task, episodes=12):
    return record_rollouts(*TASKS[task], episodes=episodes, seed=0)


def changed(task, episodes=12, **changes):
    """Each episode's observations, and those of its fields that `changes` names, as its functions make them."""
    changes = {"observations": same, **changes}
    return [{name: change(path[name]) for name, change in changes.items()} for path in recording(task, episodes)]


def same(values):
    return values


def compared(task, paths, **options):
    source = EnvSource(TASKS[task][0])
    return compare(paths, source, Features(None, source.spaces), **options)


def joined(paths, name):
    return np.concatenate([np.reshape(path[name], (len(path[name]), -1)) for path in paths])


def at_rate(rate):
    def resample(rows):
        places = np.arange(0, len(rows) - 1 + 1e-9, 1 / rate)
        return np.transpose([np.interp(places, np.arange(len(rows)), column) for column in rows.T])

    return resample


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("left_out", ["rewards", "actions"])
def test_a_true_recording_is_left_alone(task, noise, left_out):
    rng, scale = np.random.default_rng(0), noise * joined(recording(task), "observations").std(axis=0)
    paths = [
        {name: value for name, value in path.items() if name not in (left_out, "next_observations")}
        for path in recording(task)
    ]
    for path in paths:
        path["observations"] = path["observations"] + scale * rng.standard_normal(path["observations"].shape)
    found = compared(task, paths)
    assert found.notes == [] and found.steps < 600
    np.testing.assert_array_equal(joined(found.paths, "observations"), joined(paths, "observations"))


@settings(max_examples=25, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    st.sampled_from(["sled", "pendulum"]),
    st.sampled_from([0, 1, -1]),
    st.sampled_from([1, 1, 0.5, 0.25, 3, 50]),
    st.sampled_from([1, 1, 2, 3]),
)
def test_any_offset_factor_and_rate_is_undone_and_none_is_invented(task, shift, factor, rate):
    def stored(actions):  # an offset is counted in the file's rows
        return np.roll(np.repeat(actions * factor, rate, axis=0), shift, axis=0)[: 1 - rate or None]

    paths = changed(task, observations=at_rate(rate), actions=stored)
    found = compared(task, paths)
    assert len(found.notes) == ((shift, factor, rate) != (0, 1, 1))
    assert ("rows for each step" in "".join(found.notes)) == (rate != 1)
    for path, true in zip(found.paths, recording(task)):
        if rate == 1 or shift == 0:
            rows = slice(int(shift < 0), int(shift < 0) + 40)
            np.testing.assert_allclose(path["observations"][:40], true["observations"][rows], atol=1e-5)
            np.testing.assert_allclose(path["actions"][:40], true["actions"][rows], atol=1e-4)


@pytest.mark.parametrize("task", ["sled", "pendulum"])
@pytest.mark.parametrize("rate", [0.5, 1.5, 2, 5])
def test_the_rate_is_found_from_states_alone(task, rate):
    found = compared(task, changed(task, observations=at_rate(rate)))
    assert f"it has {rate} rows for each step" in found.notes[0]
    assert abs(len(found.paths[0]["observations"]) - len(recording(task)[0]["observations"])) <= 1


def test_a_stated_rate_is_used_and_not_questioned(tmp_path):
    rows = [path["observations"] for path in changed("sled", observations=at_rate(2))]
    np.savez(tmp_path / "fast.npz", observations=np.concatenate(rows), episode_lengths=list(map(len, rows)))
    for rate, steps in [(1, 119), (2, 60), (4, 30)]:
        found = compared("sled", load_expert_rollouts(tmp_path / "fast.npz", demo_rate=rate))
        assert found.notes == [] and len(found.paths[0]["observations"]) == steps
    for rate in (0, -1, float("nan"), "2"):
        with pytest.raises(DemonstrationError, match="demo_rate"):
            load_expert_rollouts(tmp_path / "fast.npz", demo_rate=rate)


@pytest.mark.parametrize("task", ["cartpole", "car"])
def test_choices_that_are_counted_from_one_are_counted_from_zero(task):
    found = compared(task, changed(task, actions=lambda actions: actions + 1.0))
    assert "counted from 1" in found.notes[0]
    np.testing.assert_array_equal(joined(found.paths, "actions"), joined(recording(task), "actions"))


def test_observations_from_after_the_step_get_the_next_rows_action():
    true = recording("cartpole")
    found = compared("cartpole", [{"observations": p["next_observations"], "actions": p["actions"]} for p in true])
    assert "one row late" in found.notes[0]
    np.testing.assert_array_equal(found.paths[0]["observations"], true[0]["observations"][1:])
    np.testing.assert_array_equal(found.paths[0]["actions"], true[0]["actions"][1:])


def test_where_two_explanations_fit_both_are_named_and_nothing_is_changed():
    class Walk(Sled):
        def step(self, action):
            self.rows[1] += 0.01 * action
            return np.float32(self.rows.ravel()), 0.0, False, False, {}

    source = EnvSource(lambda: gymnasium.wrappers.TimeLimit(Walk(), 60))
    paths = record_rollouts(lambda: gymnasium.wrappers.TimeLimit(Walk(), 30), lambda o: 2 * np.sin(3 * o[2:4] + 1), 12)
    paths = [{**path, "actions": path["actions"] / 2} for path in paths]
    found = compare(paths, source, Features(None, source.spaces))
    assert all(words in found.notes[0] for words in ("0.5 rows", "factor of 2", "nothing is changed"))
    np.testing.assert_array_equal(joined(found.paths, "actions"), joined(paths, "actions"))


def test_other_units_are_converted_where_that_is_certain():
    found = compared("sled", changed("sled", observations=lambda rows: rows * 1000, actions=same))
    assert "1,000 times" in found.notes[0]
    np.testing.assert_allclose(found.paths[0]["observations"], recording("sled")[0]["observations"], atol=1e-6)


@pytest.mark.parametrize(
    "task, factors, words",
    [
        ("sled", 100, "all its observations .* about 100 times"),
        ("cartpole", [1, 1, 57.29578, 57.29578], r"'observation\[2\]', 'observation\[3\]' .* about 57.29"),
    ],
)
def test_other_units_are_named_and_stop_the_run_where_it_is_not(task, factors, words):
    with pytest.raises(DemonstrationError, match=f"{words}.*compare_demos=false"):
        compared(task, changed(task, observations=lambda rows: rows * factors))


@pytest.mark.parametrize("task", ["pendulum", "car"])
def test_normalised_states_stop_the_run(task):
    rows = joined(recording(task), "observations")
    with pytest.raises(DemonstrationError, match="look normalised"):
        compared(task, changed(task, observations=lambda each: (each - rows.mean(0)) / rows.std(0) * 1.1 + 0.1))


@pytest.mark.parametrize("task", TASKS)
def test_the_restarts_in_an_unmarked_file_are_found(task, tmp_path, capsys):
    np.savez(tmp_path / "run.npz", observations=joined(recording(task), "observations"))
    paths = load_expert_rollouts(tmp_path / "run.npz", time_limit=EnvSource(TASKS[task][0]).spaces.max_pathlength)
    found = compared(task, paths).paths
    assert [len(path["timesteps"]) for path in found] == [len(path["timesteps"]) for path in recording(task)]
    assert [path["terminated"] for path in found] == [path["terminated"] for path in recording(task)]


@pytest.mark.parametrize(
    "task, episodes, may_set_state",
    [("acrobot", 12, True), ("car", 2, True), ("car", 12, False), ("sled that stops", 12, True)],
)
def test_episodes_that_stop_where_the_simulator_terminates_have_finished(task, episodes, may_set_state):
    found = compared(task, changed(task, episodes), may_set_state=may_set_state)
    assert all(path["terminated"] and not path["truncated"] for path in found.paths)


@pytest.mark.parametrize(
    "task, may_set_state", [("cartpole", True), ("acrobot", True), ("acrobot", False), ("sled", 0)]
)
def test_episodes_that_were_only_cut_have_not(task, may_set_state):
    rng = np.random.default_rng(0)
    paths = changed(task, observations=lambda rows: rows[: int(len(rows) * rng.uniform(0.4, 0.8))])
    found = compared(task, paths, may_set_state=may_set_state)
    assert found.notes == [] and not any(path["terminated"] for path in found.paths)


def test_every_step_is_counted_and_no_state_is_set_where_that_is_forbidden(monkeypatch):
    paths, Sled.steps = recording("sled"), 0
    assert compared("sled", paths).steps == Sled.steps == 200
    monkeypatch.setattr("irl_lib.envs.resets.StateSetter.put", lambda *_: pytest.fail("a state was set"))
    assert compared("acrobot", changed("acrobot"), may_set_state=False).steps == 200


def test_a_named_method_computes_the_same_with_and_without_the_comparison():
    def weights(**options):
        with GAIL(sled, recording("sled"), workers=0, timesteps_per_batch=120, judge=False, **options) as model:
            return model.learn(120, progress=False).algo.get_param_values(), model.comparison_steps

    (first, steps), (second, none) = weights(), weights(compare_demos=False)
    np.testing.assert_array_equal(first, second)
    assert (steps, none) == (200, 0)


def test_a_loaded_run_keeps_the_mended_episodes_and_does_not_compare_again(tmp_path):
    with pytest.warns(UserWarning, match="factor of 2"):
        model = BC(sled, changed("sled", actions=lambda actions: actions / 2))
    with model:
        model.save(tmp_path)
    Sled.steps = 0
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with irl_lib.load(tmp_path, sled) as loaded:
            np.testing.assert_allclose(loaded.demos.actions, joined(recording("sled"), "actions"), atol=1e-6)
    assert Sled.steps == loaded.comparison_steps == 0


def test_cloning_never_moves_an_instance():
    paths, Sled.steps = recording("sled"), 0
    BC(sled(), paths).close()
    assert Sled.steps == 0


@pytest.mark.filterwarnings("default::UserWarning")
def test_inspect_describes_the_mended_file(tmp_path, capsys):
    save_rollouts(tmp_path / "a.npz", changed("acrobot", actions=lambda actions: actions + 1))
    main(["inspect", str(tmp_path / "a.npz"), "--env", "Acrobot-v1", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["terminated"] == 12 and 200 < summary["simulator_steps"] < 600
    assert "counted from 1" in summary["warnings"][0]


def test_a_collision_is_no_restart():
    class Walled(Sled):
        def step(self, action):
            self.rows[0] = (self.rows[0] + 0.02 * action) * (abs(self.rows[1] + 0.15 * self.rows[0]).max() < 1.5)
            self.rows[1] += 0.15 * self.rows[0]
            return np.float32(self.rows.ravel()), 0.0, False, False, {}

    source = EnvSource(lambda: gymnasium.wrappers.TimeLimit(Walled(), 200))
    pushes = iter(np.repeat([[2, 1], [-2, -1]] * 2, 50, axis=0))
    found = compare(record_rollouts(source, lambda _: next(pushes), 1), source, Features(None, source.spaces))
    assert found.notes == [] and len(found.paths) == 1
