"""Picking episodes, steps and observation columns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.limits import check_size
from irl_lib.demos.paths import STEP_FIELDS, Path, episode_length, episode_return, successors, take_steps
from irl_lib.errors import DemonstrationError


def positive(value: Any, name: str) -> int | None:
    """A count that the user gave. None and -1 mean no limit."""
    if value is None or value == -1:
        return None
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise DemonstrationError(f"{name} must be a whole number from 1 up, or -1 for no limit, not {value!r}.")
    return int(value)


def pick(choice: Any, count: int, what: str, strict: bool = False) -> list[int]:
    """The positions among `count` items that an index, a slice, a list of them or text such as '0,3:5' names.

    With `strict`, a slice may not reach past the items.
    """
    try:
        if isinstance(choice, str):
            choice = [_parse(part) for part in choice.split(",")]
        picked: list[int] = []
        for item in [choice] if isinstance(choice, (int, np.integer, slice)) else choice:
            if isinstance(item, (bool, np.bool_)):
                raise TypeError("a mask is not a position")
            if strict and isinstance(item, slice) and max(abs(item.start or 0), abs(item.stop or 0)) > count:
                item = f"{'' if item.start is None else item.start}:{'' if item.stop is None else item.stop}"
                raise DemonstrationError(f"there are {count} {what}, numbered from 0, so {item} reaches past them.")
            picked += range(count)[item] if isinstance(item, slice) else [range(count)[item]]
    except IndexError as error:
        raise DemonstrationError(f"there are {count} {what}, numbered from 0, so there is no number {item}.") from error
    except DemonstrationError:
        raise
    except (TypeError, ValueError) as error:
        raise DemonstrationError(f"give the {what} as numbers and slices, like 0,3:5, not as {choice!r}.") from error
    if not picked:
        raise DemonstrationError(f"the choice picks none of the {count} {what}.")
    return picked


def _parse(text: str) -> int | slice:
    return slice(*(int(end) if end.strip() else None for end in text.split(":"))) if ":" in text else int(text)


def pick_columns(path: Path, choice: Any) -> Path:
    observations = path["observations"]
    if not isinstance(observations, np.ndarray) or observations.ndim != 2:
        raise DemonstrationError(
            f"observation_columns needs flat observations, but these have shape {nests.shape_text(observations)}."
        )
    columns = pick(choice, observations.shape[1], "observation columns", strict=True)
    picked = {**path, **{name: path[name][:, columns] for name in STEP_FIELDS[:2] if name in path}}
    if "column_names" in path:
        picked["column_names"] = {field: [names[at] for at in columns] for field, names in path["column_names"].items()}
    return picked


def keep_best(paths: list[Path], count: int) -> list[Path]:
    """The episodes with the highest returns, in their order."""
    returns = np.array([episode_return(path) for path in paths], float)
    if np.isnan(returns).any():
        raise DemonstrationError(
            f"best (--best) goes by returns, and {np.isnan(returns).sum():,} of {len(paths):,} episodes have no "
            "rewards. Name the episodes instead (episodes, --demo-episodes)."
        )
    return [paths[index] for index in np.sort(np.argsort(-returns, kind="stable")[:count])]


def cut(path: Path, steps: int) -> Path:
    """The episode's first `steps` steps."""
    if episode_length(path) <= steps:
        return path
    kept = int(np.searchsorted(path["timesteps"], path["timesteps"][0] + steps))
    short = take_steps(path, slice(kept))
    rows, following = successors(take_steps(path, slice(kept + 1)))
    if np.array_equal(rows[:kept], np.arange(kept)):
        short["next_observations"] = nests.take(following, slice(kept))
    short.pop("episode_return", None)
    if kept < steps or "episode_length" in short:
        short["episode_length"] = steps
    return {**short, "terminated": False, "truncated": True}


def interpolate(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The values at fractional row numbers. Whole numbers, such as choices and pixels, keep the earlier row's."""
    places = np.clip(places, 0, len(rows) - 1)
    earlier = (places + 1e-9).astype(int)
    before, after = rows[earlier], rows[np.minimum(earlier + 1, len(rows) - 1)]
    if rows.dtype.kind != "f":
        return before
    weights = (places - earlier).reshape(-1, *[1] * (rows.ndim - 1)) * (rows[:: len(rows) // 50 + 1] % 1 != 0).any(
        axis=0
    )
    return (before + weights * (after - before)).astype(rows.dtype)


def average(rows: np.ndarray, starts: np.ndarray, span: float) -> np.ndarray:
    """The mean over `span` rows from each start, of values that hold from one row to the next."""
    totals = np.cumsum(np.concatenate([np.zeros_like(rows[:1]), rows]), axis=0, dtype=float).reshape(len(rows) + 1, -1)
    ends, knots = np.minimum(starts + span, len(rows)), np.arange(len(totals))
    means = [(np.interp(ends, knots, each) - np.interp(starts, knots, each)) / (ends - starts) for each in totals.T]
    return np.transpose(means).reshape(len(starts), *rows.shape[1:]).astype(rows.dtype)


def resample(path: Path, rate: float) -> Path:
    """An episode that has `rate` rows for each step of the environment, with one row for each."""
    if (np.diff(path["timesteps"]) != 1).any():
        raise DemonstrationError("a rate needs consecutive rows, but these skip some.")
    states = path["observations"]
    if "next_observations" in path:
        states = nests.concatenate([states, nests.take(path["next_observations"], slice(-1, None))])
    spanned = int((nests.count_rows(states) - 1) / rate + 1e-9)
    check_size((spanned + 1) * sum(leaf[0].nbytes for leaf in nests.leaves(states)), "an episode at that rate")
    has_final = "next_observations" in path and spanned > 0
    places = np.arange(spanned + (not has_final)) * rate
    new: Path = {key: path[key] for key in ("terminated", "truncated", "source", "column_names") if key in path}
    new["timesteps"] = np.arange(len(places))
    for name, offset in [("observations", 0.0), ("next_observations", rate)][: 1 + has_final]:
        new[name] = nests.map_leaves(functools.partial(interpolate, places=places + offset), states)
    if "rewards" in path:  # the episode keeps its return
        totals = np.cumsum([0, *path["rewards"]], dtype=float)
        new["rewards"] = np.diff(np.interp([*places, np.inf], np.arange(len(totals)), totals))
    if "actions" in path and (path["actions"] % 1).any():
        new["actions"] = average(path["actions"], places, rate)
    elif "actions" in path:
        new["actions"] = interpolate(path["actions"], places + (rate > 1) * rate / 2)
    return new


def thin(path: Path, stride: int) -> Path:
    """Every `stride`-th step, each with its true successor."""
    rows, following = successors(path)
    kept = np.flatnonzero(rows % stride == 0)
    if len(kept):
        thinned = {**take_steps(path, rows[kept]), "next_observations": nests.take(following, kept)}
    else:
        thinned = take_steps(path, slice(None, None, stride))
    thinned["episode_length"] = episode_length(path)
    total = episode_return(path)
    if total is not None:
        thinned["episode_return"] = total
    return thinned
