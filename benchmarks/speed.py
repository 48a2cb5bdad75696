"""Speed and memory of OptionGAN on Hopper-v4. Run it when nothing else runs.

python benchmarks/speed.py rate [--release DIR]    steps per second beside bare `env.step`, and beside another version
python benchmarks/speed.py memory                  a run of the usual length, then on to ten times that
"""

from __future__ import annotations

import argparse
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any

from common import DEMOS, RESULTS, ROOT, TASKS, add_result, print_row, read_results
from headline import CASES, EPISODES, command, write_states

ENV = "Hopper-v4"
TASK = TASKS[ENV]
# A shared core's speed can halve from one second to the next, so a short measurement says little.
BARE_STEPS = 100_000


def bare(args: argparse.Namespace) -> None:
    """A child of `rate`: `env.step` on random actions, and nothing else but the resets that it forces."""
    import gymnasium
    import numpy as np

    env = gymnasium.make(ENV)
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (BARE_STEPS, 3)).astype(np.float32)
    start = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    print(BARE_STEPS / (time.perf_counter() - start))


def bare_rate() -> float:
    from irl_lib.workers.transports import usable_cores

    line = [sys.executable, __file__, "bare"]
    children = [
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(usable_cores())
    ]
    return sum(float(child.communicate()[0]) for child in children)


def run(checkout: pathlib.Path, seed: int) -> dict[str, Any]:
    from irl_lib import load_policy
    from irl_lib.samplers import evaluate_policy

    with tempfile.TemporaryDirectory() as folder:
        states, out = pathlib.Path(folder, "states.npz"), pathlib.Path(folder, "run")
        write_states(CASES[ENV], seed, states)
        flags = "--method", "optiongan", "--steps", TASK.steps, "--seed", seed
        _, seconds = command("imitate", ENV, "--demos", states, "--out", out, *flags, checkout=checkout)
        return {"seconds": seconds, "return": round(evaluate_policy(load_policy(out), ENV, EPISODES)["mean_return"])}


def rate(args: argparse.Namespace) -> None:
    checkouts, after = {"this": ROOT, **({"release": args.release.resolve()} if args.release else {})}, None
    for seed in args.seeds:
        for who, checkout in checkouts.items():
            if not any((row["who"], row["seed"]) == (who, seed) for row in read_results(args.results)):
                before = after or bare_rate()
                result, after = run(checkout, seed), bare_rate()
                add_result(args.results, {"who": who, "seed": seed, **result, "bare": [round(before), round(after)]})
    print_row("Version", "Seed", "Return", "Seconds", "Steps per second", "Bare", "Share of bare")
    print_row(*["---"] * 7)
    for row in sorted(read_results(args.results), key=lambda row: (row["who"] != "this", row["seed"])):
        ours, usual = TASK.steps / row["seconds"], sum(row["bare"]) / 2
        rates = f"{ours:,.0f}", f"{usual:,.0f}", f"{ours / usual:.0%}"
        print_row(row["who"], row["seed"], row["return"], row["seconds"], *rates)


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
    jobs = {job.__name__: job for job in (rate, memory, bare)}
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
