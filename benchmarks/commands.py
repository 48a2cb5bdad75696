"""The time of each command and each main Python call, on a small input and on one 100 times as large.

python benchmarks/commands.py --cases eval plot act

Beside each stands a floor: the least that a plain script would have to do for the same input. A command is timed
once, from process start to exit. A call gets the best of five timings. The inputs are on MountainCarContinuous-v0,
on which no default was tuned.
"""

from __future__ import annotations

import argparse
import functools
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from typing import Any, Callable

import numpy as np
from common import RESULTS, add_result, print_row, read_results

import irl_lib
from irl_lib.algos import GAIL
from irl_lib.demos import record_rollouts, save_rollouts

ENV, EPISODE = "MountainCarContinuous-v0", 200
TENSORFLOW = "import tensorflow, gymnasium, matplotlib.figure\n"
STEPS = f"""import gymnasium, numpy
env = gymnasium.make("{ENV}")
a, b, c = (numpy.full(shape, 0.01, "float32") for shape in ((2, 64), (64, 64), (64, 1)))
for step in range({{}}):
    seen = seen if step % {EPISODE} else env.reset()[0]
    seen = env.step(numpy.tanh(numpy.tanh(seen @ a + 1) @ b + 1) @ c)[0]
"""
READ = "import numpy; dict(numpy.load({!r}))\n"
DRAW = """import matplotlib.figure, numpy
figure = matplotlib.figure.Figure()
figure.add_subplot().plot(*numpy.loadtxt({!r}, delimiter=",", skiprows=1, usecols=(1, 2, 3)).T[::2])
figure.savefig("floor.png")
"""


class Inputs:
    """The files of one scale, which are made when they are first needed."""

    def __init__(self, folder: pathlib.Path, scale: int) -> None:
        self.folder, self.scale = folder / str(scale), scale
        self.folder.mkdir(parents=True, exist_ok=True)

    def _made(self, name: str, make: Callable[[pathlib.Path], Any]) -> str:
        if not (self.folder / name).exists():
            make(self.folder / name)
        return str(self.folder / name)

    def demos(self) -> str:
        """20 episodes of about 100 steps, times the scale."""

        def push(observation: np.ndarray) -> np.ndarray:
            return np.clip(200 * observation[1:] + 0.1, -1, 1)

        return self._made("demos.npz", lambda path: save_rollouts(path, record_rollouts(ENV, push, 20 * self.scale)))

    def run(self, wide: bool = False) -> str:
        """One iteration of GAIL on the demonstrations. `wide` networks have about `scale` times the weights."""

        def train(path: pathlib.Path) -> None:
            sizes = {"hidden_sizes": (round(64 * self.scale**0.5) if wide else 64,) * 2}
            experts = irl_lib.load_expert_rollouts(self.demos(), num_expert_rollouts=20 if wide else None)
            settings = dict(timesteps_per_batch=2000, max_pathlength=EPISODE, workers=0)
            with GAIL(ENV, experts, policy=sizes, discriminator=sizes, **settings) as model:
                model.learn(1, progress=False).save(path)

        return self._made("wide" if wide else "run", train)

    def copy(self) -> str:
        """The run, for a command that changes it."""
        return shutil.copytree(self.run(), self.new())

    def new(self) -> str:
        return str(pathlib.Path(tempfile.mkdtemp(dir=self.folder)) / "out")

    def logs(self, name: str, runs: int, rows: int) -> str:
        """A folder of runs with the run's settings and policy, and a log of six columns."""

        def write(path: pathlib.Path) -> None:
            values = np.random.default_rng(0).normal(size=rows).cumsum().tolist()
            lines = [f"{i},{100 * i},{0.037 * i},{x},{x / 7},{'' if i % 100 else x}\n" for i, x in enumerate(values)]
            header = "Iteration,TotalTimesteps,ElapsedSeconds,RecentTrueReturn,Entropy,EvalAverageReturn\n"
            for folder in (path / f"seed-{seed}" for seed in range(runs)):
                folder.mkdir(parents=True)
                (folder / "progress.csv").write_text("".join([header, *lines]))
                for file in ("config.json", "policy.npz"):
                    shutil.copy(f"{self.run()}/{file}", folder)

        return self._made(name, write)


def commands(at: Inputs) -> dict[str, tuple[str, Callable[[], tuple[str, str]]]]:
    """For each command: its small input, and a function that gives its arguments and the script of its floor."""
    steps, learning = 2000 * at.scale, f"--set timesteps_per_batch=2000 --out {at.new()} --steps"

    def plot() -> tuple[str, str]:
        run = f"{at.logs('long', 1, 10_000 * at.scale)}/seed-0"
        return f"plot {run} --out {at.new()}.png", DRAW.format(f"{run}/progress.csv")

    def on_demos(arguments: str, floor: str = TENSORFLOW + STEPS.format(2000)) -> tuple[str, str]:
        return arguments, floor + READ.format(at.demos())

    def compare() -> tuple[str, str]:
        runs = at.logs("many", 2 * at.scale, 100)
        reading = "".join(READ.format(f"{runs}/seed-{seed}/policy.npz") for seed in range(2 * at.scale))
        return f"compare {runs} --episodes 1", stepping + reading

    episodes, stepping = f"--episodes {2 * at.scale}", STEPS.format(2 * at.scale * EPISODE)
    shown = "20 demonstrations"
    return {
        "inspect": (shown, lambda: on_demos(f"inspect {at.demos()}", "")),
        "imitate": (shown, lambda: on_demos(f"imitate {ENV} --method gail --demos {at.demos()} {learning} 2000")),
        "resume": (shown, lambda: on_demos(f"resume {at.copy()} --steps 4000")),
        "reward": (shown, lambda: on_demos(f"reward {at.copy()}", TENSORFLOW)),
        "train": ("2,000 steps", lambda: (f"train {ENV} {learning} {steps}", TENSORFLOW + STEPS.format(steps))),
        "prefer": (
            "500 steps",
            lambda: (
                f"prefer {ENV} --ask true-reward --questions 20 {learning} {steps // 4}",
                TENSORFLOW + STEPS.format(steps // 4),
            ),
        ),
        "eval": ("2 episodes", lambda: (f"eval {at.run()} {episodes}", stepping)),
        "record": ("2 episodes", lambda: (f"record {at.run()} {episodes} --out {at.new()}.npz", stepping)),
        "compare": ("2 runs", compare),
        "plot": ("10,000 rows", plot),
        "export": (
            "64 × 64 units",
            lambda: (
                f"export {at.run(wide=True)} --out {at.new()}.onnx",
                "import onnx\n" + READ.format(f"{at.run(wide=True)}/policy.npz"),
            ),
        ),
    }


def calls(at: Inputs) -> dict[str, tuple[str, Callable[[], tuple[Callable[[], Any], Callable[[], Any]]]]]:
    """For each Python call: its small input, and a function that gives the call and its floor."""
    rows = np.random.default_rng(0).uniform(-0.05, 0.05, (at.scale, 2)).astype(np.float32).squeeze()

    def reading(call: Callable[[str], Any], path: str, file: str = "") -> tuple[Any, Any]:
        return functools.partial(call, path), lambda: dict(np.load(path + file))

    def network(inputs: np.ndarray) -> Callable[[], Any]:
        first, second, last = (np.full(shape, 0.1, np.float32) for shape in ((inputs.shape[-1], 64), (64, 64), (64, 1)))
        return lambda: np.tanh(np.tanh(inputs @ first + 1) @ second + 1) @ last + 1

    def act() -> tuple[Any, Any]:
        return functools.partial(irl_lib.load_policy(at.run()).act, rows, True), network(rows)

    def reward() -> tuple[Any, Any]:
        return functools.partial(irl_lib.load_reward(at.run()), rows, None, rows), network(np.hstack([rows, rows]))

    def export() -> tuple[Any, Any]:
        run, out = at.run(wide=True), at.new()
        return lambda: irl_lib.export(run, f"{out}.onnx"), lambda: np.savez(out, **np.load(f"{run}/policy.npz"))

    wide = "64 × 64 units"
    return {
        "load_policy": (wide, lambda: reading(irl_lib.load_policy, at.run(wide=True), "/policy.npz")),
        "load_reward": (wide, lambda: reading(irl_lib.load_reward, at.run(wide=True), "/discriminator.npz")),
        "export()": (wide, export),
        "load_expert_rollouts": ("20 demonstrations", lambda: reading(irl_lib.load_expert_rollouts, at.demos())),
        "act": ("1 observation", act),
        "reward()": ("1 transition", reward),
    }


def time_process(folder: pathlib.Path, *arguments: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start


def time_call(call: Callable[[], Any]) -> float:
    call()
    number = max(int(0.02 / timeit.timeit(call, number=1)), 1)
    return min(timeit.repeat(call, "import gc; gc.enable()", number=number, repeat=5)) / number


def measure(case: str, at: Inputs) -> dict[str, Any]:
    if case in commands(at):
        small, make = commands(at)[case]
        arguments, floor = make()
        times = time_process(at.folder, "-m", "irl_lib", *arguments.split()), time_process(at.folder, "-c", floor)
    else:
        small, make_calls = calls(at)[case]
        times = tuple(map(time_call, make_calls()))
    return {"case": case, "scale": at.scale, "small": small, "seconds": times[0], "floor": times[1]}


def readable(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cases = [*commands(Inputs(pathlib.Path(scratch), 1)), *calls(Inputs(pathlib.Path(scratch), 1))]
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("--cases", nargs="*", choices=cases, default=cases)
        parser.add_argument("--inputs", type=pathlib.Path, default=scratch, help="a folder that keeps the inputs")
        parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "commands.jsonl")
        args = parser.parse_args()
        done = {(row["case"], row["scale"]) for row in read_results(args.results)}
        for case, scale in ((case, scale) for case in args.cases for scale in (1, 100) if (case, scale) not in done):
            add_result(args.results, measure(case, Inputs(args.inputs.resolve(), scale)))
    print_row("Command or call", "Small input", "Time", "Floor", "100 times as large", "Floor")
    print_row(*["---"] * 6)
    for case in cases:
        rows = sorted((row for row in read_results(args.results) if row["case"] == case), key=lambda row: row["scale"])
        if len(rows) == 2:
            print_row(
                f"`{case}`", rows[0]["small"], *(readable(row[key]) for row in rows for key in ("seconds", "floor"))
            )


if __name__ == "__main__":
    main()
