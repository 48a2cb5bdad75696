import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import BC
from irl_lib.algos.imitation import keeper
from irl_lib.algos.imitation.headway import Headway
from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.nearness import Nearness, finished_episodes
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.state import restore, snapshot
from tests.toys import POINT, Point, point_experts, small_imitator

LIMIT = 400


def circle(steps, start=0.0, radius=1.0):
    angles = start + 0.3 * np.arange(steps)
    return np.float32(radius * np.stack([np.cos(angles), np.sin(angles)], axis=1))


def line(steps):
    return np.float32(np.linspace([0, 0], [1, 2], steps))


def demos_of(*episodes, **flags):
    return to_transitions(
        [{"observations": rows, **flags} for rows in episodes], POINT, need_actions=False, need_next=False
    )


def distance(nearness, rows, terminated=False):
    return nearness([nearness.project(rows, terminated)])


def test_a_shift_of_one_deviation_in_one_column_scores_the_mean_length_of_a_direction_along_it():
    nearness, rows = Nearness(demos_of(circle(LIMIT)), LIMIT), circle(LIMIT)
    assert distance(nearness, rows) == 0
    # A coordinate of a random direction in three dimensions is uniform on ±1.
    assert distance(nearness, rows + np.float32([rows[:, 0].std(), 0])) == pytest.approx(0.5, abs=0.08)


def test_falling_sooner_is_further_and_falling_at_once_is_further_than_any_way_of_living():
    nearness = Nearness(demos_of(circle(LIMIT), circle(LIMIT, 1)), LIMIT)
    falls = [distance(nearness, circle(steps), True) for steps in (390, 300, 100, 2)]
    assert nearness.spread(1) < falls[0] < falls[1] < falls[2] < falls[3] > distance(nearness, circle(LIMIT) + 100)


def test_headway_sees_a_learner_that_falls_draw_level_with_the_expert_while_nearness_prefers_one_that_stands():
    nearness = Nearness(demos_of(circle(LIMIT)), LIMIT)
    assert distance(nearness, circle(LIMIT, radius=0)) < distance(nearness, circle(100), True)
    headway = Headway(nearness)

    def gains(radius):
        return headway.gains_with([{"observations": circle(105, radius=radius), "terminated": True}] * 30)

    assert headway.unlikeness == 0
    assert not any(gains(0) for _ in range(5)) and headway.unlikeness > 0.6
    assert sum(gains(radius) for radius in np.linspace(0, 1, 30)) > 10 and headway.unlikeness < 0.05
    headway = restore(Headway(nearness), snapshot(headway))
    assert [gains(1) for _ in range(60)][::59] == [True, False]


def test_the_distance_of_loose_states_leaves_out_where_the_expert_has_finished():
    assert Nearness(demos_of(line(50), line(50), terminated=True), LIMIT).of_states(line(50)) < 1e-6


def test_where_the_expert_finishes_arriving_late_or_never_is_far():
    nearness = Nearness(demos_of(line(50), line(52), line(54)), LIMIT)
    on_time, late, never = (distance(nearness, line(steps), steps < LIMIT) for steps in (52, 70, LIMIT))
    assert on_time < 0.1 < late < never


@pytest.mark.parametrize("flags", [{}, {"truncated": True}])
@pytest.mark.parametrize("lengths", [[100], [80, 130]])
def test_demonstrations_that_were_cut_off_do_not_count_as_absorbed_even_if_the_file_does_not_say_so(lengths, flags):
    demos = demos_of(*map(circle, lengths), **flags)
    nearness = Nearness(demos, LIMIT)
    assert not finished_episodes(demos, LIMIT).any()
    assert distance(nearness, circle(LIMIT)) < 0.08 < distance(nearness, circle(250), True)
    assert distance(nearness, circle(250), True) < distance(nearness, circle(lengths[0]), True)


def test_a_single_way_to_a_goal_counts_as_finished():
    assert finished_episodes(demos_of(line(50)), LIMIT).all()


def test_only_the_features_are_compared():
    nearness = Nearness(demos_of(circle(LIMIT)), LIMIT, lambda rows: rows[:, 1:])
    assert distance(nearness, np.hstack([np.full((LIMIT, 1), 9), circle(LIMIT)])) < 1e-6


class Falls:
    """Stands in for a policy that circles as the expert does, but falls at once in the episodes with these numbers."""

    def __init__(self, episodes, radius=1.0):
        self.episodes, self.radius, self.played = episodes, radius, 0

    def get_state(self):
        return {"falls": np.array(self.episodes), "radius": self.radius}

    def set_state(self, state):
        self.episodes, self.radius = state["falls"].tolist(), state["radius"]


class ScriptedJudge(Judge):
    def _play(self, policy, start, stop):
        policy.played += max(stop - start, 0)
        fell = [number in policy.episodes for number in range(start, stop)]
        self.steps += sum(5 if falls else LIMIT for falls in fell)
        return [self._nearness.project(circle(5 if falls else LIMIT, radius=policy.radius), falls) for falls in fell]


def scripted_judge(*policies):
    """One that has seen an untrained policy, and then these."""
    nearness = Nearness(demos_of(circle(LIMIT), circle(LIMIT, 1)), LIMIT)
    judge = ScriptedJudge(nearness, None, np.random.default_rng(0), 8 * LIMIT)
    for policy in (Falls(range(8)), *policies):
        judge.offer(policy)
    return judge


@pytest.mark.parametrize("earlier, episodes", [([], 8), ([Falls([1])], 16)])
def test_a_policy_that_seems_good_plays_again_if_an_earlier_one_has_fallen(earlier, episodes):
    lucky = Falls([9])
    judge = scripted_judge(*earlier, lucky)
    assert lucky.played == episodes and judge.content == (episodes == 8)


# A circle that is a tenth wider is about 0.07 further off.
@pytest.mark.parametrize(
    "earlier, last, steady, wins",
    [
        ([Falls([1])], Falls([], 1.25), True, True),
        ([Falls([1])], Falls([], 1.25), False, False),
        ([Falls([1])], Falls([], 1.3), True, False),
        ([Falls([1])], Falls([12], 1.25), True, False),
        ([], Falls([], 1.25), True, False),
    ],
)
def test_where_policies_fall_a_narrow_lead_does_not_beat_a_steady_one_that_does_not(earlier, last, steady, wins):
    judge = scripted_judge(*earlier, Falls([], 1.2))
    judge.offer(last, steady=steady)
    assert judge.kept_state["radius"] == (last.radius if wins else 1.2)


@pytest.mark.parametrize("earlier, episodes", [([], 1), ([Falls([1], 1.5)], 8)])
def test_in_a_hurry_a_leader_outwaits_a_worse_policy_unless_policies_fall(earlier, episodes):
    judge, leader, worse = scripted_judge(*earlier), Falls([], 1.2), Falls([], 1.25)
    judge.offer(leader, hurry=True)
    before = judge.steps
    judge.offer(worse, hurry=True)
    assert judge.steps - before == episodes * LIMIT and judge.best_state["radius"] == 1.2
    judge.settle(worse)
    assert judge.kept_state["radius"] == 1.2


@pytest.mark.parametrize("falls, room, episodes", [([], np.inf, 8), ([12], np.inf, 8), ([12], LIMIT, 0)])
def test_a_judge_that_grows_wary_checks_the_kept_policy_for_luck_if_there_is_room(falls, room, episodes):
    judge = scripted_judge(Falls([1]), Falls(falls, 1.2))
    steps, nearness, judge._room = judge.steps, judge.nearness, lambda: room
    judge.grow_wary(Falls([]))
    assert -(-(judge.steps - steps) // LIMIT) == episodes
    assert judge.ends_wrongly == (judge.nearness > nearness + 0.1) == bool(falls and episodes)


@pytest.mark.parametrize(
    "wary, policy, wins, episodes",
    [
        (False, Falls([12], 1.2), True, 8),
        (True, Falls([12], 1.2), False, 16),
        (True, Falls([], 1.2), True, 16),
        (True, Falls([], 1.245), False, 8),
    ],
)
def test_a_wary_judge_keeps_no_lucky_policy_and_spends_no_check_on_a_tiny_lead(wary, policy, wins, episodes):
    judge = scripted_judge(Falls([1]), Falls([], 1.25))
    if wary:
        judge.grow_wary(Falls([]))
    judge = restore(scripted_judge(), snapshot(judge))
    judge.offer(policy)
    assert not judge.content and policy.played == episodes
    assert judge.kept_state["radius"] == (policy.radius if wins else 1.25)


@pytest.mark.parametrize("last, wins", [(Falls([0, 9], 1.1), True), (Falls([0, 1, 2, 8, 9, 10], 1.1), False)])
def test_a_rematch_shows_a_kept_policys_luck_and_one_early_fall_does_not_decide_it(last, wins):
    judge = scripted_judge(Falls([1, 4, 8, 12, 15]))
    seemed = judge.nearness
    judge.offer(last)
    assert judge.kept_state["radius"] == 1
    was = judge.rematch(last)
    assert was > seemed and (judge.nearness < was) == wins and judge.nearness <= was
    assert judge.kept_state["radius"] == (1.1 if wins else 1)


@pytest.mark.parametrize("falls, room", [([], np.inf), ([1], 31 * LIMIT)])
def test_there_is_no_rematch_for_a_policy_that_never_fell_or_without_room(falls, room):
    judge = scripted_judge(Falls(falls, 1.5))
    steps, judge._room = judge.steps, lambda: room
    assert judge.rematch(Falls([])) is None and judge.steps == steps


def test_a_judge_stays_wary_when_it_forgets_its_policy():
    judge, lucky = scripted_judge(), Falls([12], 1.2)
    judge.grow_wary(lucky)
    judge.forget()
    for policy in (Falls([], 5), Falls([1]), Falls([], 1.25), lucky):
        judge.offer(policy)
    assert judge.kept_state["radius"] == 1.25


@pytest.mark.parametrize("within, kept, episodes", [(0.01, 1.5, 1), (1, 1.2, 8)])
def test_a_policy_that_is_not_within_the_asked_distance_drops_out_although_it_leads(within, kept, episodes):
    judge, policy = scripted_judge(Falls([], 1.5)), Falls([], 1.2)
    judge.offer(policy, within=within)
    assert judge.kept_state["radius"] == kept and policy.played == episodes


def test_a_judge_with_no_policy_keeps_one_at_any_distance():
    judge = scripted_judge()
    judge.forget()
    judge.offer(Falls([], 1.2), within=0.01)
    assert judge.kept_state["radius"] == 1.2


def test_a_steady_policy_keeps_its_edge_in_a_checkpoint_and_edges_do_not_add_up():
    judge = scripted_judge(Falls([1]), Falls([], 1.2))
    judge.offer(Falls([], 1.25), steady=True)
    judge = restore(scripted_judge(), snapshot(judge))
    for radius, steady, kept in [(1.2, False, 1.25), (1.27, True, 1.25), (1.24, True, 1.24), (1.1, False, 1.1)]:
        judge.offer(Falls([], radius), steady=steady)
        assert judge.kept_state["radius"] == kept


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 200)
    monkeypatch.setattr(keeper, "_SHARE", 10)


def spoiling(model):
    """A callback that makes the policy expert-like for a while, and then sends it away from the origin."""

    def callback(row):
        sign = {1: -1, 3: 1}.get(row["Iteration"])
        if sign:
            model.algo.policy.params["policy/out/kernel"] = np.float32(sign * np.eye(2))

    return callback


def linear_imitator(env=Point, **settings):
    return small_imitator(env, gated=False, policy=dict(hidden_sizes=(), use_ob_rms=False), **settings)


def test_the_run_keeps_its_nearest_policy_and_the_last_beside_it_and_judging_changes_no_weight(often, tmp_path):
    model, unjudged = linear_imitator(), linear_imitator(judge=False)
    for each in (model, unjudged):
        each.learn(1000, spoiling(each), progress=False).save(tmp_path / str(each.judge))
    np.testing.assert_array_equal(model.last_policy.get_param_values(), unjudged.policy.get_param_values())
    assert model.algo.total_timesteps == 1000 and "Nearness" not in unjudged.history[-1]
    assert model.nearness == min(row["Nearness"] for row in model.history) < model.history[-1]["Nearness"] / 3
    assert model.evaluate()["mean_return"] > -5 > -50 > unjudged.evaluate()["mean_return"]
    run = tmp_path / "True"
    for kept in (load_policy(run), load(run, Point).policy):
        np.testing.assert_array_equal(kept.get_param_values(), model.policy.get_param_values())
    np.testing.assert_array_equal(load_policy(run, last=True).get_param_values(), model.algo.get_param_values())

    # Weights that the user sets afterwards are not overruled.
    model.algo.set_param_values(0 * model.algo.get_param_values())
    assert not model.policy.get_param_values().any() and model.nearness is None


@pytest.mark.parametrize("share, stop, steady", [(1, 0, True), (0, 0, False), (1, 2, False)])
def test_only_the_last_policy_is_steady_and_only_if_the_steps_have_shrunk(share, stop, steady, often, monkeypatch):
    offers, offer = [], Judge.offer
    monkeypatch.setattr(Judge, "offer", lambda *given, **named: offers.append(named) or offer(*given, **named))
    linear_imitator(kl_decay_share=share).learn(1000, lambda row: row["Iteration"] != stop, progress=False)
    assert [each["steady"] for each in offers] == [False] * ((stop or 5) - 1) + [steady]


def test_an_instance_is_judged_only_at_the_end_so_that_its_episodes_are_not_cut(often):
    model, unjudged = (linear_imitator(Point(), n_envs=1, judge=judge) for judge in (True, False))
    for each in (model, unjudged):
        each.learn(1000, spoiling(each), progress=False)
    np.testing.assert_array_equal(model.last_policy.get_param_values(), unjudged.policy.get_param_values())
    assert model.nearness < model.history[-1]["Nearness"] / 3


@pytest.mark.parametrize("settings", [dict(keep_nearest=False), dict(extrinsic_weight=1), dict(preset="paper")])
def test_the_last_policy_is_kept_on_request_in_the_papers_preset_and_with_the_environments_reward(settings, often):
    model = linear_imitator(**settings)
    model.learn(1000, spoiling(model), progress=False)
    assert model.nearness < model.history[-1]["Nearness"] and model.policy is model.last_policy


@pytest.mark.parametrize("workers, share", [(0, 0.1), (2, 0.05)])
def test_judging_takes_under_a_tenth_of_a_long_runs_steps_for_each_sampler(workers, share, monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 0)
    with linear_imitator(workers=workers) as model:
        for _ in range(200):  # each new policy is judged as soon as the share allows
            model.algo.total_timesteps += 500
            model.algo.policy.params["policy/out/bias"] += 1e-4
            model._keeper.consider(last=False)
    assert 2000 < model._keeper.judge.steps < share * model.algo.total_timesteps


def test_cloning_is_judged_but_never_moves_an_instance_and_needs_no_working_environment():
    class OnlySpaces(Point):
        def step(self, action):
            raise NotImplementedError("spaces only")

    def clone(env):
        return BC(env, point_experts(), hidden_sizes=()).learn(1, progress=False)

    assert clone(Point).history[-1]["Nearness"] > 0 and clone(OnlySpaces()).nearness is None
    with pytest.warns(UserWarning, match="not judged.*spaces only"):
        assert clone(OnlySpaces).nearness is None


def test_keeping_the_nearest_cannot_be_switched_off_where_nothing_is_judged():
    with pytest.raises(UsageError, match="keep_nearest needs judge=True"):
        small_imitator(judge=False, keep_nearest=False)
