"""AdroitHandDoor-v1 from 25 human demonstrations, in episodes of 300 steps. It needs gymnasium-robotics.

python benchmarks/door.py
python benchmarks/door.py --weights 0 --seeds 0      imitation alone
"""

from __future__ import annotations

import functools
from typing import Any

import gymnasium
from common import DEMOS, print_row, read_results, run_missing, table_parser

import irl_lib

STEPS, TIME_LIMIT, EPISODES = 1_500_000, 300, 50
DOOR = functools.partial(gymnasium.make, "gymnasium_robotics:AdroitHandDoor-v1", max_episode_steps=TIME_LIMIT)


def run(extrinsic_weight: float, seed: int, steps: int = STEPS) -> dict[str, Any]:
    demos, settings = DEMOS / "agilerl/minari/D4RL/door/human-v2", dict(extrinsic_weight=extrinsic_weight, seed=seed)
    result = irl_lib.imitate(DOOR, demos, steps, workers=0, progress=False, **settings).evaluate(EPISODES)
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
