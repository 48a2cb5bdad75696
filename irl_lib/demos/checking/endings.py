"""Whether demonstrations finish their task early or last until the time limit."""

from __future__ import annotations

import numpy as np

from irl_lib.demos.checking.spread import deviations, states_by_episode
from irl_lib.demos.checking.transitions import Transitions

#: A last state has been seen before if an earlier one lies within this share of the way that it has lately come.
_SEEN_BEFORE = 0.35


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
    lengths, terminated, truncated = map(np.asarray, (demos.episode_lengths, demos.terminated, demos.truncated))
    return early_ends(lengths, terminated, truncated, horizon)


def expert_finishes(demos: Transitions, horizon: int) -> bool:
    """Whether ending early is the aim. If only a few demonstrations do, those are the expert's failures."""
    return bool(ended_early(demos, horizon).mean() >= 0.5)


def finished_episodes(demos: Transitions, time_limit: int) -> np.ndarray:
    """For each demonstration, whether it ends because the expert has finished the task.

    Unlike `expert_finishes`, this also looks at the states, to tell whether the recordings were only cut off.
    """
    terminated = np.asarray(demos.terminated, bool)
    ended = ended_early(demos, time_limit)
    if (ended & ~terminated).any() and _end_in_mid_course(demos, ended & ~terminated):
        ended = ended & terminated
    # If only a few demonstrations end early, those are the expert's failures and not worth imitating.
    return ended & (ended.mean() >= 0.5)


def _end_in_mid_course(demos: Transitions, asked: np.ndarray) -> bool:
    """Whether most of these episodes stop at a state from which the expert, at other times, carries on.

    This tells recordings that were cut off from finished ones, where the file does not say.
    """
    scale = deviations(demos.observations)
    episodes = {number: rows / scale for number, rows in list(states_by_episode(demos).items())[:50]}
    endings = {number: max(len(rows) // 5, 2) for number, rows in episodes.items()}
    going_on = np.concatenate([rows[: -endings[number]] for number, rows in episodes.items()])
    votes = [
        np.linalg.norm(going_on - rows[-1], axis=1).min(initial=np.inf)
        < _SEEN_BEFORE * np.linalg.norm(rows[-endings[number] :] - rows[-1], axis=1).max()
        for number, rows in episodes.items()
        if asked[number]
    ]
    return 2 * sum(votes) > len(votes)
