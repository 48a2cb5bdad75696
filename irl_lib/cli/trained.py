"""`irl-lib eval`, `record`, `export` and `plot`, which read a saved run without TensorFlow."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from typing import Any

from irl_lib.cli.values import whole_number
from irl_lib.errors import UsageError


def _add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--episodes", type=whole_number, default=10, metavar="N", help="default: 10")
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S", help="default: 0")
    parser.add_argument("--env", help="another environment than the run's: an id, or module:function")
    parser.add_argument("--stochastic", action="store_true", help="sample the actions, as in training")
    parser.add_argument("--option", type=whole_number, metavar="K", help="let only this option act, counted from 0")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--best", action="store_true", help="the policy of the best periodic evaluation")
    which.add_argument("--last", action="store_true", help="the last policy, where imitation kept a nearer one")


def add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--video", metavar="FILE", help="also film the first episode, as a .gif or .mp4")


def add_record_arguments(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a new .npz file")


def add_plot_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="one run's folder, or several to compare")
    parser.add_argument("--out", metavar="FILE", help="default: plot.png, for one run in its folder")
    parser.add_argument("--metric", nargs="+", action="append", metavar="NAME", help="draw these columns of the log")
    parser.add_argument("--labels", nargs="+", metavar="NAME", help="a name for each experiment, in the runs' order")
    parser.set_defaults(env=None)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--out", required=True, metavar="FILE", help="an .onnx file")
    parser.add_argument("--last", action="store_true", help="the last policy, not the one that the run kept")
    parser.set_defaults(env=None)


def export(args: argparse.Namespace) -> None:
    from irl_lib.runs.export import export

    if args.env_kwargs:
        raise UsageError("export takes no --env-kwargs.")
    print(f"Wrote {export(args.run, args.out, last=args.last)}")


def plot(args: argparse.Namespace) -> None:
    from irl_lib.runs import pictures

    if args.env_kwargs:
        raise UsageError("plot takes no --env-kwargs.")
    metrics = [name for names in args.metric or [] for name in names]
    print(f"Wrote {pictures.plot(args.runs, args.out, metrics=metrics, labels=args.labels)}")


def _open(args: argparse.Namespace, **more_kwargs: Any) -> tuple[Any, Any, dict[str, Any]]:
    from irl_lib.runs.folder import load_policy, read_config, source_of
    from irl_lib.samplers.evaluation import check_same_spaces
    from irl_lib.settings import count

    policy, config = load_policy(args.run, best=args.best, last=args.last), read_config(args.run)
    policy.seed(count(0, least=0).check("--seed", args.seed))
    source = source_of(config, args.env, {**(args.env_kwargs or {}), **more_kwargs})
    check_same_spaces(policy, source)
    return policy, source, config


def evaluate(args: argparse.Namespace) -> None:
    from irl_lib.samplers import evaluate_policy

    # An environment that prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        policy, source, config = _open(args)
        with policy.holding(args.option):
            if args.video:
                from irl_lib.cli.video import check_video_name, write_video

                filmed = _open(args, render_mode="rgb_array")[1]
                write_video(check_video_name(args.video), policy, filmed, args.seed, not args.stochastic)
            result = evaluate_policy(policy, source, args.episodes, args.seed, not args.stochastic)
    if args.json:
        print(json.dumps(result))
        return
    expert = "" if config.get("expert_return") is None else f" (expert: {config['expert_return']:.1f})"
    success = f"; {result['success_rate']:.0%} succeed" if "success_rate" in result else ""
    print(
        f"Return {result['mean_return']:.1f} ± {result['std_return']:.1f}{expert} "
        f"over {result['episodes']} episodes, {result['mean_length']:.0f} steps long on average{success}"
    )
    for option, (share, steps) in enumerate(zip(result.get("option_shares", ()), result.get("option_durations", ()))):
        print(f"Option {option}: {share:.0%} of the steps" + f", {steps:.1f} in a row on average" * (share > 0))


def record(args: argparse.Namespace) -> None:
    from irl_lib.demos import record_rollouts, save_rollouts

    if os.path.exists(os.path.expanduser(args.out)):
        raise UsageError(f"{args.out} already exists. Choose another name, or remove it.")
    policy, source, _ = _open(args)
    with policy.holding(args.option):
        paths = record_rollouts(
            source,
            lambda seen: policy.act(seen, not args.stochastic)[0],
            args.episodes,
            args.seed,
            on_reset=policy.reset,
        )
    save_rollouts(args.out, paths)
    mean_return = sum(path["rewards"].sum() for path in paths) / len(paths)
    print(f"Wrote {len(paths)} episodes with a mean return of {mean_return:.1f} to {args.out}")
