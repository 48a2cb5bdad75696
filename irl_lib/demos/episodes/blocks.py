"""Checking a block of consecutive steps, and splitting it into paths where its episodes end."""

from __future__ import annotations

import re
from typing import Any, Iterable

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.ends import Ends, cuts_at, decode_flags
from irl_lib.demos.episodes.motion import with_regular_ends
from irl_lib.demos.episodes.padding import drop_padding, without_nan_rows
from irl_lib.demos.paths import STEP_FIELDS, Path, drop_last_successor, take_steps
from irl_lib.demos.readers.fields import FLAGS, OBSERVATIONS
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block
from irl_lib.errors import DemonstrationError


def split_block(fields: Block, first_episode: int, reading: Reading) -> list[Path]:
    """The paths in `fields`. Errors count episodes from `first_episode`."""
    try:
        block = _as_arrays(fields)
        steps = _count_steps(block)
        if not steps:
            return []
        if not block.exact:
            steps = drop_padding(block, steps, reading)
        found = Ends(block, steps)
        ends = np.append(found.marked[found.marked < steps], steps)
        has_one_final = nests.count_rows(block["observations"]) == steps + 1
        _separate_finals(block, ends[-1:] if has_one_final else ends)
        flags = {name: _flag_at_each_step(block, name, ends) for name in FLAGS[:3] if name in block}
    except DemonstrationError as error:
        error.args = (f"in episode {first_episode}, {error}" if fields.whole else str(error),)
        raise
    _check_finite(block, ends, first_episode)

    has_reset_rows = found.has_reset_rows(reading)
    spans = [(start, end) for start, end in zip([0, *(ends + has_reset_rows).tolist()], ends.tolist()) if start < end]
    cuts = _further_cuts(found, spans, reading)
    spans = _split_spans(spans, cuts)
    columns = {name: block[name] for name in STEP_FIELDS if name in block}
    # Names that differ only in a number say nothing about parts.
    names = {name: block.names[name] for name in OBSERVATIONS if name in block.names}
    names = names if len({re.sub(r"[0-9]", "", each) for each in set(names.get("observations", ()))}) > 1 else {}
    paths = []
    for start, end in spans:
        path = take_steps(columns, slice(start, end))
        if "timesteps" not in path:
            path["timesteps"] = np.arange(end - start)
        if has_reset_rows and "next_observations" not in path and end < steps and end not in cuts:
            path["next_observations"] = nests.take(block["observations"], slice(start + 1, end + 1))
        path["terminated"], path["truncated"] = _ending({name: bool(flag[end - 1]) for name, flag in flags.items()})
        if end in cuts:
            path["terminated"], path["truncated"] = False, cuts[end]
        paths.append({**path, "column_names": names} if names else path)
    is_cut_off = not block.whole and spans[-1][1] not in found.marked
    if is_cut_off and all(block[name].shape == (steps,) for name in flags):
        paths[-1]["truncated"] = True
    _add_totals(paths, block)
    if "next_observations" in block and len(paths) > 1:
        _drop_leaked_successors(paths, block, np.array(spans))
    if not block.exact:
        is_marked = block.whole or len(found.marked) or cuts or reading.episode_length or reading.split_at_jumps
        reading.marks[reading.source] = found.keys if is_marked else reading.marks.get(reading.source)
    return paths


def _further_cuts(found: Ends, spans: list[tuple[int, int]], reading: Reading) -> dict[int, bool]:
    """The ends that the block does not mark, and for each whether it is known to be a time limit."""
    jumps = with_regular_ends(found.motion.jumps() + 1, spans[-1][1]) if reading.split_at_jumps else np.zeros(0, int)
    cuts = dict.fromkeys(np.setdiff1d(jumps, spans).tolist(), False) if len(jumps) else {}
    limit = reading.episode_length
    if not limit and not cuts:
        limit = found.unmarked_time_limit(spans, reading)
        if limit:
            reading.note(
                f"it marks no time limits, so its episodes are also split after {limit:,} steps. "
                "For another limit, give episode_length (--episode-length)."
            )
    if limit:
        cuts.update(dict.fromkeys(cuts_at(_split_spans(spans, cuts), limit).tolist(), True))
    return cuts


def _split_spans(spans: list[tuple[int, int]], cuts: Iterable[int]) -> list[tuple[int, int]]:
    starts, ends = zip(*spans)
    return list(zip(sorted([*starts, *cuts]), sorted([*ends, *cuts])))


def _as_arrays(fields: Block) -> Block:
    block = fields.like({})
    for name, value in fields.items():
        if name == "episode_ids":
            block[name] = np.asarray(nests.unwrap(value)).reshape(-1)
        elif name == "timesteps" and not nests.is_sequence(value):
            continue  # a total, which says nothing of the rows
        elif name in ("rewards", "step_type", *FLAGS):
            block[name] = _one_per_step(value, block.label(name))
        elif name in ("indices", "episode_lengths", "timesteps", "episode_length"):
            block[name] = nests.whole_numbers(value, block.label(name))
        elif name in OBSERVATIONS or isinstance(value, nests.Joined):
            block[name] = _rows(nests.as_nest(value) if name == "actions" else value, block.label(name))
            if isinstance(block[name], nests.Joined):
                parts = {key: nests.leaves(part) for key, part in block[name].items()}
                flat = [(key, leaf.reshape(len(leaf), leaf[:1].size)) for key in parts for leaf in parts[key]]
                block[name] = np.concatenate([leaf for _, leaf in flat], axis=1)
                block.names[name] = [str(key) for key, leaf in flat for _ in range(leaf.shape[1])]
        else:
            block[name] = nests.as_numbers(value, block.label(name))
    if "rewards" in block and block["rewards"].ndim == 0 and not block.exact:
        block["episode_returns"] = block.pop("rewards")
    for name in ("actions", "rewards"):
        if isinstance(block.get(name), dict):
            raise DemonstrationError(f"the parts of '{block.label(name)}' must be vectors, to be joined.")
        # Recorders leave an empty list for what they did not record.
        if name in block and block[name].shape == (0,):
            del block[name]
        elif name in block and block[name].ndim == 0:
            raise DemonstrationError(f"'{block.label(name)}' is a single number, where a row for each step is needed.")
    block = block if block.exact else without_nan_rows(block)
    if "actions" in block and block["actions"].dtype.kind in "iu" and block["actions"].shape[1:] == (1,):
        block["actions"] = block["actions"][:, 0]
    counted = next(name for name in ("actions", "rewards", "observations") if name in block)
    decode_flags(block, nests.count_rows(block[counted]))
    return block


def _rows(value: Any, label: str) -> Any:
    """A nest of arrays with a row for each step. Parts stay apart if one of them is a frame."""
    nest = nests.map_leaves(lambda leaf: _as_numbers_or_bytes(leaf, label), value)
    arrays = nests.leaves(nest)
    if any(array.ndim == 0 for array in arrays):
        raise DemonstrationError(f"'{label}' is a single number, where a row for each step is needed.")
    if len({len(array) for array in arrays}) > 1:
        raise DemonstrationError(f"the parts of '{label}' are of unequal length: {nests.map_leaves(len, nest)}.")
    if any(len(array) and not array.size for array in arrays):
        raise DemonstrationError(f"the rows of '{label}' are empty.")
    has_frames = any(array.ndim > 3 or (array.ndim == 3 and array.dtype == np.uint8) for array in arrays)
    return dict(nest) if has_frames and isinstance(nest, nests.Joined) else nest


def _as_numbers_or_bytes(value: Any, label: str) -> np.ndarray:
    """JSON and Python's lists have no type for bytes, and frames would take eight times the room."""
    array = nests.as_numbers(value, label)
    is_frames = array.ndim > 3 and array.size and array.dtype == np.int64
    return array.astype(np.uint8) if is_frames and 0 <= array.min() <= array.max() <= 255 else array


def _one_per_step(value: Any, label: str) -> np.ndarray:
    value = nests.unwrap(value)
    if isinstance(value, list):
        # Vector environments give arrays of one value, which recorders mix with plain values.
        value = [item.item() if isinstance(item, np.ndarray) and item.size == 1 else item for item in value]
    array = nests.as_numbers(value, label)
    if array.ndim and array.size != len(array):
        raise DemonstrationError(f"'{label}' has shape {array.shape}, where one value for each step is needed.")
    return array.reshape(-1) if array.ndim else array


def _count_steps(block: Block) -> int:
    names = [name for name in (*STEP_FIELDS[1:], "episode_starts", "episode_ends", "episode_ids") if name in block]
    # One id, or one flag, stands for the whole block.
    counts = {name: nests.count_rows(block[name]) for name in names if name in STEP_FIELDS or block[name].size > 1}
    rows = nests.count_rows(block["observations"])
    if len(set(counts.values())) > 1 or any(count > rows for count in counts.values()):
        raise _unequal(block, {"observations": rows, **counts})
    if counts:
        return min(counts.values())
    if "episode_lengths" in block:
        return min(rows, sum(block["episode_lengths"].tolist()))
    # With nothing else to go by, flags that are one short show that the final observation is stored.
    return rows - any(block[name].shape == (rows - 1,) and rows > 2 for name in FLAGS if name in block)


def _unequal(block: Block, counts: dict[str, int]) -> DemonstrationError:
    rows = ", ".join(f"{block.label(name)} {count}" for name, count in counts.items())
    return DemonstrationError(f"the arrays are of unequal length: {rows}.")


def _separate_finals(block: Block, ends: np.ndarray) -> None:
    """Where each episode has one more observation than it has steps, make `next_observations` of them."""
    observations, steps = block["observations"], int(ends[-1])
    rows = nests.count_rows(observations)
    if rows == steps + len(ends) and "next_observations" not in block:
        if len(ends) == 1:
            current: Any = slice(None, -1)
            following: Any = slice(1, None)
        else:
            current = np.arange(steps) + np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
            following = current + 1
        block["observations"] = nests.take(observations, current)
        block["next_observations"] = nests.take(observations, following)
    elif rows != steps:
        others = {name: nests.count_rows(block[name]) for name in STEP_FIELDS[1:] if name in block}
        raise _unequal(block, {"observations": rows, **(others or {"steps": steps})})
    elif "next_observations" in block and nests.row_shape(block["next_observations"]) != nests.row_shape(observations):
        raise DemonstrationError(
            f"'{block.label('observations')}' has rows of shape {nests.shape_text(observations)}, "
            f"but '{block.label('next_observations')}' of {nests.shape_text(block['next_observations'])}."
        )


def _flag_at_each_step(block: Block, name: str, ends: np.ndarray) -> np.ndarray:
    flag = block[name]
    if flag.shape == (ends[-1],):
        return flag
    if flag.ndim and len(flag) != len(ends):
        raise _unequal(block, {"steps": ends[-1], name: len(flag)})
    spread = np.zeros(ends[-1], bool)
    spread[ends - 1] = flag
    return spread


def _check_finite(block: Block, ends: np.ndarray, first_episode: int) -> None:
    for name in STEP_FIELDS[:4]:
        for array in nests.leaves(block.get(name, ())):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                position = tuple(np.argwhere(~np.isfinite(array))[0])
                episode = int(np.searchsorted(ends, position[0], side="right"))
                step = position[0] - (ends[episode - 1] if episode else 0)
                value = "NaN" if np.isnan(array[position]) else "infinity"
                raise DemonstrationError(
                    f"'{block.label(name)}' holds {value} at episode {first_episode + episode}, step {step}."
                )


def _ending(flags: dict[str, bool]) -> tuple[bool, bool]:
    """(terminated, truncated) from the flags at an episode's last step."""
    if "terminated" in flags:
        return flags["terminated"], not flags["terminated"] and flags.get("truncated", True)
    if "truncated" in flags:
        return flags.get("done", False) and not flags["truncated"], flags["truncated"]
    return False, not flags.get("done", True)


def _add_totals(paths: list[Path], block: Block) -> None:
    """Keep a stated length or return where the rows alone do not give it."""
    if len(paths) == 1 and block.get("episode_length", np.zeros(0)).size == 1:
        paths[0]["episode_length"] = max(int(block["episode_length"][0]), len(paths[0]["timesteps"]))
    returns = block.get("episode_returns", np.zeros(0)).reshape(-1)
    if len(returns) == len(paths):
        for path, value in zip(paths, returns.tolist()):
            if np.isfinite(value) and ("rewards" not in path or "episode_length" in path):
                path["episode_return"] = float(value)


def _drop_leaked_successors(paths: list[Path], block: Block, spans: np.ndarray) -> None:
    """An environment that resets itself gives the next episode's first observation in place of the final one."""
    last = nests.take(block["next_observations"], spans[:-1, 1] - 1)
    leaked = nests.equal_rows(last, nests.take(block["observations"], spans[1:, 0]))
    for path, leaks in zip(paths, [*leaked, leaked.all()]):
        if leaks:
            drop_last_successor(path)
