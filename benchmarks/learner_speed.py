"""Steps per second after a warm-up, with the networks, batches and update counts of the peers' script.

SAC runs on Pendulum-v1, and the others on Hopper-v5.

python benchmarks/learner_speed.py --peer PEER_PYTHON PEER_SCRIPT      run it when nothing else runs
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from typing import Any

from common import RESULTS, add_result, print_row, read_results

_BATCH = {"timesteps_per_batch": 4096, "n_envs": 8, "value_function.epochs": 10, "xla": True}
_ONE_CRITIC = {"twin_critics": False, "qf_layer_norm": False, "policy_updates_ratio": 1, "target_policy_noise": 0}
_WIDE = {"policy.hidden_sizes": (256, 256), "qf_hidden_sizes": (256, 256), "batch_size": 256}
# learner: (settings, steps to warm up, steps to time, peers)
RACES: dict[str, Any] = {
    "PPO": ({**_BATCH, "optim_batchsize": 64, "value_function.batch_size": 64}, 4096, 40960, ["sb3", "sbx"]),
    "TRPO": ({**_BATCH, "cg_iters": 15, "fisher_stride": 1, "value_function.batch_size": 128}, 4096, 40960, ["sb3"]),
    "DDPG": ({**_ONE_CRITIC, **_WIDE, "min_pool_size": 500, "eval_samples": 0}, 1000, 3000, ["sb3", "sbx"]),
    "SAC": ({**_WIDE, "qf_layer_norm": False, "min_pool_size": 500, "eval_samples": 0}, 1000, 3000, ["sb3", "sbx"]),
}


def ours(name: str) -> None:
    """A child that prints what the peers' script prints."""
    from irl_lib.algos.core.assembly import Assembly

    settings, warm, timed, _ = RACES[name]
    with Assembly(
        "Pendulum-v1" if name == "SAC" else "Hopper-v5", {"algo": name.lower(), **settings}
    ).make_algo() as model:
        model.learn(warm, progress=False)
        start = time.perf_counter()
        model.learn(timed, progress=False)
        print(round(timed / (time.perf_counter() - start)), "steps/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", nargs=2, metavar=("PYTHON", "SCRIPT"), help="how to run Stable-Baselines3 and SBX")
    parser.add_argument("--algos", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ours", choices=RACES, help=argparse.SUPPRESS)
    args, path = parser.parse_args(), RESULTS / "learner_speed.jsonl"
    if args.ours:
        return ours(args.ours)
    for repeat in range(args.repeats if args.peer else 0):
        for name in args.algos:
            if not any((row["algo"], row["repeat"]) == (name, repeat) for row in read_results(path)):
                commands = {"irl_lib": [sys.executable, __file__, "--ours", name]}
                commands.update({peer: [*args.peer, peer, name] for peer in RACES[name][3]})
                rates = {who: int(subprocess.check_output(command).split()[-2]) for who, command in commands.items()}
                add_result(path, {"algo": name, "repeat": repeat, **rates})
    for name, (*_, peers) in RACES.items():
        rows = [row for row in read_results(path) if row["algo"] == name]
        for peer in peers if rows else ():
            rates = [", ".join(str(row[who]) for row in rows) for who in ("irl_lib", peer)]
            print_row(name, peer, *rates, f"{statistics.median(row['irl_lib'] / row[peer] for row in rows):.1f}×")


if __name__ == "__main__":
    main()
