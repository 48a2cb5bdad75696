import io
import json
import sys

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest

from irl_lib import UsageError, load, load_reward
from irl_lib.algos import FixedReward, Preferences
from irl_lib.algos.rewards.answers import Clip
from irl_lib.cli.main import main
from irl_lib.discriminators import PreferenceReward
from tests.toys import SMALL, Point, python, same_future

REWARD = dict(hidden_sizes=(16,), updates=80, learning_rate=0.02, members=2)
TINY = dict(SMALL, policy=dict(hidden_sizes=(8,)), value_function="LinearVF", discriminator=REWARD, clip_length=4)
FLAGS = ["--workers", 0, "--steps", 200, "--questions", 4, "--set", "timesteps_per_batch=200", "n_envs=2"]
FLAGS += ["value_function=LinearVF", "clip_length=3", "updates=2", "members=2", "questions_per_round=2"]


class Drawn(Point):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((8, 20, 3), np.clip(128 + 60 * self.x[0], 0, 255), np.uint8)


gymnasium.register("PreferredPoint-v0", Point, max_episode_steps=20)
gymnasium.register("DrawnPoint-v0", Drawn, max_episode_steps=20)


def cli(*words):
    return main([str(word) for word in words])


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("irl_lib.algos.core.model.plot", lambda _: None)


def further_right(first, second):
    assert not any("reward" in name for name in first)
    return first["observations"][:, 0].mean() > second["observations"][:, 0].mean()


def test_the_true_rewards_answers_teach_the_task_and_the_reward_trains_another(tmp_path):
    with Preferences(Point, ask="true-reward", questions=100, questions_per_round=25, **TINY) as model:
        before = model.evaluate()["mean_return"]
        model.learn(6000, progress=False).save(tmp_path)
        assert model.evaluate()["mean_return"] > before / 3 and model.held_out_accuracy > 0.7
        assert [len(model.answers.answered(held_out)) for held_out in (True, False)] == [10, 90]
        assert model.algo.total_timesteps > 200 * len(model.history)  # the clips count too
        with load(tmp_path, Point) as loaded:
            same_future(model, loaded)
    reward = load_reward(tmp_path)
    assert reward([0, 0], [0, 0]) > reward([1, -1], [0, 0]) and reward.uncertainty([5, 5], [0, 0]) > 0
    assert isinstance(FixedReward(Point, tmp_path, workers=0).reward.discriminator, PreferenceReward)


def test_a_function_decides_what_is_good_and_held_out_answers_never_move_the_reward():
    def trained(lie):
        calls = []

        def ask(first, second):
            calls.append(1)
            return further_right(first, second) != (lie and len(calls) % 4 == 0)

        with Preferences(Point, ask=ask, questions=32, questions_per_round=16, held_out_share=0.25, **TINY) as model:
            model.step()
            return model.reward([[0.8, 0], [-0.8, 0]], np.zeros((2, 2))), model.held_out_accuracy

    (honest, accuracy), (lied_to, opposite) = trained(False), trained(True)
    assert honest[0] > honest[1] + 1 and (honest == lied_to).all()
    assert accuracy > 0.8 and opposite == pytest.approx(1 - accuracy)


def test_it_asks_about_the_pairs_on_which_the_networks_disagree():
    spreads = []

    def ask(*clips):
        rows = [[clip[name] for name in ("observations", "actions")] for clip in clips]
        outputs = [model.discriminator._all_outputs(model.discriminator.features(*each))[:, 0].sum(0) for each in rows]
        spreads.append(np.std(1 / (1 + np.exp(outputs[1] - outputs[0]))))
        return further_right(*clips)

    with Preferences(Point, ask=ask, questions=24, questions_per_round=12, held_out_share=0.5, **TINY) as model:
        model.step()
    chosen, random = np.reshape(spreads[12:], (-1, 2)).mean(axis=0)
    assert chosen > 3 * random


def test_steps_after_an_ending_count_for_a_clip_that_the_ending_cuts_short():
    episode = {name: np.arange(5.0)[:, None] for name in ("observations", "actions", "next_observations")}
    counts = Clip({**episode, "terminated": True}, 3, 5).padded()["counts"]
    assert counts.T.tolist() == [[1, 1, 0, 0, 0], [0, 3, 0, 0, 0]]
    with Preferences(
        "CartPole-v1", ask="true-reward", questions=40, questions_per_round=20, **{**TINY, "clip_length": 10}
    ) as model:
        model.step()
    falling = ([0, 0, 0.2, 2], 0)
    assert model.reward.ending(*falling) < 99 * model.reward([0, 0, 0, 0], 0)


def test_after_a_kill_every_answer_is_there_and_none_is_asked_again(tmp_path, monkeypatch, capsys):
    (tmp_path / "oracle.py").write_text(
        "import os\n"
        "def ask(first, second):\n"
        "    lines = open('asked').readlines() if os.path.exists('asked') else []\n"
        "    if len(lines) == 3 and not os.path.exists('killed'):\n"
        "        open('killed', 'w'); os._exit(9)\n"
        "    with open('asked', 'a') as file:\n"
        "        print(sorted([first['observations'].tolist(), second['observations'].tolist()]), file=file)\n"
        "    return [1, None, 0.5, 0][len(lines)]\n"
    )
    start = ("prefer", "Pendulum-v1", "--ask", "oracle:ask", "--out", "run", *FLAGS)
    assert python("-m", "irl_lib", *start, cwd=tmp_path).returncode == 9
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert cli("resume", "run") == 2 and "--import oracle" in capsys.readouterr().err
    assert cli("resume", "run", "--import", "oracle") == 0
    asked = (tmp_path / "asked").read_text().splitlines()
    assert len(set(asked)) == len(asked) == 4
    with load(tmp_path / "run") as model:
        assert [question["label"] for question in model.answers.questions] == [1, -1, 0.5, 0]


def test_a_person_sees_a_film_and_may_say_equal_skip_or_quit_and_go_on(tmp_path, monkeypatch, capsys):
    command = ("prefer", "DrawnPoint-v0", "--out", tmp_path, *FLAGS)
    monkeypatch.setattr(sys, "stdin", io.StringIO("what?\n1\nE\nq\n"))
    assert cli(*command) == 130 and "Your 2 answers are kept" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdin", io.StringIO("skip\n2\n"))
    assert cli(*command) == 0 and "Question 3 of 4" in capsys.readouterr().err
    with load(tmp_path) as model:
        assert [question["label"] for question in model.answers.questions] == [1, 0.5, -1, 0]
        shown = model.answers.questions[-1]["observations"][:, 0, 0]
    frame = imageio.imread(tmp_path / "answers" / "question.gif", index=0)
    np.testing.assert_allclose(frame[0, [0, -1], 0], np.clip(128 + 60 * shown, 0, 255), atol=1)
    assert json.loads((tmp_path / "config.json").read_text())["method"] == "prefer"


def test_a_person_sees_curves_where_nothing_renders(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert cli("prefer", "PreferredPoint-v0", "--out", tmp_path, *FLAGS) == 130
    assert {path.name for path in (tmp_path / "answers").iterdir()} == {"question.png", "question.html"}


@pytest.mark.parametrize(
    "learner",
    [
        dict(algo="a3c", n_actors=1, timesteps_per_batch=100),
        dict(algo="ddpg", epoch_length=140, min_pool_size=130, qf_hidden_sizes=4, eval_samples=0, xla=False),
    ],
    ids=["a3c", "ddpg"],
)
def test_any_learner_is_paid_by_it(learner):
    with Preferences(Point, ask="true-reward", questions=4, discriminator=REWARD, workers=0, **learner) as model:
        path = model.step()[1][0]
    np.testing.assert_allclose(path["raw_rewards"], model.reward(path["observations"], path["actions"]), atol=1e-4)


@pytest.mark.parametrize(
    ("ask", "advice"),
    [("you", "me, true-reward"), ("me", "call log_to"), (lambda *_: "left", "must return 1"), ("absent:f", "--import")],
)
def test_nobody_to_ask_is_an_error(ask, advice):
    with pytest.raises(UsageError, match=advice):
        Preferences(Point, ask=ask, **TINY).step()
