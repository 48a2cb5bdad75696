"""The panels of an `auto` run: each check over its stages, and where the policy's states differ most."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.runs.curves import STEPS, Run
from irl_lib.runs.figures import STEPS_LABEL, Panel, plain_text

#: For each check, its column in the log and its panel's title.
CHECKS = {
    "endings": ("CheckEndings", "Right endings"),
    "end_condition": ("CheckEndCondition", "End condition"),
    "state_distance": ("CheckStateDistance", "State distance"),
    "nearest_state": ("CheckNearestState", "Nearest state"),
}


def check_panels(run: Run) -> list[Panel]:
    """A panel for each check of the run's result, and one for the states."""
    checks, states = (run.config.get("result") or {}).get("checks", []), run.config.get("states")
    return [*(_check_panel(run, check) for check in checks), *([_states_panel(states)] if states else [])]


def _check_panel(run: Run, check: dict[str, Any]) -> Panel:
    column, title = CHECKS[check["name"]]

    def draw(axes: Any) -> None:
        start = 0
        for index, (stage, end) in enumerate(run.config.get("stage_ends", {}).items()):
            axes.axvspan(start, end, color=f"C{index + 1}", alpha=0.13, linewidth=0, label=plain_text(stage))
            start = end
        axes.plot(*run.curve(STEPS, column), marker=".", color="C0", label="candidates")
        for name, style in (("demonstrations", "--"), ("threshold", "-"), ("untrained", ":")):
            axes.axhline(check[name], color="black", linestyle=style, linewidth=0.8, label=name)
        axes.set(title=f"{title}: {'passed' if check['passed'] else 'failed'}", xlabel=STEPS_LABEL)
        if check["name"] == "endings":  # the other checks' panels look the same
            axes.legend()

    return draw


def _states_panel(states: dict[str, Any]) -> Panel:
    def draw(axes: Any) -> None:
        edges = np.linspace(states["range"][0], states["range"][1], len(states["policy"]) + 1)
        axes.stairs(states["demonstrations"], edges, fill=True, color="grey", alpha=0.5, label="demonstrations")
        axes.stairs(states["policy"], edges, color="C0", linewidth=1.5, label="saved policy")
        columns = ", ".join(map(str, states["columns"]))
        along = f"along column{'s' * (len(states['columns']) > 1)} {columns}" if columns else "along a mix of columns"
        axes.set(title="States, where they differ most", xlabel=f"deviations {along}")
        axes.legend()

    return draw
