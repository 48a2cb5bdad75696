"""Demonstrations from arrays in memory."""

from __future__ import annotations

from typing import Any

from irl_lib.demos.episodes.doubts import check_split
from irl_lib.demos.episodes.layouts import find_paths
from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.selection import positive


def rollouts_from_arrays(
    observations: Any,
    actions: Any = None,
    rewards: Any = None,
    *,
    next_observations: Any = None,
    terminated: Any = None,
    truncated: Any = None,
    episode_ends: Any = None,
    episode_lengths: Any = None,
    episode_length: int | None = None,
    environments: int | None = None,
    split_at_jumps: bool = False,
) -> list[Path]:
    """Make paths of flat arrays with a row per step, or of lists with an array per episode.

    An episode may have one more observation than it has actions or rewards: the final one.

    Args:
        terminated, truncated: a flag for each step or each episode. Flat arrays are split wherever one is set.
        episode_ends: for flat arrays, a flag for each step, set at an episode's last, or the rows' numbers.
        episode_lengths: the number of steps of each episode.
        episode_length: the number of steps after which an episode ends at the latest.
        environments, split_at_jumps: as for `load_expert_rollouts`.
    """
    fields = {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "next_observations": next_observations,
        "terminated": terminated,
        "truncated": truncated,
        "episode_ends": episode_ends,
        "episode_lengths": episode_lengths,
    }
    reading = Reading(
        episode_length=positive(episode_length, "episode_length"),
        environments=positive(environments, "environments"),
        split_at_jumps=split_at_jumps,
        source="arrays",
    )
    with naming("arrays"):
        paths = find_paths(fields, reading)
    check_split(paths, reading)
    reading.warn()
    return paths
