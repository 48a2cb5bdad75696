"""A fresh TRPO agent on a saved reward alone, with the default settings. Each seed has its own imitation run.

python benchmarks/new_agents.py
python benchmarks/new_agents.py --rewards discriminator --seeds 0
"""

from __future__ import annotations

import statistics
import tempfile
from typing import Any

from common import DEMOS, TASKS, print_row, read_results, run_missing, states_only, table_parser

import irl_lib
from irl_lib.algos import AIRL, FixedReward, OptionGAN
from irl_lib.demos import bundled_demonstrations
from irl_lib.samplers import evaluate_policy

EPISODES = 20
#: For each reward and environment: the environment of the imitation run, and the new agent's steps.
CASES = {
    ("ranked", "HalfCheetah-v4"): ("HalfCheetah-v4", 500_000),
    ("ranked", "Hopper-v4"): ("Hopper-v4", 600_000),
    ("ranked", "Walker2d-v4"): ("Walker2d-v4", 1_500_000),
    ("ranked", "MountainCar-v0"): ("MountainCar-v0", 300_000),
    ("ranked", "Pendulum-v1"): ("Pendulum-v1", 300_000),
    ("ranked", "HalfCheetahGravityOneAndHalf-v4"): ("HalfCheetah-v4", 500_000),
    ("airl", "Pendulum-v1"): ("Pendulum-v1", 300_000),
    ("airl", "CartPole-v1"): ("CartPole-v1", 100_000),
    ("discriminator", "HalfCheetah-v4"): ("HalfCheetah-v4", 500_000),
    ("discriminator", "Hopper-v4"): ("Hopper-v4", 600_000),
    ("discriminator", "MountainCar-v0"): ("MountainCar-v0", 300_000),
    ("discriminator", "Pendulum-v1"): ("Pendulum-v1", 300_000),
}


def imitation_run(reward: str, env: str, seed: int) -> Any:
    """`imitate` for the ranked reward. A discriminator needs a long game, so that comes from plain OptionGAN."""
    task, how = TASKS[env], dict(seed=seed, workers=0)
    if reward == "ranked":
        return irl_lib.imitate(env, states_only(DEMOS / task.demos), progress=False, **how)
    if reward == "airl":
        model = AIRL(env, irl_lib.load_expert_rollouts(bundled_demonstrations(env)), **how)
    else:
        model = OptionGAN(env, states_only(DEMOS / task.demos), **how)
    with model:
        return model.learn(task.steps, progress=False)


def run(reward: str, env: str, seed: int) -> dict[str, Any]:
    imitated_in, steps = CASES[reward, env]
    with tempfile.TemporaryDirectory() as folder:
        imitation_run(reward, imitated_in, seed).save(folder)
        own = evaluate_policy(irl_lib.load_policy(folder), env, EPISODES)["mean_return"]
        with FixedReward(env, folder, ranked=reward == "ranked", seed=seed, workers=0) as agent:
            new = agent.learn(steps, progress=False).evaluate(EPISODES)["mean_return"]
    return {"steps": steps, "own": round(own, 1), "return": round(new, 1)}


def print_table(results: list[dict[str, Any]]) -> None:
    print_row("Reward", "Environment", "Steps", "The run's own policy", "New agent by seed, from 0", "Median")
    print_row(*["---"] * 6)
    for (reward, env), (_, steps) in CASES.items():
        rows = sorted((r for r in results if (r["reward"], r["env"]) == (reward, env)), key=lambda row: row["seed"])
        if rows:
            own, new = (", ".join(f"{row[name]:.0f}" for row in rows) for name in ("own", "return"))
            print_row(reward, env, f"{steps:,}", own, new, f"{statistics.median(row['return'] for row in rows):.0f}")


def main() -> None:
    parser = table_parser(__doc__, "new_agents.jsonl", seeds=3)
    rewards, envs = (list(dict.fromkeys(names)) for names in zip(*CASES))
    parser.add_argument("--rewards", nargs="*", choices=rewards, default=["ranked", "airl"])
    parser.add_argument("--envs", nargs="*", choices=envs, default=envs)
    args = parser.parse_args()
    cases = [(reward, env) for reward, env in CASES if reward in args.rewards and env in args.envs]
    keys = [dict(reward=reward, env=env, seed=seed) for seed in args.seeds for reward, env in cases]
    run_missing(run, keys, args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
