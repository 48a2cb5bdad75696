"""Warnings about episodes whose shapes fit an environment."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos.paths import Path, episode_length, episode_return
from irl_lib.envs.spaces import Space, Spaces


def check_quality(paths: list[Path]) -> list[str]:
    """A warning if the episodes fall into two groups: by return, or by length where they have no rewards."""
    lengths = np.array([episode_length(path) for path in paths], float)
    returns = np.array([episode_return(path) for path in paths], float)
    by_return = not np.isnan(returns).any()
    values, count = np.sort(returns if by_return else lengths), len(paths)
    if count < 4 or lengths.mean() < 5:  # a hand of cards is won or lost by luck
        return []
    # The split that explains most of the variance.
    sizes = np.arange(1, count)
    size = int(sizes[(np.cumsum(values - values.mean())[:-1] ** 2 / (sizes * sizes[::-1])).argmax()])
    lower, upper = values[:size], values[size:]
    gap, within = upper.mean() - lower.mean(), np.sqrt((size * lower.var() + len(upper) * upper.var()) / count)
    # Any values can be split at some 3.5 deviations, and a few by chance at more.
    is_apart = gap > (4 + 8 / count) * within and size >= count / 10 and (by_return or 1 < size < count - 1)
    # A cost can double with a harder start alone, so it must treble, unless the poor episodes also last longer.
    is_cost = upper.mean() < 0 and lengths[returns <= lower[-1]].mean() < 1.3 * lengths[returns > lower[-1]].mean()
    if not is_apart or gap < (2 if is_cost else 0.4) * abs(upper.mean()):
        return []
    groups = " and ".join(f"{len(each):,} from {each[0]:,.4g} to {each[-1]:,.4g}" for each in (lower, upper))
    way = f"the better with --best {len(upper)}" if by_return else "the others with --demo-episodes"
    return [
        f"{paths[0]['source']}: the episodes' {'returns' if by_return else 'lengths'} fall into two groups, {groups}. "
        f"A policy imitates them all. If one group is poor, keep {way}."
    ]


def check_against(paths: list[Path], spaces: Spaces) -> list[str]:
    """Warnings about paths whose shapes fit `spaces`: mixed quality, episodes past the limit, and rescaled frames."""
    notes = check_quality(paths)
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
