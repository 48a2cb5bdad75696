"""Memory of OptionGAN on Hopper-v4, after a run of the usual length and after ten times that."""

from __future__ import annotations

import argparse

from common import DEMOS, RESULTS, TASKS, add_result

ENV = "Hopper-v4"
TASK = TASKS[ENV]


def memory(args: argparse.Namespace) -> None:
    import psutil

    from irl_lib import load_expert_rollouts
    from irl_lib.algos import OptionGAN

    result = {}
    with OptionGAN(ENV, load_expert_rollouts(DEMOS / TASK.demos)) as model:
        for steps in (args.steps, 9 * args.steps):
            model.learn(steps)
            learner, *samplers = (
                psutil.Process(pid).memory_info().rss for pid in [None, *model.algo.samplers.transport.pids]
            )
            result[model.algo.total_timesteps] = {
                "learner_mb": round(learner / 1e6),
                "sampler_mb": round(max(samplers) / 1e6),
            }
    add_result(RESULTS / "memory.jsonl", result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=TASK.steps, help="the length of the shorter run")
    memory(parser.parse_args())
