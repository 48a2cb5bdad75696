"""The panels of a run's or several runs' curves."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import sys
from typing import Any, Sequence

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.process import collector_paused
from irl_lib.runs.check_plots import check_panels
from irl_lib.runs.curves import SECONDS, STEPS, Run, mean_and_error, thinned
from irl_lib.runs.experiments import Experiment, group_by_settings, method_of
from irl_lib.runs.figures import STEPS_LABEL, Panel, figure_of, plain_text, save_figure, with_matplotlib

_STEPS, _SECONDS = (STEPS, STEPS_LABEL), (SECONDS, "seconds")
_RETURN = "RecentTrueReturn"
_RETURNS = {
    _RETURN: "last 20 training episodes",
    "EvalAverageReturn": "without noise",
    "AverageReturn": "without noise, each epoch",
    "NearestTrueReturn": "the kept policy",
}
# Columns that get a panel where a run has them: its title, and the top of its axis if there is one.
_SCORES = {"SuccessRate": ("Success rate", 1.0), "Nearness": ("Nearness to the demonstrations", None)}
_COMPARED = {
    "NearestTrueReturn": ("True return of the kept policy", None),
    **_SCORES,
    "DiscriminatorAccuracy": ("Discriminator's accuracy", None),
}
_ERRORS = {"TrainingError": "training", "ValidationError": "held out"}
_SIDES = {"DiscriminatorLearnerAccuracy": "on the learner", "DiscriminatorExpertAccuracy": "on the expert"}
_OPTIONS = ("MeanGateDist_", "OptionShare_")


def is_drawn(column: str) -> bool:
    """Whether the usual pictures need this column. A long log is read quicker without the others."""
    return column.startswith((*_RETURNS, *_COMPARED, *_ERRORS, *_SIDES, *_OPTIONS, "Check"))


def check_metrics(metrics: Sequence[str], runs: Sequence[Run], logged: Sequence[str]) -> None:
    """Refuse a name for which no run has numbers. `logged` are the names of all their columns."""
    for name in metrics:
        if name in logged and not any(run.has(name) for run in runs):
            raise UsageError(f"The column {name} holds no numbers.")
        if name not in logged:
            by_lower = {column.lower(): column for column in logged}
            close = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 5, 0.5)]
            raise UsageError(f"No run has logged '{name}'. Try: {', '.join(close or by_lower.values())}.")


def _looks(index: int) -> dict[str, Any]:
    """matplotlib has ten colours, so further lines are dashed."""
    return {"color": f"C{index % 10}", "linestyle": ("-", "-.", ":", "--")[index // 10 % 4]}


def _shared_words(experiments: Sequence[Experiment]) -> list[str]:
    """The method and the learner, where all that name one name the same. They go in the title."""
    named = [method_of(each.runs[0]) for each in experiments]
    learners = [names[-1:] for names in named if names != ("auto",)]
    return [found[0][0] for found in ([names[:1] for names in named], learners) if len(set(found)) == 1 and found[0]]


def _legend_names(experiments: Sequence[Experiment]) -> list[str]:
    """Each one's name, without its environment, the words that all share, and prefixes that tell nothing."""
    parts = [(*each.arguments, *each.method) for each in experiments]
    shared = _shared_words(experiments)
    full = [[word for word in own if word not in shared] or own for own in parts]
    keys = {word.partition("=")[0] for own in full for word in own}

    def short(word: str) -> str:
        role, _, setting = word.partition("=")[0].partition(".")
        alone = setting and sum(key.endswith(f".{setting}") for key in keys) == 1
        return word[len(role) + 1 :] if alone and "=" in word else word

    names = [each.label or ", ".join(map(short, own)) for each, own in zip(experiments, full)]
    taken = [(each.env, name) for each, name in zip(experiments, names)]
    return [
        ", ".join([*each.arguments, name]) if taken.count((each.env, name)) > 1 else name
        for each, name in zip(experiments, names)
    ]


def _bands(
    groups: Sequence[tuple[int, str, list[Run]]], x: tuple[str, str], y: str, title: str, top: float | None = None
) -> Panel:
    """`groups` has each experiment's colour, label and runs."""

    def draw(axes: Any) -> None:
        for index, label, runs in groups:
            colour = _looks(index)["color"]
            # With many experiments, single runs would hide the means.
            for run in runs if len(runs) > 1 and len(groups) <= 4 else []:
                axes.plot(*thinned(*run.curve(x[0], y)), color=colour, alpha=0.45, linewidth=0.6)
            grid, mean, error = mean_and_error(runs, x[0], y)
            axes.plot(grid, mean, label=plain_text(label), marker="." if len(grid) == 1 else "", **_looks(index))
            axes.fill_between(grid, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
            if y == _RETURN:
                _results(axes, runs, x[0], colour)
        if y.endswith("TrueReturn"):
            _expert_lines(axes, [run for _, _, runs in groups for run in runs])
        axes.set(title=plain_text(title), xlabel=x[1], **_limits(top))

    return draw


def _results(axes: Any, runs: Sequence[Run], x: str, colour: str) -> None:
    """A run that needed no training episodes has no curve, so its result is all there is to show."""
    points = [(run.result("steps" if x == STEPS else "seconds"), run.result("mean_return")) for run in runs]
    known = [point for point in points if None not in point]
    if known:
        axes.scatter(*zip(*known), color=colour, marker="*", s=70, zorder=3)
        axes.scatter([], [], color="grey", marker="*", s=70, label="saved policy")


def _limits(top: float | None) -> dict[str, Any]:
    return {"ylim": (-0.02, top + 0.02)} if top else {}


def _expert_lines(axes: Any, runs: Sequence[Run]) -> None:
    for index, value in enumerate({run.expert_return for run in runs} - {None}):
        axes.axhline(value, color="black", linestyle="--", linewidth=1, label=None if index else "expert")
        axes.margins(y=0.08)


def _lines(run: Run, x: tuple[str, str], labels: dict[str, str], title: str, top: float | None = None) -> Panel:
    def draw(axes: Any) -> None:
        for index, column in enumerate(filter(run.has, labels)):
            xs, ys = thinned(*run.curve(x[0], column))
            axes.plot(xs, ys, label=plain_text(labels[column]), marker="." if len(xs) < 30 else "", **_looks(index))
        if _RETURN in labels:
            _expert_lines(axes, [run])
        axes.set(title=plain_text(title), xlabel=x[1], **_limits(top))
        if axes.get_legend_handles_labels()[0]:
            axes.legend()

    return draw


def episode_panel(weights: np.ndarray, title: str) -> Panel:
    """(steps, options) weights along an episode."""

    def draw(axes: Any) -> None:
        shown = weights[:300]  # more would blur a gait's phases
        axes.stackplot(np.arange(len(shown) + 1), np.vstack([shown, shown[-1:]]).T, step="post", linewidth=0)
        axes.set(title=title, xlabel="step", xlim=(0, len(shown)), ylim=(0, 1))

    return draw


def files_panel(shares: dict[str, np.ndarray]) -> Panel:
    """Each demonstration file's mean weight of each option."""

    def draw(axes: Any) -> None:
        table, rows = np.array(list(shares.values())), np.arange(len(shares))
        for widths, ends in zip(table.T, table.cumsum(axis=1).T):
            axes.barh(rows, widths, left=ends - widths, height=0.5)
        for row, name in enumerate(shares):
            axes.text(0, row - 0.28, plain_text(name if len(name) < 50 else f"…{name[-48:]}"), fontsize="small")
        axes.set(title="Mean gate weight by demonstration file", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.6), yticks=[])

    return draw


def draw_run(run: Run, more: Sequence[Panel], out: PathLike | None = None, title: str = "") -> Any:
    """The figure of one run's curves, followed by `more`. It is also written to `out`, if that is given."""
    panels = [_lines(run, x, _RETURNS, "True return") for x in (_STEPS, _SECONDS)]
    if run.method == "bc":
        panels = [_lines(run, (STEPS, "updates"), _ERRORS, "Cloning error")]
    checks = check_panels(run) if run.method == "auto" else []
    if checks:
        panels = [panels[0], *checks]
    else:
        panels += [_lines(run, _STEPS, {name: ""}, *looks) for name, looks in _SCORES.items() if run.has(name)]
    if any(map(run.has, _SIDES)) and run.has(_RETURN):
        panels.append(_lines(run, _STEPS, _SIDES, "Discriminator's accuracy", top=1))
    options = [name for name in run.columns if name.startswith(_OPTIONS)]
    if options:
        labels = {name: f"option {name.rpartition('_')[2]}" for name in options}
        panels.append(_lines(run, _STEPS, labels, "Each option's mean weight in training", top=1))
    title = title or group_by_settings([run])[0].name
    return save_figure(figure_of([*panels, *more], title, fixed_margins=True), out)


def draw_runs(experiments: Sequence[Experiment], metrics: Sequence[str] = (), out: PathLike | None = None) -> Any:
    """The figure of each experiment's mean and standard error. It is also written to `out`, if that is given."""
    runs = [run for each in experiments for run in each.runs]
    names, envs = _legend_names(experiments), list(dict.fromkeys(each.env for each in experiments))
    counts = {name: sorted({len(each.runs) for each, own in zip(experiments, names) if own == name}) for name in names}
    sizes = {name: f"{found[0]}" if len(found) == 1 else f"{found[0]} to {found[-1]}" for name, found in counts.items()}
    alike = len(set(sizes.values())) == 1

    def groups(env: str) -> list[tuple[int, str, list[Run]]]:
        return [
            (list(sizes).index(name), name if alike else f"{name} (n = {sizes[name]})", each.runs)
            for each, name in zip(experiments, names)
            if each.env == env
        ]

    x = (STEPS, "updates") if all(run.method == "bc" for run in runs) else _STEPS
    if len(envs) > 1:  # the returns of different tasks do not share a scale
        titles = {name: name for name in metrics} or {_RETURN: "true return"}
        panels = [_bands(groups(env), x, y, f"{env or 'No id'}: {titles[y]}") for y in titles for env in envs]
    elif metrics:
        panels = [_bands(groups(envs[0]), x, name, name) for name in metrics]
    else:
        shown = {name: looks for name, looks in _COMPARED.items() if any(run.has(name) for run in runs)}
        panels = [_bands(groups(envs[0]), each, _RETURN, "True return") for each in (x, _SECONDS)]
        panels += [_bands(groups(envs[0]), x, name, *looks) for name, looks in shown.items()]
    shared = [] if experiments[0].label else list(dict.fromkeys(_shared_words(experiments)))
    heading = ", ".join(filter(None, [envs[0] if len(envs) == 1 else "", *shared]))
    spread = f"mean ± standard error of {sizes[names[0]] + ' ' if alike else ''}runs"
    title = ": ".join(filter(None, [heading, spread if any(len(each.runs) > 1 for each in experiments) else ""]))
    return save_figure(figure_of(panels, title, shared_legend=True), out)


def prepare_drawing() -> None:
    """Do the imports that a picture needs, for a caller with time to spare. Any fault shows when it is drawn."""
    if "matplotlib.figure" not in sys.modules:
        with contextlib.suppress(Exception), collector_paused(), with_matplotlib():
            importlib.import_module("matplotlib.figure")
