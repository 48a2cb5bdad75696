"""The checks, the choice and the verdict, on scripted policies whose skill is known."""

import copy

import gymnasium
import numpy as np
import pytest

from irl_lib.algos.selection.checks import Checks, CheckSettings
from irl_lib.algos.selection.halving import Selector
from irl_lib.algos.selection.plateau import Plateau
from irl_lib.algos.selection.verdict import verdict_on
from irl_lib.demos import record_rollouts
from irl_lib.demos.checking.features import Features
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.envs.source import EnvSource


class Reach(gymnasium.Env):
    """Move to a goal. With `ends`, arriving ends the episode. Going beyond ±3 always does."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return np.float32([*self.place, *self.goal]), {}

    def step(self, action):
        self.place = self.place + 0.4 * action
        miss = np.linalg.norm(self.place - self.goal)
        over = bool(abs(self.place).max() > 3 or (self.ends and miss < 0.02))
        return np.float32([*self.place, *self.goal]), -miss, over, False, {"is_success": miss < 0.05}


class Scripted:
    """Heads for the goal at `speed`, but `off` it for the share `fails` of the goals."""

    memory_size, row_dtype = 0, np.float32

    def __init__(self, speed=1.0, fails=0.0, off=0.5):
        self.speed, self.fails, self.off = speed, fails, off

    def __call__(self, state):
        return self.speed * (state[2:] + self.off * (1000 * state[2] % 1 < self.fails) - state[:2])

    def step(self, rows, memory, noise):
        return self(rows[0])[None], {}, memory

    def get_state(self):
        return dict(vars(self))


def selector_for(env=Reach, expert=None, count=25, seed=0, change=lambda path: path, features=None, **settings):
    source = EnvSource(env, None, 25)
    paths = list(map(change, record_rollouts(env, expert or Scripted(), count, seed=seed, max_pathlength=25)))
    seen = Features(features, source.spaces)
    checks, made = Checks(seen.select(check_paths(paths)), seen, CheckSettings(**settings)), source.make()
    return Selector(checks, lambda jobs: [job(made) for job in jobs], np.random.default_rng(seed))


def judged(policy, room=np.inf, **given):
    selector = selector_for(**given)
    selector.offer([policy], room)
    return verdict_on(selector.report, selector.checks)


def failed(result):
    return {check["name"] for check in result["checks"] if not check["passed"]}


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_expert_matches_and_its_own_return_and_success_rate_are_shown(seed, ends):
    result = judged(Scripted(), env=lambda: Reach(ends), seed=seed)
    assert result["verdict"] == "matched" and result["success_rate"] == 1 and result["episodes"] == 96
    assert result["untrained_return"] < 5 * result["mean_return"] < 0


@pytest.mark.parametrize("seed", range(5))
def test_a_policy_that_misses_a_quarter_of_its_goals_is_short_of_the_end_condition(seed):
    result = judged(Scripted(fails=0.25, off=0.2), seed=seed)
    assert result["verdict"] == "short" and "end_condition" in failed(result) and "end_condition" in result["reason"]


@pytest.mark.parametrize(("policy", "ends"), [(Scripted(fails=0.25, off=9), False), (Scripted(speed=0.45), True)])
def test_falling_and_arriving_late_are_wrong_endings(policy, ends):
    assert "endings" in failed(judged(policy, env=lambda: Reach(ends)))


@pytest.mark.parametrize("other", [Scripted(fails=1), lambda state: -state[2:] - state[:2], lambda _: [0.2, 0.0]])
def test_demonstrations_of_another_task_never_match(other):
    assert judged(Scripted(), expert=other)["verdict"] == "short"


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("policy", [Scripted(), Scripted(fails=1), Scripted(speed=0)])
def test_a_few_demonstrations_with_different_goals_never_give_a_match(count, policy):
    assert judged(policy, count=count)["verdict"] != "matched"


def test_it_is_unclear_where_an_untrained_policy_does_as_the_expert_does():
    result = judged(Scripted(speed=0), expert=Scripted(speed=0), count=60)
    assert result["verdict"] == "unclear" and "untrained" in result["reason"]


def test_it_is_unclear_where_there_were_too_few_steps_for_the_checks():
    result = judged(Scripted(), room=2000)
    assert result["verdict"] == "unclear" and f"only {result['episodes']} of the 96" in result["reason"]


def test_recordings_that_were_cut_off_or_lack_their_last_state_still_match():
    def cut(path):
        return {**path, **{name: values[:18] for name, values in path.items() if isinstance(values, np.ndarray)}}

    def states_alone(path):
        return {name: values for name, values in path.items() if name != "next_observations"}

    assert [judged(Scripted(), change=change)["verdict"] for change in (cut, states_alone)] == ["matched"] * 2


def test_a_larger_tolerance_lets_a_poorer_policy_match():
    policy = Scripted(fails=0.2, off=0.4)
    assert [judged(policy, check_tolerance=each)["verdict"] for each in (0.2, 0.6)] == ["short", "matched"]


def test_halving_finds_the_best_of_many_for_a_fraction_of_their_episodes_and_keeps_it():
    selector = selector_for()
    candidates = [Scripted(fails=share) for share in (1, 0.6, 0.8, 0, 0.5, 0.9, 0.7, 0.4)]
    assert selector.offer(candidates)[0] is candidates[3] and selector.passed
    assert selector.steps < 0.4 * len(candidates) * 96 * 25
    kept, steps = copy.deepcopy(selector.report), selector.steps
    selector.offer([Scripted(fails=0.7)])
    assert selector.report == kept and selector.state["fails"] == 0 and selector.steps - steps == 12 * 25


def test_one_check_that_improves_is_progress_while_the_others_get_worse():
    rising, flat = Plateau(), Plateau()
    for step in range(1, 20):
        rising.add({"endings": step / 20, "state_distance": 0.9**step}, step)
        flat.add({"endings": step / 20, "state_distance": 0.5 + 0.01 * (-1) ** step}, step)
    assert rising.improved_at == 19 and flat.improved_at == 0


def test_lasting_a_little_longer_each_time_is_progress_even_far_from_the_end():
    plateau = Plateau()
    for step in range(1, 20):
        plateau.add({"endings": 0.9 - 0.002 * step}, step)
    assert plateau.improved_at > 15


class Commanded(Reach):
    """The goal's columns hold a command, 0 or 1, and the goal is not seen."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.array([self.np_random.integers(2), 0.0])
        return np.float32([*self.place, *self.goal]), {}


class Circling(Scripted):
    """Circles under the commands in `circles`, at this `speed`, and otherwise parks."""

    def __init__(self, circles, speed=1.0):
        self.circles, self.speed = circles, speed

    def __call__(self, state):
        place = complex(*state[:2])
        move = place / abs(place) * (1j * self.speed + 2 * (1 - abs(place))) if state[2] in self.circles else -place
        return np.array([move.real, move.imag])


@pytest.mark.parametrize(("circles", "verdict"), [([0], "matched"), ([], "short"), ([0, 1], "short"), ([1], "short")])
def test_one_skill_cannot_stand_in_for_another_that_was_commanded(circles, verdict):
    result = judged(Circling(circles), env=Commanded, expert=Circling([0]), count=20)
    assert result["verdict"] == verdict and (verdict == "matched" or "state_distance" in failed(result))


@pytest.mark.parametrize(("speed", "verdict"), [(1.0, "matched"), (0.4, "short")])
def test_poses_alone_still_show_the_speed(speed, verdict):
    selector = selector_for(Commanded, Circling([0, 1]), features=[0, 1])
    selector.offer([Circling([0, 1], speed)])
    assert verdict_on(selector.report, selector.checks)["verdict"] == verdict


def test_a_path_beside_the_demonstrated_one_is_short_although_no_direction_shows_it():
    class Spinning(Circling):
        def __call__(self, state):
            return super().__call__(state * np.float32([1.2, 1.2, 1, 1]))

    result = judged(Spinning([0, 1], 0.83), env=Commanded, expert=Circling([0, 1]), count=20)
    assert result["verdict"] == "short" and failed(result) == {"nearest_state"}
