"""`irl-lib compare`: a table of runs, grouped by their settings."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import textwrap
from typing import Any

from irl_lib.cli.values import whole_number
from irl_lib.errors import UsageError

_HEADINGS = {
    "return": "return",
    "success_rate": "success",
    "training_return": "in training",
    "steps": "steps",
    "seconds": "seconds",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder, or the --out of --seeds")
    add("--episodes", type=whole_number, default=10, metavar="N", help="for each run (default: 10); 0 reads only logs")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(env=None)


def run(args: argparse.Namespace) -> None:
    from irl_lib.runs.comparison import compare

    if args.env_kwargs:
        raise UsageError("compare takes no --env-kwargs: each run is measured in its own environment.")
    if args.episodes < 0:
        raise UsageError(f"--episodes must be at least 0, not {args.episodes}.")
    # An environment that prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        groups = compare(args.runs, args.episodes)
    print(json.dumps(groups) if args.json else table(groups))


def table(groups: list[dict[str, Any]]) -> str:
    """The result of `compare` as text. A column that no group has is left out."""
    from tabulate import tabulate

    shown = [key for key in _HEADINGS if any(group[key] for group in groups)]
    rows = [
        [textwrap.fill(group["name"], 40), len(group["runs"]), *(_cell(key, group[key]) for key in shown)]
        for group in groups
    ]
    headings, sides = (
        ["experiment", "runs", *map(_HEADINGS.__getitem__, shown)],
        ["left", *["right"] * (len(shown) + 1)],
    )
    text = tabulate(rows, headings, disable_numparse=True, colalign=sides)
    return f"{text}\n\nMeans over the runs, ± half of the 95% interval." if "±" in text else text


def _cell(key: str, measure: dict[str, Any] | None) -> str:
    if not measure:
        return "-"
    mean, interval, values = measure["mean"], measure["interval"], measure["values"]
    digits = 0 if key == "steps" or abs(mean) >= 100 else 1 if abs(mean) >= 1 else 3
    form = ".0%" if key == "success_rate" else f",.{digits}f"
    spread = f" ± {interval[1] - mean:{form}}" if interval and interval[1] > mean else ""
    some = f" ({len(values) - values.count(None)} of {len(values)})" if None in values else ""
    return f"{mean:{form}}{spread}{some}"
