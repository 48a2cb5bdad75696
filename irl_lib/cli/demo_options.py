"""The flags that pick from demonstrations, for every command that reads them."""

from __future__ import annotations

import argparse
from typing import Any

# Each is a keyword of load_expert_rollouts.
_OPTIONS: dict[str, tuple[str, Any, str, str]] = {
    "episodes": ("--demo-episodes", str, "LIST", "keep these episodes, counted from 0; 0,3:5 keeps 0, 3 and 4"),
    "num_expert_rollouts": ("--num-expert-rollouts", int, "N", "keep the first N episodes"),
    "best": ("--best", int, "N", "keep the N episodes with the highest return"),
    "demo_rate": ("--demo-rate", float, "R", "the file has R rows for each step of the environment, as 2 or 0.5"),
    "max_traj_len": ("--max-traj-len", int, "N", "keep the first N steps of each episode"),
    "subsample": ("--subsample", int, "N", "keep every N-th step, with its true next observation"),
    "observation_columns": ("--observation-columns", str, "LIST", "keep these columns; :-1 drops the last"),
    "episode_length": ("--episode-length", int, "N", "for files that mark no episode ends: start one every N steps"),
    "environments": ("--environments", int, "N", "the rows are the steps of N environments; 1 says that they are not"),
}


def add_demo_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("picking from the demonstrations")
    for keyword, (flag, kind, metavar, text) in _OPTIONS.items():
        group.add_argument(flag, dest=f"demo_{keyword}", type=kind, metavar=metavar, help=text)
    group.add_argument(
        "--split-at-jumps",
        dest="demo_split_at_jumps",
        action="store_const",
        const=True,
        help="also start an episode wherever the state jumps",
    )
    group.add_argument(
        "--fields",
        dest="demo_fields",
        nargs="+",
        action="append",
        metavar="NAME=SOURCE",
        help="which keys or columns hold what, as in observations=obs/pos,obs/vel actions=u, or observations=0:2",
    )


def demo_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for load_expert_rollouts that were given."""
    values = {keyword: getattr(args, f"demo_{keyword}") for keyword in (*_OPTIONS, "split_at_jumps")}
    values["fields"] = [item for items in args.demo_fields or () for item in items] or None
    return {keyword: value for keyword, value in values.items() if value is not None}
