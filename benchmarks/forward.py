"""The noiseless return of each learner's last policy, with the default settings and the environment's reward.

python benchmarks/forward.py --algos trpo ppo --envs CartPole-v1 Hopper-v5 --seeds 0 1 2
"""

from __future__ import annotations

import itertools
import statistics
from typing import Any

from common import RESULTS, print_row, read_results, run_missing, table_parser

from irl_lib.algos import ALGOS

# (learner, environment): (steps, target for the median)
CELLS = {
    ("trpo", "CartPole-v1"): (50_000, 475),
    ("trpo", "Hopper-v5"): (1_000_000, 2500),
    ("trpo", "HalfCheetah-v5"): (1_000_000, 3000),
    ("ppo", "CartPole-v1"): (50_000, 475),
    ("ppo", "Hopper-v5"): (1_000_000, 2500),
    ("ppo", "HalfCheetah-v5"): (1_000_000, 3000),
    ("acktr", "CartPole-v1"): (200_000, 475),
    ("acktr", "Hopper-v5"): (1_000_000, 2400),
    ("acktr", "HalfCheetah-v5"): (1_000_000, 2000),
    ("ppoc", "Hopper-v5"): (1_000_000, 2000),
    ("ppoc", "HalfCheetah-v5"): (1_000_000, 1500),
    ("ddpg", "Pendulum-v1"): (20_000, -200),
    ("ddpg", "HalfCheetah-v5"): (200_000, 5000),
    ("td3", "Pendulum-v1"): (20_000, -200),
    ("sac", "Pendulum-v1"): (15_000, -200),
    ("sac", "CartPole-v1"): (30_000, 475),
    ("a3c", "CartPole-v1"): (500_000, 475),
}


def run(algo: str, env: str, seed: int) -> dict[str, Any]:
    steps, _ = CELLS[algo, env]
    # Inline sampling is the quickest way through a table, but A3C's asynchrony is part of what is measured.
    with ALGOS[algo](env, seed=seed, workers=None if algo == "a3c" else 0) as model:
        model.learn(steps, progress=False)
        result = {"steps": steps, "return": round(model.evaluate()["mean_return"], 1)}
    return {**result, **option_use(model.history)} if algo == "ppoc" else result


def option_use(history: list[dict[str, Any]]) -> dict[str, float]:
    return {"first_option": round(statistics.mean(row["OptionShare_0"] for row in history[-8:]), 3)}


def option_length(dc: float, seed: int) -> dict[str, Any]:
    with ALGOS["ppoc"]("CartPole-v1", dc=dc, seed=seed, workers=0) as model:
        history = model.learn(200_000, progress=False).history
    return {"length": round(history[-1]["OptionLength"], 1), **option_use(history)}


def print_table(results: list[dict[str, Any]]) -> None:
    print_row("Learner", "Environment", "Steps", "Return by seed, from 0", "Median", "Target")
    print_row(*["---"] * 6)
    for (algo, env), (steps, target) in CELLS.items():
        rows = sorted((row["seed"], row["return"]) for row in results if (row["algo"], row["env"]) == (algo, env))
        if rows:
            median = statistics.median(value for _, value in rows)
            print_row(algo, env, f"{steps:,}", ", ".join(f"{value:.0f}" for _, value in rows), f"{median:.0f}", target)


def main() -> None:
    parser = table_parser(__doc__, "forward.jsonl", seeds=3)
    algos, envs = (list(dict.fromkeys(names)) for names in zip(*CELLS))
    parser.add_argument("--algos", nargs="*", choices=algos, default=algos)
    parser.add_argument("--envs", nargs="*", choices=envs, default=envs)
    parser.add_argument(
        "--dc", nargs="+", type=float, help="instead: the length of option-critic's options on CartPole"
    )
    args = parser.parse_args()
    if args.dc:
        costs = [dict(dc=dc, seed=seed) for dc in args.dc for seed in args.seeds]
        return run_missing(option_length, costs, RESULTS / "option_length.jsonl", args.jobs)
    keys = itertools.product(args.seeds, args.algos, args.envs)
    runs = [dict(algo=algo, env=env, seed=seed) for seed, algo, env in keys if (algo, env) in CELLS]
    run_missing(run, runs, args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
