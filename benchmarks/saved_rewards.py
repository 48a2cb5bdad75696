"""Fresh TRPO agents on saved rewards alone, each seed with its own run from states alone, with default settings.

An interrupted script goes on where it stopped, from the checkpoints in --runs.

python benchmarks/saved_rewards.py
python benchmarks/saved_rewards.py Hopper airl-Pendulum --seeds 0 --jobs 1
"""

from __future__ import annotations

import functools
import pathlib
import warnings
from typing import Any, Callable, NamedTuple

import numpy as np
from common import ROOT, print_row, read_results, run_missing, table_parser
from suite import TASKS, Task, demonstrations, measure, run_folder

from irl_lib import load, load_expert_rollouts, load_policy
from irl_lib.algos import AIRL, FixedReward, HeadStartOptionGAN
from irl_lib.demos import bundled_demonstrations
from irl_lib.process import claim_process
from irl_lib.runs.folder import CHECKPOINT, read_config


class Job(NamedTuple):
    """The agent takes `steps` steps in `new_env`, or else in the task's own. With `airl`, the run is AIRL's."""

    task: Task
    steps: int
    new_env: str = ""
    airl: bool = False


def walker(name: str, steps: int, new_env: str = "") -> Job:
    return Job(TASKS[name]._replace(episodes=10), steps, new_env)


JOBS = {
    "Reacher": Job(TASKS["Reacher"], 300_000),
    "Acrobot": Job(TASKS["Acrobot"], 300_000),
    "Maze": Job(TASKS["Maze"]._replace(success=None, episodes=50), 300_000),
    "LunarLander": Job(TASKS["LunarLander"], 600_000),
    "Hopper": walker("Hopper", 600_000),
    "HalfCheetah": walker("HalfCheetah", 500_000),
    "HalfCheetah-heavy": walker("HalfCheetah", 500_000, "HalfCheetahGravityOneAndHalf-v4"),
    "Walker2d": walker("Walker2d", 1_500_000),
    "Ant": walker("Ant", 1_500_000),
    "MountainCar": Job(Task("MountainCar-v0", -125, "openai-imitation/trajs_mountaincar.h5", 50), 300_000),
    "Pendulum": Job(Task("Pendulum-v1", -250, "stable-baselines/expert_pendulum.npz", 50), 300_000),
    "airl-Pendulum": Job(Task("Pendulum-v1", -250, episodes=50), 300_000, airl=True),
    "airl-CartPole": Job(Task("CartPole-v1", 475, episodes=10), 100_000, airl=True),
}


def finish(folder: pathlib.Path, make: Callable[[], Any], steps: int | None) -> pathlib.Path:
    """Train the run in `folder` to its end, from its checkpoint if it has one."""
    if not (folder / "finished").exists():
        with load(folder) if (folder / CHECKPOINT).exists() else make() as model:
            model.log_to(folder)
            model.learn(None if model.algo.plan and steps else steps, progress=False)
        (folder / "finished").touch()
    return folder


def run(runs: pathlib.Path, job: str, seed: int) -> dict[str, Any]:
    import irl_lib.envs.gravity  # noqa: F401 (registers the heavy task)

    claim_process()
    warnings.simplefilter("ignore")
    task, steps, new_env, airl = JOBS[job]
    demos, expert = (
        (load_expert_rollouts(bundled_demonstrations(task.env)), None) if airl else demonstrations(task, seed)
    )
    method, usual = AIRL if airl else HeadStartOptionGAN, {"seed": seed, "workers": 0}
    source = run_folder(runs, job.replace("-heavy", ""), seed)
    finish(source, lambda: method(task.env, demos, **usual), steps if airl else None)
    task = task._replace(env=new_env or task.env)
    new = finish(runs / f"{job}-{seed}", lambda: FixedReward(task.env, source, **usual), steps)
    figures = {"untrained": measure(task, None)}
    for name, policy in (("own_policy", load_policy(source)), ("new_agent", load_policy(new))):
        figures[name] = measure(task, lambda state, policy=policy: policy.act(state, deterministic=True)[0])
    result = {name: read_config(new)["result"][name] for name in ("verdict", "exploited")}
    figures["expert"] = expert or read_config(source)["expert_return"]
    return {"steps": steps, **{name: round(figure, 2) for name, figure in figures.items()}, **result}


def print_table(results: list[dict[str, Any]]) -> None:
    print_row("Job", "Steps", "Expert", "Seeds", "The run's own policy", "The new agent", "Median", "Verdict")
    for job in JOBS:
        rows = sorted((row for row in results if row["job"] == job), key=lambda row: row["seed"])
        if rows:
            cells = [", ".join(f"{row[name]:.4g}" for row in rows) for name in ("seed", "own_policy", "new_agent")]
            median, verdicts = np.median([row["new_agent"] for row in rows]), [row.get("verdict", "") for row in rows]
            print_row(
                job, f"{rows[0]['steps']:,}", f"{rows[0]['expert']:.4g}", *cells, f"{median:.4g}", ", ".join(verdicts)
            )


def main() -> None:
    parser = table_parser(__doc__, "saved_rewards.jsonl", seeds=3)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=pathlib.Path, default=ROOT / "runs" / "benchmarks")
    args = parser.parse_args()
    for name in set(args.names) - JOBS.keys():
        parser.error(f"there is no job '{name}'")
    for name in args.names or JOBS:  # one job at a time, since some share an imitation run
        keys = [dict(job=name, seed=seed) for seed in args.seeds]
        run_missing(functools.partial(run, args.runs), keys, args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
