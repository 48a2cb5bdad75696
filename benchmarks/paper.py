"""Table 1 of the OptionGAN paper (Henderson et al. 2018), on a tenth of its steps. It goes on where it stopped.

python benchmarks/paper.py table        both halves of the table, and first the experts that transfer needs
python benchmarks/paper.py preset       the `paper` preset on Hopper to the paper's budget, beside the defaults
python benchmarks/paper.py show         print what has been measured
"""

from __future__ import annotations

import argparse
import itertools
import json
from typing import Any

import numpy as np
from common import DEMOS, RESULTS, ROOT, TASKS, print_row, read_results, run_missing

from irl_lib import load, load_expert_rollouts, plot
from irl_lib.algos import GAIL, PPO, OptionGAN
from irl_lib.algos.presets import PAPER_STEPS
from irl_lib.demos import record_rollouts, save_rollouts
from irl_lib.envs.gravity import SCALES

STEPS = 1_248_000  # the last whole batch under 1.25 million
EXPERT_STEPS = 1_000_000
WORK = ROOT / "runs" / "paper"
TABLE, EXPERTS = RESULTS / "paper.jsonl", RESULTS / "paper_experts.jsonl"
OPTIONS = (1, 2, 4)
# The paper's best cell as a share of its expert's return, without and with transfer.
GOALS = {"Hopper": (0.99, 0.95), "HalfCheetah": (0.89, 0.53), "Walker2d": (0.77, 0.93)}


def demos_file(task: str, gravity: str) -> Any:
    return WORK / f"{task}Gravity{gravity}.npz"


def train_expert(task: str, gravity: str) -> dict[str, Any]:
    env = f"{task}Gravity{gravity}-v4"
    with PPO(env, workers=0) as model:
        policy = model.learn(EXPERT_STEPS, progress=False).policy
    paths = record_rollouts(env, lambda seen: policy.act(seen, deterministic=True)[0], 10)
    save_rollouts(demos_file(task, gravity), paths)
    return {"return": round(float(np.mean([path["rewards"].sum() for path in paths])), 1)}


def imitate(task: str, transfer: bool, inputs: str, options: int, seed: int) -> dict[str, Any]:
    files = [demos_file(task, gravity) for gravity in SCALES] if transfer else DEMOS / TASKS[f"{task}-v4"].demos
    method, more = (GAIL, {}) if options == 1 else (OptionGAN, {"num_options": options})
    with method(f"{task}-v4", load_expert_rollouts(files), inputs=inputs, seed=seed, workers=0, **more) as model:
        model.learn(STEPS, progress=False)
        returns = {"noiseless": model.evaluate(), "sampled": model.evaluate(deterministic=False)}
    return {"expert": round(model.expert_return, 1), **{key: round(returns[key]["mean_return"], 1) for key in returns}}


def table(args: argparse.Namespace) -> None:
    halves = [(False, "state_next", range(5)), (True, "state_next", range(3)), (True, "state", range(3))]
    for transfer, inputs, seeds in halves[: 1 if args.no_transfer else 3]:
        if transfer:
            # The recordings are too large to commit, so a result without its file is made again.
            kept = [row for row in read_results(EXPERTS) if demos_file(row["task"], row["gravity"]).exists()]
            EXPERTS.write_text("".join(f"{json.dumps(row)}\n" for row in kept))
            experts = [dict(task=task, gravity=gravity) for task in args.tasks for gravity in SCALES]
            run_missing(train_expert, experts, EXPERTS, args.jobs)
        cells = itertools.product(seeds[: args.seeds], args.tasks, OPTIONS)
        runs = [dict(task=task, transfer=transfer, inputs=inputs, options=k, seed=seed) for seed, task, k in cells]
        run_missing(imitate, runs, TABLE, args.jobs)
    show(args)


def _mean_and_error(values: list[float]) -> str:
    return f"{np.mean(values):.0f}" + (f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.0f}" if values[1:] else "")


def show(args: argparse.Namespace) -> None:
    print_row("Task", "Inputs", "Expert", "IRLGAN", "2 options", "4 options", "Best ÷ expert", "In the paper")
    print_row(*["---"] * 8)
    for transfer, inputs, task in itertools.product((False, True), ("state_next", "state"), GOALS):
        row = [r for r in read_results(TABLE) if (r["task"], r["transfer"], r["inputs"]) == (task, transfer, inputs)]
        cells = [[run for run in row if run["options"] == options] for options in OPTIONS]
        if row:
            texts = [
                " / ".join(_mean_and_error([run[kind] for run in cell]) for kind in ("noiseless", "sampled"))
                + f" ({len(cell)})"
                if cell
                else ""
                for cell in cells
            ]
            best = max(np.mean([run["noiseless"] for run in cell]) for cell in cells if cell) / row[0]["expert"]
            name, goal = task + ", transfer" * transfer, GOALS[task][transfer]
            print_row(name, f"`{inputs}`", f"{row[0]['expert']:.0f}", *texts, f"{best:.0%}", f"{goal:.0%}")


def preset(args: argparse.Namespace) -> None:
    experts = load_expert_rollouts(DEMOS / TASKS["Hopper-v4"].demos)
    for name, steps in ((None, STEPS), ("paper", PAPER_STEPS)):
        folder = WORK / (name or "defaults")
        with load(folder) if folder.exists() else OptionGAN("Hopper-v4", experts, preset=name) as model:
            model.log_to(folder)
            model.learn(None if model.algo.plan else steps)
    print(plot([WORK / "defaults", WORK / "paper"], WORK / "preset.png"))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (table, preset, show)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--seeds", type=int, default=5, help="at most this many seeds a cell")
    parser.add_argument("--no-transfer", action="store_true")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
