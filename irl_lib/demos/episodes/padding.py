"""Rows that were never filled: the rest of a buffer, or what pads an episode to a common length."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.paths import STEP_FIELDS, Path
from irl_lib.demos.readers.fields import FLAGS, OBSERVATIONS
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block

_NOTE = "rows of {} at the end look like padding or an unfilled buffer, and are left out."


def drop_padding(block: Block, steps: int, reading: Reading) -> int:
    """Cut the unfilled rows off the end of `block`, and return the steps that are left."""
    rows = nests.count_rows(block["observations"])
    if rows > steps + 1 or not ends_at_rest(block["observations"]) or sum(block.get("episode_lengths", [])) == steps:
        return steps
    flags = {name: block[name] for name in FLAGS if name in block and block[name].shape == (steps,)}
    others = [block[name] for name in ("actions", "rewards") if name in block]

    def is_padding_from(start: int, could_be_real: bool) -> bool:
        if not 0 < start < steps or any(flag[start:].any() != flag[start:].all() for flag in flags.values()):
            return False
        return not could_be_real or any(flag[start - 1] for name, flag in flags.items() if name != "episode_starts")

    start = max(_blank_from(block["observations"]) - (rows - steps), *map(_blank_from, others), 0)
    # Zero is an ordinary discrete state, and one row of zeros alone proves little.
    what = "zeros or NaN"
    if not is_padding_from(start, _is_discrete(block["observations"]) or (start == steps - 1 and not others)):
        # Otherwise a row may be repeated, from the one that ends the episode.
        first = max(repeats_from(column) for column in (block["observations"], *others))
        start = next((row for row in (first, first + 1) if first and is_padding_from(row, True)), steps)
        what = "copies"
        if steps - start < 2:
            return steps
    for name, value in block.items():
        if name in STEP_FIELDS or value.shape == (steps,):
            block[name] = nests.take(value, slice(start + nests.count_rows(value) - steps))
    reading.note(_NOTE.format(what))
    return start


def without_idle_rows(block: Block, idle: np.ndarray) -> Block:
    """Where each episode starts, or each ends, with a row that has no action, keep only its observation."""
    edges = np.diff(np.concatenate([[True], idle, [True]]).astype(int))
    starts, ends = np.flatnonzero(edges < 0), np.flatnonzero(edges > 0)
    if idle.sum() != len(starts) or idle[0] == idle[-1]:
        return block
    steps = np.flatnonzero(~idle)
    kept = block.like({"observations": block["observations"], "episode_lengths": ends - starts})
    for name in block.keys() - {*OBSERVATIONS, "timesteps", "episode_lengths"}:
        column = block[name]
        if not nests.is_sequence(column) or len(column) != len(idle):
            kept[name] = column
            continue
        if name in FLAGS[:4] and idle[-1]:
            column = column.copy()
            for end in ends:
                column[end - 1] = column[end - 1] or column[end] == 1
        kept[name] = column[steps] if isinstance(column, np.ndarray) else [column[step] for step in steps]
    return kept


def without_nan_rows(block: Block) -> Block:
    """`without_idle_rows` for arrays, which hold NaN there. Any other NaN is damage, and stays to be reported."""
    guide = block.get("actions", block.get("rewards"))
    if guide is None or guide.dtype.kind != "f" or len(guide) != nests.count_rows(block["observations"]):
        return block
    if len(guide) < 2 or not (np.isnan(guide[0]).all() or np.isnan(guide[-1]).all()):
        return block
    idle, rewards = np.isnan(guide).reshape(len(guide), -1).all(axis=1), block.get("rewards", np.zeros(0))
    if len(rewards) == len(idle) and idle[0] and np.nan_to_num(rewards[idle]).any():
        return block
    kept = without_idle_rows(block, idle)
    if kept is block or not all(np.isfinite(leaf[idle]).all() for leaf in nests.leaves(block["observations"])):
        return block
    # The file's own marks must agree.
    is_last = np.isin(np.arange((~idle).sum()), np.cumsum(kept["episode_lengths"]) - 1)
    marks = [kept[name] > 0 for name in FLAGS[:4] if name in kept and kept[name].shape == is_last.shape]
    if len(kept.get("episode_ids", ())) == len(is_last):
        marks.append(np.append(kept["episode_ids"][1:] != kept["episode_ids"][:-1], True))
    if any(mark[~is_last].any() for mark in marks) or len(block.get("episode_lengths", ())) > is_last.sum():
        return block
    if "actions" in kept and kept["actions"][0].size == 1 and not (kept["actions"] % 1).any():
        kept["actions"] = kept["actions"].astype(np.int64)  # only the NaN made them floats
    return kept


def drop_blank_episodes(paths: list[Path], reading: Reading) -> None:
    """Remove the last episodes if they are all zeros, as in an array with room for more than were recorded."""

    def is_blank(path: Path) -> bool:
        columns = [path[name] for name in STEP_FIELDS[:4] if name in path]
        return len(path["timesteps"]) > 1 and not any(map(_blank_from, columns))

    if is_blank(paths[-1]) and not is_blank(paths[0]) and not _is_discrete(paths[0]["observations"]):
        while is_blank(paths[-1]):
            paths.pop()
        reading.note(_NOTE.format("zeros or NaN"))


def ends_at_rest(observations: Any) -> bool:
    """Whether the last row is blank or a copy of the one before. A quick test that most recordings fail."""
    last = nests.leaves(observations)[0][-2:]
    return not last[-1].any() or np.isnan(last[-1]).any() or last[0].tobytes() == last[-1].tobytes()


def _is_discrete(observations: Any) -> bool:
    return all(array.dtype.kind != "f" and array[0].size <= 8 for array in nests.leaves(observations))


def _blank_from(column: Any) -> int:
    """The row from which all are zeros or NaN."""
    return _tail(column, lambda rows, _: (rows == 0) | (rows != rows))


def repeats_from(column: Any) -> int:
    """The row from which all equal the last."""
    return _tail(column, np.equal)


def _tail(column: Any, test: Any) -> int:
    start = 0
    for array in nests.leaves(column):
        # Most recordings fail within two rows, so the search widens from the end.
        count, failed = 2, np.zeros(0, int)
        while not len(failed) and count < 16 * len(array):
            rows = array[-count:]
            failed = np.flatnonzero(~test(rows, array[-1]).reshape(len(rows), -1).all(axis=1)) + len(array) - len(rows)
            count *= 16
        start = max(start, int(failed[-1]) + 1 if len(failed) else 0)
    return start
