"""ACKTR on CartPole-v1 beside stable-baselines 2.10.2, each with its defaults and the same environments, inline.

Needs Python 3.7 with TensorFlow 1.15, gym 0.23 and stable-baselines. CPU seconds leave out imports and evaluation.

python benchmarks/acktr_peer.py --seeds 0 1 2
"""

from __future__ import annotations

import argparse
import pathlib
import statistics
import time
from typing import Any

from common import RESULTS, print_row, read_results, run_missing

from irl_lib.algos import ACKTR
from irl_lib.nn import tensorflow
from irl_lib.workers.threads import one_blas_thread

ENV, STEPS, N_ENVS, EPISODES = "CartPole-v1", 200_000, 20, 10


def ours(seed: int) -> tuple[float, float]:
    start = time.process_time()
    with ACKTR(ENV, n_envs=N_ENVS, workers=0, seed=seed) as model:
        model.learn(STEPS, progress=False)
        return time.process_time() - start, model.evaluate(EPISODES)["mean_return"]


def peer(seed: int) -> tuple[float, float]:
    import gym
    import stable_baselines
    from stable_baselines.common import make_vec_env
    from stable_baselines.common.evaluation import evaluate_policy

    gym.logger.MIN_LEVEL = gym.logger.min_level  # gym 0.23 renamed it

    start = time.process_time()
    model = stable_baselines.ACKTR("MlpPolicy", make_vec_env(ENV, N_ENVS, seed), seed=seed, n_cpu_tf_sess=1)
    model.learn(STEPS)
    return time.process_time() - start, evaluate_policy(model, make_vec_env(ENV, 1, 1000), EPISODES)[0]


LIBRARIES = {"irl_lib": ours, "stable-baselines": peer}


def run(library: str, seed: int) -> dict[str, Any]:
    tensorflow()
    with one_blas_thread():
        seconds, mean_return = LIBRARIES[library](seed)
    return {"steps": STEPS, "return": round(float(mean_return), 1), "cpu_seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "acktr_peer.jsonl")
    args = parser.parse_args()
    run_missing(run, [dict(library=name, seed=seed) for seed in args.seeds for name in LIBRARIES], args.results, 1)
    print_row("Library", "Return by seed, from 0", "Median CPU seconds")
    print_row(*["---"] * 3)
    for name in LIBRARIES:
        rows = sorted((row for row in read_results(args.results) if row["library"] == name), key=lambda r: r["seed"])
        seconds = statistics.median(row["cpu_seconds"] for row in rows)
        print_row(name, ", ".join(f"{row['return']:.0f}" for row in rows), f"{seconds:.0f}")


if __name__ == "__main__":
    main()
