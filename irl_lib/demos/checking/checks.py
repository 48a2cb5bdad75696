"""Warnings about episodes whose shapes fit an environment."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos.paths import Path, episode_length
from irl_lib.envs.spaces import Space, Spaces


def check_against(paths: list[Path], spaces: Spaces) -> list[str]:
    """Warnings about paths whose shapes fit `spaces`: episodes past the time limit, and frames that were rescaled."""
    notes = []
    long = [path for path in paths if episode_length(path) > spaces.max_pathlength]
    if long:
        notes.append(
            f"{long[0]['source']}: {len(long):,} of {len(paths):,} episodes are longer than the time limit of "
            f"{spaces.max_pathlength:,} steps, up to {max(map(episode_length, long)):,}. If ends are unmarked, give "
            f"--episode-length {spaces.max_pathlength} or --split-at-jumps. If not, raise the limit, "
            "or give --max-traj-len."
        )
    rescaled = next((path for path in paths if _is_rescaled(path["observations"], spaces.observation)), None)
    if rescaled:
        notes.append(
            f"{rescaled['source']}: its frames run from 0 to 1, but the environment's are bytes from 0 to 255. "
            "Multiply them by 255, and save them as uint8."
        )
    return notes


def _is_rescaled(column: Any, space: Space) -> bool:
    if isinstance(column, (dict, tuple)):
        return any(_is_rescaled(column[key], part) for key, part in space.parts.items())
    is_bytes = space.kind == "Box" and space.dtype == np.uint8 and space.high.max() > 1
    return bool(is_bytes and column.dtype.kind == "f" and column.min() >= 0 and 0 < column.max() <= 1)
