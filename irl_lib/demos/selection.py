"""Picking episodes, steps and observation columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.paths import STEP_FIELDS, Path, episode_length, episode_return, successors, take_steps
from irl_lib.errors import DemonstrationError


def positive(value: Any, name: str) -> int | None:
    """A count that the user gave. None and -1 mean no limit."""
    if value is None or value == -1:
        return None
    if not isinstance(value, (int, np.integer)) or value < 1:
        raise DemonstrationError(f"{name} must be a whole number from 1 up, or -1 for no limit, not {value!r}.")
    return int(value)


def pick(choice: Any, count: int, what: str) -> list[int]:
    """The positions among `count` items that an index, a slice, a list of them or text such as '0,3:5' names."""
    try:
        if isinstance(choice, str):
            choice = [_parse(part) for part in choice.split(",")]
        picked: list[int] = []
        for item in [choice] if isinstance(choice, (int, np.integer, slice)) else choice:
            if isinstance(item, (bool, np.bool_)):
                raise TypeError("a mask is not a position")
            picked += range(count)[item] if isinstance(item, slice) else [range(count)[item]]
    except IndexError as error:
        raise DemonstrationError(f"there are {count} {what}, numbered from 0, so there is no number {item}.") from error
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
    columns = pick(choice, observations.shape[1], "observation columns")
    return {**path, **{name: path[name][:, columns] for name in STEP_FIELDS[:2] if name in path}}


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
