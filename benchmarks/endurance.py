"""What a process holds during a long OptionGAN run that logs and checkpoints, and while it makes and closes models.

python benchmarks/endurance.py [--steps 10000000] [--models 50]

The environment and the networks are as cheap as can be. `history` keeps a row for each iteration, so it is shown apart.
"""

from __future__ import annotations

import argparse
import gc
import pathlib
import sys
import tempfile
from typing import Any

import gymnasium
import numpy as np
import psutil
from common import RESULTS, add_result, print_row

from irl_lib.algos import OptionGAN
from irl_lib.demos import record_rollouts
from irl_lib.nn.backend import tensorflow

REPORTS = 10


class Line(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.array([self.x], np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        self.x = 0.9 * self.x + 0.1 * action.item()
        return np.array([self.x], np.float32), -abs(self.x), False, False, {}


def make_model(batch: int) -> OptionGAN:
    experts = record_rollouts(Line, lambda x: -x, 2)
    parts = {"policy": {"hidden_sizes": (8,)}, "discriminator": {"hidden_sizes": (8,)}, "value_function": "LinearVF"}
    return OptionGAN(Line, experts, n_envs=100, workers=2, timesteps_per_batch=batch, checkpoint_seconds=10, **parts)


def census() -> dict[str, Any]:
    gc.collect()
    us, graph = psutil.Process(), tensorflow().Graph
    children = us.children(recursive=True)
    return {
        "learner MB": round(us.memory_info().rss / 1e6, 1),
        "children's MB": round(sum(child.memory_info().rss for child in children) / 1e6, 1),
        "descriptors": sum(process.num_fds() for process in [us, *children]),
        "threads": us.num_threads(),
        "children": len(children),
        "graphs": sum(issubclass(type(item), graph) for item in gc.get_objects()),
    }


def long_run(steps: int, batch: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder, make_model(batch) as model:

        def report(row: dict[str, Any]) -> None:
            if row["TotalTimesteps"] >= steps * (len(rows) + 1) / REPORTS:
                kept = sum(sum(map(sys.getsizeof, [old, *old.values()])) for old in model.history)
                rows.append({"steps": row["TotalTimesteps"], **census(), "history MB": round(kept / 1e6, 1)})

        model.log_to(folder)
        model.learn(steps, report, progress=False)
    return rows


def many_models(models: int) -> list[dict[str, Any]]:
    rows = []
    for made in range(1, models + 1):
        with tempfile.TemporaryDirectory() as folder, make_model(200) as model:
            model.log_to(folder)
            model.learn(200, progress=False)
        if made in (1, models) or made % REPORTS == 0:
            rows.append({"models closed": made, **census()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--batch", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "endurance.jsonl")
    args = parser.parse_args()
    tables = {"run": args.steps and long_run(args.steps, args.batch), "models": many_models(args.models)}
    add_result(args.results, tables)
    for rows in filter(None, tables.values()):
        print()
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print_row(*cells)


if __name__ == "__main__":
    main()
