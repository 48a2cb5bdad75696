"""mce, density and prefer with their default settings, each in one process, with the CPU seconds that it takes.

python benchmarks/reward_methods.py
python benchmarks/reward_methods.py mce prefer-Puck --seeds 0 --jobs 1
"""

from __future__ import annotations

import pathlib
import time
from typing import Any

import gymnasium
import numpy as np
from common import print_row, read_results, run_missing, table_parser

from irl_lib import load_expert_rollouts
from irl_lib.algos import MCEIRL, Density, Preferences
from irl_lib.demos import bundled_demonstrations, record_rollouts
from irl_lib.process import claim_process

LAKE, STEPS, PENDULUM_TARGET = "FrozenLake8x8-v1", 300_000, -250
JOBS = ("mce", "mce-estimated", "density", "prefer-Pendulum", "prefer-Puck")


def lake_expert() -> np.ndarray:
    """Each state's action under the optimal policy for a discount of 0.999, by value iteration."""
    table, values = gymnasium.make(LAKE).unwrapped.P, np.zeros(64)
    chance, reward = np.zeros((64, 4, 64)), np.zeros((64, 4))
    for state, action in np.ndindex(64, 4):
        for p, following, paid, ends in table[state][action]:
            chance[state, action, following] += p * (not ends)
            reward[state, action] += p * paid
    for _ in range(5000):
        q = reward + 0.999 * chance @ values
        values = q.max(axis=1)
    return q.argmax(axis=1)


def lake_success(actions: np.ndarray) -> float:
    """The exact chance that these actions, one for each state, reach the goal within the limit of 200 steps."""
    table, chances = gymnasium.make(LAKE).unwrapped.P, np.zeros(64)
    for _ in range(200):
        outcomes = (table[state][actions[state]] for state in range(64))
        chances = np.array([sum(p * (paid if ends else chances[to]) for p, to, paid, ends in own) for own in outcomes])
    return float(chances[0])


def states_of(paths: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name: path[name] for name in path if name not in ("actions", "rewards")} for path in paths]


def lake_experts(seed: int) -> list[dict[str, Any]]:
    return states_of(record_rollouts(LAKE, lake_expert().item, 200, seed=1000 * seed))


def pendulum_experts() -> list[dict[str, Any]]:
    return states_of(load_expert_rollouts(bundled_demonstrations("Pendulum-v1")))


def export(folder: pathlib.Path) -> None:
    """Seed 0's demonstrations as arrays for the peers. An episode on the lake stays where it has ended."""
    lake = [np.append(path["observations"], path["next_observations"][-1]) for path in lake_experts(0)]
    np.save(folder / "lake.npy", [np.pad(states, (0, 201 - len(states)), "edge") for states in lake])
    np.save(folder / "pendulum.npy", [path["observations"] for path in pendulum_experts()])


def run(job: str, seed: int, **settings: Any) -> dict[str, Any]:
    """Seconds count from the process's start, without those that recording the demonstrations takes."""
    claim_process()
    usual, reached, started = {"seed": seed, "workers": 0, **settings}, [], time.process_time()
    experts = lake_experts(seed) if job.startswith("mce") else []
    recording = time.process_time() - started

    def seconds() -> float:
        return round(time.process_time() - recording, 1)

    def watch(row: dict[str, Any]) -> None:
        if job in ("density", "prefer-Pendulum") and (row["RecentTrueReturn"] or -np.inf) >= PENDULUM_TARGET:
            reached.append([row["TotalTimesteps"], seconds()])

    if experts:
        model = MCEIRL(LAKE, experts, use_table=job == "mce", **usual)
    elif job == "density":
        model = Density("Pendulum-v1", pendulum_experts(), **usual)
    else:
        model = Preferences("suite_tasks:Puck-v0" if "Puck" in job else "Pendulum-v1", ask="true-reward", **usual)
    with model:
        model.learn(50_000 if job == "mce-estimated" else STEPS, watch, progress=False)
        result = {"cpu_seconds": seconds(), "steps": model.algo.total_timesteps, "reached": reached[:1]}
        if experts:
            score = lake_success(model.policy.act(np.arange(64), deterministic=True)[0])
            result["expert"] = round(lake_success(lake_expert()), 3)
        else:
            score = model.evaluate(50)["mean_return"]
        return {"score": round(score, 3), "accuracy": getattr(model, "held_out_accuracy", None), **result}


def main() -> None:
    parser = table_parser(__doc__, "reward_methods.jsonl", seeds=3)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--export", type=pathlib.Path, metavar="FOLDER", help="only write the peers' demonstrations")
    args = parser.parse_args()
    if args.export:
        export(args.export)
        return
    for name in set(args.names) - set(JOBS):
        parser.error(f"there is no job '{name}'")
    keys = [dict(job=job, seed=seed) for seed in args.seeds for job in args.names or JOBS]
    for first in range(0, len(keys), args.jobs):  # a fresh process for each
        run_missing(run, keys[first : first + args.jobs], args.results, args.jobs)
    columns = ("seed", "score", "accuracy", "cpu_seconds", "reached")
    print_row("Job", *columns)
    for job in JOBS:
        rows = sorted((row for row in read_results(args.results) if row["job"] == job), key=lambda row: row["seed"])
        print_row(job, *(", ".join(str(row[name]) for row in rows) for name in columns))


if __name__ == "__main__":
    main()
