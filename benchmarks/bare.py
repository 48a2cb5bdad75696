"""The rate of bare `env.step` on all cores, measured in short pauses of the run that it is compared with.

A shared core's speed can change by half within seconds, so a rate from before or after the run says little.
"""

from __future__ import annotations

import itertools
import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np

from irl_lib.envs.profiler import stop_mujoco_profiler
from irl_lib.workers.transports import usable_cores

RUN_SECONDS, BARE_SECONDS = 1.0, 0.25


class Bare:
    """A process for each core, which takes random actions when asked. Without `profiler`, it is as in a sampler."""

    def __init__(self, env: str, profiler: bool) -> None:
        line = [sys.executable, __file__, env, *["--no-profiler"] * (not profiler)]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)
        self._children = [subprocess.Popen(line, **pipes) for _ in range(usable_cores())]
        self.rate()  # so that their imports are over

    def rate(self) -> float:
        """Steps per second of all together, just now."""
        for child in self._children:
            child.stdin.write(b"\n")
        return sum(float(child.stdout.readline()) for child in self._children)

    def close(self) -> None:
        for child in self._children:
            child.communicate()


def take_turns(process: subprocess.Popen, bares: list[Bare]) -> tuple[float, list[float]]:
    """Wait for a process that leads its group. Returns the seconds of its pauses, and each one's mean rate in them."""
    paused, rates = 0.0, []
    while True:
        try:
            process.wait(RUN_SECONDS)
            return paused, np.mean(rates, axis=0).tolist()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGSTOP)
        began = time.perf_counter()
        try:
            rates.append([bare.rate() for bare in bares])
        finally:
            paused += time.perf_counter() - began
            os.killpg(process.pid, signal.SIGCONT)


def _serve(env_id: str, *flags: str) -> None:
    """`env.step` as `gymnasium.make` gives it, and nothing else but the resets that it forces."""
    env = gymnasium.make(env_id)
    if "--no-profiler" in flags:
        stop_mujoco_profiler()
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(10_000)])
    for _ in sys.stdin:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < BARE_SECONDS:
            for action in itertools.islice(actions, 50):
                if any(env.step(action)[2:4]):
                    env.reset()
            steps += 50
        print(steps / (time.perf_counter() - began), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
