"""`--seeds`: the same training command once for each seed."""

from __future__ import annotations

import argparse
import contextlib
import copy
import os
import re
import sys

from irl_lib.cli import training
from irl_lib.cli.values import parse_pairs
from irl_lib.errors import UsageError

_MOST_SEEDS = 1000


def parse_seeds(words: list[str]) -> list[int]:
    """Numbers and ranges, between commas or spaces. 0-2 and 0:3 are both 0, 1 and 2."""
    seeds: list[int] = []
    for word in re.findall(r"[^\s,\[\]]+", " ".join(words)):
        match = re.fullmatch(r"(\d+)(?:([-:])(\d+))?", word)
        span = match and range(int(match[1]), int(match[3] or match[1]) + (match[2] != ":"))
        if not span:
            raise UsageError(f"--seeds takes a list such as 0,1,2 or 0-4, not '{word}'.")
        seeds += span[: _MOST_SEEDS + 1]
    if not 0 < len(seeds) <= _MOST_SEEDS:
        raise UsageError(f"--seeds takes from 1 to {_MOST_SEEDS:,} seeds.")
    if len(set(seeds)) < len(seeds):
        raise UsageError("--seeds names a seed twice.")
    return seeds


def run(args: argparse.Namespace) -> None:
    """`imitate` or `train`. With --seeds, the runs go one after another, since each uses all the cores."""
    if args.seeds is None:
        training.run(args)
        return
    from irl_lib.runs.folder import check_unused, claim_numbered

    seeds = parse_seeds(args.seeds)
    if {"seed", "algo.seed"} & parse_pairs("--set", [item for items in args.set for item in items]).keys():
        raise UsageError("--seeds gives each run its seed, so leave seed out of --set.")
    name = re.sub(
        r"[^\w.-]", "-", "-".join(filter(None, [args.env, getattr(args, "method", None), args.algo, "seeds"]))
    )
    out = args.out or claim_numbered(os.path.join("runs", name))
    folders = [os.path.join(out, f"seed-{seed}") for seed in seeds]
    try:
        for folder in [out, *folders]:
            check_unused(folder)
        for number, (seed, folder) in enumerate(zip(seeds, folders), 1):
            if number > 1:  # a mistake in the command shows in the first run, and gets the only line
                print(f"Seed {seed}, run {number} of {len(seeds)}", file=sys.stderr)
            training.run(argparse.Namespace(**{**copy.deepcopy(vars(args)), "seed": seed, "out": folder}))
    finally:
        if not args.out:
            with contextlib.suppress(OSError):
                os.rmdir(out)  # only if no run began
    print(f"To compare the runs: irl-lib compare {out}")
