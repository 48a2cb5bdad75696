"""The seconds of `irl-lib imitate` from states alone, from start to exit. Run it with nothing else running.

python benchmarks/headline.py --release DIR             beside a checkout of an earlier release, run for run
python benchmarks/headline.py --peer PYTHON --seeds 0   `imitation`'s GAIL on Hopper, until it has 90% of the expert
"""

from __future__ import annotations

import compileall
import itertools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from common import DEMOS, ROOT, TASKS, add_result, print_row, read_results, states_only, table_parser

ENVS = "Hopper-v4", "HalfCheetah-v4", "Walker2d-v4"


def time_command(env: str, seed: int, checkout: pathlib.Path) -> dict[str, Any]:
    import numpy as np

    from irl_lib import load_policy
    from irl_lib.samplers import evaluate_policy

    compileall.compile_dir(checkout / "irl_lib", quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as folder:
        states, out = f"{folder}/states.npz", f"{folder}/run"
        np.savez(states, observations=[path["observations"] for path in states_only(DEMOS / TASKS[env].demos)])
        line = [sys.executable, "-m", "irl_lib", "imitate", env, "--demos", states, "--out", out, "--seed", str(seed)]
        began = time.perf_counter()
        subprocess.run(line, cwd=checkout, env={**os.environ, "PYTHONPATH": ""}, capture_output=True, check=True)
        seconds = round(time.perf_counter() - began, 1)
        return {"seconds": seconds, "return": round(evaluate_policy(load_policy(out), env, 5)["mean_return"])}


def time_peer(python: str, seed: int, most_seconds: float) -> dict[str, Any]:
    """The peer's first report at the target or after that time, or its last."""
    task, script = TASKS["Hopper-v4"], ROOT / "benchmarks" / "peers" / "imitation_gail.py"
    line = [python, script, "Hopper-v4", DEMOS / task.demos, "--states-only", "--steps", "3000000", "--seed", str(seed)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        for report in map(json.loads, child.stdout):
            if report["true_return"] >= task.target or report["seconds"] > most_seconds:
                break
        child.kill()
    return {"seconds": report["seconds"], "return": report["true_return"], "steps": report["steps"]}


if __name__ == "__main__":
    parser = table_parser(__doc__, "headline.jsonl", seeds=3)
    parser.add_argument("--release", type=pathlib.Path, help="a checkout of the release to compare with")
    parser.add_argument("--peer", metavar="PYTHON", help="the Python of an environment that has `imitation`")
    parser.add_argument("--peer-seconds", type=float, default=float("inf"), help="stop the peer after this long")
    args = parser.parse_args()
    checkouts = {"this": ROOT, **({"release": args.release.resolve()} if args.release else {})}
    cases = [("Hopper-v4", "peer")] if args.peer else list(itertools.product(ENVS, checkouts))
    for seed, (env, who) in itertools.product(args.seeds, cases):
        key = {"env": env, "who": who, "seed": seed}
        if not any(key.items() <= row.items() for row in read_results(args.results)):
            result = (
                time_peer(args.peer, seed, args.peer_seconds) if args.peer else time_command(env, seed, checkouts[who])
            )
            add_result(args.results, {**key, **result})
    for env, who in itertools.product(ENVS, ("this", "release", "peer")):
        rows = [row for row in read_results(args.results) if (row["env"], row["who"]) == (env, who)]
        if rows:
            seconds, returns = ([row[name] for row in rows] for name in ("seconds", "return"))
            print_row(env, who, seconds, statistics.median(seconds), returns)
