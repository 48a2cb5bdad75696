"""Checking a block of consecutive steps, and splitting it into paths where its episodes end."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.paths import STEP_FIELDS, Path, take_steps
from irl_lib.errors import DemonstrationError

FLAGS = ("terminated", "truncated", "done", "episode_ends", "episode_starts")
MARKERS = (*FLAGS, "episode_ids", "episode_lengths", "indices", "timesteps")
_OBSERVATIONS = ("observations", "next_observations")


def split_block(
    fields: dict[str, Any], first_episode: int, episode_length: int | None, whole: bool
) -> tuple[list[Path], bool]:
    """Return the paths in `fields`, and whether anything marked an episode's end.

    `whole` says that the block is known to stop where an episode does. Errors count episodes from `first_episode`.
    """
    try:
        block = _as_arrays(fields)
        steps = _count_steps(block)
        if not steps:
            return [], True
        marks = _marked_ends(block, steps, whole)
        ends = np.array(sorted({*marks, steps}))
        has_last_final = whole and nests.count_rows(block["observations"]) == steps + 1
        _separate_finals(block, ends[-1:] if has_last_final else ends)
        flags = {name: _flag_at_each_step(block[name], ends, name) for name in FLAGS[:3] if name in block}
    except DemonstrationError as error:
        where = f"in episode {first_episode}, " if whole else ""
        raise DemonstrationError(f"{where}{error}") from error.__cause__
    natural_ends = set(ends.tolist())
    if episode_length:
        cuts = [np.arange(start, end, episode_length)[1:] for start, end in zip([0, *ends], ends)]
        ends = np.union1d(ends, np.concatenate(cuts))
    _check_finite(block, ends, first_episode)

    columns = {name: block[name] for name in STEP_FIELDS if name in block}
    paths = []
    for start, end in zip([0, *ends.tolist()], ends.tolist()):
        path = take_steps(columns, slice(start, end))
        if "timesteps" not in path:
            path["timesteps"] = np.arange(end - start)
        path["terminated"], path["truncated"] = _ending({name: bool(flag[end - 1]) for name, flag in flags.items()})
        path["truncated"] |= end not in natural_ends
        paths.append(path)
    marked = whole or len(marks) > 0
    if not whole and steps not in marks and all(block[name].shape == (steps,) for name in flags):
        paths[-1]["truncated"] = True
    _add_totals(paths, block)
    if "next_observations" in block and len(paths) > 1:
        _drop_leaked_successors(paths, block, ends)
    return paths, marked


def _as_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    block: dict[str, Any] = {}
    for name, value in fields.items():
        if name == "episode_ids":
            block[name] = np.asarray(nests.unwrap(value)).reshape(-1)
        elif name == "timesteps" and not nests.is_sequence(value):
            continue  # a total, which says nothing of the rows
        elif name in ("rewards", *FLAGS):
            block[name] = _one_per_step(value, name)
        elif name not in _OBSERVATIONS:
            block[name] = nests.as_numbers(value, name)
    for name in ("indices", "episode_lengths", "timesteps", "episode_length"):
        if name in block:
            block[name] = whole_numbers(block[name], name)
    for name in ("actions", "rewards"):
        # Recorders leave an empty list for what they did not record.
        if name in block and block[name].shape == (0,):
            del block[name]
        elif name in block and block[name].ndim == 0:
            raise DemonstrationError(f"'{name}' is a single number, where a row for each step is needed.")
    if "actions" in block and block["actions"].dtype.kind in "iu" and block["actions"].shape[1:] == (1,):
        block["actions"] = block["actions"][:, 0]
    steps = next((len(block[name]) for name in ("actions", "rewards") if name in block), None)
    for name in _OBSERVATIONS:
        if name in fields:
            block[name] = _observations(fields[name], name, steps)
    return block


def _observations(value: Any, name: str, steps: int | None) -> Any:
    nest = nests.map_leaves(lambda leaf: nests.as_numbers(leaf, name), nests.as_nest(value, steps))
    arrays = nests.leaves(nest)
    if any(array.ndim == 0 for array in arrays):
        raise DemonstrationError(f"'{name}' is a single number, where a row for each step is needed.")
    if len({len(array) for array in arrays}) > 1:
        raise DemonstrationError(f"the parts of '{name}' are of unequal length: {nests.map_leaves(len, nest)}.")
    if any(len(array) and not array.size for array in arrays):
        raise DemonstrationError(f"the rows of '{name}' are empty.")
    return nest


def _one_per_step(value: Any, name: str) -> np.ndarray:
    value = nests.unwrap(value)
    if isinstance(value, list):
        # Vector environments give arrays of one value, which recorders mix with plain values.
        value = [item.item() if isinstance(item, np.ndarray) and item.size == 1 else item for item in value]
    array = nests.as_numbers(value, name)
    if array.ndim and array.size != len(array):
        raise DemonstrationError(f"'{name}' has shape {array.shape}, where one value for each step is needed.")
    if name in FLAGS and array.dtype != bool:
        wrong = np.flatnonzero((array != 0) & (array != 1))
        if len(wrong):
            raise DemonstrationError(f"'{name}' must be true or false, but row {wrong[0]} is {array.flat[wrong[0]]}.")
        array = array.astype(bool)
    return array.reshape(-1) if array.ndim else array


def whole_numbers(value: Any, name: str) -> np.ndarray:
    array = nests.as_numbers(value, name).reshape(-1)
    in_range = not len(array) or 0 <= array.min() <= array.max() < 2.0**53
    if not in_range or (array.dtype.kind == "f" and (array % 1).any()):
        raise DemonstrationError(f"'{name}' must hold whole numbers from 0 up.")
    return array.astype(np.int64, copy=False)


def _count_steps(block: dict[str, Any]) -> int:
    names = [name for name in (*STEP_FIELDS[1:], "episode_starts", "episode_ends", "episode_ids") if name in block]
    counts = {name: nests.count_rows(block[name]) for name in names if name != "episode_ids" or len(block[name]) > 1}
    rows = nests.count_rows(block["observations"])
    if len(set(counts.values())) > 1 or any(count > rows for count in counts.values()):
        raise _unequal({"observations": rows, **counts})
    if counts:
        return min(counts.values())
    if "episode_lengths" in block:
        return min(rows, sum(block["episode_lengths"].tolist()))
    # With nothing else to go by, flags that are one short show that the final observation is stored.
    return rows - any(block[name].shape == (rows - 1,) and rows > 2 for name in FLAGS if name in block)


def _unequal(counts: dict[str, int]) -> DemonstrationError:
    rows = ", ".join(f"{name} {count}" for name, count in counts.items())
    return DemonstrationError(f"the arrays are of unequal length: {rows}.")


def _marked_ends(block: dict[str, Any], steps: int, whole: bool) -> set[int]:
    """The numbers of the rows that follow an episode's last."""
    marks: list[Any] = []
    for name in FLAGS[:4]:
        if name in block and block[name].shape == (steps,):
            ends = np.flatnonzero(block[name]) + 1
            # Some recorders go on for a few steps after the goal, with the flag still set.
            marks.append(ends[ends + np.arange(len(ends))[::-1] < steps] if whole else ends)
        elif name in block and block[name].ndim == 0:
            marks.append([steps])
    if "episode_starts" in block and block["episode_starts"].any():
        marks += [np.flatnonzero(block["episode_starts"]), [steps]]
    if "episode_ids" in block:
        marks += [_id_changes(block["episode_ids"]), [steps]]
    if "timesteps" in block:
        marks.append(np.flatnonzero(np.diff(block["timesteps"]) <= 0) + 1)
    if "episode_lengths" in block:
        total = sum(block["episode_lengths"].tolist())
        if total != steps:
            raise DemonstrationError(f"the episode lengths add up to {total}, but there are {steps} steps.")
        marks.append(np.cumsum(block["episode_lengths"]))
    if "indices" in block:
        if (np.diff(block["indices"]) < 0).any() or (block["indices"] > steps).any():
            raise DemonstrationError(f"'indices' must rise, and stay within the {steps} steps.")
        marks += [block["indices"], [steps]]
    return {int(end) for ends in marks for end in ends if end}


def _id_changes(ids: np.ndarray) -> np.ndarray:
    if ids.dtype.kind == "f" and np.isnan(ids).any():
        raise DemonstrationError(f"the episode number in row {np.isnan(ids).argmax()} is NaN.")
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    if len(changes) and len({ids[0], *ids[changes].tolist()}) <= len(changes):
        raise DemonstrationError("an episode's rows are not together. Sort the rows by episode, then by step.")
    return changes


def _separate_finals(block: dict[str, Any], ends: np.ndarray) -> None:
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
        raise _unequal({"observations": rows, **(others or {"steps": steps})})
    elif "next_observations" in block and nests.row_shape(block["next_observations"]) != nests.row_shape(observations):
        raise DemonstrationError(
            f"observations have shape {nests.shape_text(observations)}, "
            f"but next observations {nests.shape_text(block['next_observations'])}."
        )


def _flag_at_each_step(flag: np.ndarray, ends: np.ndarray, name: str) -> np.ndarray:
    if flag.shape == (ends[-1],):
        return flag
    if flag.ndim and len(flag) != len(ends):
        raise _unequal({"steps": ends[-1], name: len(flag)})
    spread = np.zeros(ends[-1], bool)
    spread[ends - 1] = flag
    return spread


def _check_finite(block: dict[str, Any], ends: np.ndarray, first_episode: int) -> None:
    for name in STEP_FIELDS[:4]:
        for array in nests.leaves(block.get(name, ())):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                position = tuple(np.argwhere(~np.isfinite(array))[0])
                episode = int(np.searchsorted(ends, position[0], side="right"))
                step = position[0] - (ends[episode - 1] if episode else 0)
                value = "NaN" if np.isnan(array[position]) else "infinity"
                raise DemonstrationError(f"'{name}' holds {value} at episode {first_episode + episode}, step {step}.")


def _ending(flags: dict[str, bool]) -> tuple[bool, bool]:
    """(terminated, truncated) from the flags at an episode's last step."""
    if "terminated" in flags:
        return flags["terminated"], not flags["terminated"] and flags.get("truncated", True)
    if "truncated" in flags:
        return flags.get("done", False) and not flags["truncated"], flags["truncated"]
    return False, not flags.get("done", True)


def _add_totals(paths: list[Path], block: dict[str, Any]) -> None:
    """Keep a stated length or return where the rows alone do not give it."""
    if len(paths) == 1 and block.get("episode_length", np.zeros(0)).size == 1:
        paths[0]["episode_length"] = max(int(block["episode_length"][0]), len(paths[0]["timesteps"]))
    returns = block.get("episode_returns", np.zeros(0)).reshape(-1)
    if len(returns) == len(paths):
        for path, value in zip(paths, returns.tolist()):
            if np.isfinite(value) and ("rewards" not in path or "episode_length" in path):
                path["episode_return"] = float(value)


def _drop_leaked_successors(paths: list[Path], block: dict[str, Any], ends: np.ndarray) -> None:
    """An environment that resets itself gives the next episode's first observation in place of the final one."""
    last = nests.take(block["next_observations"], ends[:-1] - 1)
    leaked = nests.equal_rows(last, nests.take(block["observations"], ends[:-1]))
    for path, leaks in zip(paths, [*leaked, leaked.all()]):
        if not leaks:
            continue
        if is_consecutive(path):
            del path["next_observations"]
        else:
            # The other rows' successors are stored nowhere else, so the last row has to go.
            steps = len(path["timesteps"])
            if "rewards" in path:
                path["episode_return"] = float(path["rewards"].sum(dtype=np.float64))
            path.update(take_steps(path, slice(None, -1)), episode_length=steps)


def is_consecutive(path: Path) -> bool:
    """Whether each row's next observation is the following row's observation."""
    earlier = nests.take(path["next_observations"], slice(None, -1))
    return bool(nests.equal_rows(earlier, nests.take(path["observations"], slice(1, None))).all())
