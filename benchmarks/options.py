"""Whether options follow skills, and whether they beat one discriminator; and what `demo_starts` does for OptionGAN.

python benchmarks/options.py
python benchmarks/options.py Skills --seeds 0
"""

from __future__ import annotations

import functools
import pathlib
import warnings
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from common import ROOT, print_row, read_results, run_missing, table_parser
from suite import TASKS, demonstrations

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL, TRPO, OptionGAN
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.process import claim_process

TWO_WAYS = "two ways"


class TwoWayCheetah(gymnasium.Wrapper):
    """HalfCheetah, with a last column that says which way to run: 1 forwards, and −1 backwards."""

    def __init__(self, ways: tuple[int, ...] = (-1, 1)) -> None:
        super().__init__(gymnasium.make("HalfCheetah-v4", max_episode_steps=250))
        self.observation_space, self.ways = gymnasium.spaces.Box(-np.inf, np.inf, (18,)), ways

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        self.way = self.np_random.choice(self.ways)
        return np.float32([*observation, self.way]), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = self.way * info["x_velocity"] + info["reward_ctrl"]
        return np.float32([*observation, self.way]), reward, terminated, truncated, info


class Job(NamedTuple):
    task: str
    steps: int
    method: Any
    settings: dict[str, Any]


JOBS = {
    "Skills": Job("Skills", 300_000, OptionGAN, {"switching_cost": 100}),
    "Skills-no-cost": Job("Skills", 300_000, OptionGAN, {}),
    "cheetah-options": Job(TWO_WAYS, 400_000, OptionGAN, {"switching_cost": 100}),
    "cheetah-single": Job(TWO_WAYS, 400_000, GAIL, {}),
    "Walker2d": Job("Walker2d", 400_000, OptionGAN, {}),
    "Walker2d-demo-starts": Job("Walker2d", 400_000, OptionGAN, {"demo_starts": 0.5}),
}


def two_way_demonstrations(file: pathlib.Path) -> list[dict[str, Any]]:
    """5 episodes each of two TRPO policies, which trained for 200,000 steps on one way."""
    if not file.exists():
        paths = []
        for way in (-1, 1):
            make = functools.partial(TwoWayCheetah, (way,))
            with TRPO(make, workers=0) as expert:
                paths += record_rollouts(make, expert.learn(200_000, progress=False).policy, 5)
        save_rollouts(file, paths)
    return load_expert_rollouts(file)


def run(runs: pathlib.Path, job: str, seed: int) -> dict[str, Any]:
    claim_process()
    warnings.simplefilter("ignore")
    task, steps, method, settings = JOBS[job]
    if task == TWO_WAYS:
        env, paths = TwoWayCheetah, two_way_demonstrations(runs / "two_ways.npz")
        demos = [{"observations": path["observations"]} for path in paths]
        expert = float(np.mean([path["rewards"].sum() for path in paths]))
    else:
        env, (demos, expert) = TASKS[task].env, demonstrations(TASKS[task], seed)
    with method(env, demos, seed=seed, workers=0, **settings) as model:
        figures = model.learn(steps, progress=False).evaluate(10 if task == "Walker2d" else 50, seed=10_000)
        result = {"return": round(figures["mean_return"], 1), "expert": round(expert, 1), "agreement": None}
        if method is OptionGAN and task != "Walker2d":
            rows = np.concatenate([path["observations"] for path in demos])
            same = np.mean(model.policy.dist_info(rows)["gate_dist"].argmax(axis=1) == (rows[:, -1] > 0))
            result.update(
                agreement=round(max(same, 1 - same), 3), durations=np.round(figures["option_durations"]).tolist()
            )
        return {**result, "verdict": model.result["verdict"]}


if __name__ == "__main__":
    parser = table_parser(__doc__, "options.jsonl", seeds=3)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=pathlib.Path, default=ROOT / "runs" / "benchmarks")
    args = parser.parse_args()
    for name in args.names or JOBS:
        keys = [dict(job=name, seed=seed) for seed in args.seeds]
        run_missing(functools.partial(run, args.runs), keys, args.results, args.jobs)
        rows = sorted((row for row in read_results(args.results) if row["job"] == name), key=lambda row: row["seed"])
        print_row(name, rows[0]["expert"], *([row[key] for row in rows] for key in ("return", "agreement", "verdict")))
