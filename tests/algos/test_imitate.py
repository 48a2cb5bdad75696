import json

import numpy as np
import pytest

import irl_lib
from irl_lib import UsageError, load, load_policy, load_reward
from irl_lib.algos import BCO, HeadStartOptionGAN, OptionGAN
from irl_lib.algos.selection import keeper
from irl_lib.cli.main import main
from irl_lib.demos import bundled_demonstrations, record_rollouts
from irl_lib.state import snapshot
from tests.toys import SMALL, Point

ROUNDS = dict(rounds_without_gain=1, model_hidden_sizes=(32,), model_updates=160)
SETTINGS = dict(
    SMALL,
    **ROUNDS,
    exploration_steps=300,
    candidate_updates=496,
    clone_recipes=["plain"],
    model_horizon=4,
    game_patience=800,
    check_steps=640,
    max_pathlength=20,
    policy=dict(hidden_sizes=(16,)),
    value_function="LinearVF",
    discriminator=dict(hidden_sizes=(4,), gradient_penalty_weight=0, batch_size=50),
)
#: Too few updates to learn anything, so that every stage runs.
FEEBLE = dict(candidate_updates=16, model_updates=8)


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
        observation, _, terminated, truncated, _ = super().step(action)
        noise = float(np.sin(1e4 * observation.sum()))
        return observation, noise, terminated, truncated, {"is_success": noise > 0}


EXPERTS = record_rollouts(Point, lambda x: -x, 40)
STATES = [{"observations": path["observations"]} for path in EXPERTS]
EXPERT_RETURN = np.mean([path["rewards"].sum() for path in EXPERTS])


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(keeper, "_LEAST_GAP", 400)
    monkeypatch.setattr(keeper, "_SHARE", 1)
    Counted.steps = Counted.resets = 0


def run(env=Counted, demos=STATES, steps=None, **settings):
    return irl_lib.imitate(env, demos, steps, **{**SETTINGS, "progress": False, **settings})


def stages(model):
    return list(dict.fromkeys(row.get("Stage") or "game" for row in model.history if row["Timesteps"]))


def last_line(model):
    return model.logger.messages[-1].partition(" | ")[2]


def is_expert(model):
    return model.evaluate(40)["mean_return"] > 1.2 * EXPERT_RETURN


@pytest.mark.parametrize(
    ("demos", "settings", "stage"),
    [
        (EXPERTS, {}, "actions"),
        (EXPERTS, {"ignore_actions": True}, "simulator"),
        (STATES, {"resets": False, "rounds_without_gain": 3}, "inverse_model"),
    ],
)
def test_it_gets_actions_by_the_cheapest_way_plays_no_game_once_it_matches_and_counts_every_step(
    demos, settings, stage
):
    model = run(demos=demos, **settings)
    assert stages(model) == [stage] and last_line(model).startswith("Done: matched.")
    assert model.result["steps"] == Counted.steps == sum(row["Timesteps"] for row in model.history)
    assert settings.get("resets", True) or not Counted.resets
    assert is_expert(model) and isinstance(model, OptionGAN) and "DiscriminatorLoss" in model.history[-1]
    assert model.result["mean_return"] == pytest.approx(model.evaluate(200)["mean_return"], rel=0.3)


def test_wrong_actions_in_the_file_are_given_up_for_recovered_ones():
    rng = np.random.default_rng(0)
    model = run(demos=[{**path, "actions": rng.uniform(-1, 1, (20, 2))} for path in EXPERTS], compare_demos=False)
    assert stages(model) == ["actions", "simulator"] and is_expert(model)


def test_a_run_that_starts_from_a_good_policy_is_done_at_once():
    first = run(demos=EXPERTS)
    settings = {name: value for name, value in SETTINGS.items() if name != "policy"}
    model = irl_lib.imitate(Counted, EXPERTS, init=first, progress=False, **{**settings, **FEEBLE})
    assert last_line(model).startswith("Done: matched.") and is_expert(model)


def test_scrambled_rewards_and_successes_change_neither_the_kept_policy_nor_where_the_run_stops():
    def demos(seed):
        return [{**path, "rewards": np.random.default_rng(seed).normal(size=20)} for path in STATES]

    first, second = (
        run(env, demos(seed), resets=False, compare_demos=False, env_kwargs={"drift": 0.3}, **FEEBLE)
        for seed, env in enumerate((Counted, Scrambled))
    )
    assert stages(first) == ["inverse_model", "learned_model", "game"]
    assert last_line(first).startswith("Stopped: short. It fails end_condition")
    assert first.result["mean_return"] != second.result["mean_return"] and first.result["success_rate"] is None
    assert first.result["checks"] == second.result["checks"] and second.result["success_rate"] is not None
    assert first.algo.total_timesteps == second.algo.total_timesteps == Counted.steps / 2
    for name in ("policy", "last_policy"):
        np.testing.assert_equal(getattr(first, name).get_state(), getattr(second, name).get_state())


def test_the_end_conditions_reward_alone_can_win_the_game():
    settings = dict(stages=[], game_patience=4000, timesteps_per_batch=400, max_kl=0.05)
    model = run(**settings, discriminator=dict(SETTINGS["discriminator"], learning_rate=1e-9))
    (check,) = [check for check in model.result["checks"] if check["name"] == "end_condition"]
    assert stages(model) == ["game"] and check["policy"] > 0.8 and check["untrained"] < 0.1


def test_no_batch_is_sampled_ahead_and_left_uncounted_when_the_samplers_are_processes(tmp_path):
    class Logged(Point):
        def step(self, action):
            with open(tmp_path / "steps", "ab") as file:
                file.write(b".")
            return super().step(action)

    model = run(Logged, EXPERTS, workers=2, stages=["actions"], max_kl=1e-7, **FEEBLE)
    assert stages(model) == ["actions", "game"] and model.algo.total_timesteps == (tmp_path / "steps").stat().st_size


@pytest.mark.parametrize("stage", ["simulator", "inverse_model", "learned_model"])
def test_a_run_that_is_saved_and_loaded_in_mid_stage_repeats_the_unbroken_one(stage, tmp_path):
    settings = {**SETTINGS, **FEEBLE, "stages": stage, "clone_recipes": ["sparse", "plain"], "check_tolerance": 0.01}
    with HeadStartOptionGAN(Counted, STATES, **settings) as whole:
        whole.step()
        whole.save(tmp_path)
        whole.step()
    with load(tmp_path, Counted) as resumed:
        resumed.step()
    assert stages(resumed) == [stage]
    np.testing.assert_equal(snapshot(resumed), snapshot(whole))


def test_clones_that_an_interrupt_cut_short_are_made_after_loading(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    settings = {**SETTINGS, **FEEBLE, "stages": "actions", "clone_recipes": ["sparse", "plain"]}
    with HeadStartOptionGAN(Counted, EXPERTS, **settings) as model, monkeypatch.context() as patch:
        model.step()
        patch.setattr("irl_lib.algos.pretraining.candidates.Candidates.clone", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.step()
        model.save(tmp_path)
    with load(tmp_path, Counted) as resumed:
        resumed.step()
    assert resumed.history[-1]["Nearness"] and not resumed.pretraining.waiting


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3", "acktr", "a3c"])
def test_the_other_learners_policies_can_be_cloned(algo):
    settings = {
        **ROUNDS,
        **FEEBLE,
        "model_horizon": 4,
        "stages": "actions",
        "check_steps": 320,
        "clone_recipes": "sparse",
    }
    model = HeadStartOptionGAN(Counted, EXPERTS, algo=algo, workers=0, max_pathlength=20, **settings)
    model.learn(callback=lambda _: bool(model.pretraining.waiting), progress=False)
    assert "actions" in stages(model) and model.nearness < 1.5


@pytest.mark.parametrize("stage", ["actions", "simulator", "inverse_model"])
def test_a_nan_observation_in_pretraining_gets_the_error_that_training_gives(stage):
    class Broken(Counted):
        def step(self, action):
            observation, *rest = super().step(action)
            return (observation * np.nan if self.t == 3 else observation, *rest)

    with pytest.raises(UsageError, match="gave a NaN or infinite observation at step 3 of an episode"):
        run(Broken, EXPERTS, stages=[stage], compare_demos=False, **FEEBLE)


def test_with_a_number_of_steps_the_game_goes_on_and_never_loses_the_clone():
    model = run(demos=EXPERTS, steps=5000, max_kl=5.0)
    assert model.algo.total_timesteps >= 5000 and last_line(model).startswith("Verdict: matched.") and is_expert(model)
    assert (model.last_policy.get_param_values() != model.policy.get_param_values()).any()


@pytest.mark.parametrize("steps", [1500, 4000, 6500])
def test_the_checks_take_no_run_past_its_steps(steps):
    demos = irl_lib.load_expert_rollouts(bundled_demonstrations("Pendulum-v1"))[:3]
    model = run("Pendulum-v1", demos, steps, max_pathlength=200, stages=["actions", "inverse_model"], **FEEBLE)
    assert 0 <= model.algo.total_timesteps - steps < SMALL["timesteps_per_batch"] + 1
    assert model.result["verdict"] != "matched" and "DiscriminatorLoss" in model.history[-1]


def test_an_instance_is_pretrained_too():
    assert is_expert(run(Counted(), n_envs=1))


def test_bco_clones_from_states_without_setting_the_simulator_and_stops_by_itself(tmp_path):
    settings = dict(
        ROUNDS,
        steps_per_round=300,
        candidate_updates=496,
        clone_recipes="plain",
        rounds_without_gain=3,
        compare_demos=False,
    )
    model = BCO(Counted, STATES, workers=0, hidden_sizes=(16,), max_pathlength=20, **settings).learn(progress=False)
    assert model.algo.total_timesteps == Counted.steps and not Counted.resets and is_expert(model)
    model.save(tmp_path)
    assert load(tmp_path, Counted).is_finished()
    with pytest.raises(UsageError, match="needs judge=True"):
        BCO(Counted, STATES, judge=False)


def test_the_command_prints_its_verdict_and_the_other_commands_know_the_run(tmp_path, capsys):
    out = tmp_path / "run"
    small = ["timesteps_per_batch=200", "value_function=LinearVF", "recovery_steps=4000", "candidate_updates=496"]
    flags = ["--ignore-actions", "--workers", "0", "--json", "--set", "check_steps=100", "max_pathlength=200", *small]
    assert main(["imitate", "CartPole-v1", "--method", "auto", "--out", str(out), *flags]) == 0
    printed = capsys.readouterr()
    result, config = json.loads(printed.out), json.loads((out / "config.json").read_text())
    assert "Simulator: the recovered actions repeat" in printed.err and "Done: matched." in printed.err
    assert (config["method"], config["steps"], config["result"]) == ("auto", None, result) and result == load(
        out
    ).result
    assert result["mean_return"] == 200 and {"name", "policy", "demonstrations"} <= result["checks"][0].keys()
    assert load_policy(out).gate and load_reward(out)(np.zeros(4), 0, np.zeros(4)) > 0
    titles = [axes.get_title() for axes in irl_lib.plot(out, figure=True).axes]
    assert {"State distance: passed", "States, where they differ most"} <= set(titles)

    assert main(["resume", str(out)]) == 0 and "already has" in capsys.readouterr().out
    assert main(["resume", str(out), "--steps", str(result["steps"] + 400), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] >= result["steps"] + 400
    assert main(["eval", str(out), "--last", "--episodes", "1"]) == 0
    assert main(["imitate", "--config", str(out / "config.json"), "--method", "optiongan"]) == 2
