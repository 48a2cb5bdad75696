"""The noiseless return of the last policy, with the default settings. An interrupted run goes on where it stopped.

python benchmarks/imitation.py --envs Hopper-v4 --methods optiongan gail constant --seeds 0 1 2 3 4
"""

from __future__ import annotations

import argparse
import concurrent.futures
import itertools
import multiprocessing
import pathlib
from typing import Any

import numpy as np
from common import DEMOS, RESULTS, TASKS, add_result, read_results

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL, OptionGAN
from irl_lib.discriminators import Discriminator


class Constant(Discriminator):
    """The control: a reward for staying alive and nothing else."""

    def step(self, observations: Any, labels: Any) -> dict[str, Any]:
        return {}

    def get_reward(self, observations: Any) -> np.ndarray:
        return np.ones(len(observations))


METHODS = {"optiongan": (OptionGAN, {}), "gail": (GAIL, {}), "constant": (GAIL, {"discriminator": Constant})}


def run(env: str, method: str, seed: int) -> dict[str, Any]:
    task, (model_class, settings) = TASKS[env], METHODS[method]
    # Sampling inline and running one seed per core is the quickest way through a table.
    with model_class(env, load_expert_rollouts(DEMOS / task.demos), seed=seed, workers=0, **settings) as model:
        model.learn(task.steps, progress=False)
        result = {
            "env": env,
            "method": method,
            "seed": seed,
            "steps": task.steps,
            "expert": round(model.expert_return, 1),
        }
        result["return"] = round(model.evaluate(task.episodes)["mean_return"], 1)
    if method == "optiongan":
        for name, column in (("first_weight", "MeanGateDist_0"), ("top_weight", "TopGateWeight")):
            result[name] = round(float(np.mean([row[column] for row in model.history[-8:]])), 3)
    return result


def print_table(results: list[dict[str, Any]]) -> None:
    print(
        "| Environment | Steps | Expert | Target | Method | Return by seed, from 0 | At target |\n" + "|---" * 7 + "|"
    )
    for (env, task), method in itertools.product(TASKS.items(), METHODS):
        rows = sorted((r for r in results if (r["env"], r["method"]) == (env, method)), key=lambda r: r["seed"])
        if rows:
            returns = ", ".join(f"{row['return']:.0f}" for row in rows)
            passed = f"{sum(row['return'] >= task.target for row in rows)} of {len(rows)}"
            cells = [env, f"{task.steps:,}", f"{rows[0]['expert']:.0f}", str(task.target), method, returns, passed]
            print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["optiongan"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "imitation.jsonl")
    args = parser.parse_args()
    done = {(row["env"], row["method"], row["seed"]) for row in read_results(args.results)}
    runs = [(env, method, seed) for seed in args.seeds for method in args.methods for env in args.envs]
    with concurrent.futures.ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        for future in concurrent.futures.as_completed([pool.submit(run, *key) for key in runs if key not in done]):
            add_result(args.results, future.result())
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
