"""Questions about one checked path."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Dict, Iterator

import numpy as np

from irl_lib.demos.nests import equal_rows, take
from irl_lib.errors import DemonstrationError

Path = Dict[str, Any]
STEP_FIELDS = ("observations", "next_observations", "actions", "rewards", "timesteps")


def episode_length(path: Path) -> int:
    """The steps that the episode had before any thinning."""
    return int(path.get("episode_length", path["timesteps"][-1] - path["timesteps"][0] + 1))


def episode_return(path: Path) -> float | None:
    if "rewards" in path and len(path["rewards"]) == episode_length(path):
        return float(path["rewards"].sum(dtype=np.float64))
    return path.get("episode_return")


def mean_return(paths: list[Path]) -> float | None:
    """The mean over the episodes whose return is known."""
    known = [value for value in map(episode_return, paths) if value is not None]
    return float(np.mean(known)) if known else None


def successors(path: Path) -> tuple[np.ndarray, Any]:
    """The rows whose next observation is known, and those next observations."""
    if "next_observations" in path:
        return np.arange(len(path["timesteps"])), path["next_observations"]
    rows = np.flatnonzero(np.diff(path["timesteps"]) == 1)
    return rows, take(path["observations"], rows + 1)


def is_consecutive(path: Path) -> bool:
    """Whether each row's next observation is the following row's observation."""
    earlier = take(path["next_observations"], slice(None, -1))
    return bool(equal_rows(earlier, take(path["observations"], slice(1, None))).all())


def take_steps(path: Path, rows: Any) -> Path:
    return {key: take(value, rows) if key in STEP_FIELDS else value for key, value in path.items()}


def drop_last_successor(path: Path) -> None:
    if is_consecutive(path):
        del path["next_observations"]
        return
    # The other rows' successors are stored nowhere else, so the last row has to go.
    steps = len(path["timesteps"])
    if "rewards" in path:
        path["episode_return"] = float(path["rewards"].sum(dtype=np.float64))
    path.update(take_steps(path, slice(None, -1)), episode_length=steps)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the file's name before the message of any DemonstrationError."""
    try:
        yield
    except DemonstrationError as error:
        error.args = (f"{source}: {error}",)
        raise
