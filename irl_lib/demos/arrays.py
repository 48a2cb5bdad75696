"""Demonstrations from arrays in memory."""

from __future__ import annotations

from typing import Any

from irl_lib.demos.layouts import to_paths
from irl_lib.demos.paths import Path, naming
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
) -> list[Path]:
    """Make paths of flat arrays with a row per step, or of lists with an array per episode.

    An episode may have one more observation than it has actions or rewards: the final one.

    Args:
        terminated, truncated: a flag for each step or each episode. Flat arrays are split wherever one is set.
        episode_ends: for flat arrays, a flag for each step, set at an episode's last.
        episode_lengths: the number of steps of each episode.
        episode_length: the number of steps after which an episode ends at the latest.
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
    episode_length = positive(episode_length, "episode_length")
    with naming("arrays"):
        return to_paths(fields, "arrays", episode_length)
