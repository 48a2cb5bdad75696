import itertools
import json
import os

import gymnasium
import imageio.v3 as imageio
import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from irl_lib import UsageError, plot
from irl_lib.algos import OptionCritic
from irl_lib.cli import video
from irl_lib.cli.main import main
from irl_lib.envs.source import EnvSource
from irl_lib.policies import GatedGaussianMLPPolicy
from irl_lib.runs import advice, plots
from irl_lib.runs.curves import Run, mean_and_error
from irl_lib.runs.experiments import group_by_settings
from tests.toys import POINT, SMALL, Point, point_experts, python, sample, small_imitator, small_trpo


def fake_run(folder, returns, steps=(10, 20, 30), notes=(), **settings):
    folder.mkdir(parents=True)
    config = {"format_version": 1, "env": "Mine-v0", "method": None, "settings": {"algo": "TRPO", **settings}}
    (folder / "config.json").write_text(json.dumps({**config, **dict(notes)}))
    rows = "".join(f"{step},{step / 10},{value}\r\n" for step, value in zip(steps, returns))
    (folder / "progress.csv").write_text(f"TotalTimesteps,ElapsedSeconds,RecentTrueReturn\r\n{rows}40,4", "utf-8-sig")
    return folder


def test_runs_are_grouped_by_their_settings_and_give_a_mean_and_standard_error(tmp_path):
    folders = [
        fake_run(tmp_path / "a", ["", 2, 4], **{"algo.seed": 0, "algo.tag": "$x^$"}),
        fake_run(tmp_path / "b", [0, 6, 10], (5, 25, 45), **{"algo.seed": 1, "algo.tag": "$x^$"}),
        fake_run(tmp_path / "c", [9, 9, 9], **{"algo.seed": 0, "algo.tag": "y"}),
    ]
    groups = group_by_settings([Run.read(folder) for folder in folders])
    assert {group.name: len(group.runs) for group in groups} == {
        "Mine-v0, TRPO, algo.tag=$x^$": 2,
        "Mine-v0, TRPO, algo.tag=y": 1,
    }
    summary = mean_and_error(groups[0].runs, "TotalTimesteps", "RecentTrueReturn")
    np.testing.assert_allclose(summary, [[20, 25, 30, 45], [3.25, 4.5, 5.5, 7], [1.25, 1.5, 1.5, 3]])
    assert main(["plot", *map(str, folders), "--out", str(tmp_path / "new" / "all.svg")]) == 0
    assert "tag=$x^$ (n = 2)" in (tmp_path / "new" / "all.svg").read_text().replace("\\", "")
    for arguments, cause in [((folders, tmp_path / "x.doc"), "picture's type"), ((tmp_path,), "no config.json")]:
        with pytest.raises(UsageError, match=cause):
            plot(*arguments)


def test_a_finished_run_leaves_its_picture_with_the_gate_on_each_demonstration_file(tmp_path):
    experts = [
        {**path, "source": f"/home/private/file$_{index // 3}$.npz"} for index, path in enumerate(point_experts())
    ]
    with small_imitator(experts=experts) as model:
        model.log_to(tmp_path)
        model.learn(400, progress=False)
    assert imageio.imread(tmp_path / "plot.png").shape[1] > 1000
    drawn = plot(tmp_path, tmp_path / "plot.svg").read_text().replace("\\", "")
    for text in ("True return", "seconds", "expert", "accuracy", "along a demonstration", "file$_0$", "file$_1$"):
        assert text in drawn
    assert "private" not in drawn


def test_a_quick_run_does_not_cut_the_seconds_of_a_slow_one(tmp_path):
    folders = [fake_run(tmp_path / "a", [1, 2, 3], (1, 2, 3)), fake_run(tmp_path / "b", [5, 6, 7], (100, 200, 300))]
    quick, slow, mean = plot(folders, figure=True).axes[1].lines
    assert (quick.get_xdata()[-1], slow.get_xdata()[-1]) == (0.3, 30)
    np.testing.assert_allclose(mean.get_xydata(), [[10, 4], [20, 4.5], [30, 5]])


def test_a_model_gives_its_figure_with_success_and_nearness_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = small_imitator()
    with pytest.raises(UsageError, match="not learned yet"):
        plot(model)
    model.step()
    model.history[0].update({"SuccessRate": 0.25, "Nearness": 0.5, "OptionShare_$x^$": 1})
    figure = plot(model, figure=True)
    panels = {axes.get_title(): axes for axes in figure.axes}
    assert panels["Success rate"].lines[0].get_ydata() == 0.25
    assert {"Nearness to the demonstrations", "Gate weights along a demonstration"} < panels.keys()
    assert figure._repr_png_().startswith(b"\x89PNG") and not os.listdir()
    assert plot([model, model]).name == "plot.png" == os.listdir()[0]


@pytest.mark.parametrize("font, top, panels", [(10, -8e5, 2), (10, -3e-4, 4), (10, 1e9, 7), (16, -8e5, 5)])
def test_a_runs_labels_stay_in_the_picture_and_clear_of_each_other(tmp_path, font, top, panels):
    run = Run.read(fake_run(tmp_path / "a", [0, top / 2, top], steps=(0, 5e6, 12.5e6)))
    with matplotlib.rc_context({"font.size": font}):
        figure = plots.draw_run(run, [plots.episode_panel(np.full((300, 2), 0.5), "Gate")] * (panels - 2))
        renderer = FigureCanvasAgg(figure).get_renderer()
        boxes = [part.get_tightbbox(renderer) for part in [*figure.axes, *figure.texts]]
    assert len(boxes) == panels + 1
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def texts_of(figure):
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def assert_nothing_overlaps(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    boxes = [axes.get_tightbbox(renderer, bbox_extra_artists=[]) for axes in figure.axes]
    boxes += [part.get_window_extent(renderer) for part in [*legends, *figure.texts]]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("groups, metrics", [(2, None), (6, "RecentTrueReturn"), (12, None)])
def test_the_legend_covers_nothing_and_tells_every_line_apart(tmp_path, groups, metrics):
    differing = [{f"algo.setting_{key}": index * 0.001 for key in range(9)} for index in range(groups)]
    folders = [fake_run(tmp_path / str(index), [1, index, 3], **each) for index, each in enumerate(differing)]
    figure = plot(folders, figure=True, metrics=metrics)
    assert_nothing_overlaps(figure)
    assert [text.get_text() for text in figure.legends[0].texts][1] == "setting_0=0.001, +8 more"
    assert len({(line.get_color(), line.get_linestyle()) for line in figure.axes[0].lines}) == groups


def test_a_runs_legends_lie_below_its_panels(tmp_path):
    run = Run.read(fake_run(tmp_path / "a", [1, 2, 3], notes={"expert_return": 4}))
    run.columns.update({name: np.ones(3) for name in ["SuccessRate", *(f"OptionShare_{k}" for k in range(12))]})
    figure = plots.draw_run(run, [plots.episode_panel(np.ones((3, 1)), "Gate")])
    assert_nothing_overlaps(figure)
    assert len(figure.axes[3].get_legend().texts) == 12


def test_no_folder_and_no_argument_of_the_environment_is_published(tmp_path, capsys):
    secrets = [
        {"env_kwargs": {"token": "secret-1"}, "demos": ["/home/secret/a.npz"]},
        {"env_kwargs": {"token": "secret-2"}, "demos": ["/home/secret/a.npz"]},
        {"env_kwargs": {"token": "secret-2"}, "demos": ["C:\\secret\\b.npz"]},
    ]
    folders = [
        fake_run(tmp_path / f"secret{index}", [1, 2, 3], notes=notes, expert=f"/secret/{index}/run")
        for index, notes in enumerate(secrets)
    ]
    shown = texts_of(plot(folders, figure=True))
    assert {"token #1", "token #2, demos=a.npz, expert #1", "token #2, demos=b.npz, expert #2"} < set(shown)
    assert main(["compare", *map(str, folders), "--episodes", "0", "--format", "latex"]) == 0
    assert "secret" not in str([shown, texts_of(plot(folders[0], figure=True)), capsys.readouterr().out])


def test_any_logged_column_is_drawn_with_a_panel_for_each_task(tmp_path, capsys):
    folders = [fake_run(tmp_path / env, [1, 2, 3], notes={"env": env, "head_start": True}) for env in "AB"]
    figure = plot(folders, figure=True, metrics=["ElapsedSeconds", "RecentTrueReturn"])
    assert [axes.get_title() for axes in figure.axes[:3]] == [
        "A: ElapsedSeconds",
        "B: ElapsedSeconds",
        "A: RecentTrueReturn",
    ]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[10, 1], [20, 2], [30, 3]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["auto"]
    assert "ours" in texts_of(plot(folders, figure=True, labels=["ours", "ours"]))
    for flags, cause in [
        (["--metric", "return"], "Try: RecentTrueReturn"),
        (["--labels", "a", "b"], "these 1: A, auto"),
    ]:
        assert main(["plot", str(folders[0]), *flags]) == 2
        assert cause in capsys.readouterr().err


def test_text_with_commas_and_line_breaks_does_not_shift_a_logs_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("irl_lib.runs.curves._CHARACTERS_AT_ONCE", 1)
    (fake_run(tmp_path / "a", []) / "progress.csv").write_text('Note,TotalTimesteps\n,1\n"a,5\nb",2\n7,3\nc')
    np.testing.assert_equal(
        Run.read(tmp_path / "a").columns, {"Note": [np.nan, np.nan, 7], "TotalTimesteps": [1, 2, 3]}
    )


def test_a_long_log_is_drawn_with_few_points_that_keep_its_ends_and_spikes(tmp_path):
    returns = np.sin(np.arange(20_001) / 900)
    returns[12_345] = 50
    line = plot(fake_run(tmp_path / "a", returns, range(20_001)), figure=True).axes[0].lines[0].get_xydata()
    assert len(line) < 2100 and [12_345, 50] in line.tolist()
    assert (line[0, 0], line[-1, 0]) == (0, 20_000)


@pytest.mark.parametrize("kind", ["png", "svg", "pdf", "eps", "jpg", "tif"])
def test_a_picture_replaces_only_one_that_we_drew(tmp_path, kind):
    folder, out = fake_run(tmp_path / "a", [1, 2, 3]), tmp_path / f"out.{kind}"
    figure = plots.figure_of([lambda axes: axes.axis("off")], "")
    for _ in range(2):
        plots.save_figure(figure, out)
    figure.savefig(out)
    mine = out.read_bytes()
    assert main(["plot", str(folder), "--out", str(out)]) == 2
    assert out.read_bytes() == mine


def test_neither_jupyters_backend_nor_latex_nor_an_odd_name_keeps_a_picture_from_being_drawn(tmp_path, monkeypatch):
    folders = [fake_run(tmp_path / name, [1, 2, 3], tag=name, **{"caf\udce9": name}) for name in "ab"]
    (tmp_path / "matplotlibrc").write_text("text.usetex: True")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    monkeypatch.setenv("MPLBACKEND", "inline-that-is-not-installed")
    result = python("-m", "irl_lib", "plot", *folders, "--out", "caf\udce9.png", cwd=tmp_path)
    assert (result.returncode, result.stderr, len(list(tmp_path.glob("*.png")))) == (0, "", 1)


def test_a_picture_that_fails_does_not_fail_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "figure_of", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="no picture. ZeroDivisionError"), small_trpo() as model:
        model.log_to(tmp_path)
        model.learn(1, progress=False)


class Drawn(Point):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 40}  # noqa: RUF012

    def __init__(self, render_mode=None, broken=False):
        super().__init__()
        self.render_mode, self.broken = render_mode, broken

    def render(self):
        if self.broken:
            raise OSError("pygame is not installed")
        return np.full((30, 100, 3), 10 * self.t, np.uint8)


gymnasium.register("Drawn-v0", Drawn)


@pytest.mark.parametrize("kind", ["gif", "mp4"])
def test_a_video_shows_the_episode_at_real_speed_above_the_active_option(kind, tmp_path, capsys):
    if kind == "mp4":
        pytest.importorskip("imageio_ffmpeg")
    algo = small_trpo("Drawn-v0", policy=GatedGaussianMLPPolicy())
    algo.policy.params["gate/out/bias"] = np.float32([0, 9])
    algo.save(tmp_path)
    assert main(["eval", str(tmp_path), "--json", "--video", str(tmp_path / f"a.{kind}")]) == 0
    assert json.loads(capsys.readouterr().out)["episodes"] == 10
    frames = imageio.imread(tmp_path / f"a.{kind}", index=None).astype(int)
    np.testing.assert_allclose(frames[:, 10, 10, 0], range(10, 200, 20), atol=4)
    np.testing.assert_allclose(frames[:, 50, 90, :3], [[255, 127, 14]] * 10, atol=8)
    assert imageio.immeta(tmp_path / f"a.{kind}")["duration"] == {"gif": 50, "mp4": 0.5}[kind]
    again = ["eval", str(tmp_path), "--episodes", "1", "--video", str(tmp_path / f"a.{kind}")]
    assert main(again) == 0
    (tmp_path / f"a.{kind}").write_text("my own film")
    assert main(again) == 2


def test_the_bar_is_divided_by_the_weights_and_a_policy_without_options_has_none():
    frame = np.zeros((5, 100, 3), np.uint8)
    assert video.with_options(frame, np.zeros(0)) is frame
    assert (video.with_options(frame, np.array([0.7, 0.3]))[-1, :, 0] == 255).sum() == 30


def test_what_keeps_a_video_from_being_made_is_named(tmp_path, capsys):
    small_trpo("Drawn-v0").save(tmp_path)
    for flags, cause in [(["a.avi"], ".gif or .mp4"), (["a.gif", "--env-kwargs", "broken=true"], "'video' extra")]:
        assert main(["eval", str(tmp_path), "--video", os.path.join(tmp_path, flags[0]), *flags[1:]]) == 2
        assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("a.*"))


def test_options_without_demonstrations_are_drawn_along_an_episode(tmp_path):
    OptionCritic("Drawn-v0", optim_epochs=1, **SMALL).learn(1, progress=False).save(tmp_path)
    assert "Options along an episode" in plot(tmp_path, tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("bad", "good", "setting"),
    [
        (
            dict(DiscriminatorLoss=0.01, DiscriminatorAccuracy=1),
            dict(DiscriminatorLoss=0.3, DiscriminatorAccuracy=1),
            "gradient_penalty_weight",
        ),
        (dict(MeanGateDist_0=0, MeanGateDist_1=1, GateKL=0), dict(MeanGateDist_0=1, GateKL=0), "lambda_s"),
        (dict(OptionShare_0=1, OptionShare_1=0), dict(OptionShare_0=0.9, OptionShare_1=0.1), "option_entcoeff"),
        (dict(Entropy=-9), dict(Entropy=-3), "entcoeff"),
    ],
)
def test_a_fault_that_lasts_is_named_once_with_the_setting_to_try(bad, good, setting):
    adviser = advice.Adviser()
    said = [
        adviser.advice({**row, "TotalTimesteps": index * advice.PATIENCE / 2}, POINT.action)
        for index, row in enumerate([good, good, good, bad, bad, good, bad, bad, bad, bad])
    ]
    assert [len(each) for each in said] == [0] * 8 + [1, 0]
    assert setting in said[8][0]


def test_learn_warns_of_a_policy_with_no_noise(monkeypatch):
    monkeypatch.setattr(advice, "PATIENCE", 200)
    with pytest.warns(UserWarning, match="no noise left"):
        small_trpo(policy=GatedGaussianMLPPolicy(init_std=1e-4, num_options=1)).learn(400, progress=False)


def test_gravity_variants_keep_their_task_and_reach_the_workers():
    pytest.importorskip("mujoco")
    for word, scale in [("Half", 0.5), ("ThreeQuarters", 0.75), ("OneAndQuarter", 1.25), ("OneAndHalf", 1.5)]:
        source = EnvSource(f"HopperGravity{word}-v4", {"ctrl_cost_weight": 7})
        env = source.make().raw.unwrapped
        assert (*env.model.opt.gravity, env._ctrl_cost_weight) == pytest.approx([0, 0, -9.81 * scale, 7])
        assert source.spaces == EnvSource("Hopper-v4").spaces
    with small_trpo("HopperGravityHalf-v4", workers=1) as apart:
        np.testing.assert_equal(sample(apart, 20), sample(small_trpo("HopperGravityHalf-v4"), 20))


def test_the_camera_follows_a_mujoco_body():
    pytest.importorskip("mujoco")
    env = EnvSource("Hopper-v4").make().raw.unwrapped
    video.follow_the_body(env)
    assert getattr(env.mujoco_renderer, "camera_id", 0) == env.model.camera("track").id == 0
