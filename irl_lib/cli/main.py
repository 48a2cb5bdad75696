"""Parses the command line, and turns a user's mistake into a line on standard error."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn, Sequence

from irl_lib import __version__
from irl_lib.cli import comparing, inspect, prefer, reward, seeds, trained, training
from irl_lib.cli.values import parse_pairs
from irl_lib.console import forgiving_streams
from irl_lib.errors import UsageError, WorkerError
from irl_lib.process import claim_process
from irl_lib.runs.interrupts import Interrupts
from irl_lib.trust import trust_module

_COMMANDS = {
    "imitate": ("learn a policy and a reward from demonstrations", training.add_imitate_arguments, seeds.run),
    "train": ("learn from the environment's reward, to make an expert", training.add_train_arguments, seeds.run),
    "prefer": ("learn a policy and a reward from comparisons that it asks for", prefer.add_arguments, prefer.run),
    "resume": ("go on from a run's last checkpoint", training.add_resume_arguments, training.resume),
    "eval": ("measure a run's policy, without noise", trained.add_eval_arguments, trained.evaluate),
    "record": ("write demonstrations from a run's policy", trained.add_record_arguments, trained.record),
    "export": ("write a run's policy as an ONNX file", trained.add_export_arguments, trained.export),
    "reward": ("fit a reward that can train a new agent, judge it and draw it", reward.add_arguments, reward.run),
    "plot": ("draw a run, or compare several", trained.add_plot_arguments, trained.plot),
    "compare": ("tabulate runs, grouped by their settings", comparing.add_arguments, comparing.run),
    "inspect": ("describe demonstrations, and check that they fit", inspect.add_arguments, inspect.run),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="irl-lib", description="Adversarial imitation and inverse reinforcement learning.")
    parser.add_argument("--version", action="version", version=f"irl_lib {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments, run) in _COMMANDS.items():
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        command.add_argument(
            "--env-kwargs", nargs="+", action="append", metavar="KEY=VALUE", help="arguments of the environment"
        )
        command.add_argument(
            "--import", dest="modules", action="append", default=[], metavar="MODULE", help="import your code first"
        )
        command.set_defaults(handler=run)
    return parser


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"irl-lib: warning: {message}", file=sys.stderr)


def _join_mpi() -> None:
    """First of all, so that only rank 0 prints anything, be it the help or a mistake."""
    from irl_lib.workers.launch import launch_size

    if launch_size() > 1:  # the import would slow down --help
        from irl_lib.workers import mpi

        mpi.join()


def _run(args: argparse.Namespace) -> None:
    from irl_lib.envs.source import import_module

    expert = getattr(args, "expert", None) or ""
    if ":" in expert and not os.path.exists(expert):
        args.modules.append(expert.partition(":")[0])
    if ":" in (getattr(args, "ask", None) or ""):
        args.modules.append(args.ask.partition(":")[0])
    if args.modules or ":" in (args.env or ""):
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    # A module that prints must not spoil the output of --json.
    with contextlib.redirect_stdout(sys.stderr):
        for module in filter(None, [*args.modules, (args.env or "").rpartition(":")[0]]):
            import_module(module)
            trust_module(module)
    if args.env_kwargs:
        args.env_kwargs = parse_pairs("--env-kwargs", [item for items in args.env_kwargs for item in items])
    args.handler(args)


def _take_over_process() -> None:
    claim_process()
    # Otherwise Python spends a second or two after the command on collecting TensorFlow's objects.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        with contextlib.suppress(ValueError):  # it may be closed
            sys.stdout.reconfigure(errors="backslashreplace")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    `argv` is the command line without the program's name. A program that passes it keeps its process as it is.
    """
    if argv is None:
        _take_over_process()
    with forgiving_streams() as output, warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            with Interrupts([signal.SIGINT], patient=False):
                _join_mpi()
                _run(_parser().parse_args(argv))
            output.flush()
            if output.failure:
                raise UsageError(f"Cannot write the output: {output.failure.strerror}.")
        except (UsageError, WorkerError, FloatingPointError) as error:
            print(f"irl-lib: error: {error}", file=sys.stderr)
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            print("irl-lib: interrupted", file=sys.stderr)
            return 130
    return 0
