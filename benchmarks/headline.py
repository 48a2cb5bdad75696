"""`irl-lib imitate` from states alone, with no other flag than the case's. An interrupted run goes on where it stopped.

python benchmarks/headline.py steps                     the cases that are limited by steps, one core for each run
python benchmarks/headline.py seconds --release DIR     the timed cases beside version 0.1.0, with nothing else running
python benchmarks/headline.py peer --peer PYTHON        `imitation`'s GAIL, stopped at 25 times Hopper's median here
python benchmarks/headline.py show                      the tables
"""

from __future__ import annotations

import argparse
import compileall
import itertools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

import numpy as np
from common import DEMOS, ROOT, TASKS, add_result, print_row, read_results, run_missing, table_parser

EPISODES = 20
PEER_FACTOR = 25


class Case(NamedTuple):
    """`steps` is the limit to stay under, which the run is not told. A case without one is timed."""

    env: str
    steps: int | None = None
    flags: tuple[str, ...] = ()
    noise: float = 0.0
    demos: str | None = None
    options: dict[str, Any] | None = None


SMALL_TASKS = "CartPole-v1", "Pendulum-v1", "MountainCar-v0", "InvertedPendulum-v5"
CASES = {
    **{env: Case(env) for env in ("Hopper-v4", "HalfCheetah-v4", "Walker2d-v4")},
    "HalfCheetah-v4, no resets": Case("HalfCheetah-v4", 40_000, ("--no-resets",)),
    "Hopper-v4, no resets": Case("Hopper-v4", 450_000, ("--no-resets",)),
    "Walker2d-v4, no resets": Case("Walker2d-v4", TASKS["Walker2d-v4"].steps, ("--no-resets",)),
    "Hopper-v4, 2% noise": Case("Hopper-v4", 450_000, noise=0.02),
    "Hopper-v4, older simulator": Case(
        "Hopper-v4", 150_000, demos="opolo/hopper.npz", options={"num_expert_rollouts": 2, "observation_columns": ":-1"}
    ),
    **{env: Case(env, TASKS[env].steps // 2) for env in SMALL_TASKS},
}


def write_states(case: Case, seed: int, file: pathlib.Path) -> float:
    """Write the case's demonstrations without their actions and rewards. Returns the expert's return."""
    from irl_lib import load_expert_rollouts
    from irl_lib.demos import save_rollouts

    paths = load_expert_rollouts(DEMOS / (case.demos or TASKS[case.env].demos), **(case.options or {}))
    rng, deviation = np.random.default_rng(seed), np.concatenate([path["observations"] for path in paths]).std(axis=0)
    episodes = [path["observations"] for path in paths]
    noisy = [rows + case.noise * deviation * rng.standard_normal(rows.shape, np.float32) for rows in episodes]
    save_rollouts(file, [{"observations": rows} for rows in noisy])
    return float(np.mean([path["rewards"].sum() for path in paths]))


def launch_options(*arguments: Any, checkout: pathlib.Path) -> dict[str, Any]:
    """What `subprocess` needs to run this checkout's `irl-lib`."""
    compileall.compile_dir(checkout / "irl_lib", quiet=1)  # as pip does, even where Python may not write bytecode
    line = [sys.executable, "-m", "irl_lib", *map(str, arguments)]
    return {"args": line, "cwd": checkout, "env": {**os.environ, "PYTHONPATH": str(checkout)}}


def command(*arguments: Any, checkout: pathlib.Path = ROOT) -> tuple[str, float]:
    """Run `irl-lib`, and return its standard output and its seconds from start to exit."""
    options = launch_options(*arguments, checkout=checkout)
    began = time.perf_counter()
    result = subprocess.run(**options, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout, round(time.perf_counter() - began, 1)


def run(name: str, seed: int) -> dict[str, Any]:
    from irl_lib import load_policy
    from irl_lib.runs.checkpoint import read_checkpoint
    from irl_lib.samplers import evaluate_policy

    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        states, out = pathlib.Path(folder, "states.npz"), pathlib.Path(folder, "run")
        expert = write_states(case, seed, states)
        flags = [*case.flags, *(["--workers", 0] if case.steps else [])]
        _, seconds = command("imitate", case.env, "--demos", states, "--out", out, "--seed", seed, *flags)
        saved = read_checkpoint(out)
        result = {
            "expert": round(expert, 1),
            "return": round(evaluate_policy(load_policy(out), case.env, EPISODES)["mean_return"], 1),
            "steps": saved["history"][-1]["TotalTimesteps"],
            "nearness": round(saved["config"]["nearness"], 3),
            "done": any("| Done:" in line for line in saved["messages"]),
        }
    return result if case.steps else {**result, "seconds": seconds}


def rows_of(args: argparse.Namespace, name: str) -> list[dict[str, Any]]:
    return sorted((row for row in read_results(args.results) if row["name"] == name), key=lambda row: row["seed"])


def missing_seeds(args: argparse.Namespace, name: str) -> list[int]:
    return [seed for seed in args.seeds if seed not in [row["seed"] for row in rows_of(args, name)]]


def steps(args: argparse.Namespace) -> None:
    keys = [dict(name=name, seed=seed) for seed, name in itertools.product(args.seeds, args.cases) if CASES[name].steps]
    run_missing(run, keys, args.results, args.jobs)


def seconds(args: argparse.Namespace) -> None:
    """A shared machine's speed drifts, so each seed has a yardstick of its own, which is taken just before its runs."""
    for seed in args.seeds:
        for name in ["yardstick", *(name for name in args.cases if not CASES[name].steps)]:
            if seed in missing_seeds(args, name):
                result = yardstick(args.release, seed) if name == "yardstick" else run(name, seed)
                add_result(args.results, {"name": name, "seed": seed, **result})


def yardstick(release: pathlib.Path, seed: int) -> dict[str, Any]:
    """The seconds that version 0.1.0 takes for 100,000 steps of Hopper."""
    with tempfile.TemporaryDirectory() as out:
        flags = "--demos", (DEMOS / TASKS["Hopper-v4"].demos).resolve(), "--steps", 100_000, "--seed", seed
        return {"seconds": command("imitate", "Hopper-v4", *flags, "--out", out, checkout=release.resolve())[1]}


def time_peer(python: str, seed: int, limit: float) -> dict[str, Any]:
    """The peer's report when it reaches Hopper's target, or when `limit` seconds have passed since its start."""
    task, began = TASKS["Hopper-v4"], time.perf_counter()
    script, flags = ROOT / "benchmarks" / "peers" / "imitation_gail.py", ["--states-only", "--steps", "3000000"]
    line = [python, str(script), "Hopper-v4", str(DEMOS / task.demos), *flags, "--seed", str(seed)]
    child = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        for report in child.stdout:
            row = {**json.loads(report), "seconds": round(time.perf_counter() - began, 1)}
            if row["true_return"] >= task.target or row["seconds"] > limit:
                break
        else:
            if child.wait():
                raise RuntimeError(f"Failed: {' '.join(line)}")
    finally:
        child.kill()
    return {**row, "reached": row["true_return"] >= task.target}


def peer(args: argparse.Namespace) -> None:
    limit = PEER_FACTOR * statistics.median(row["seconds"] for row in rows_of(args, "Hopper-v4"))
    for seed in missing_seeds(args, "peer"):
        add_result(args.results, {"name": "peer", "seed": seed, **time_peer(args.peer, seed, limit)})


def show(args: argparse.Namespace) -> None:
    print_row("Case", "Expert", "Target", "Return by seed, from 0", "Steps, in thousands", "Seconds", "Passed")
    print_row(*["---"] * 7)
    allowed = {row["seed"]: row["seconds"] for row in rows_of(args, "yardstick")}
    for name, case in CASES.items():
        rows = rows_of(args, name)
        if not rows:
            continue
        target = TASKS[case.env].target if case.env in SMALL_TASKS else round(0.9 * rows[0]["expert"])
        within = [row["steps"] <= case.steps if case.steps else row["seconds"] <= allowed[row["seed"]] for row in rows]
        passed = sum(row["return"] >= target and inside for row, inside in zip(rows, within))
        returns, spent, taken = (
            ", ".join(f"{row[key] / unit:.0f}" for row in rows if key in row)
            for key, unit in (("return", 1), ("steps", 1000), ("seconds", 1))
        )
        spent += f" (limit {case.steps // 1000})" if case.steps else ""
        print_row(name, f"{rows[0]['expert']:.0f}", target, returns, spent, taken, f"{passed} of {len(rows)}")
    for row in rows_of(args, "yardstick") + rows_of(args, "peer"):
        print(json.dumps(row))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (steps, seconds, peer, show)}
    parser = table_parser(__doc__, "headline.jsonl", seeds=5)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--release", type=pathlib.Path, help="a checkout of version 0.1.0")
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of an environment that has `imitation`")
    arguments = parser.parse_args()
    if arguments.job == "seconds" and not arguments.release:
        parser.error("seconds needs --release")
    jobs[arguments.job](arguments)
    if arguments.job != "show":
        show(arguments)
