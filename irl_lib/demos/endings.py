"""Whether demonstrations finish their task early or last until the time limit."""

from __future__ import annotations

import numpy as np

from irl_lib.demos.transitions import Transitions


def early_ends(lengths: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, horizon: int) -> np.ndarray:
    """Which demonstrations the environment ended before the time limit.

    Many files do not say why an episode ended. There, if several episodes share the greatest length,
    that length is taken for the limit of the recording.
    """
    longest = lengths == lengths.max()
    cut = truncated | (longest & ~terminated & (2 * longest.sum() > max(len(lengths), 2)))
    return (lengths < horizon) & ~cut


def ended_early(demos: Transitions, horizon: int) -> np.ndarray:
    """`early_ends` for each episode of `demos`."""
    return early_ends(*map(np.asarray, (demos.episode_lengths, demos.terminated, demos.truncated)), horizon)


def expert_finishes(demos: Transitions, horizon: int) -> bool:
    """Whether ending early is the aim. If only a few demonstrations do, those are the expert's failures."""
    return bool(ended_early(demos, horizon).mean() >= 0.5)
