"""Fresh TRPO agents on saved rewards alone, each seed with its own imitation run. All settings are the defaults.

An interrupted script goes on where it stopped, from the checkpoints in --runs.

python benchmarks/saved_rewards.py                           # every job; the discriminators' for seed 0 only
python benchmarks/saved_rewards.py Hopper airl-Pendulum --seeds 0 --jobs 1
"""

from __future__ import annotations

import functools
import pathlib
from typing import Any, Callable, NamedTuple

import numpy as np
from common import DEMOS, ROOT, TASKS, print_row, read_results, run_missing, table_parser

from irl_lib import load, load_expert_rollouts, load_policy
from irl_lib.algos import AIRL, FixedReward, HeadStartOptionGAN
from irl_lib.demos import bundled_demonstrations
from irl_lib.runs.folder import CHECKPOINT, read_config
from irl_lib.samplers import evaluate_policy


class Job(NamedTuple):
    """The agent takes `steps` steps in `new_env`, or else in `env`. With `airl_steps`, the run is AIRL's."""

    env: str
    steps: int
    new_env: str = ""
    ranked: bool = True
    airl_steps: int = 0


_RANKED = {
    "HalfCheetah": Job("HalfCheetah-v4", 500_000),
    "Hopper": Job("Hopper-v4", 600_000),
    "Walker2d": Job("Walker2d-v4", 1_500_000),
    "MountainCar": Job("MountainCar-v0", 300_000),
    "Pendulum": Job("Pendulum-v1", 300_000),
    "HalfCheetah-heavy": Job("HalfCheetah-v4", 500_000, "HalfCheetahGravityOneAndHalf-v4"),
    "CartPole": Job("CartPole-v1", 100_000),
    "InvertedPendulum": Job("InvertedPendulum-v5", 100_000),
}
JOBS = {
    **_RANKED,
    "airl-Pendulum": Job("Pendulum-v1", 300_000, ranked=False, airl_steps=300_000),
    "airl-CartPole": Job("CartPole-v1", 100_000, ranked=False, airl_steps=100_000),
    **{f"discriminator-{name}": job._replace(ranked=False) for name, job in list(_RANKED.items())[:5]},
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
    env, steps, new_env, ranked, airl_steps = JOBS[job]
    method, usual = AIRL if airl_steps else HeadStartOptionGAN, {"seed": seed, "workers": 0}
    demos = bundled_demonstrations(env) if airl_steps else DEMOS / TASKS[env].demos
    source = finish(
        runs / f"{method.__name__}-{env}-{seed}",
        lambda: method(env, load_expert_rollouts(demos), **usual),
        airl_steps or None,
    )
    new = finish(runs / f"{job}-{seed}", lambda: FixedReward(new_env or env, source, ranked=ranked, **usual), steps)
    returns = {
        name: round(evaluate_policy(load_policy(folder), new_env or env, TASKS[env].episodes)["mean_return"], 1)
        for name, folder in (("own_policy", source), ("new_agent", new))
    }
    return {"steps": steps, "expert": round(read_config(source)["expert_return"], 1), **returns}


def print_table(results: list[dict[str, Any]]) -> None:
    print("| Job | Steps | Expert | Seeds | The run's own policy | The new agent | Median |\n" + "|---" * 7 + "|")
    for job in JOBS:
        rows = sorted((row for row in results if row["job"] == job), key=lambda row: row["seed"])
        if rows:
            cells = [", ".join(f"{row[name]:.0f}" for row in rows) for name in ("seed", "own_policy", "new_agent")]
            median = np.median([row["new_agent"] for row in rows])
            print_row(job, f"{rows[0]['steps']:,}", f"{rows[0]['expert']:.0f}", *cells, f"{median:.0f}")


def main() -> None:
    parser = table_parser(__doc__, "saved_rewards.jsonl", seeds=3)
    parser.add_argument("names", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=pathlib.Path, default=ROOT / "runs" / "saved_rewards")
    args = parser.parse_args()
    for name in set(args.names) - JOBS.keys():
        parser.error(f"there is no job '{name}'")
    for name in args.names or JOBS:
        # One job at a time, since several share an imitation run.
        seeds = [seed for seed in args.seeds if not (seed and name.startswith("discriminator"))]
        keys = [dict(job=name, seed=seed) for seed in seeds]
        run_missing(functools.partial(run, args.runs), keys, args.results, args.jobs)
    print_table(read_results(args.results))


if __name__ == "__main__":
    main()
