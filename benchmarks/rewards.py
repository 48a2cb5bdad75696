"""The other methods, with the default settings. An interrupted run goes on where it stopped.

python benchmarks/rewards.py                     # every job but the timing
python benchmarks/rewards.py particles --jobs 1  # with nothing else running
"""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable

import gymnasium
import numpy as np
from common import DEMOS, TASKS, print_row, read_results, run_missing, table_parser
from scipy.special import logsumexp

from irl_lib import load_expert_rollouts
from irl_lib.algos import AIRL, BC, SAC, SQIL, BayesianGAIL, Curiosity, DAgger, IQLearn, OptionGAN
from irl_lib.demos import record_rollouts


def imitate(
    method: Any, env: str, steps: int, seed: int, episodes: int | None = None, **settings: Any
) -> dict[str, Any]:
    experts = load_expert_rollouts(DEMOS / TASKS[env].demos, num_expert_rollouts=episodes)
    with method(env, experts, seed=seed, workers=0, **settings) as model:
        model.learn(steps, progress=False)
        result = {"steps": model.algo.total_timesteps, "expert": round(model.expert_return, 1)}
        return {**result, "return": round(model.evaluate(TASKS[env].episodes)["mean_return"], 1)}


def ask_expert(seed: int, env: str = "Pendulum-v1", steps: int = 10_000) -> dict[str, Any]:
    """DAgger with no demonstrations. The expert is a SAC policy."""
    with SAC(env, seed=seed + 100, eval_samples=0) as expert:
        expert.learn(steps, progress=False)
    with DAgger(env, expert=expert.policy, seed=seed, workers=0) as model:
        model.learn(steps, progress=False)
        returns = [round(each.evaluate(TASKS[env].episodes)["mean_return"], 1) for each in (expert, model)]
    return {"steps": steps, "expert": returns[0], "return": returns[1]}


class Grid(gymnasium.Env):
    """5 × 5 cells, four moves and staying, from a random start. Its reward is a function of the cell."""

    observation_space, action_space = gymnasium.spaces.Discrete(25), gymnasium.spaces.Discrete(5)
    cells = np.array(list(np.ndindex(5, 5)))
    following = np.clip(cells[:, None] + [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)], 0, 4) @ [5, 1]

    def __init__(self, rewards: np.ndarray) -> None:
        self.rewards = rewards

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(25))
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward, self.cell = self.rewards[self.cell], int(self.following[self.cell, action])
        return self.cell, reward, False, False, {}


def recover_reward(seed: int, steps: int = 100_000, gamma: float = 0.9, **settings: Any) -> dict[str, Any]:
    """The expert is the maximum-entropy policy for a reward that is drawn for each cell from the seed."""
    rng = np.random.default_rng(seed)
    rewards, values = rng.uniform(-1, 1, 25), np.zeros(25)
    for _ in range(300):
        q = rewards[:, None] + gamma * values[Grid.following]
        values = logsumexp(q, axis=1)
    env, policy = functools.partial(Grid, rewards), np.exp(q - values[:, None])
    experts = record_rollouts(env, lambda cell: rng.choice(5, p=policy[cell]), 500, seed, max_pathlength=20)
    with AIRL(env, experts, inputs="state", gamma=gamma, max_pathlength=20, seed=seed, workers=0, **settings) as model:
        learned = model.learn(steps, progress=False).discriminator.get_learned_reward(np.eye(25))
    return {"steps": steps, "correlation": round(np.corrcoef(learned, rewards)[0, 1], 3)}


class Visits(gymnasium.Wrapper):
    """MountainCar without its reward. It notes the cells of a 20 × 20 grid that it visits, and each goal."""

    def __init__(self, cells: set[Any], goals: list[bool]) -> None:
        super().__init__(gymnasium.make("MountainCar-v0"))
        self.cells, self.goals = cells, goals

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        low, high = self.observation_space.low, self.observation_space.high
        self.cells.add(tuple(np.minimum((observation - low) / (high - low) * 20, 19).astype(int)))
        self.goals.append(terminated)
        return observation, 0.0, terminated, truncated, info


def explore(seed: int, steps: int = 200_000, **settings: Any) -> dict[str, Any]:
    """Both counts include the random steps with which curiosity starts."""
    cells: set[Any] = set()
    goals: list[bool] = []
    with Curiosity(lambda: Visits(cells, goals), extrinsic_weight=0, seed=seed, workers=0, **settings) as model:
        model.learn(steps, progress=False)
    random, rng = Visits(set(), []), np.random.default_rng(seed)
    random.reset(seed=seed)
    for action in rng.integers(3, size=len(goals)):
        if any(random.step(action)[2:4]):
            random.reset()
    result = {"steps": len(goals), "cells": len(cells), "goals": int(sum(goals))}
    result["first_goal"] = goals.index(True) + 1 if any(goals) else None
    return {**result, "random_cells": len(random.cells), "random_goals": int(sum(random.goals))}


def time_particles(seed: int, steps: int = 500_000) -> dict[str, Any]:
    """Whole runs on Hopper from the command line, from process start to exit."""
    seconds = {}
    for particles in (1, 5):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "irl_lib", "imitate", "Hopper-v4", "--method", "bgail", "--out", folder]
            command += ["--demos", DEMOS / TASKS["Hopper-v4"].demos, "--steps", steps, "--seed", seed]
            start = time.perf_counter()
            subprocess.run([*map(str, command), "--set", f"num_particles={particles}"], check=True, capture_output=True)
            seconds[f"seconds_{particles}"] = round(time.perf_counter() - start, 1)
    return {"steps": steps, **seconds, "ratio": round(seconds["seconds_5"] / seconds["seconds_1"], 2)}


def _imitation(method: Any, env: str, steps: int, **settings: Any) -> Callable[[int], dict[str, Any]]:
    return functools.partial(imitate, method, env, steps, **settings)


JOBS: dict[str, Callable[[int], dict[str, Any]]] = {
    **{f"bc-{env}": _imitation(BC, f"{env}-v4", 400_000) for env in ("Hopper", "HalfCheetah", "Walker2d")},
    **{f"warm-{k}k": _imitation(OptionGAN, "Hopper-v4", 1000 * k, warm_start=True) for k in (48, 100)},
    **{f"cold-{k}k": _imitation(OptionGAN, "Hopper-v4", 1000 * k) for k in (100, 200)},
    "sqil-Pendulum": _imitation(SQIL, "Pendulum-v1", 30_000),
    "iq-CartPole": _imitation(IQLearn, "CartPole-v1", 20_000, episodes=2),
    "dagger-Pendulum": ask_expert,
    "curiosity-MountainCar": explore,
    "airl-grid": recover_reward,
    "bgail-CartPole": _imitation(BayesianGAIL, "CartPole-v1", 100_000),
    "bgail-Hopper": _imitation(BayesianGAIL, "Hopper-v4", 500_000),
    "airl-HalfCheetah": _imitation(AIRL, "HalfCheetah-v4", 1_000_000),
    "particles": time_particles,
}


def run(job: str, seed: int) -> dict[str, Any]:
    return JOBS[job](seed)


def print_table(results: list[dict[str, Any]]) -> None:
    print("| Job | Figure | By seed, from 0 | Median |\n" + "|---" * 4 + "|")
    for job in JOBS:
        rows = sorted((row for row in results if row["job"] == job), key=lambda row: row["seed"])
        for name in [name for name in rows[0] if name not in ("job", "seed")] if rows else []:
            values = [np.inf if row[name] is None else row[name] for row in rows]
            print_row(job, name, ", ".join(f"{value:.7g}" for value in values), f"{np.median(values):.7g}")


def main() -> None:
    parser = table_parser(__doc__, "rewards.jsonl", seeds=3)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    args = parser.parse_args()
    for name in set(args.names) - JOBS.keys():
        parser.error(f"there is no job '{name}'")
    names = args.names or [name for name in JOBS if name != "particles"]
    run_missing(run, [dict(job=job, seed=seed) for job in names for seed in args.seeds], args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
