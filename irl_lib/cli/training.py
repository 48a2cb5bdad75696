"""`irl-lib imitate`, `train` and `resume`."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import sys
from typing import Any

from irl_lib.cli.demo_options import add_demo_options, demo_options
from irl_lib.cli.reward import KINDS
from irl_lib.cli.values import parse_pairs, whole_number
from irl_lib.errors import UsageError

DEFAULT_STEPS = 400_000
AUTO, CURIOSITY, FIXED_REWARD = "auto", "curiosity", "fixed-reward"
PREFER = "prefer"
#: The methods of `irl-lib train`, and the flag that picks each.
_TRAIN_FLAGS = {CURIOSITY: "--curiosity", FIXED_REWARD: "--reward RUN"}


def add_common(parser: argparse.ArgumentParser, usual_steps: str = f"{DEFAULT_STEPS:,}") -> None:
    add = parser.add_argument
    add("env", nargs="?", metavar="ENV", help="an id such as Hopper-v5, or module:Id")
    add(
        "--algo", help="the learner: trpo (the default), ppo, acktr, ddpg, td3, sac, a3c, ppoc, or an imported subclass"
    )
    add("--steps", type=whole_number, metavar="N", help=f"environment steps (default: {usual_steps})")
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", type=whole_number, metavar="S", help="default: 0")
    seeds.add_argument("--seeds", nargs="+", metavar="LIST", help="such as 0,1,2 or 0-4: a run each, in OUT/seed-N")
    add("--workers", type=whole_number, metavar="W", help="sampler processes; 0 runs inline (default: one per core)")
    add("--out", metavar="RUN", help="the run's folder (default: a new one under runs/)")
    add("--init", metavar="RUN", help="start from this run's policy")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--preset", choices=["paper"], help="the settings of the research code")
    start.add_argument("--config", metavar="FILE", help="start from an earlier run's config.json")
    add("--set", nargs="+", action="append", default=[], metavar="KEY=VALUE", help="any setting, such as max_kl=0.01")
    add("--help-settings", action="store_true", help="list the settings of this method and learner, and stop")


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add_common(parser)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--curiosity", action="store_true", help="add a reward for surprise to the environment's")
    source("--reward", metavar="RUN", help="learn from this run's reward, in place of the environment's")
    parser.add_argument("--json", action="store_true", help="with --reward, print the verdict as JSON")
    parser.add_argument("--reward-kind", choices=KINDS, help="default: ranked, unless the method learns its own")


def add_imitate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--demos", nargs="+", metavar="PATH", help="demonstrations (default: the bundled ones)")
    parser.add_argument(
        "--method",
        help="auto (the default), optiongan, gail, bgail, airl, mce, density, bc, bco, sqil, iq, dagger, "
        "or an imported subclass",
    )
    parser.add_argument("--ignore-actions", action="store_true", help="do not use the demonstrations' own actions")
    parser.add_argument("--no-resets", action="store_true", help="never put the simulator into a demonstrated state")
    add_common(parser, f"until it is done, or with most methods {DEFAULT_STEPS:,}")
    parser.add_argument("--expert", metavar="EXPERT", help="whom dagger asks: a run, or module:function")
    parser.add_argument("--json", action="store_true", help="print the verdict and its checks as JSON")
    add_demo_options(parser)


def run(args: argparse.Namespace, **more_notes: Any) -> None:
    from irl_lib.algos.core.presets import PAPER_STEPS
    from irl_lib.runs.folder import check_unused, claim_numbered, environment_of, read_config
    from irl_lib.settings import count, from_file

    config = read_config(args.config) if args.config else {}
    method = _method(args, config.get("method"))
    if args.help_settings:
        print(_settings_help(method, args.algo))
        return
    only_data = args.command == "imitate" and not args.env
    only_data = only_data and (config.get("no_environment") if config else getattr(args, "method", None) == "bc")
    if only_data and (args.env_kwargs or not (args.demos or config)):
        raise UsageError("Cloning with no environment needs --demos PATH, and takes no --env-kwargs.")
    if not (args.env or config or only_data):
        raise UsageError(f"Name an environment, as in: irl-lib {args.command} CartPole-v1")
    if config and config.get("method") != method:
        commands: dict[str | None, str] = {name: f"train {flag}" for name, flag in _TRAIN_FLAGS.items()}
        commands.update({None: "train", PREFER: PREFER})
        made_by = commands.get(config.get("method"), f"imitate --method {shlex.quote(str(config.get('method')))}")
        raise UsageError(f"{args.config} holds the settings of 'irl-lib {made_by}', and fits no other command.")
    env, env_kwargs = (None, {}) if only_data else environment_of(config, args.env, args.env_kwargs)
    notes = {"steps": config.get("steps") if args.steps is None else count(1).check("--steps", args.steps)}
    if args.out:
        check_unused(args.out)

    flags = {name: getattr(args, name) for name in ("algo", "seed", "workers") if getattr(args, name) is not None}
    settings = _merged(config.get("settings", {}), {**_changes(args), **flags})
    _refuse_arguments(args, settings, "experts", "preset", "init")
    init = args.init or config.get("init")
    if init:
        # The earlier run decides what the policy is.
        chosen = _changes(args)
        settings = {key: value for key, value in settings.items() if key in chosen or key.split(".")[0] != "policy"}
        settings["init"] = notes["init"] = init
    if getattr(args, "expert", None):
        settings["expert"] = args.expert
    experts = _load_experts(args, config, env, env_kwargs, notes) if _has_demos(args, config, settings) else None
    reward = _saved_reward(args, config, method, notes) if args.command == "train" else {}
    if getattr(args, "no_resets", False):
        settings["resets"] = False
    if method == AUTO and notes.get("ignore_actions"):
        settings["ignore_actions"] = True
    with from_file(config.get("settings", {})):
        model = _make(method, env, experts, settings, env_kwargs=env_kwargs, preset=args.preset, **reward)
    if not notes["steps"] and not model.step_limit():
        notes["steps"] = PAPER_STEPS if args.preset else DEFAULT_STEPS
    model.notes.update(notes, **more_notes)
    name = re.sub(r"[^\w.-]", "-", f"{env or 'demos'}-{method or args.algo or 'trpo'}")
    _learn(model, notes["steps"], args.out or claim_numbered(os.path.join("runs", name)), args)


def _has_demos(args: argparse.Namespace, config: dict[str, Any], settings: dict[str, Any]) -> bool:
    """A method with an expert to ask gets only the demonstrations that the user names."""
    asks = {"expert", "trainer.expert"} & settings.keys()
    return args.command == "imitate" and bool(not asks or args.demos or config.get("demos"))


def _method_class(method: str) -> Any:
    from irl_lib.algos import Curiosity, FixedReward, Imitator, Preferences

    others = {CURIOSITY: Curiosity, FIXED_REWARD: FixedReward, PREFER: Preferences}
    found: Any = others.get(method) or Imitator.named(method)
    if found.takes_parts or found is Imitator:
        raise UsageError(
            f"{found.__name__} does not make its own parts, so --method cannot run it. Derive from Method."
        )
    return found


def _settings_help(method: str | None, algo: str | None) -> str:
    from irl_lib.algos.core.algorithm import Algorithm
    from irl_lib.algos.core.assembly import describe_parts
    from irl_lib.settings.describe import listing

    learner = Algorithm.named(algo) if algo else None
    if method:
        return listing(_method_class(method).described_settings(learner))
    learner = learner or Algorithm.usual_class()
    return listing(describe_parts({"algo": learner, **learner.usual_networks()}))


def _make(method: str | None, env: str | None, experts: Any, settings: dict[str, Any], **arguments: Any) -> Any:
    from irl_lib.algos.core.assembly import Assembly

    if method is None:
        return Assembly(env, settings, **arguments).make_algo()
    return _method_class(method)(env, *([] if experts is None else [experts]), **arguments, **settings)


def _changes(args: argparse.Namespace) -> dict[str, Any]:
    return parse_pairs("--set", [item for items in args.set for item in items])


def _refuse_arguments(args: argparse.Namespace, settings: dict[str, Any], *more: str) -> None:
    """Settings become keywords, so they must leave the call's other arguments alone."""
    for key in {"env", "env_kwargs", *more} & settings.keys():
        raise UsageError(f"'{key}' is not a setting. It has a flag of its own: see 'irl-lib {args.command} --help'.")


def _method(args: argparse.Namespace, saved: str | None) -> str | None:
    if args.command == PREFER:
        return PREFER
    if args.command == "train":
        flagged = CURIOSITY if args.curiosity else FIXED_REWARD if args.reward is not None else None
        return flagged or (saved if saved in _TRAIN_FLAGS else None)
    if args.method == PREFER:
        raise UsageError("Preferences need no demonstrations. Use: irl-lib prefer ENV")
    if args.method in _TRAIN_FLAGS:
        command = f"irl-lib train {_TRAIN_FLAGS[args.method]}"
        raise UsageError(f"{args.method.capitalize()} learns from no demonstrations. Use: {command}")
    if args.method:
        return _method_class(args.method).own_name()
    if saved and saved not in (*_TRAIN_FLAGS, PREFER):
        return saved
    # The paper's preset and a warm start are each that algorithm and nothing more.
    changes = _changes(args)
    return "optiongan" if args.preset or changes.get("warm_start") or changes.get("trainer.warm_start") else AUTO


def _merged(saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Of two keys for one setting the later wins, so changes go last. A part with a new class keeps what that has."""
    from irl_lib.algos.core.assembly import class_for

    for part in changes.keys() & {key.partition(".")[0] for key in saved if "." in key} & saved.keys():
        if isinstance(changes[part], str):
            known = {f"{part}.{name}" for name in class_for(part, changes[part]).declared_settings()}
            saved = {key: value for key, value in saved.items() if key in known or not key.startswith(f"{part}.")}
    return {**{key: value for key, value in saved.items() if key not in changes}, **changes}


def _load_experts(
    args: argparse.Namespace, config: dict[str, Any], env: Any, env_kwargs: dict[str, Any], notes: dict[str, Any]
) -> Any:
    from irl_lib.demos import bundled_demonstrations, load_expert_rollouts
    from irl_lib.envs.source import EnvSource

    if config and not args.demos and "demos" not in config:
        raise UsageError(f"{args.config} was saved by a script, so it does not name its demonstrations. Give --demos.")
    notes["demos"] = args.demos or config.get("demos")
    notes["demo_options"] = {**({} if args.demos else config.get("demo_options", {})), **demo_options(args)}
    files = notes["demos"] or bundled_demonstrations(env)
    time_limit = env and EnvSource(env, env_kwargs).spaces.max_pathlength
    experts = load_expert_rollouts(files, **notes["demo_options"], time_limit=time_limit)
    if not (args.ignore_actions or config.get("ignore_actions")):
        return experts
    notes["ignore_actions"] = True
    return [{name: values for name, values in path.items() if name != "actions"} for path in experts]


def _saved_reward(args: argparse.Namespace, config: dict[str, Any], method: Any, notes: dict[str, Any]) -> Any:
    """The arguments that name the reward for `train --reward`, and none for any other `train`."""
    if method != FIXED_REWARD:
        if args.reward_kind or args.json:
            raise UsageError(f"{'--json' if args.json else '--reward-kind'} needs --reward RUN.")
        return {}
    _refuse_arguments(args, _changes(args), "reward", "ranked")
    earlier = config if args.reward is None else {}
    notes.update(
        reward=args.reward or earlier.get("reward"), reward_kind=args.reward_kind or earlier.get("reward_kind")
    )
    if not notes["reward"]:
        raise UsageError("Name the run whose reward is to be learned from: --reward RUN")
    return {"reward": notes["reward"], "ranked": notes["reward_kind"] and notes["reward_kind"] == "ranked"}


def add_resume_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder")
    add("--steps", type=whole_number, metavar="N", help="environment steps in all (default: as first planned)")
    add("--workers", type=whole_number, metavar="W", help="sampler processes (default: as before)")
    add("--env", help="the run's environment, if a script made it: an id, or module:function")
    add("--set", nargs="+", action="append", default=[], metavar="KEY=VALUE", help="such as eval_every=20000")
    add("--json", action="store_true", help="print an imitation run's verdict and its checks as JSON")


def resume(args: argparse.Namespace, skip_finished: bool = False) -> None:
    from irl_lib.algos.core.model import load

    if os.path.isfile(args.run):
        raise UsageError(f"{args.run} is a file. Name the run's folder.")
    changes = _changes(args)
    _refuse_arguments(args, changes, "run")
    if args.workers is not None:
        changes["workers"] = args.workers
    model = load(args.run, args.env, env_kwargs=args.env_kwargs, **changes)
    if getattr(args, "json", False) and not hasattr(model, "result"):
        raise UsageError(f"--json prints a verdict, and {args.run} has no demonstrations to give one against.")
    done = model.algo.total_timesteps
    plan, limit = model.algo.plan, model.step_limit()
    if args.steps is None and limit and (plan[1] - plan[0] == limit if plan else not model.notes.get("steps")):
        if not model.is_finished():
            _learn(model, None, args.run, args)
            return
    else:
        steps = max([model.notes.get("steps") or 0, *model.algo.plan]) if args.steps is None else args.steps
        model.notes["steps"] = max(steps, done)
        if steps > done:
            _learn(model, steps - done, args.run, args)
            return
    if skip_finished:
        model.close()
        print(f"{args.run} is finished.", file=sys.stderr)
        _print_result(model, args)
        return
    # A run that was killed after its last checkpoint may lack the files that follow it.
    with model:
        model.log_to(args.run)
        model.save(args.run)
    say(f"{args.run} already has {done:,} steps. To go on, give --steps with a larger total.", args)
    _print_result(model, args)


def _learn(model: Any, steps: int | None, out: str, args: argparse.Namespace) -> None:
    from irl_lib.runs.folder import discard_logs

    with model:
        model.log_to(out)
        try:
            model.learn(steps)
        except (Exception, KeyboardInterrupt):
            if not model.history and not model.origin:
                discard_logs(out)  # so that the same command can be tried again
            raise
        finally:
            if model.saved_timesteps:
                say(f"Saved the policy after {model.saved_timesteps:,} steps in {out}", args)
    _print_result(model, args)


def say(line: str, args: argparse.Namespace) -> None:
    """Print a line. With --json, standard output is kept for the JSON."""
    print(line, file=sys.stderr if getattr(args, "json", False) else sys.stdout)


def _print_result(model: Any, args: argparse.Namespace) -> None:
    if getattr(args, "json", False):
        print(json.dumps(model.result))
