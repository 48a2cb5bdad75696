"""GAIL from a clone of 25 human demonstrations of AdroitHandDoor-v1, in 300-step episodes. Needs gymnasium-robotics.

python benchmarks/door.py
python benchmarks/door.py --weights 0 --seeds 0      imitation alone
"""

from __future__ import annotations

import functools
from typing import Any

import gymnasium
from common import DEMOS, print_row, read_results, run_missing, table_parser

from irl_lib import load_expert_rollouts
from irl_lib.algos import GAIL

STEPS, TIME_LIMIT, EPISODES = 1_500_000, 300, 50
DOOR = functools.partial(gymnasium.make, "gymnasium_robotics:AdroitHandDoor-v1", max_episode_steps=TIME_LIMIT)


def run(extrinsic_weight: float, seed: int, steps: int = STEPS) -> dict[str, Any]:
    demos = load_expert_rollouts(DEMOS / "agilerl/minari/D4RL/door/human-v2")
    with GAIL(DOOR, demos, warm_start=True, extrinsic_weight=extrinsic_weight, seed=seed, workers=0) as model:
        result = model.learn(steps, progress=False).evaluate(EPISODES)
    return {"steps": steps, "success_rate": result["success_rate"], "return": round(result["mean_return"], 1)}


def main() -> None:
    parser = table_parser(__doc__, "door.jsonl", seeds=3)
    parser.add_argument("--weights", nargs="+", type=float, default=[1.0], help="values of extrinsic_weight")
    args = parser.parse_args()
    keys = [dict(extrinsic_weight=weight, seed=seed) for weight in args.weights for seed in args.seeds]
    run_missing(run, keys, args.results, args.jobs)
    results = sorted(read_results(args.results), key=lambda row: row["seed"])
    for weight in sorted({row["extrinsic_weight"] for row in results}):
        rows = [row for row in results if row["extrinsic_weight"] == weight]
        print_row(weight, *(", ".join(str(row[name]) for row in rows) for name in ("success_rate", "return")))


if __name__ == "__main__":
    main()
