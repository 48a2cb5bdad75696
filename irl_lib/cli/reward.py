"""`irl-lib reward`: fit a run's ranked reward, report how it ranks, and draw it."""

from __future__ import annotations

import argparse
import contextlib
import json
import pathlib
import sys
from typing import Any

from irl_lib.cli.values import parse_pairs, whole_number
from irl_lib.errors import UsageError

KINDS = ("ranked", "discriminator")
_PICTURE = "reward.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="an imitation run's folder; with --groups or --pairs, and --env, any folder")
    add("--kind", choices=KINDS, default=KINDS[0], help="discriminator looks at the run's own reward, and fits nothing")
    ranking = parser.add_mutually_exclusive_group().add_argument
    ranking("--groups", nargs="+", metavar="PATH", help="your own ranking: files of episodes, the best first")
    ranking(
        "--pairs",
        nargs=2,
        action="append",
        metavar=("BETTER", "WORSE"),
        help="your own preferences: each episode in BETTER beats the one at its place in WORSE; may be repeated",
    )
    ranking("--refit", action="store_true", help="replace a reward that was fitted to your own ranking")
    add("--demos", nargs="+", metavar="PATH", help="the demonstrations (default: those in the run's checkpoint)")
    add("--env", help="another environment than the run's")
    add("--seed", type=whole_number, default=0, metavar="S", help="default: 0")
    add("--set", nargs="+", action="append", default=[], metavar="KEY=VALUE", help="such as updates=5000")
    add("--out", metavar="FILE", help=f"the picture (default: {_PICTURE} in the run's folder)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    # An environment that prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        result = _fit_and_judge(args)
    print(json.dumps(result) if args.json else _as_text(result))


def _fit_and_judge(args: argparse.Namespace) -> dict[str, Any]:
    from irl_lib.algos.rewards.ranking import fit_reward, users_reward
    from irl_lib.runs import folder as run_folder
    from irl_lib.runs.learned_reward import load_reward
    from irl_lib.runs.marks import check_replaceable
    from irl_lib.runs.plots import save_figure
    from irl_lib.runs.reward_report import RewardReport
    from irl_lib.runs.saved_run import SavedRun
    from irl_lib.settings import count

    settings = parse_pairs("--set", [item for items in args.set for item in items])
    where = {"env": args.env, "env_kwargs": args.env_kwargs, "experts": args.demos}
    rankings = {"groups": args.groups, "pairs": args.pairs, "seed": count(0, least=0).check("--seed", args.seed)}
    for key in {"run", "refit", *where, *rankings} & settings.keys():
        raise UsageError(f"'{key}' is not a setting. It has a flag of its own: see 'irl-lib reward --help'.")
    saved = SavedRun(args.run, **where, demo_features=settings.get("demo_features"))
    picture = saved.folder / _PICTURE if args.out is None else pathlib.Path(args.out).expanduser()
    check_replaceable(picture)

    file, ranked = saved.folder / run_folder.RANKED_REWARD, args.kind == "ranked"
    asked = args.groups or args.pairs or args.refit
    if asked and not ranked:
        raise UsageError("--groups, --pairs and --refit are for the ranked reward, so leave out --kind.")
    again: Any = {"demo_features": settings.get("demo_features")}
    fitted = ranked and bool(asked or not users_reward(args.run, **again))
    if ranked:
        reward = fit_reward(args.run, **where, **rankings, refit=args.refit, **settings)
    elif settings.keys() - again.keys():
        raise UsageError("--set is for fitting a ranked reward, so leave out --kind.")
    else:
        reward = load_reward(args.run, **again)
    result = {"kind": args.kind, "saved": str(file) if fitted else None}
    if not saved.settings:
        return result
    report = RewardReport(reward, saved, args.seed)
    save_figure(report.figure(), picture)
    return {**result, **report.summary(), "picture": str(picture)}


def _as_text(result: dict[str, Any]) -> str:
    from tabulate import tabulate

    lines = []
    if result["kind"] == "ranked":
        kept = "Kept the reward that was fitted to your own ranking. --refit replaces it."
        lines.append(f"Saved the ranked reward as {result['saved']}" if result["saved"] else kept)
    if "levels" not in result:
        return "\n".join([*lines, "The folder has no policy, so there are no fresh episodes to judge the reward on."])
    headers = ["Policy's strength", "Noise", "Episodes", "True return", "Learned return"]
    rows = [list(level.values()) for level in result["levels"]]
    lines += ["", tabulate(rows, headers, floatfmt=(".2f", ".2f", "", ".1f", ".1f")), ""]
    if result["rank_correlation"] is None:
        lines.append("All these episodes have the same true or learned return, so there is no ranking to compare.")
    else:
        lines.append(
            f"Over {result['episodes']} fresh episodes, the rank correlation with the true return is "
            f"{result['rank_correlation']:.2f}, and {result['pairs_in_order']:.0%} of the pairs are in the right order."
        )
    lines.append(f"It moves most with {', '.join(each['name'] for each in result['inputs'][:3])}.")
    return "\n".join([*lines, f"Wrote {result['picture']}"])
