"""`irl-lib inspect`: describe demonstrations and check that they fit an environment."""

from __future__ import annotations

import argparse
import json
import warnings
from typing import Any

from irl_lib.cli.demo_options import add_demo_options, demo_options
from irl_lib.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, a folder or the id of a local Minari dataset")
    parser.add_argument("--env", help="check the demonstrations against this environment")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_demo_options(parser)


def run(args: argparse.Namespace) -> None:
    from irl_lib.demos import load_expert_rollouts
    from irl_lib.demos.describe import describe

    if args.env_kwargs and not args.env:
        raise UsageError("--env-kwargs needs --env.")
    paths = load_expert_rollouts(args.paths, **demo_options(args))
    summary = describe(paths)
    if args.env:
        summary.update(env=args.env, warnings=_check(paths, args.env, args.env_kwargs))
        for text in summary["warnings"]:
            warnings.warn(text, stacklevel=1)
    print(json.dumps(summary) if args.json else _as_text(summary))


def _check(paths: list[dict[str, Any]], env: str, env_kwargs: dict[str, Any] | None) -> list[str]:
    from irl_lib.demos.transitions import to_transitions
    from irl_lib.envs.source import EnvSource

    spaces = EnvSource(env, env_kwargs).spaces
    notes = []
    for has_actions in (True, False):
        group = [path for path in paths if ("actions" in path) == has_actions]
        if group:
            notes += to_transitions(group, spaces, need_actions=has_actions, need_next=False).warnings
    return notes


def _as_text(summary: dict[str, Any]) -> str:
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
        "Mean return": "unknown" if summary["mean_return"] is None else f"{summary['mean_return']:.6g}",
        "Endings": ", ".join(f"{count:,} {name}" for name, count in endings.items() if count),
        "Final observation": share("with_final_observation"),
    }
    if "env" in summary:
        rows[summary["env"]] = "the shapes fit, but see the warnings" if summary["warnings"] else "fits"
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())
