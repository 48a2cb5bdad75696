"""`irl-lib prefer`: learn a reward and a policy from comparisons that it asks for."""

from __future__ import annotations

import argparse
import json

from irl_lib.cli import seeds, training
from irl_lib.cli.values import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ask", metavar="WHO", help="me (the default), true-reward, or module:function")
    parser.add_argument("--questions", type=whole_number, metavar="N", help="pairs to ask about (default: 300)")
    training.add_common(parser)


def run(args: argparse.Namespace) -> None:
    flags = {name: getattr(args, name) for name in ("ask", "questions") if getattr(args, name) is not None}
    args.set.append([json.dumps(flags)])
    seeds.run(args)
