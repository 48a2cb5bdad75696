"""Speed and memory of OptionGAN on Hopper-v4. Run it when nothing else runs.

python benchmarks/speed.py rate [--release DIR]    steps per second beside bare `env.step`, and beside another version
python benchmarks/speed.py memory                  a run of the usual length, then on to ten times that
"""

from __future__ import annotations

import argparse
import contextlib
import pathlib
import subprocess
import tempfile
import time
from typing import Any

from bare import Bare, take_turns
from common import DEMOS, RESULTS, ROOT, TASKS, add_result, print_row, read_results
from headline import CASES, EPISODES, launch_options, write_states

ENV = "Hopper-v4"
TASK = TASKS[ENV]


def run(checkout: pathlib.Path, seed: int) -> dict[str, Any]:
    from irl_lib import load_policy
    from irl_lib.samplers import evaluate_policy

    with contextlib.ExitStack() as stack:
        folder = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        states, out = folder / "states.npz", folder / "run"
        write_states(CASES[ENV], seed, states)
        flags = "--method", "optiongan", "--steps", TASK.steps, "--seed", seed
        options = launch_options("imitate", ENV, "--demos", states, "--out", out, *flags, checkout=checkout)
        bares = [stack.enter_context(contextlib.closing(Bare(ENV, profiler))) for profiler in (True, False)]
        began = time.perf_counter()
        process = subprocess.Popen(**options, stdout=subprocess.DEVNULL, start_new_session=True)
        stack.callback(process.kill)
        paused, (bare, unprofiled) = take_turns(process, bares)
        seconds = time.perf_counter() - began - paused
        if process.returncode:
            raise RuntimeError(f"The run ended with status {process.returncode}.")
        mean_return = evaluate_policy(load_policy(out), ENV, EPISODES)["mean_return"]
    figures = {"return": mean_return, "bare": bare, "unprofiled": unprofiled}
    return {"seconds": round(seconds, 1), **{name: round(value) for name, value in figures.items()}}


def rate(args: argparse.Namespace) -> None:
    checkouts = {"this": ROOT, **({"release": args.release.resolve()} if args.release else {})}
    for seed in args.seeds:
        for who, checkout in checkouts.items():
            if not any((row["who"], row["seed"]) == (who, seed) for row in read_results(args.results)):
                add_result(args.results, {"who": who, "seed": seed, **run(checkout, seed)})
    print_row("Version", "Seed", "Return", "Seconds", "Steps per second", "Bare", "Share", "Without the profiler")
    print_row(*["---"] * 8)
    for row in sorted(read_results(args.results), key=lambda row: (row["who"] != "this", row["seed"])):
        ours = TASK.steps / row["seconds"]
        shares = (f"{ours / row[name]:.1%}" for name in ("bare", "unprofiled"))
        print_row(row["who"], row["seed"], row["return"], row["seconds"], f"{ours:,.0f}", f"{row['bare']:,}", *shares)


def memory(args: argparse.Namespace) -> None:
    import psutil

    from irl_lib import load_expert_rollouts
    from irl_lib.algos import OptionGAN

    result = {}
    with OptionGAN(ENV, load_expert_rollouts(DEMOS / TASK.demos)) as model:
        for steps in (args.steps, 9 * args.steps):
            model.learn(steps)
            learner, *samplers = (
                psutil.Process(pid).memory_info().rss for pid in [None, *model.algo.samplers.transport.pids]
            )
            result[model.algo.total_timesteps] = {
                "learner_mb": round(learner / 1e6),
                "sampler_mb": round(max(samplers) / 1e6),
            }
    add_result(RESULTS / "memory.jsonl", result)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (rate, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--release", type=pathlib.Path, help="rate: a checkout of another version")
    parser.add_argument(
        "--results", type=pathlib.Path, default=RESULTS / "rate.jsonl", help="rate: the file of results"
    )
    parser.add_argument("--steps", type=int, default=TASK.steps, help="memory: the length of the shorter run")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
