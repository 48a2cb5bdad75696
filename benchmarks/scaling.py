"""TRPO's speed with 1 and with 8 MPI samplers, and from those the most that 64 and 512 could give.

python benchmarks/scaling.py [--batch 4096] [--iterations 3]

Each step sleeps 5 ms, so that two cores can stand in for many. The spaces are Hopper's.
"""

from __future__ import annotations

import argparse
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time
from typing import Any

import gymnasium
import numpy as np
from common import RESULTS, add_result, print_row

from irl_lib.algos import TRPO

STEP_SECONDS = 0.005
TARGET = 6.5
LINK_BYTES_PER_SECOND = 125e6  # gigabit Ethernet to rank 0


class Sleepy(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (11,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.standard_normal(11, np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        time.sleep(STEP_SECONDS)
        return self.np_random.standard_normal(11, np.float32), -float(action @ action), False, False, {}


class TimedTRPO(TRPO):
    learner_seconds = 0.0

    def learn_paths(self, paths: list[Any]) -> dict[str, Any]:
        start = time.perf_counter()
        stats = super().learn_paths(paths)
        self.learner_seconds += time.perf_counter() - start
        return stats


def measure(samplers: int, batch: int, iterations: int) -> dict[str, float]:
    """On rank 0: the means of an iteration."""
    with TimedTRPO(Sleepy, n_envs=samplers, workers=samplers, timesteps_per_batch=batch) as model:
        model.step()  # imports TensorFlow and builds the graphs
        link: Any = model.samplers.transport
        start = np.array([time.perf_counter(), model.learner_seconds, link.bytes_sent, link.bytes_received])
        model.learn(iterations * batch, progress=False)
        end = np.array([time.perf_counter(), model.learner_seconds, link.bytes_sent, link.bytes_received])
    return dict(zip(("seconds", "learner_seconds", "bytes_out", "bytes_in"), ((end - start) / iterations).tolist()))


def project(one: dict[str, float], eight: dict[str, float], samplers: int) -> dict[str, float]:
    """Sampling divides, bytes grow in a line, and what did not divide from 1 to 8 stays. Rank 0 carries every byte."""
    sampling = one["seconds"] - one["learner_seconds"]
    serial = max(eight["seconds"] - sampling / 8, eight["learner_seconds"])
    sizes = {key: one[key] + (eight[key] - one[key]) * (samplers - 1) / 7 for key in ("bytes_out", "bytes_in")}
    seconds = sampling / samplers + serial + sum(sizes.values()) / LINK_BYTES_PER_SECOND
    return {"seconds": seconds, "learner_seconds": eight["learner_seconds"], **sizes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--iterations", type=int, default=3)
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "scaling.jsonl")
    parser.add_argument("--measure", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure, args.batch, args.iterations)))
        return
    mpiexec = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or "mpiexec"
    rows = {}
    for samplers in (1, 8):
        command = [mpiexec, "-n", f"{samplers + 1}", sys.executable, *sys.argv, "--measure", f"{samplers}"]
        rows[samplers] = json.loads(subprocess.check_output(command))
        add_result(args.results, {"samplers": samplers, "batch": args.batch, **rows[samplers]})
    rows.update({samplers: project(rows[1], rows[8], samplers) for samplers in (64, 512)})
    print_row("Samplers", "Seconds an iteration", "Speed-up", "Learner's share", "kB to the samplers", "kB back")
    print_row(*["---"] * 6)
    for samplers, row in rows.items():
        label = {1: "1", 8: f"8 (target {TARGET}×)"}.get(samplers, f"{samplers} (projected limit)")
        seconds, sizes = row["seconds"], [f"{row[key] / 1e3:,.0f}" for key in ("bytes_out", "bytes_in")]
        speed_up, share = rows[1]["seconds"] / seconds, row["learner_seconds"] / seconds
        print_row(label, f"{seconds:.2f}", f"{speed_up:.1f}×", f"{share:.0%}", *sizes)


if __name__ == "__main__":
    main()
