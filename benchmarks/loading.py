"""Processor time and peak memory of load_expert_rollouts, for each format and size.

    python benchmarks/loading.py [--steps 1000000 10000000] [--formats npz csv] [--episode-length 1000]

The steps have Hopper's shapes: 11 observation values and 3 action values, as float32. `pairs` is a folder with two
.npy files for each episode.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time

import h5py
import numpy as np

from irl_lib.demos import load_expert_rollouts, rollouts_from_arrays, save_rollouts

FORMATS = ("own", "npz", "hdf5", "pickle", "csv", "jsonl", "pairs")
TEXT_STEPS = 1_000_000  # more would take minutes, and as JSON most of a machine's memory


def write(kind: str, filepath: str, steps: int, episode_length: int) -> None:
    random = np.random.default_rng(0)
    values = random.random((episode_length, 15), np.float32)
    ends = np.arange(episode_length) == episode_length - 1
    if kind == "csv":
        names = [f"obs_{i}" for i in range(11)] + [f"action_{i}" for i in range(3)] + ["reward", "done"]
        episode = "".join(",".join(f"{x:.6g}" for x in [*row, end]) + "\n" for row, end in zip(values, 1 * ends))
        with open(filepath, "w") as file:
            file.write(",".join(names) + "\n")
            file.writelines([episode] * (steps // episode_length))
        return
    if kind == "jsonl":
        rows = [{"obs": row[:11], "action": row[11:14], "reward": row[14]} for row in values.round(6).tolist()]
        episode = "".join(json.dumps({**row, "done": end}) + "\n" for row, end in zip(rows, ends.tolist()))
        with open(filepath, "w") as file:
            file.writelines([episode] * (steps // episode_length))
        return
    if kind == "pairs":
        os.mkdir(filepath)
        for index in range(steps // episode_length):
            np.save(os.path.join(filepath, f"run{index}_observations"), values[:, :11])
            np.save(os.path.join(filepath, f"run{index}_actions"), values[:, 11:14])
        return
    values = random.random((steps, 15), np.float32)
    arrays = {"observations": values[:, :11], "actions": values[:, 11:14], "rewards": values[:, 14]}
    arrays["terminated"] = np.resize(ends, steps)
    if kind == "own":
        save_rollouts(filepath, rollouts_from_arrays(**arrays))
    elif kind == "hdf5":
        with h5py.File(filepath, "w") as file:
            file.update(arrays)
    else:
        with open(filepath, "wb") as file:
            if kind == "npz":
                np.savez(file, **arrays)
            else:
                starts = range(0, steps, episode_length)
                pickle.dump([{name: a[i : i + episode_length] for name, a in arrays.items()} for i in starts], file)


def measure(filepath: str) -> None:
    start = time.process_time()
    steps = sum(len(path["timesteps"]) for path in load_expert_rollouts(filepath))
    seconds = time.process_time() - start
    # Linux only. ru_maxrss would include the parent's peak.
    with open("/proc/self/status") as status:
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status.read())[0]) / 1024
    print(f"{steps:>11,} steps {seconds:6.2f} s {peak:6.0f} MiB peak")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--episode-length", type=int, default=1000)
    parser.add_argument("--file", help="only measure loading this file")
    args = parser.parse_args()
    if args.file:
        measure(args.file)
        return
    for kind in args.formats:
        for steps in args.steps:
            if kind in ("csv", "jsonl") and steps > TEXT_STEPS:
                continue
            with tempfile.TemporaryDirectory() as folder:
                filepath = os.path.join(folder, "demonstrations")
                write(kind, filepath, steps, args.episode_length)
                print(f"{kind:<7}", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--file", filepath], check=True)


if __name__ == "__main__":
    main()
