"""Columns that only say which of a few behaviours an episode is to show."""

from __future__ import annotations

from typing import Sequence

import numpy as np


def command_columns(episodes: Sequence[np.ndarray], most: int) -> np.ndarray:
    """The columns that stay as they are in each of these (steps, columns) episodes, and sort them into a few kinds.

    There are none unless that gives 2 to `most` kinds, with at least 2 episodes each.
    """
    firsts = np.array([rows[0] for rows in episodes])
    steady = np.ptp(firsts, axis=0) > 0
    for rows in episodes:
        steady[steady] = (rows[:, steady] == rows[0, steady]).all(axis=0)

    def sorts(columns: list[int]) -> bool:
        counts = np.unique(firsts[:, columns], axis=0, return_counts=True)[1]
        return len(counts) <= most and counts.min() >= 2

    few = [column for column in np.flatnonzero(steady).tolist() if sorts([column])]
    return np.array(few if few and sorts(few) else [], int)
