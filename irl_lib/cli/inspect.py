"""`irl-lib inspect`: describe demonstrations and check that they fit an environment."""

from __future__ import annotations

import argparse
import json
import shlex
import warnings
from typing import Any

from irl_lib.cli.demo_options import add_demo_options, demo_options
from irl_lib.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder or the id of a local Minari dataset")
    parser.add_argument("--env", help="check the demonstrations against this environment")
    parser.add_argument("--no-resets", action="store_true", help="never put the simulator into a demonstrated state")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--tree", action="store_true", help="only print the file's keys and shapes, and a --fields to try"
    )
    add_demo_options(parser)


def run(args: argparse.Namespace) -> None:
    from irl_lib.demos import load_expert_rollouts
    from irl_lib.demos.checking.checks import check_quality
    from irl_lib.demos.checking.comparison import compare
    from irl_lib.demos.checking.features import Features
    from irl_lib.demos.describe import describe
    from irl_lib.demos.readers.tree import UnknownLayout
    from irl_lib.envs.source import EnvSource

    if (args.env_kwargs or args.no_resets) and not args.env:
        raise UsageError(f"{'--env-kwargs' if args.env_kwargs else '--no-resets'} needs --env.")
    if args.tree:
        if args.env or demo_options(args):
            raise UsageError("--tree shows a file as it is, so it takes neither --env nor options that pick from it.")
        _print_trees(args.paths, args.json)
        return
    source = EnvSource(args.env, args.env_kwargs) if args.env else None
    limit = source.spaces.max_pathlength if source else None
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            paths = load_expert_rollouts(args.paths, **demo_options(args), time_limit=limit)
    except UnknownLayout as error:
        _print_trees([error.source], args.json)
        raise
    notes = _give([str(warning.message) for warning in caught if warning.category is UserWarning])
    checked = {}
    if source:
        paths, found, steps = compare(paths, source, Features(None, source.spaces), not args.no_resets)
        notes += _give(found + _check(paths, source.spaces))
        checked = {"env": args.env, "simulator_steps": steps}
    else:
        notes += _give(check_quality(paths))
    summary = {**describe(paths), **checked, "warnings": notes}
    print(json.dumps(summary) if args.json else _as_text(summary))


def _give(notes: list[str]) -> list[str]:
    for text in notes:
        warnings.warn(text, stacklevel=1)
    return notes


def _check(paths: list[dict[str, Any]], spaces: Any) -> list[str]:
    from irl_lib.demos.checking.checks import check_against
    from irl_lib.demos.checking.transitions import to_transitions

    notes = []
    for has_actions in (True, False):
        group = [path for path in paths if ("actions" in path) == has_actions]
        if group:
            notes += to_transitions(group, spaces, need_actions=has_actions, need_next=False).warnings
    return notes + check_against(paths, spaces)


def _print_trees(names: list[str], as_json: bool) -> None:
    """For a folder, that of its first file."""
    from irl_lib.demos.episodes.files import outline_of

    outlines = [outline_of(name) for name in names]
    if as_json:
        print(
            json.dumps(
                {"trees": [{"file": file, "tree": lines, "fields": fields} for file, (lines, fields) in outlines]}
            )
        )
        return
    for file, (lines, fields) in outlines:
        print("\n".join([file + lines[0], *lines[1:]]))
        if fields:
            print(f"A guess to start from: --fields {' '.join(map(shlex.quote, fields))}")


def _as_text(summary: dict[str, Any]) -> str:
    from irl_lib.demos.describe import returns_text

    episodes = summary["episodes"]

    def share(key: str) -> str:
        return {0: "none", episodes: "all episodes"}.get(summary[key], f"{summary[key]:,} of {episodes:,} episodes")

    unsaid = episodes - summary["terminated"] - summary["truncated"]
    endings = {"terminated": summary["terminated"], "truncated": summary["truncated"], "not stated": unsaid}
    lengths = " to ".join(f"{length:,}" for length in sorted({summary["min_length"], summary["max_length"]}))
    rows = {
        "Files": ", ".join(summary["files"]),
        "Episodes": f"{episodes:,}, of {lengths} steps",
        "Steps": f"{summary['steps']:,}",
        "Observations": f"shape {summary['observation_shape']}",
        "Actions": f"shape {summary['action_shape']}, {share('with_actions')}" if summary["with_actions"] else "none",
        "Mean return": "unknown" if summary["mean_return"] is None else returns_text(summary),
        "Endings": ", ".join(f"{count:,} {name}" for name, count in endings.items() if count),
        "Final observation": share("with_final_observation"),
    }
    if "env" in summary:
        rows["Simulator steps"] = f"{summary['simulator_steps']:,}, to compare"
        rows[summary["env"]] = "the shapes fit, but see the warnings" if summary["warnings"] else "fits"
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())
