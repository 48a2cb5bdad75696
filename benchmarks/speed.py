"""Speed and memory on Hopper-v4. Run it when nothing else runs.

python benchmarks/speed.py race --peer PEER_PYTHON PEER_SCRIPT    seconds to 90% of the expert, and steps per second
python benchmarks/speed.py memory                                 a run of the usual length, then on to ten times that
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, Iterator

from common import DEMOS, RESULTS, TASKS, add_result, read_results

ENV = "Hopper-v4"
TASK = TASKS[ENV]
BARE_STEPS = 30_000


def ours(args: argparse.Namespace) -> None:
    """A child of `race`: the default run with all its logs. It prints what the peer's script prints."""
    from irl_lib import load_expert_rollouts
    from irl_lib.algos import OptionGAN

    def report(row: dict[str, Any]) -> None:
        print(json.dumps({"steps": row["TotalTimesteps"], "true_return": row["RecentTrueReturn"] or 0}), flush=True)

    experts = load_expert_rollouts(DEMOS / TASK.demos)
    with tempfile.TemporaryDirectory() as folder, OptionGAN(ENV, experts, seed=args.seeds[0]) as model:
        model.log_to(folder)
        model.learn(TASK.steps, report, progress=False).save(folder)


def bare(args: argparse.Namespace) -> None:
    """A child of `race`: `env.step` on random actions, and nothing else but the resets that it forces."""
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


def start(*command: Any) -> subprocess.Popen[str]:
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def bare_rate() -> float:
    from irl_lib.workers.transports import usable_cores

    children = [start(sys.executable, __file__, "bare") for _ in range(usable_cores())]
    return sum(float(child.communicate()[0]) for child in children)


def reports(*command: Any) -> Iterator[dict[str, float]]:
    """A child's JSON lines, each with the seconds since before its start."""
    began, child = time.perf_counter(), start(*command)
    try:
        for line in child.stdout:
            yield {**json.loads(line), "seconds": round(time.perf_counter() - began, 1)}
        if child.wait():
            raise RuntimeError(f"Failed: {' '.join(map(str, command))}")
    finally:
        child.kill()


def time_ours(seed: int) -> dict[str, Any]:
    before, began = bare_rate(), time.perf_counter()
    rows = list(reports(sys.executable, __file__, "ours", "--seeds", seed))
    rate = TASK.steps / (time.perf_counter() - began)
    hit = next((row for row in rows if row["true_return"] >= TASK.target), None)
    steady = (rows[-1]["steps"] - rows[0]["steps"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
    rates = {"steps_per_second": rate, "after_first_iteration": steady, "bare": (before + bare_rate()) / 2}
    return {**(hit or rows[-1]), "reached": bool(hit), **{name: round(value) for name, value in rates.items()}}


def time_peer(peer: list[str], seed: int, limit: float) -> dict[str, Any]:
    for row in reports(*peer, ENV, DEMOS / TASK.demos, "--states-only", "--seed", seed, "--steps", 3_000_000):
        if row["true_return"] >= TASK.target or row["seconds"] > limit:
            break
    return {**row, "reached": row["true_return"] >= TASK.target}


def race(args: argparse.Namespace) -> None:
    path = RESULTS / "race.jsonl"
    for seed in args.seeds:
        for who in ["irl_lib", "imitation"] if args.peer else ["irl_lib"]:
            if not any((row["who"], row["seed"]) == (who, seed) for row in read_results(path)):
                result = time_ours(seed) if who == "irl_lib" else time_peer(args.peer, seed, args.peer_seconds)
                add_result(path, {"who": who, "seed": seed, **result})
    for who in sorted({row["who"] for row in read_results(path)}):
        rows = [row for row in read_results(path) if row["who"] == who]
        median = statistics.median(row["seconds"] for row in rows)
        exact = all(row["reached"] or row["seconds"] > median for row in rows)
        print(f"{who}: median {'' if exact else 'at least '}{median} s")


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
    jobs = {job.__name__: job for job in (race, memory, ours, bare)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--peer", nargs=2, metavar=("PYTHON", "SCRIPT"), help="how to run imitation's GAIL")
    parser.add_argument("--peer-seconds", type=float, default=float("inf"), help="stop the peer here: a lower bound")
    parser.add_argument("--steps", type=int, default=TASK.steps, help="memory: the length of the shorter run")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
