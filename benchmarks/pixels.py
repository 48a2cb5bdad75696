"""Reaching a target from 36 × 36 frames, with demonstrations that have no actions.

python benchmarks/pixels.py --methods imitate optiongan
"""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from common import print_row, read_results, run_missing, table_parser

from irl_lib.algos import METHODS
from irl_lib.algos.imitation.imitate import HeadStartOptionGAN
from irl_lib.demos import record_rollouts

STEPS, DEMONSTRATIONS, EPISODES = 100_000, 100, 100
SIDE, SPEED, REACH, TIME_LIMIT = 36, 0.08, 0.08, 30


class Reach(gymnasium.Env):
    """A red disc must reach a green one. Both start anywhere, and the episode ends when they meet."""

    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    _places = (np.arange(SIDE) + 0.5) / SIDE

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hand = self.target = np.zeros(2)
        while np.linalg.norm(self.hand - self.target) < 0.3:
            self.hand, self.target = self.np_random.uniform(0.1, 0.9, (2, 2))
        return self._frame(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.hand = np.clip(self.hand + SPEED * action, 0.05, 0.95)
        success = bool(np.linalg.norm(self.hand - self.target) < REACH)
        return self._frame(), float(success), success, False, {"success": success}

    def _frame(self) -> np.ndarray:
        frame = np.zeros((SIDE, SIDE, 3), np.uint8)
        for colour, (row, column) in enumerate((self.hand, self.target)):
            pixels_away = SIDE * np.hypot(self._places[:, None] - row, self._places - column)
            frame[..., colour] = 255 * np.clip(3 - pixels_away, 0, 1)
        return frame


def demonstrations(seed: int) -> list[dict[str, Any]]:
    """The frames of an expert that heads straight for the target."""
    env = Reach()

    def expert(_: np.ndarray) -> np.ndarray:
        return (env.target - env.hand) / np.linalg.norm(env.target - env.hand)

    paths = record_rollouts(env, expert, DEMONSTRATIONS, seed + 1000, max_pathlength=TIME_LIMIT)
    return [{name: path[name] for name in path if name not in ("actions", "rewards")} for path in paths]


def run(method: str, seed: int, steps: int = STEPS, **settings: Any) -> dict[str, Any]:
    made = HeadStartOptionGAN if method == "imitate" else METHODS[method]
    with made(Reach, demonstrations(seed), seed=seed, workers=0, max_pathlength=TIME_LIMIT, **settings) as model:
        # With no named method the run stops by itself, and `steps` is only a limit.
        model.learn(None if method == "imitate" else steps, lambda row: row["TotalTimesteps"] < steps, progress=False)
        return {"steps": model.algo.total_timesteps, "success_rate": model.evaluate(EPISODES)["success_rate"]}


def main() -> None:
    parser = table_parser(__doc__, "pixels.jsonl", seeds=3)
    parser.add_argument("--methods", nargs="+", choices=("imitate", "optiongan", "gail"), default=["imitate"])
    args = parser.parse_args()
    keys = [dict(method=method, seed=seed) for method in args.methods for seed in args.seeds]
    run_missing(run, keys, args.results, args.jobs)
    results = sorted(read_results(args.results), key=lambda row: row["seed"])
    for method in sorted({row["method"] for row in results}):
        rows = [row for row in results if row["method"] == method]
        print_row(method, *(", ".join(str(row[name]) for row in rows) for name in ("success_rate", "steps")))


if __name__ == "__main__":
    main()
