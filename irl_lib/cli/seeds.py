"""`--seeds`: the same training command once for each seed."""

from __future__ import annotations

import argparse
import contextlib
import copy
import os
import re
import shlex
import sys
from typing import Any

from irl_lib.cli import training
from irl_lib.cli.values import parse_pairs
from irl_lib.errors import UsageError

_MOST_SEEDS = 1000
#: The arguments that may differ when the command is given again.
_INCIDENTAL = ("seeds", "out", "workers", "modules", "json", "handler")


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
    """`imitate` or `train`. With --seeds, the runs go one after another, since each uses all the cores.

    Given again with the same --out, it goes on where it stopped.
    """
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
    given = {key: value for key, value in vars(args).items() if key not in _INCIDENTAL}
    command = {key: repr(value) for key, value in given.items() if value is not None and value is not False}
    try:
        check_unused(out)
        begun = [_was_begun_by(command, folder) for folder in folders]
        for number, (seed, folder, goes_on) in enumerate(zip(seeds, folders, begun), 1):
            if number > 1:  # a mistake in the command shows in the first run, and gets the only line
                print(f"Seed {seed}, run {number} of {len(seeds)}", file=sys.stderr)
            own = {**copy.deepcopy(vars(args)), "seed": seed, "out": folder}
            if goes_on:
                training.resume(argparse.Namespace(**{**own, "run": folder, "set": []}), skip_finished=True)
            else:
                training.run(argparse.Namespace(**own), seeds_command=command)
    except (KeyboardInterrupt, SystemExit):
        print(f"To go on, give the same command with --out {shlex.quote(out)}", file=sys.stderr)
        raise
    finally:
        if not args.out:
            with contextlib.suppress(OSError):
                os.rmdir(out)  # only if no run began
    training.say(f"To compare the runs: irl-lib compare {shlex.quote(out)}", args)


def _was_begun_by(command: dict[str, Any], folder: str) -> bool:
    """Whether the folder holds a run of this command. Any other run is refused."""
    from irl_lib.runs.folder import check_unused, has_config, read_config

    earlier = read_config(folder).get("seeds_command") if has_config(folder) else None
    if not isinstance(earlier, dict):
        check_unused(folder)
        return False
    changed = sorted(key for key in {*command, *earlier} if command.get(key) != earlier.get(key))
    if changed:
        raise UsageError(
            f"{folder} already holds a run, of a command with other arguments ({', '.join(changed)}). "
            "Give the same command to go on, or choose another --out."
        )
    return True
