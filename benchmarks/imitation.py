"""The noiseless return of the last policy, with the default settings. An interrupted run goes on where it stopped.

python benchmarks/imitation.py --envs Hopper-v4 --methods optiongan gail constant --seeds 0 1 2 3 4
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from common import DEMOS, TASKS, print_row, read_results, run_missing, table_parser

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
        result = {"steps": task.steps, "expert": round(model.expert_return, 1)}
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
            print_row(env, f"{task.steps:,}", f"{rows[0]['expert']:.0f}", task.target, method, returns, passed)


def main() -> None:
    parser = table_parser(__doc__, "imitation.jsonl", seeds=5)
    parser.add_argument("--envs", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["optiongan"])
    args = parser.parse_args()
    keys = itertools.product(args.seeds, args.methods, args.envs)
    run_missing(run, [dict(env=env, method=method, seed=seed) for seed, method, env in keys], args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
