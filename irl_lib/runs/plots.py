"""Pictures of runs, drawn from their logs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import json
import os
import pathlib
import sys
import textwrap
import warnings
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from irl_lib.console import printable
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.process import collector_paused
from irl_lib.runs.files import replacing, to_json
from irl_lib.runs.folder import make_folder, read_config, read_rows
from irl_lib.runs.marks import check_replaceable, marking

Panel = Callable[[Any], None]

_STEPS, _SECONDS = ("TotalTimesteps", "environment steps"), ("ElapsedSeconds", "seconds")
_TASK = ("env_kwargs", "demos", "demo_options", "reward_class")
# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = ("seed", "workers", "learner_process", "eval_every", "eval_episodes", "checkpoint_seconds")
# The margins for a larger font would leave no room for the curves.
_LARGEST_FONT = 20
# Columns that get a panel where a run has them: its title, and the top of its axis if there is one.
_SCORES = {"SuccessRate": ("Success rate", 1.0), "Nearness": ("Nearness to the demonstrations", None)}


class Run(NamedTuple):
    """A run's config.json, and the columns of its progress.csv. Empty cells are NaN."""

    config: dict[str, Any]
    columns: dict[str, np.ndarray]

    @classmethod
    def read(cls, folder: PathLike) -> Run:
        """The run in a folder."""
        return cls(read_config(folder), _columns(read_rows(folder)))

    @classmethod
    def of(cls, model: Any) -> Run:
        """A model's run so far."""
        if not model.history:
            raise UsageError("This model has not learned yet, so there is nothing to show.")
        return cls(json.loads(to_json({**model.get_config(), **model.notes})), _columns(model.history))

    def curve(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a value for x and y."""
        empty = self.columns[_STEPS[0]] * np.nan
        xs, ys = self.columns.get(x, empty), self.columns.get(y, empty)
        if (x, y) == (_STEPS[0], "Nearness"):  # a verdict may be logged some iterations after its policy
            xs = np.fmin(xs, self.columns.get("NearnessTimesteps", empty))
        both = np.isfinite(xs) & np.isfinite(ys)
        return xs[both], ys[both]

    def has(self, name: str) -> bool:
        return len(self.curve(_STEPS[0], name)[0]) > 0


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {str(name): np.array([_number(row.get(name)) for row in rows]) for name in names}


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def plain_text(users: str) -> str:
    """Between dollar signs matplotlib would read a formula."""
    return printable(users).replace("$", r"\$")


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
    """Points from where all the runs have begun, and the mean and standard error of y there.

    A run that has ended keeps its last value, so a short one neither cuts the curve nor makes it jump by leaving.
    """
    curves = [curve for curve in (run.curve(x, y) for run in runs) if len(curve[0])]
    if not curves:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    grid = grid[grid >= max(xs[0] for xs, _ in curves)]
    values = np.array([np.interp(grid, *curve) for curve in curves])
    return grid, values.mean(axis=0), values.std(axis=0) / np.sqrt(max(len(curves) - 1, 1))


def _bands(groups: dict[str, list[Run]], x: tuple[str, str], y: str, title: str, top: float | None = None) -> Panel:
    def draw(axes: Any) -> None:
        for index, (name, runs) in enumerate(groups.items()):
            for run in runs if len(runs) > 1 else []:
                axes.plot(*run.curve(x[0], y), color=f"C{index}", alpha=0.45, linewidth=0.6)
            grid, mean, error = mean_and_error(runs, x[0], y)
            label = textwrap.fill(plain_text(f"{name} (n = {len(runs)})"), 110, max_lines=3)
            axes.plot(grid, mean, color=f"C{index}", label=label, marker="." if len(grid) == 1 else "")
            axes.fill_between(grid, mean - error, mean + error, color=f"C{index}", alpha=0.2, linewidth=0)
        if y.endswith("TrueReturn"):
            _expert_lines(axes, [run for runs in groups.values() for run in runs])
        axes.set(title=title, xlabel=x[1], **_limits(top))

    return draw


def _limits(top: float | None) -> dict[str, Any]:
    return {"ylim": (-0.02, top + 0.02)} if top else {}


def _expert_lines(axes: Any, runs: Sequence[Run]) -> None:
    for index, value in enumerate({run.config.get("expert_return") for run in runs} - {None}):
        axes.axhline(value, color="black", linestyle="--", linewidth=1, label=None if index else "expert")
        axes.margins(y=0.08)


def _lines(run: Run, x: tuple[str, str], labels: dict[str, str], title: str, top: float | None = None) -> Panel:
    def draw(axes: Any) -> None:
        for column in filter(run.has, labels):
            xs, ys = run.curve(x[0], column)
            axes.plot(xs, ys, label=plain_text(labels[column]), marker="." if len(xs) < 30 else "")
        if "RecentTrueReturn" in labels:
            _expert_lines(axes, [run])
        axes.set(title=title, xlabel=x[1], **_limits(top))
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
            axes.text(0, row - 0.28, plain_text(name if len(name) < 50 else f"…{name[-48:]}"), fontsize="small")
        axes.set(title="Mean gate weight by demonstration file", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.6), yticks=[])

    return draw


def draw_run(run: Run, more: Sequence[Panel], out: PathLike | None = None) -> Any:
    """The figure of one run's curves, followed by `more`. It is also written to `out`, if that is given."""
    returns = {"RecentTrueReturn": "last 20 training episodes", "EvalAverageReturn": "without noise"}
    returns["AverageReturn"] = "without noise, each epoch"
    returns["NearestTrueReturn"] = "the kept policy"
    panels = [_lines(run, x, returns, "True return") for x in (_STEPS, _SECONDS)]
    if run.config.get("method") == "bc":
        errors = {"TrainingError": "training", "ValidationError": "held out"}
        panels = [_lines(run, (_STEPS[0], "updates"), errors, "Cloning error")]
    panels += [_lines(run, _STEPS, {name: ""}, *looks) for name, looks in _SCORES.items() if run.has(name)]
    sides = {"DiscriminatorLearnerAccuracy": "on the learner", "DiscriminatorExpertAccuracy": "on the expert"}
    if any(map(run.has, sides)):
        panels.append(_lines(run, _STEPS, sides, "Discriminator's accuracy", top=1))
    options = [name for name in run.columns if name.startswith(("MeanGateDist_", "OptionShare_"))]
    if options:
        labels = {name: f"option {name.rpartition('_')[2]}" for name in options}
        panels.append(_lines(run, _STEPS, labels, "Each option's mean weight in training", top=1))
    return save_figure(figure_of([*panels, *more], _name(run), fixed_margins=True), out)


def draw_runs(runs: Sequence[Run], out: PathLike | None = None) -> Any:
    """The figure of each experiment's mean and standard error. It is also written to `out`, if that is given."""
    groups = group_by_settings(runs)
    panels = [_bands(groups, x, "RecentTrueReturn", "True return") for x in (_STEPS, _SECONDS)]
    kept = {"NearestTrueReturn": ("True return of the kept policy", None)}
    for name, looks in {**kept, **_SCORES, "DiscriminatorAccuracy": ("Discriminator's accuracy", None)}.items():
        if any(run.has(name) for run in runs):
            panels.append(_bands(groups, _STEPS, name, *looks))
    return save_figure(figure_of(panels, "Mean ± standard error over runs", shared_legend=True), out)


@contextlib.contextmanager
def _matplotlib() -> Iterator[None]:
    """matplotlib, whatever the user's set-up of it asks for. Drawing to a file needs neither a backend nor LaTeX."""
    # Jupyter passes MPLBACKEND on to other Pythons, where the import fails if they lack that backend.
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    try:
        import matplotlib
    finally:
        os.environ.update({"MPLBACKEND": backend} if backend else {})
    if backend:
        with contextlib.suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
    with matplotlib.rc_context({"text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def prepare_drawing() -> None:
    """Do the imports that a picture needs, for a caller with time to spare. Any fault shows when it is drawn."""
    if "matplotlib.figure" not in sys.modules:
        with contextlib.suppress(Exception), collector_paused(), _matplotlib():
            importlib.import_module("matplotlib.figure")


def figure_of(panels: Sequence[Panel], title: str, shared_legend: bool = False, fixed_margins: bool = False) -> Any:
    """A matplotlib figure with a panel for each function, which draws on the axes that it is given.

    Fitting the margins takes as long as drawing. `fixed_margins` suit panels with only numbers at their left.
    """
    with _matplotlib():
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter

        across = 2 if len(panels) == 4 else min(len(panels), 3)
        down = -(-len(panels) // across)
        figure: Any = Figure(figsize=(4.4 * across, 3.1 * down + 0.3), constrained_layout=not fixed_margins)
        if fixed_margins:
            _set_margins(figure, across, down)
        figure.suptitle(plain_text(title))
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
    # A notebook shows a figure by itself only once pyplot has been used.
    figure._repr_png_ = functools.partial(_rendered, figure, "png")
    return figure


def _set_margins(figure: Any, across: int, down: int) -> None:
    """Leave room around each panel for its title, its numbers and the label below, at the user's size of font."""
    import matplotlib

    line = min(matplotlib.rcParams["font.size"], _LARGEST_FONT) / 72  # in inches
    left, right, below, above, title = 6 * line, 1.8 * line, 3.6 * line, 2.2 * line, 2.4 * line
    width, height = figure.get_size_inches()
    figure.subplots_adjust(
        left=left / width,
        right=1 - right / width,
        bottom=below / height,
        top=1 - (above + title) / height,
        wspace=(left + right) / (width / across - left - right),
        hspace=(below + above) / ((height - title) / down - below - above),
    )


def _rendered(figure: Any, kind: str) -> bytes:
    content = io.BytesIO()
    with _matplotlib():
        figure.savefig(content, format=kind, dpi=110, bbox_inches="tight" if figure.legends else None, **marking(kind))
    return content.getvalue()


def save_figure(figure: Any, out: PathLike | None) -> Any:
    """Write a figure to `out`, unless that is None, and return it. A file that we did not draw is not replaced."""
    if out is not None:
        path = pathlib.Path(out).expanduser()
        kind = path.suffix[1:].lower()
        if kind not in figure.canvas.get_supported_filetypes():
            raise UsageError(f"{out} must end in the picture's type, such as .png, .svg or .pdf.")
        check_replaceable(path)
        content = _rendered(figure, kind)
        make_folder(path.parent)
        with replacing(path) as file:
            file.write(content)
    return figure
