"""Imitation from states alone with DDPG and the default settings: the last policy's noiseless return.

python benchmarks/off_policy.py --envs HalfCheetah-v4 Hopper-v4 --methods gail optiongan --seeds 0 1 2
"""

from __future__ import annotations

import itertools
import statistics
from typing import Any

from common import DEMOS, TASKS, print_row, read_results, run_missing, table_parser

from irl_lib import load_expert_rollouts
from irl_lib.algos import METHODS

STEPS = 100_000
ENVS = ("HalfCheetah-v4", "Hopper-v4")


def run(env: str, method: str, seed: int) -> dict[str, Any]:
    task = TASKS[env]
    with METHODS[method](env, load_expert_rollouts(DEMOS / task.demos), algo="ddpg", seed=seed) as model:
        model.learn(STEPS, progress=False)
        result = {"steps": STEPS, "return": round(model.evaluate(task.episodes)["mean_return"], 1)}
    # One epoch's evaluation is a single episode, so five in a row count.
    curve = [row["AverageReturn"] for row in model.history]
    good = [end for end in range(5, len(curve) + 1) if statistics.mean(curve[end - 5 : end]) >= task.target]
    return {**result, "reached_at": model.history[good[0] - 1]["TotalTimesteps"] if good else None}


def print_table(results: list[dict[str, Any]]) -> None:
    print_row("Environment", "Method", "Steps", "Return by seed, from 0", "Median", "Target", "First reached at")
    print_row(*["---"] * 7)
    for env, method in sorted({(row["env"], row["method"]) for row in results}):
        rows = sorted((r for r in results if (r["env"], r["method"]) == (env, method)), key=lambda r: r["seed"])
        returns = [round(row["return"]) for row in rows]
        reached = " / ".join(f"{row['reached_at']:,}" if row["reached_at"] else "never" for row in rows)
        listed = ", ".join(map(str, returns))
        print_row(env, method, f"{STEPS:,}", listed, round(statistics.median(returns)), TASKS[env].target, reached)


def main() -> None:
    parser = table_parser(__doc__, "off_policy.jsonl", seeds=3)
    parser.add_argument("--envs", nargs="*", choices=(*ENVS, "Walker2d-v4"), default=ENVS)
    parser.add_argument("--methods", nargs="+", choices=("gail", "optiongan"), default=["gail"])
    args = parser.parse_args()
    keys = itertools.product(args.seeds, args.methods, args.envs)
    run_missing(run, [dict(env=env, method=method, seed=seed) for seed, method, env in keys], args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
