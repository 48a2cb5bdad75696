"""Table 1 of the OptionGAN paper (Henderson et al. 2018), on under a tenth of its steps. It goes on where it stopped.

python benchmarks/paper.py table        both halves of the table, and first the experts that transfer needs
python benchmarks/paper.py preset       the `paper` preset on Hopper to the paper's budget, beside the defaults
python benchmarks/paper.py show         print the tables and draw the figure, from what has been measured
"""

from __future__ import annotations

import argparse
import functools
import itertools
import shutil
from typing import Any

import numpy as np
from common import DEMOS, RESULTS, ROOT, TASKS, print_row, read_results, run_missing

from irl_lib import load, load_expert_rollouts, load_policy
from irl_lib.algos import GAIL, PPO, OptionGAN
from irl_lib.algos.core.presets import PAPER_STEPS
from irl_lib.demos import record_rollouts
from irl_lib.envs.gravity import SCALES

STEPS = {"Hopper": 600_000, "HalfCheetah": 500_000, "Walker2d": 1_200_000}
EXPERT_STEPS, ADAPTING_STEPS = 1_000_000, 300_000
WORK = ROOT / "runs" / "paper"
TABLE, EXPERTS, CURVES = (RESULTS / f"paper{name}.jsonl" for name in ("", "_experts", "_curves"))
POLICIES = RESULTS / "paper_experts"
OPTIONS = (1, 2, 4)
# name: (transfer, what the discriminator sees, numbers of options, seeds)
PARTS = {
    "plain": (False, "state_next", OPTIONS, 5),
    "transfer": (True, "state_next", OPTIONS, 3),
    "states-only": (True, "state", (2,), 3),
}
# The paper's best cell as a share of its expert's return, without and with transfer.
GOALS = {"Hopper": (0.99, 0.95), "HalfCheetah": (0.89, 0.53), "Walker2d": (0.77, 0.93)}


def train_experts(task: str) -> dict[str, Any]:
    """From scratch, PPO only learns to lunge under high gravity. So each expert goes on from a milder gravity's."""
    with PPO(f"{task}-v4", workers=0) as model:
        model.learn(EXPERT_STEPS, progress=False).save(WORK / task)
    scores = {}
    for gravities in (("ThreeQuarters", "Half"), ("OneAndQuarter", "OneAndHalf")):
        policy = load_policy(WORK / task)
        for gravity in gravities:
            with PPO(f"{task}Gravity{gravity}-v4", policy, workers=0) as model:
                model.learn(ADAPTING_STEPS, progress=False).save(WORK / f"{task}{gravity}")
            POLICIES.mkdir(exist_ok=True)
            shutil.copy(WORK / f"{task}{gravity}" / "policy.npz", POLICIES / f"{task}{gravity}.npz")
            scores[gravity] = round(float(np.mean([path["rewards"].sum() for path in record(task, gravity)])), 1)
    return scores


@functools.lru_cache(maxsize=None)
def record(task: str, gravity: str) -> list[dict[str, Any]]:
    """The policies are kept instead of their recordings, which are larger."""
    policy = load_policy(POLICIES / f"{task}{gravity}.npz")
    return record_rollouts(f"{task}Gravity{gravity}-v4", lambda seen: policy.act(seen, deterministic=True)[0], 10)


def experts(args: argparse.Namespace) -> None:
    run_missing(train_experts, [dict(task=task) for task in args.tasks], EXPERTS, args.jobs)


def returns(model: Any) -> dict[str, float]:
    noiseless, sampled = (round(model.evaluate(deterministic=mode)["mean_return"], 1) for mode in (True, False))
    return {"expert": round(model.expert_return, 1), "noiseless": noiseless, "sampled": sampled}


def imitate(task: str, transfer: bool, inputs: str, options: int, steps: int, seed: int) -> dict[str, Any]:
    if transfer:
        demos = [path for gravity in SCALES for path in record(task, gravity)]
    else:
        demos = load_expert_rollouts(DEMOS / TASKS[f"{task}-v4"].demos)
    method, more = (GAIL, {}) if options == 1 else (OptionGAN, {"num_options": options})
    with method(f"{task}-v4", demos, inputs=inputs, seed=seed, workers=0, **more) as model:
        return returns(model.learn(steps, progress=False))


def table(args: argparse.Namespace) -> None:
    for transfer, inputs, options, seeds in map(PARTS.get, args.parts):
        cells = itertools.product([seed for seed in args.seeds if seed < seeds], args.tasks, options)
        runs = [dict(task=t, transfer=transfer, inputs=inputs, options=k, steps=STEPS[t], seed=s) for s, t, k in cells]
        if transfer:
            experts(args)
        run_missing(imitate, runs, TABLE, args.jobs)
    print_tables()


def curve(preset: str | None, steps: int) -> dict[str, Any]:
    demos, folder = load_expert_rollouts(DEMOS / TASKS["Hopper-v4"].demos), WORK / (preset or "defaults")
    with load(folder) if folder.exists() else OptionGAN("Hopper-v4", demos, preset=preset, workers=0) as model:
        model.log_to(folder)
        rows = model.learn(None if model.algo.plan else steps, progress=False).history
        points = [(row["TotalTimesteps"], round(row["RecentTrueReturn"])) for row in rows if row["RecentTrueReturn"]]
        return {**returns(model), "curve": points}


def preset(args: argparse.Namespace) -> None:
    runs = [dict(preset="paper", steps=PAPER_STEPS), dict(preset=None, steps=STEPS["Hopper"])]
    run_missing(curve, runs, CURVES, args.jobs)
    draw_curves()


def _mean_and_error(values: list[float]) -> str:
    return f"{np.mean(values):.0f}" + (f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.0f}" if values[1:] else "")


def _cell(runs: list[dict[str, Any]], seeds: int) -> str:
    if not runs:
        return ""
    noiseless, sampled = (_mean_and_error([run[kind] for run in runs]) for kind in ("noiseless", "sampled"))
    return f"{noiseless} ({sampled})" + (f", {len(runs)} of {seeds} seeds" if len(runs) < seeds else "")


def print_tables() -> None:
    print_row("Task", "Steps", "Expert", "IRLGAN", "2 options", "4 options", "Best ÷ expert", "In the paper")
    print_row(*["---"] * 8)
    for (part, (transfer, inputs, _, seeds)), task in itertools.product(PARTS.items(), GOALS):
        key = dict(task=task, transfer=transfer, inputs=inputs, steps=STEPS[task])
        row = [run for run in read_results(TABLE) if key.items() <= run.items()]
        cells = [[run for run in row if run["options"] == options] for options in OPTIONS]
        if row:
            best = max(np.mean([run["noiseless"] for run in cell]) for cell in cells if cell) / row[0]["expert"]
            start = task if part == "plain" else f"{task}, {part}", f"{STEPS[task]:,}", f"{row[0]['expert']:.0f}"
            print_row(*start, *(_cell(cell, seeds) for cell in cells), f"{best:.1%}", f"{GOALS[task][transfer]:.0%}")
    print()
    print_row("Experts for transfer", *(f"{scale} g" for scale in SCALES.values()))
    print_row(*["---"] * 5)
    for scores in read_results(EXPERTS):
        print_row(scores["task"], *(round(scores[gravity]) for gravity in SCALES))


def draw_curves() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.2), constrained_layout=True)
    axes = figure.add_subplot(title="OptionGAN on Hopper-v4, seed 0", xlabel="million environment steps")
    runs = read_results(CURVES)
    for run in runs:
        steps, values = np.array(run["curve"]).T
        axes.plot(steps / 1e6, values, label="the paper preset" if run["preset"] else "the defaults", linewidth=1)
    axes.axhline(runs[0]["expert"], color="black", linestyle="--", linewidth=1, label="expert")
    axes.set_ylabel("true return, last 20 training episodes")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(RESULTS / "paper_curves.png", dpi=110)


def show(args: argparse.Namespace) -> None:
    print_tables()
    draw_curves()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (table, experts, preset, show)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
