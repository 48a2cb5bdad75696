import json
import types

import numpy as np
import pytest

import irl_lib
from irl_lib import UsageError, load, load_policy, load_reward
from irl_lib.algos import BCO, HeadStartOptionGAN, OptionGAN
from irl_lib.algos.imitation import (
    fitting,
    forward_model,
    head_start,
    imitate,
    inverse_model,
    inverse_rounds,
    keeper,
    outlook,
    rounds,
    tracking,
)
from irl_lib.algos.imitation.headway import Headway
from irl_lib.algos.imitation.judge import Judge
from irl_lib.cli.main import main
from irl_lib.demos import bundled_demonstrations, record_rollouts
from irl_lib.optim.adam import MinibatchAdam
from tests.toys import SMALL, Point

SETTINGS = dict(
    SMALL,
    max_pathlength=20,
    policy=dict(hidden_sizes=(16,)),
    value_function="LinearVF",
    discriminator=dict(hidden_sizes=(4,), gradient_penalty_weight=0, batch_size=50),
)


class Counted(Point):
    """Counts the steps and the settings of the state in all its copies."""

    steps = resets = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)

    def set_observation(self, observation):
        Counted.resets += 1
        self.x = observation.copy()


class Scrambled(Counted):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return (observation, float(np.sin(1e4 * observation.sum())), *rest)


EXPERTS = record_rollouts(Point, lambda x: -x, 40)
STATES = [{"observations": path["observations"]} for path in EXPERTS]
EXPERT_RETURN = np.mean([path["rewards"].sum() for path in EXPERTS])


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """The same stages, each of them far shorter."""
    for module, values in {
        head_start: dict(_FEWEST_UPDATES=400, _ROUND_STEPS=400, _MOST_CLONES=3, _MOST_ROUNDS=3),
        inverse_model: dict(_UPDATES=240, _HIDDEN_SIZES=(32,), _LEARNING_RATE=0.01),
        inverse_rounds: dict(_UPDATES=400),
        imitate: dict(_LEAST_PATIENCE=1000, _MOST_PATIENCE=1000),
        forward_model: dict(_UPDATES=80, _HIDDEN_SIZES=(16,), _STEPS_AHEAD=1),
        tracking: dict(_UPDATES=8, _BLOCKS=2, _BLOCK_STEPS=1),
        outlook: dict(_UPDATES=8),
        fitting: dict(MinibatchAdam=lambda loss, xla=False: MinibatchAdam(loss)),
        keeper: dict(_LEAST_GAP=600),
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    Counted.steps = Counted.resets = 0


def run(env=Counted, demos=STATES, steps=None, **settings):
    return irl_lib.imitate(env, demos, steps, **{**SETTINGS, "progress": False, **settings})


def said(model):
    titles = [line.split(" | ")[1].split(":")[0] for line in model.logger.messages if ": " in line]
    return titles[titles.index("Start") :]


def is_expert(model):
    return model.evaluate(40)["mean_return"] > 1.15 * EXPERT_RETURN


@pytest.mark.parametrize(
    ("demos", "settings", "stages"),
    [
        (EXPERTS, {}, ["Actions", "Cloning"]),
        (EXPERTS, {"ignore_actions": True}, ["Simulator", "Cloning"]),
        (STATES, {"resets": False}, ["Inverse model"]),
    ],
)
def test_it_gets_actions_by_the_cheapest_way_stops_when_near_and_counts_every_step(demos, settings, stages):
    model = run(demos=demos, **settings)
    assert said(model) == ["Start", *stages, "Game", "Done", "Simulator steps"]
    assert model.algo.total_timesteps == Counted.steps == sum(row["Timesteps"] for row in model.history)
    assert bool(Counted.resets) == ("Simulator" in stages)
    assert is_expert(model) and isinstance(model, OptionGAN) and "DiscriminatorLoss" in model.history[-1]


@pytest.mark.parametrize("ending", ["Done", "Stopped"])
def test_no_batch_is_sampled_ahead_and_left_uncounted_when_the_samplers_are_processes(ending, tmp_path, request):
    if ending == "Stopped":
        request.getfixturevalue("never_content")

    class Logged(Point):
        def step(self, action):
            with open(tmp_path / "steps", "ab") as file:
                file.write(b".")
            return super().step(action)

    model = run(Logged, EXPERTS, workers=2)
    assert said(model)[-2] == ending and model.algo.total_timesteps == (tmp_path / "steps").stat().st_size


def test_the_game_has_a_wary_judge_and_gives_up_in_the_iteration_of_its_last_judgement(never_content, monkeypatch):
    offer, offers = Judge.offer, []
    model = HeadStartOptionGAN(Counted, EXPERTS, **SETTINGS)

    def watched(judge, policy, **options):
        offers.append((model.algo.iteration, judge._wary))
        return offer(judge, policy, **options)

    monkeypatch.setattr(Judge, "offer", watched)
    model.learn(progress=False)
    assert offers[:2] == [(0, False), (1, False)] and offers[-1] == (model.algo.iteration, True)


@pytest.mark.parametrize(
    "results",
    [[(9, 9)], [(9, 8.95)], [(9, 5), (5, 3), (3, 3)], [(9, 5), (9, 6)]],
    ids=["kept wins", "narrow lead", "two gains", "behind an earlier rematch"],
)
def test_the_game_goes_on_for_as_long_as_the_last_policy_gains_in_a_rematch(results, never_content, monkeypatch):
    waiting, steps = list(results), []
    model = HeadStartOptionGAN(Counted, EXPERTS, **SETTINGS)

    def rematch(judge, policy):
        steps.append(model.algo.total_timesteps)
        kept, winner = waiting.pop(0)
        judge._kept_scores = [winner] * 3
        monkeypatch.setattr(Judge, "_may_win", lambda *_: False)
        return kept

    monkeypatch.setattr(Judge, "rematch", rematch)
    monkeypatch.setattr(Headway, "gains_with", lambda *_: False)
    model.learn(progress=False)
    assert not waiting and said(model)[-2] == "Stopped" and (np.diff(steps) >= 1000).all()


@pytest.mark.parametrize("shortfall", [1.2, 3])
def test_headway_in_the_batches_keeps_the_game_going_only_far_from_the_goal(shortfall, never_content, monkeypatch):
    model = HeadStartOptionGAN(Counted, EXPERTS, **SETTINGS)
    monkeypatch.setattr(Judge, "shortfall", shortfall)
    monkeypatch.setattr(HeadStartOptionGAN, "_gains_on", lambda *_: False)
    monkeypatch.setattr(Headway, "gains_with", lambda *_: model._played <= 20)
    model.learn(progress=False)
    assert said(model)[-2] == "Stopped" and (model._played > 20) == (shortfall == 3)


def test_a_clone_that_seems_near_gets_the_most_noise_if_its_batches_are_unlike_the_expert(monkeypatch):
    noises = []
    for unlikeness in (0.0, 1.0):
        monkeypatch.setattr(Headway, "unlikeness", unlikeness)
        model = HeadStartOptionGAN(Counted, EXPERTS, **SETTINGS)
        monkeypatch.setattr(model, "_share_left", lambda: 0.0)
        model.learn(30_000, callback=lambda _, model=model: model._held != 0, progress=False)
        noises.append(np.exp(model.last_policy.dist_info(EXPERTS[0]["observations"])["action_dist_logstd"][0]))
    assert noises[1] / noises[0] == pytest.approx(4, rel=1e-3)


def test_wrong_actions_in_the_file_are_given_up_for_recovered_ones():
    model = run(demos=[{**path, "actions": -path["actions"]} for path in EXPERTS])
    assert said(model)[:6] == ["Start", "Actions", "Cloning", "Simulator", "Cloning", "Game"] and is_expert(model)


@pytest.fixture
def never_content(monkeypatch):
    """Clones are then good, but not good enough."""
    monkeypatch.setattr(Judge, "_goal", lambda *_: 1e-6)
    monkeypatch.setattr(head_start, "_GOOD_SHARE", 0.9)


@pytest.fixture
def no_rehearsal(monkeypatch):
    """As with discrete actions or pixels."""
    monkeypatch.setattr(head_start, "can_rehearse", lambda *_: False)


def after_head_start(demos, **settings):
    model = HeadStartOptionGAN(Counted, demos, **SETTINGS, **settings)
    return model.learn(callback=lambda _: model._head_start.stage != "done", progress=False)


@pytest.mark.parametrize(
    ("demos", "stages"),
    [(EXPERTS, ["Actions", "Cloning"]), (STATES, ["Simulator", "Cloning", "Inverse model", "Cloning"])],
)
def test_without_rehearsal_a_good_clone_short_of_the_goal_ends_the_head_start_only_if_its_actions_are_the_files(
    demos, stages, never_content, no_rehearsal
):
    assert said(after_head_start(demos)) == ["Start", *stages, "Simulator steps"]


@pytest.mark.parametrize(
    ("demos", "resets", "stages"),
    [(EXPERTS, True, ["Actions"]), (STATES, True, ["Simulator"]), (STATES, False, ["Inverse model"])],
)
def test_a_clone_short_of_the_goal_is_rehearsed_with_every_step_counted(demos, resets, stages, never_content):
    model = after_head_start(demos, resets=resets)
    assert said(model) == ["Start", *stages, "Cloning", "Rehearsal", "Simulator steps"] and is_expert(model)
    assert model.algo.total_timesteps == Counted.steps - 40 * 20 and model.history[-1]["RehearsalLoss"] > 0
    assert bool(Counted.resets) == ("Simulator" in stages)
    assert model._head_start._rehearsal is None and not model._head_start._inverse.model.steps


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3", "acktr"])
def test_the_other_learners_policies_can_be_rehearsed(algo, never_content):
    model = HeadStartOptionGAN(Counted, EXPERTS, algo=algo, workers=0, max_pathlength=20)
    model.learn(callback=lambda _: model._head_start.stage != "done", progress=False)
    assert "Rehearsal" in said(model) and model.history[-1]["Nearness"] < model._judge.first / 2


def test_a_rehearsal_that_finds_no_good_policy_keeps_none_and_leaves_the_field_to_the_inverse_model(
    never_content, monkeypatch
):
    nearer = after_head_start(EXPERTS).policy.get_state()
    monkeypatch.setattr(head_start, "_GOOD_SHARE", 1e-6)
    monkeypatch.setattr(head_start, "_MOST_UPDATES", 8)
    monkeypatch.setattr(tracking.Tracker, "train", lambda _, policy, *__: policy.set_state(nearer) or 1.0)
    model = after_head_start(STATES)
    assert said(model)[1:-1] == ["Simulator", "Cloning", "Rehearsal", "Inverse model", "Cloning"]
    rows = [row for row in model.history if row.get("RehearsalLoss")]
    assert min(row["Nearness"] for row in rows) < rows[-1]["BestNearness"] == rows[0]["BestNearness"]


@pytest.mark.parametrize(("goals", "wrong", "rounds"), [(1.2, False, 1), (1.2, True, 3), (1.3, False, 3)])
def test_the_inverse_model_stops_just_short_of_the_goal_unless_an_episode_ends_wrongly(
    goals, wrong, rounds, monkeypatch
):
    monkeypatch.setattr(Judge, "goal", property(lambda judge: (judge.nearness or 1) / goals))
    monkeypatch.setattr(Judge, "_has_wrong_ending", lambda *_: wrong)
    monkeypatch.setattr(Judge, "_goal", lambda *_: np.inf)  # so that every clone is judged in full
    model = HeadStartOptionGAN(Counted, STATES, **SETTINGS, resets=False)
    model._head_start.stage = "inverse_model"
    while model._head_start.stage == "inverse_model":
        model.step()
    assert model._head_start._inverse.rounds == rounds


@pytest.mark.parametrize(("wrong", "rehearses", "played"), [(False, False, 4), (True, False, 13), (True, True, 4)])
def test_the_inverse_model_is_more_patient_while_a_good_clone_ends_episodes_wrongly_and_only_the_game_follows(
    wrong, rehearses, played, never_content, monkeypatch
):
    monkeypatch.setattr(head_start, "can_rehearse", lambda *_: rehearses)
    monkeypatch.setattr(head_start, "_MOST_ROUNDS", 30)
    monkeypatch.setattr(rounds, "_LEAST_GAIN", 1)  # only the first round gains
    monkeypatch.setattr(Judge, "_has_wrong_ending", lambda *_: wrong)
    assert after_head_start(STATES, resets=False)._head_start._inverse.rounds == played


def test_the_inverse_model_goes_on_if_its_leader_was_a_good_clone_only_at_first_look(
    never_content, no_rehearsal, monkeypatch
):
    settled = []
    monkeypatch.setattr(head_start, "_MOST_ROUNDS", 30)
    monkeypatch.setattr(rounds, "_LEAST_GAIN", 1)
    seems_good = property(lambda start: start.stage == "inverse_model" and not settled)
    monkeypatch.setattr(head_start.HeadStart, "_has_good_clone", seems_good)
    settle = Judge.settle
    monkeypatch.setattr(Judge, "settle", lambda *given: settled.append(settle(*given)))
    assert after_head_start(STATES, resets=False)._head_start._inverse.rounds == 7 and settled


@pytest.mark.parametrize(("scores", "clones"), [([1, 1, 1, 9, 1], 5), ([1, 2, 1, 1, 1, 1, 1], 7)])
def test_the_fourth_clone_is_the_linear_one_and_counts_neither_towards_the_most_nor_as_unlike_the_others(
    scores, clones, never_content, no_rehearsal, monkeypatch
):
    offer, blur, offered, linear = Judge.offer, head_start.blurred_linearly, [], []

    def scripted(judge, policy, **options):
        offered.append(offer(judge, policy, **options))
        return [10, *scores][len(offered) - 1]

    monkeypatch.setattr(Judge, "offer", scripted)
    monkeypatch.setattr(head_start, "_MOST_CLONES", 6)
    monkeypatch.setattr(head_start, "blurred_linearly", lambda *given: linear.append(len(offered)) or blur(*given))
    assert len(after_head_start(EXPERTS)._head_start._scores) == clones and linear == [4]


def unreachable(rewards=None):
    """States that no policy can follow, so that every stage runs and the game has to give up."""
    rng = np.random.default_rng(0)
    paths = [{"observations": rng.choice([-3.0, 3.0], (20, 2))} for _ in range(20)]
    return paths if rewards is None else [{**path, "rewards": rewards.normal(size=20)} for path in paths]


def test_scrambled_rewards_change_neither_the_kept_policy_nor_where_the_run_stops():
    first, second = (
        run(env, unreachable(np.random.default_rng(seed))) for seed, env in enumerate((Counted, Scrambled))
    )
    assert said(first)[-3:] == ["Game", "Stopped", "Simulator steps"] and "resume" in first.logger.messages[-2]
    assert {"Simulator", "Inverse model", "Rehearsal"} <= set(said(first))
    assert first.history[-1]["RecentTrueReturn"] != second.history[-1]["RecentTrueReturn"]
    assert first.algo.total_timesteps == second.algo.total_timesteps == Counted.steps / 2
    for name in ("policy", "last_policy"):
        np.testing.assert_equal(getattr(first, name).get_state(), getattr(second, name).get_state())


@pytest.mark.parametrize(
    ("demos", "stages"),
    [(STATES, {"clones"}), (STATES, {"rehearsal"}), (unreachable(), {"inverse_model", "linear_clone"})],
)
def test_a_run_that_is_saved_and_loaded_after_every_piece_of_the_head_start_ends_it_alike(
    demos, stages, tmp_path, request
):
    if "rehearsal" in stages:
        request.getfixturevalue("never_content")
    whole, model, seen = after_head_start(demos), HeadStartOptionGAN(Counted, demos, **SETTINGS), []
    while model._head_start.stage != "done":
        model.step()
        model.save(tmp_path / str(len(seen)))
        model = load(tmp_path / str(len(seen)), Counted)
        seen.append(model._head_start.stage)
    assert {"simulator", *stages} <= set(seen)
    np.testing.assert_equal(model.policy.get_state(), whole.policy.get_state())
    assert model.history[-1].get("RehearsalLoss") == whole.history[-1].get("RehearsalLoss")
    assert model.learn(progress=False).is_finished()


def test_the_log_the_picture_and_the_progress_line_show_the_kept_policys_return(capsys):
    model = run(demos=EXPERTS, steps=4000, progress=True)
    warm_up = next(row for row in model.history if row.get("RecentTrueReturn"))
    assert warm_up["RecentTrueReturn"] < 5 * EXPERT_RETURN < warm_up["NearestTrueReturn"]
    last = model.history[-1]["NearestTrueReturn"]
    assert last == pytest.approx(model.evaluate(200)["mean_return"], rel=0.25)
    lines = {line.get_label(): line for line in irl_lib.plot(model, figure=True).axes[0].lines}
    assert lines["the kept policy"].get_ydata()[-1] == last
    assert f"| kept {last:.0f}" in capsys.readouterr().err


def test_the_game_waits_longer_for_a_gain_the_further_it_is_from_the_goal(monkeypatch):
    monkeypatch.setattr(imitate, "_MOST_PATIENCE", 10_000)
    model, waits = HeadStartOptionGAN(Counted, STATES, **SETTINGS), []
    for shortfall in (0.5, 1.5, 3):
        model._judge = types.SimpleNamespace(shortfall=shortfall, nearness=0.1, first=4, ends_wrongly=False)
        waits.append(model._patience())
    assert waits == [1000, 2250, 4000]


def test_with_a_number_of_steps_the_game_goes_on_and_never_loses_the_clone():
    model = run(demos=EXPERTS, steps=4000, max_kl=5.0)
    assert model.algo.total_timesteps >= 4000 and "Done" not in said(model) and is_expert(model)
    assert (model.last_policy.get_param_values() != model.policy.get_param_values()).any()


@pytest.mark.parametrize("steps", [4000, 5500, 9000])
@pytest.mark.parametrize("resets", [True, False])
def test_judging_takes_no_run_past_its_steps(steps, resets):
    demos = irl_lib.load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))[:3]
    model = run("Pendulum-v1", demos, steps, max_pathlength=200, ignore_actions=not resets, resets=resets)
    assert 0 <= model.algo.total_timesteps - steps < SMALL["timesteps_per_batch"] + 1
    assert model.nearness is not None and "DiscriminatorLoss" in model.history[-1]


def test_the_games_policy_is_judged_while_there_is_still_room(no_rehearsal, monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 10**6)
    monkeypatch.setattr(Judge, "content", False)
    monkeypatch.setattr(head_start, "_GOOD_SHARE", 0.9)
    model = run(demos=EXPERTS, steps=6000)
    assert said(model)[:4] == ["Start", "Actions", "Cloning", "Game"]
    played = [row for row in model.history if row.get("DiscriminatorLoss") is not None]
    (judged,) = [row["TotalTimesteps"] for row in played if row.get("Nearness") is not None]
    assert 5000 < judged <= 6000


def test_an_instance_gets_the_head_start_too():
    assert is_expert(run(Counted(), n_envs=1))


def test_bco_clones_from_states_without_setting_the_simulator_and_stops_by_itself(tmp_path):
    model = BCO(Counted, STATES, workers=0, hidden_sizes=(16,), steps_per_round=400, rounds_without_gain=1)
    model.learn(progress=False)
    assert model.algo.total_timesteps == Counted.steps and not Counted.resets and is_expert(model)
    model.save(tmp_path)
    assert load(tmp_path, Counted).is_finished()
    with pytest.raises(UsageError, match="needs judge=True"):
        BCO(Counted, STATES, judge=False)


def test_the_command_learns_from_states_and_resume_eval_and_config_know_the_run(tmp_path, capsys):
    out, small = tmp_path / "run", ["timesteps_per_batch=200", "max_pathlength=50", "value_function=LinearVF"]
    flags = ["--ignore-actions", "--workers", "0", "--set", *small]
    assert main(["imitate", "CartPole-v1", "--out", str(out), *flags]) == 0
    lines = capsys.readouterr().err
    assert "Simulator: with the actions recovered" in lines and "Simulator steps:" in lines
    config = json.loads((out / "config.json").read_text())
    assert (config["method"], config["head_start"], config["steps"]) == ("optiongan", True, None)
    assert load_policy(out).gate and load_reward(out)(np.zeros(4), 0, np.zeros(4)) > 0

    done = load(out).algo.total_timesteps
    assert main(["resume", str(out)]) == 0 and "already has" in capsys.readouterr().out
    assert main(["resume", str(out), "--steps", str(done + 400)]) == 0
    assert load(out).algo.total_timesteps >= done + 400
    assert main(["eval", str(out), "--last", "--episodes", "1"]) == 0
    assert main(["imitate", "--config", str(out / "config.json"), "--method", "optiongan"]) == 2
