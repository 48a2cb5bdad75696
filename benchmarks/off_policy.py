"""`imitate` with an off-policy learner, from states alone and without resets, within a budget of simulator steps.

python benchmarks/off_policy.py --algos sac td3 --envs Hopper-v4
"""

from __future__ import annotations

import itertools
import statistics
from typing import Any

from common import DEMOS, TASKS, print_row, read_results, run_missing, states_only, table_parser

import irl_lib

STEPS = {"HalfCheetah-v4": 30_000, "Hopper-v4": 100_000}
EPISODES = 20
#: A run finishes the epoch that it is in, so it is asked for that much less than its budget.
EPOCH = 1000


def run(env: str, algo: str, seed: int) -> dict[str, Any]:
    demos = states_only(DEMOS / TASKS[env].demos)
    model = irl_lib.imitate(env, demos, STEPS[env] - EPOCH, algo=algo, resets=False, seed=seed, progress=False)
    return {"steps": model.algo.total_timesteps, "return": round(model.evaluate(EPISODES)["mean_return"], 1)}


def print_table(results: list[dict[str, Any]]) -> None:
    print_row("Environment", "Learner", "Steps, in thousands", "Return by seed, from 0", "Median", "Target")
    print_row(*["---"] * 6)
    for env, algo in sorted({(row["env"], row["algo"]) for row in results}):
        rows = sorted((r for r in results if (r["env"], r["algo"]) == (env, algo)), key=lambda r: r["seed"])
        returns, steps = [round(row["return"]) for row in rows], [round(row["steps"] / 1000) for row in rows]
        listed = (", ".join(map(str, values)) for values in (steps, returns))
        print_row(env, algo, *listed, round(statistics.median(returns)), TASKS[env].target)


def main() -> None:
    parser = table_parser(__doc__, "off_policy.jsonl", seeds=3)
    parser.add_argument("--envs", nargs="*", choices=STEPS, default=list(STEPS))
    parser.add_argument("--algos", nargs="+", choices=("sac", "td3", "ddpg"), default=["sac"])
    args = parser.parse_args()
    keys = itertools.product(args.seeds, args.algos, args.envs)
    run_missing(run, [dict(env=env, algo=algo, seed=seed) for seed, algo, env in keys], args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
