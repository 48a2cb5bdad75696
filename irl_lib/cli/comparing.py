"""`irl-lib compare`: a table of runs, grouped by their settings."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from irl_lib.cli.values import whole_number
from irl_lib.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder, or the --out of --seeds")
    add("--episodes", type=whole_number, default=10, metavar="N", help="for each run (default: 10); 0 reads only logs")
    add("--labels", nargs="+", metavar="NAME", help="a name for each experiment, in the order of the runs")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--format", choices=["table", "csv", "latex"], help="default: table")
    form("--json", action="store_true", help="print JSON")
    parser.set_defaults(env=None)


def run(args: argparse.Namespace) -> None:
    from irl_lib.runs import tables
    from irl_lib.runs.comparison import compare

    if args.env_kwargs:
        raise UsageError("compare takes no --env-kwargs: each run is measured in its own environment.")
    if args.episodes < 0:
        raise UsageError(f"--episodes must be at least 0, not {args.episodes}.")
    # An environment that prints must not spoil the output.
    with contextlib.redirect_stdout(sys.stderr):
        groups = compare(args.runs, args.episodes, args.labels)
    print(json.dumps(groups) if args.json else tables.FORMATS[args.format or "table"](groups))
