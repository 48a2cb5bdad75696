"""`irl-lib reward`: fit a run's ranked reward, report how it ranks, and draw it or its map."""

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
#: The methods for which this command looks at the run's own reward, unless it is asked for the ranked one.
_OWN_FIRST = ("mce", "density", "prefer")
_PICTURE, _MAP = "reward.png", "reward_map.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="an imitation run's folder; with --groups or --pairs, and --env, any folder")
    add("--kind", choices=KINDS, help="discriminator is the run's own reward, the default for mce, density and prefer")
    add("--map", nargs="?", const=(), type=_columns, metavar="I,J", help="only draw it, over two columns or a grid")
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


def _columns(text: str) -> tuple[int, ...]:
    return tuple(whole_number(word) for word in text.split(","))


def run(args: argparse.Namespace) -> None:
    # An environment that prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        result = _fit_and_judge(args)
    print(json.dumps(result) if args.json else _as_text(result))


def _fit_and_judge(args: argparse.Namespace) -> dict[str, Any]:
    from irl_lib.algos.rewards.ranking import fit_reward, reward_to_train_on, users_reward
    from irl_lib.runs import folder as run_folder
    from irl_lib.runs.figures import save_figure
    from irl_lib.runs.learned_reward import load_reward
    from irl_lib.runs.marks import check_replaceable
    from irl_lib.runs.reward_map import RewardMap, chosen_entries
    from irl_lib.runs.reward_report import RewardReport
    from irl_lib.runs.saved_run import SavedRun
    from irl_lib.settings import count

    settings = parse_pairs("--set", [item for items in args.set for item in items])
    where = {"env": args.env, "env_kwargs": args.env_kwargs, "experts": args.demos}
    rankings = {"groups": args.groups, "pairs": args.pairs, "seed": count(0, least=0).check("--seed", args.seed)}
    for key in {"run", "refit", *where, *rankings} & settings.keys():
        raise UsageError(f"'{key}' is not a setting. It has a flag of its own: see 'irl-lib reward --help'.")
    saved = SavedRun(args.run, **where, demo_features=settings.get("demo_features"))
    maps = args.map is not None
    entries = chosen_entries(saved.features, args.map) if maps else []
    picture = saved.folder / (_MAP if maps else _PICTURE) if args.out is None else pathlib.Path(args.out).expanduser()
    check_replaceable(picture)
    if maps and not (saved.settings or args.demos):
        raise UsageError("The folder has no run, so give the states to draw the map around: --demos PATH")

    asked = args.groups or args.pairs or args.refit
    file, has_own = saved.folder / run_folder.RANKED_REWARD, saved.config.get("method") in _OWN_FIRST
    kind = args.kind or KINDS[has_own and not asked]
    ranked = kind == "ranked"
    if asked and not ranked:
        raise UsageError("--groups, --pairs and --refit are for the ranked reward, so leave out --kind.")
    again: Any = {"demo_features": settings.get("demo_features")}
    fitted = ranked and bool(asked or not users_reward(args.run, **again))
    reward: Any
    if maps and fitted and file.exists() and not (asked or settings.keys() - again.keys()):
        reward, fitted = reward_to_train_on(args.run, True, saved.source, **again), False
    elif ranked:
        reward = fit_reward(args.run, **where, **rankings, refit=args.refit, **settings)
    elif settings.keys() - again.keys():
        raise UsageError("--set is for fitting a ranked reward, so add --kind ranked.")
    else:
        reward = load_reward(args.run, **again)
    result = {"kind": kind, "saved": str(file) if fitted else None}
    if ranked and reward.discriminator.ranked_by_user:
        result.update(reward.discriminator.recipe or ({"held_out_accuracy": None} if args.pairs else {}))
    if maps:
        save_figure(RewardMap(reward, saved, entries, args.seed).figure(), picture)
        return {**result, "map": str(picture)}
    if not saved.settings:
        return result
    report = RewardReport(reward, saved, args.seed)
    save_figure(report.figure(), picture)
    return {**result, **report.summary(), "picture": str(picture)}


def _as_text(result: dict[str, Any]) -> str:
    from tabulate import tabulate

    lines = []
    if result["saved"]:
        lines.append(f"Saved the ranked reward as {result['saved']}")
    elif result["kind"] == "ranked" and "map" not in result:
        lines.append("Kept the reward that was fitted to your own ranking. --refit replaces it.")
    if result.get("held_out_accuracy", 0) is None:
        lines.append("With fewer than 5 pairs, none is held out to measure the accuracy.")
    elif "held_out_accuracy" in result:
        lines.append(
            f"A fit that left out {result['held_out_pairs']} of your pairs puts "
            f"{result['held_out_accuracy']:.0%} of those in the right order."
        )
    if "map" in result:
        return "\n".join([*lines, f"Wrote {result['map']}"])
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
