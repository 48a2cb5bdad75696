"""Pictures of runs, drawn from their logs."""

from __future__ import annotations

import csv
import json
import pathlib
import textwrap
import warnings
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.files import reading, replacing
from irl_lib.runs.folder import PROGRESS, read_config

Panel = Callable[[Any], None]

_STEPS, _SECONDS = ("TotalTimesteps", "environment steps"), ("ElapsedSeconds", "seconds")
_TASK = ("env_kwargs", "demos", "demo_options")
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("seed", "workers", "learner_process", "eval_every", "eval_episodes", "checkpoint_seconds")


class Run(NamedTuple):
    """A run's config.json, and the columns of its progress.csv. Empty cells are NaN."""

    config: dict[str, Any]
    columns: dict[str, np.ndarray]

    @classmethod
    def read(cls, folder: PathLike) -> Run:
        config = read_config(folder)
        with reading(folder, PROGRESS) as path, open(path, newline="", encoding="utf-8-sig") as file:
            # A live run may be in the middle of a row.
            rows = [row for row in csv.DictReader(file) if None not in row.values()]
            if not rows or _STEPS[0] not in rows[0]:
                raise UsageError(f"{path} has no rows of {_STEPS[0]}, separated by commas.")
        return cls(config, {name: np.array([_number(row[name]) for row in rows]) for name in rows[0]})

    def curve(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a value for y."""
        values = self.columns.get(y, self.columns[x] * np.nan)
        return self.columns[x][np.isfinite(values)], values[np.isfinite(values)]

    def has(self, name: str) -> bool:
        return len(self.curve(_STEPS[0], name)[0]) > 0


def _number(cell: str) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def _text(users: str) -> str:
    """Between dollar signs matplotlib would read a formula."""
    return users.replace("$", r"\$")


def _name(run: Run) -> str:
    parts = run.config.get("env"), run.config.get("method"), run.config["settings"].get("algo")
    return ", ".join(str(part) for part in parts if part)


def group_by_settings(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The repeats of each experiment, under a name that gives the settings in which it differs from the others."""
    described = [
        {
            key: json.dumps(value)
            for key, value in [*((key, run.config.get(key)) for key in _TASK), *run.config["settings"].items()]
            if key.rpartition(".")[2] not in _INCIDENTAL
        }
        for run in runs
    ]
    groups: dict[str, list[Run]] = {}
    for run, own in zip(runs, described):
        rivals = [other for other, rival in zip(described, runs) if _name(rival) == _name(run)]
        differing = [f"{key}={own[key]}" for key in own if any(other.get(key) != own[key] for other in rivals)]
        groups.setdefault(", ".join([_name(run), *differing]), []).append(run)
    return groups


def mean_and_error(runs: Sequence[Run], x: str, y: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points that all the runs have reached, and the mean and standard error of y there."""
    curves = [run.curve(x, y) for run in runs if run.has(y)]
    if not curves:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[(grid >= max(xs[0] for xs, _ in curves)) & (grid <= min(xs[-1] for xs, _ in curves))]
    values = np.array([np.interp(grid, *curve) for curve in curves])
    return grid, values.mean(axis=0), values.std(axis=0) / np.sqrt(max(len(curves) - 1, 1))


def _bands(groups: dict[str, list[Run]], x: tuple[str, str], y: str, title: str) -> Panel:
    def draw(axes: Any) -> None:
        for index, (name, runs) in enumerate(groups.items()):
            grid, mean, error = mean_and_error(runs, x[0], y)
            label = textwrap.fill(_text(f"{name} (n = {len(runs)})"), 110, max_lines=3)
            axes.plot(grid, mean, color=f"C{index}", label=label, marker="." if len(grid) == 1 else "")
            axes.fill_between(grid, mean - error, mean + error, color=f"C{index}", alpha=0.2, linewidth=0)
        if y == "RecentTrueReturn":
            _expert_lines(axes, [run for runs in groups.values() for run in runs])
        axes.set(title=title, xlabel=x[1])

    return draw


def _expert_lines(axes: Any, runs: Sequence[Run]) -> None:
    for index, value in enumerate({run.config.get("expert_return") for run in runs} - {None}):
        axes.axhline(value, color="black", linestyle="--", linewidth=1, label=None if index else "expert")
        axes.margins(y=0.08)


def _lines(run: Run, x: tuple[str, str], labels: dict[str, str], title: str, top: float | None = None) -> Panel:
    def draw(axes: Any) -> None:
        for column in filter(run.has, labels):
            xs, ys = run.curve(x[0], column)
            axes.plot(xs, ys, label=labels[column], marker="." if len(xs) < 30 else "")
        if "RecentTrueReturn" in labels:
            _expert_lines(axes, [run])
        axes.set(title=title, xlabel=x[1], **({"ylim": (-0.02, top + 0.02)} if top else {}))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False)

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
            axes.text(0, row - 0.28, _text(name if len(name) < 50 else f"…{name[-48:]}"), fontsize="small")
        axes.set(title="Mean gate weight by demonstration file", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.6), yticks=[])

    return draw


def draw_run(run: Run, more: Sequence[Panel], out: PathLike) -> None:
    """One run's curves, followed by `more`."""
    returns = {"RecentTrueReturn": "last 20 training episodes", "EvalAverageReturn": "without noise"}
    returns["AverageReturn"] = "without noise, each epoch"
    panels = [_lines(run, x, returns, "True return") for x in (_STEPS, _SECONDS)]
    if run.config.get("method") == "bc":
        errors = {"TrainingError": "training", "ValidationError": "held out"}
        panels = [_lines(run, (_STEPS[0], "updates"), errors, "Cloning error")]
    sides = {"DiscriminatorLearnerAccuracy": "on the learner", "DiscriminatorExpertAccuracy": "on the expert"}
    if any(map(run.has, sides)):
        panels.append(_lines(run, _STEPS, sides, "Discriminator's accuracy", top=1))
    options = [name for name in run.columns if name.startswith(("MeanGateDist_", "OptionShare_"))]
    if options:
        labels = {name: f"option {name.rpartition('_')[2]}" for name in options}
        panels.append(_lines(run, _STEPS, labels, "Each option's mean weight in training", top=1))
    _save([*panels, *more], _name(run), out)


def draw_runs(runs: Sequence[Run], out: PathLike) -> None:
    """The mean and standard error of each experiment's repeats."""
    groups = group_by_settings(runs)
    panels = [_bands(groups, x, "RecentTrueReturn", "True return") for x in (_STEPS, _SECONDS)]
    if any(run.has("DiscriminatorAccuracy") for run in runs):
        panels.append(_bands(groups, _STEPS, "DiscriminatorAccuracy", "Discriminator's accuracy"))
    _save(panels, "Mean ± standard error over runs", out, shared_legend=True)


def _save(panels: Sequence[Panel], title: str, out: PathLike, shared_legend: bool = False) -> None:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    path = pathlib.Path(out).expanduser()
    kind = path.suffix[1:].lower()
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"{out} must end in the picture's type, such as .png, .svg or .pdf.")
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(4.4 * across, 3.1 * down + 0.3), constrained_layout=True)
    figure.suptitle(_text(title))
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(down, across, index + 1)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes)
        if axes.get_xlabel() == _STEPS[1]:
            axes.locator_params(axis="x", nbins=5)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if shared_legend:
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="upper left", bbox_to_anchor=(0.02, 0), frameon=False)
    with warnings.catch_warnings(), replacing(path) as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=110, bbox_inches="tight" if shared_legend else None)
