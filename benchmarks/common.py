"""What the benchmarks share: the tasks, and results that survive an interrupt."""

from __future__ import annotations

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import pathlib
from typing import Any, Callable, NamedTuple

ROOT = pathlib.Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
DEMOS = pathlib.Path(os.environ.get("IRL_LIB_DEMOS", ROOT / "benchmarks" / "demos"))


class Task(NamedTuple):
    demos: str
    steps: int
    target: float
    episodes: int = 10


TASKS = {
    "Hopper-v4": Task("cs285/expert_data_Hopper-v4.pkl", 400_000, 3345),
    "HalfCheetah-v4": Task("cs285/expert_data_HalfCheetah-v4.pkl", 500_000, 3630),
    "Walker2d-v4": Task("cs285/expert_data_Walker2d-v4.pkl", 1_200_000, 4840),
    "CartPole-v1": Task("stable-baselines/expert_cartpole.npz", 100_000, 475),
    "Pendulum-v1": Task("stable-baselines/expert_pendulum.npz", 300_000, -220, 50),
    "MountainCar-v0": Task("openai-imitation/trajs_mountaincar.h5", 500_000, -115, 50),
    "InvertedPendulum-v5": Task("opolo/inverted_pendulum.npz", 200_000, 950),
}


def states_only(file: pathlib.Path) -> list[dict[str, Any]]:
    """A file's episodes without their actions and rewards."""
    from irl_lib import load_expert_rollouts

    paths = load_expert_rollouts(file)
    return [{name: path[name] for name in path if name not in ("actions", "rewards")} for path in paths]


def table_parser(description: str, results: str, seeds: int) -> argparse.ArgumentParser:
    """The flags of a script that fills a table by `run_missing`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(seeds))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / results)
    return parser


def read_results(path: pathlib.Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def add_result(path: pathlib.Path, result: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        print(json.dumps(result), file=file)
    print(result, flush=True)


def run_missing(run: Callable[..., dict[str, Any]], runs: list[dict[str, Any]], path: pathlib.Path, jobs: int) -> None:
    """Call `run(**key)` in `jobs` processes for each key that the file lacks, and add the key with its result."""
    missing = [key for key in runs if not any(key.items() <= row.items() for row in read_results(path))]
    with concurrent.futures.ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {pool.submit(run, **key): key for key in missing}
        for future in concurrent.futures.as_completed(futures):
            add_result(path, {**futures[future], **future.result()})


def print_row(*cells: Any) -> None:
    print(f"| {' | '.join(map(str, cells))} |")
