"""`imitate` with its defaults on every task of the suite, from states alone. It goes on where it was interrupted.

python benchmarks/suite.py                                  the whole table, on seeds 0 to 2
python benchmarks/suite.py --quick --seeds 10               the tasks that take seconds
python benchmarks/suite.py --tasks Reacher --set end_reward_weight=0      with a setting changed
"""

from __future__ import annotations

import functools
import itertools
import json
import pathlib
import shutil
import time
import warnings
from typing import Any, Callable, NamedTuple

import numpy as np
from common import DEMOS, ROOT, print_row, read_results, run_missing, table_parser

#: Scores are measured from these seeds on, which the recorded demonstrations do not use.
FIRST_SEED = 10_000


class Task(NamedTuple):
    """`target` is a return, or with `success` the share of episodes whose last observation passes that test."""

    env: str
    target: float
    demos: str | None = None
    episodes: int = 20
    success: Callable[[Any], bool] | None = None
    settings: tuple[tuple[str, Any], ...] = ()
    options: tuple[tuple[str, Any], ...] = ()
    noise: float = 0.0
    #: The columns that the demonstrations keep, and one row in how many.
    columns: int | None = None
    stride: int = 1
    kept: tuple[str, ...] = ("observations", "next_observations", "timesteps", "terminated", "truncated")


def within(metres: float) -> Callable[[Any], bool]:
    return lambda last: np.linalg.norm(last["achieved_goal"] - last["desired_goal"]) <= metres


def cs285(name: str, target: float, **more: Any) -> Task:
    return Task(f"{name}-v4", target, f"cs285/expert_data_{name}-v4.pkl", **more)


def recorded(env: str, target: float, **more: Any) -> Task:
    return Task(env, target, f"recorded/{env}.npz", **more)


NO_RESETS = (("resets", False),)
TASKS = {
    "Hopper": cs285("Hopper", 3532),
    "HalfCheetah": cs285("HalfCheetah", 3833),
    "Walker2d": cs285("Walker2d", 5114),
    "Ant": recorded("Ant-v5", 4454),
    "BipedalWalker": recorded("BipedalWalker-v3", 260),
    "LunarLander": recorded("LunarLanderContinuous-v3", 240, episodes=50),
    "Reacher": Task("Reacher-v5", 0.8, episodes=100, success=lambda last: np.linalg.norm(last[8:10]) < 0.02),
    "Fetch": Task("FetchPickAndPlace-v4", 0.85, episodes=100, success=within(0.05)),
    "Maze": Task("PointMaze_UMaze-v3", 0.9, episodes=100, success=within(0.45)),
    "Skills": Task("Skills-v0", 85, episodes=100),
    "Puck": Task("Puck-v0", -9.7, episodes=100),
    "Battery": Task("Battery-v0", 4.0, episodes=50),
    "Battery-actions": Task("Battery-v0", 4.0, episodes=50, kept=(*Task._field_defaults["kept"], "actions")),
    "Blackjack": Task("Blackjack-v1", -0.10, episodes=10_000),
    "Corner": Task("Corner-v0", -13, episodes=100),
    "Acrobot": Task("Acrobot-v1", -95, episodes=100, kept=("observations",)),
    "Hopper-older": Task(
        "Hopper-v4", 3229, "opolo/hopper.npz", options=(("num_expert_rollouts", 2), ("observation_columns", ":-1"))
    ),
    "Walker2d-noisy": cs285("Walker2d", 4845, noise=0.02, kept=("observations",)),
    "Hopper-no-resets": cs285("Hopper", 3346, settings=NO_RESETS),
    "Walker2d-no-resets": cs285("Walker2d", 4845, settings=NO_RESETS),
    "Humanoid": recorded("Humanoid-v5", 7605),
    "HalfCheetah-poses": cs285("HalfCheetah", 3632, columns=8, settings=(("demo_features", "0:8"),)),
    "Hopper-poses": cs285("Hopper", 3346, columns=5, settings=(("demo_features", "0:5"),)),
    "HalfCheetah-half-rate": cs285("HalfCheetah", 3632, stride=2),
}
QUICK = "Hopper", "HalfCheetah", "Walker2d", "Skills", "Battery", "Blackjack", "Acrobot"


def demonstrations(task: Task, seed: int) -> tuple[list[dict[str, Any]], float]:
    """The task's episodes as `imitate` gets them, and the expert's figure."""
    from suite_tasks import EXPERTS

    from irl_lib import load_expert_rollouts
    from irl_lib.demos import record_rollouts

    if task.demos:
        paths = load_expert_rollouts(DEMOS / task.demos, **dict(task.options))
        expert = float(np.mean([path["rewards"].sum() for path in paths]))
    else:
        act, count = EXPERTS[task.env]
        paths, expert = record_rollouts(task.env, act, episodes=count, seed=0), measure(task, act)
    episodes = [{name: path[name] for name in task.kept if name in path} for path in paths]
    if task.columns or task.stride > 1:
        episodes = [{"observations": path["observations"][:: task.stride, : task.columns]} for path in paths]
    if task.noise:
        rng, spread = np.random.default_rng(seed), np.concatenate([path["observations"] for path in paths]).std(axis=0)
        for episode in episodes:
            rows = episode["observations"]
            episode["observations"] = rows + task.noise * spread * rng.standard_normal(rows.shape)
    return episodes, expert


def measure(task: Task, act: Callable[[Any], Any] | None) -> float:
    """The mean return, or the share of successes. No `act` is an untrained policy, as in the checks."""
    import gymnasium

    env, figures = gymnasium.make(task.env), []
    space = env.action_space
    space.seed(0)
    for seed in range(FIRST_SEED, FIRST_SEED + task.episodes):
        observation, total, ended = env.reset(seed=seed)[0], 0.0, False
        while not ended:
            if isinstance(space, gymnasium.spaces.Box):
                action = np.clip(act(observation), space.low, space.high) if act else (space.low + space.high) / 2
            else:
                action = act(observation) if act else space.sample()
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + reward, terminated or truncated
        figures.append(task.success(observation) if task.success else total)
    return float(np.mean(figures))


@functools.lru_cache(maxsize=None)
def untrained(name: str) -> float:
    return measure(TASKS[name], None)


def run_folder(runs: pathlib.Path, task: str, seed: int) -> pathlib.Path:
    """Where a run with the default settings is kept, for saved_rewards.py."""
    return runs / f"auto-{task}-{seed}"


def run(runs: pathlib.Path, task: str, seed: int, changes: dict[str, Any]) -> dict[str, Any]:
    import irl_lib
    from irl_lib.process import claim_process

    claim_process()
    warnings.simplefilter("ignore")
    case = TASKS[task]
    demos, expert = demonstrations(case, seed)
    began = time.process_time()
    model = irl_lib.imitate(case.env, demos, seed=seed, workers=0, progress=False, **dict(case.settings), **changes)
    seconds, policy, result = time.process_time() - began, model.policy, model.result
    if not changes:
        shutil.rmtree(run_folder(runs, task, seed), ignore_errors=True)
        model.save(run_folder(runs, task, seed))
        (run_folder(runs, task, seed) / "finished").touch()
    figure = measure(case, lambda observation: policy.act(observation, deterministic=True)[0])
    return {
        "figure": round(figure, 3),
        "expert": round(expert, 3),
        "score": round((figure - untrained(task)) / (expert - untrained(task)), 3),
        "verdict": result["verdict"],
        "failed": [check["name"] for check in result["checks"] if not check["passed"]],
        # The kept policy's return in the checks' episodes, as each stage ended.
        "returns": {
            row.get("Stage") or "game": round(row["NearestTrueReturn"], 2)
            for row in model.history
            if row["Timesteps"] and row.get("NearestTrueReturn") is not None
        },
        "steps": result["steps"],
        "seconds": round(seconds, 1),
    }


def show(rows: list[dict[str, Any]]) -> None:
    print_row("Task", "Expert", "Target", "By seed", "Score", "Verdict", "Steps, in thousands", "CPU seconds")
    print_row(*["---"] * 8)
    for name, task in TASKS.items():
        runs = sorted((row for row in rows if row["task"] == name), key=lambda row: row["seed"])
        if runs:
            forms = "{figure:.4g}", "{score:.2f}", "{verdict}", "{thousands:.0f}", "{seconds:.0f}"
            cells = [", ".join(form.format(**row, thousands=row["steps"] / 1000) for row in runs) for form in forms]
            print_row(name, f"{runs[0]['expert']:.4g}", task.target, *cells)
    for label, chosen in (("under 0.8", lambda score: score < 0.8), ("0.95 or more", lambda score: score >= 0.95)):
        verdicts = [row["verdict"] for row in rows if chosen(row["score"])]
        print(f"Of the {len(verdicts)} runs that score {label}, {verdicts.count('matched')} say matched.")


if __name__ == "__main__":
    from irl_lib.cli.values import parse_pairs

    parser = table_parser(__doc__, "suite.jsonl", seeds=3)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="TASK")
    parser.add_argument("--quick", action="store_const", dest="tasks", const=QUICK)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings to change")
    parser.add_argument("--runs", type=pathlib.Path, default=ROOT / "runs" / "benchmarks")
    args = parser.parse_args()
    changes = json.loads(json.dumps(parse_pairs("--set", args.set)))
    keys = [dict(task=task, seed=seed, changes=changes) for seed, task in itertools.product(args.seeds, args.tasks)]
    run_missing(functools.partial(run, args.runs), keys, args.results, args.jobs)
    show([row for row in read_results(args.results) if any(key.items() <= row.items() for key in keys)])
