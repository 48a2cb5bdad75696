"""Laying out panels and their legends, and writing the picture."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pathlib
import sys
import textwrap
import warnings
from typing import Any, Callable, Iterator, Sequence

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.experiments import one_line
from irl_lib.runs.files import replacing
from irl_lib.runs.folder import make_folder
from irl_lib.runs.marks import check_replaceable, marking

#: Draws on the matplotlib axes that it is given.
Panel = Callable[[Any], None]

STEPS_LABEL = "environment steps"
_PANEL_WIDTH, _PANEL_HEIGHT = 4.4, 3.1
# The margins for a larger font would leave no room for the curves.
_LARGEST_FONT = 20


def plain_text(users: str) -> str:
    """Between dollar signs matplotlib would read a formula, and a legend skips a label that starts with _."""
    return " " * users.startswith("_") + one_line(users).replace("$", r"\$")


@contextlib.contextmanager
def with_matplotlib() -> Iterator[None]:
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


def figure_of(panels: Sequence[Panel], title: str, shared_legend: bool = False, fixed_margins: bool = False) -> Any:
    """A matplotlib figure with a panel for each function, which draws on the axes that it is given.

    Fitting the margins takes as long as drawing. `fixed_margins` suit panels with only numbers at their left. With
    them, a panel's legend moves below it. `shared_legend` fixes them too, and puts one legend below all panels.
    """
    with with_matplotlib():
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter

        fixed_margins = fixed_margins or shared_legend
        across = 2 if len(panels) == 4 else min(len(panels), 3)
        down = -(-len(panels) // across)
        size = _PANEL_WIDTH * across, _PANEL_HEIGHT * down + 0.3
        figure: Any = Figure(figsize=size, constrained_layout=not fixed_margins)
        heading = figure.suptitle(textwrap.fill(plain_text(title), 45 * across))
        grid = []
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(down, across, index + 1)
            axes.spines[["top", "right"]].set_visible(False)
            panel(axes)
            if axes.get_xlabel() == STEPS_LABEL:
                axes.locator_params(axis="x", nbins=5)
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            grid.append(axes)
        if fixed_margins:
            _lay_out(
                figure, heading, [grid[start : start + across] for start in range(0, len(grid), across)], shared_legend
            )
    # A notebook shows a figure by itself only once pyplot has been used.
    figure._repr_png_ = functools.partial(_rendered, figure, "png")
    return figure


def _lay_out(figure: Any, heading: Any, rows: list[list[Any]], shared_legend: bool) -> None:
    """Give each panel room for its title, numbers, label and legend, at the user's size of font. Sizes are inches."""
    import matplotlib

    line = min(matplotlib.rcParams["font.size"], _LARGEST_FONT) / 72
    left, right, below, above, title = 6 * line, 1.8 * line, 3.8 * line, 2.2 * line, 2.4 * line
    title += 1.5 * line * heading.get_text().count("\n")
    width, inner_width, inner_height = figure.get_figwidth(), _PANEL_WIDTH - left - right, _PANEL_HEIGHT - below - above
    legends = [[_legend(axes, [axes] if axes.get_legend() else [], inner_width) for axes in row] for row in rows]
    shared, last = _legend(figure, figure.axes if shared_legend else [], width - 2 * line)
    heights = [_PANEL_HEIGHT + max(tall for _, tall in row) for row in legends]
    height = title + sum(heights) + last
    figure.set_figheight(height)
    heading.set_y(1 - 0.6 * line / height)
    for index, row in enumerate(rows):
        bottom = height - title - sum(heights[:index]) - above - inner_height
        for column, (axes, (legend, _)) in enumerate(zip(row, legends[index])):
            start = column * _PANEL_WIDTH + left
            axes.set_position([start / width, bottom / height, inner_width / width, inner_height / height])
            if legend:
                legend.set_bbox_to_anchor((0.5, -below / inner_height))
    if shared:
        shared.set_bbox_to_anchor((0.5, last / height))


def _legend(owner: Any, panels: Sequence[Any], width: float) -> tuple[Any, float]:
    """A legend of the panels' labels, in as many columns as fit the width, and the height that it needs."""
    import matplotlib
    from matplotlib.backends.backend_agg import RendererAgg

    entries = {label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels())}
    if not entries:
        return None, 0.0
    order = sorted(entries, key=lambda label: label in ("saved policy", "expert"))
    dpi, letter = panels[0].figure.dpi, 0.55 * matplotlib.rcParams["font.size"] / 72
    labels = [textwrap.fill(label, max(int(width / letter) - 6, 10)) for label in order]
    looks = dict(loc="upper center", frameon=False, fontsize="small", borderaxespad=0, columnspacing=1)
    renderer, columns = RendererAgg(1, 1, dpi), len(order)
    while True:
        legend = owner.legend([entries[label] for label in order], labels, ncol=columns, **looks)
        box = legend.get_window_extent(renderer)
        if box.width / dpi <= width or columns == 1:
            return legend, box.height / dpi + 0.05
        legend.remove()
        columns = max(int(columns * width * dpi / box.width), 1)


def _rendered(figure: Any, kind: str) -> bytes:
    content = io.BytesIO()
    with with_matplotlib():
        figure.savefig(content, format=kind, dpi=110, **marking(kind))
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
