"""Frames per second while training on an Atari game, under gymnasium's usual wrappers. Needs ale-py and opencv.

python benchmarks/atari.py --algo a3c --game Pong --steps 20000
"""

from __future__ import annotations

import argparse
import pathlib
from typing import Any

from common import RESULTS, add_result

from irl_lib.algos import ALGOS

FRAME_SKIP = 4


def make_atari(game: str) -> Any:
    """Stacks of the last four 84×84 grey frames."""
    import gymnasium
    from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

    env = gymnasium.make(f"ale_py:ALE/{game}-v5", frameskip=1)
    return FrameStackObservation(AtariPreprocessing(env, frame_skip=FRAME_SKIP), 4)


def run(algo: str, game: str, steps: int, **settings: Any) -> dict[str, Any]:
    # ALE ends a game after 108,000 frames, but not through a wrapper that tells its limit.
    with ALGOS[algo](make_atari, env_kwargs={"game": game}, max_pathlength=27_000, **settings) as model:
        model.step()  # start-up is not timed
        first, last = model.history[0], model.learn(steps).history[-1]
        speed = (last["TotalTimesteps"] - first["TotalTimesteps"]) / (last["ElapsedSeconds"] - first["ElapsedSeconds"])
        return {
            "policy": type(model.policy).__name__,
            "workers": model.samplers.workers,
            "n_envs": model.samplers.n_envs,
            "steps": last["TotalTimesteps"],
            "steps_per_second": round(speed, 1),
            "frames_per_second": round(FRAME_SKIP * speed),
            "recent_return": last["RecentTrueReturn"],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", choices=("a3c", "acktr"), default="a3c")
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--batch", type=int, help="timesteps_per_batch, if not the learner's default")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS / "atari.jsonl")
    args = parser.parse_args()
    batch = {"timesteps_per_batch": args.batch} if args.batch else {}
    result = run(args.algo, args.game, args.steps, workers=args.workers, **batch)
    add_result(args.results, {"algo": args.algo, "game": args.game, **batch, **result})


if __name__ == "__main__":
    main()
