"""Recordings that had fewer rows than the environment has steps, so that the rows between were interpolated."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from irl_lib.demos.selection import interpolate

_SLOWER_RATES = sorted({Fraction(rows, steps) for steps in range(2, 13) for rows in range(1, steps)})
_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 25, 241, 64


def recorded_rate(states: np.ndarray) -> float:
    """How many rows an episode's (T, size) states had for each step, if straight lines filled the gaps. Otherwise 1.

    The rows show that themselves, so it also holds for a file that was saved after resampling.
    """
    states = states[:_MOST_ROWS, :_MOST_COLUMNS].astype(float)
    states = states[:, (states % 1 != 0).any(axis=0)]
    if len(states) < _FEWEST_ROWS or not states.size:
        return 1.0
    for rate in _SLOWER_RATES:
        # In a block of `denominator` steps, all rows are blends of `numerator` + 1 recorded ones.
        steps = np.arange(rate.denominator + 1)
        blends = np.maximum(1 - abs(steps[:, None] * float(rate) - np.arange(rate.numerator + 1)), 0)
        rows = np.arange(0, len(states) - len(steps), rate.denominator)[:, None] + steps
        unexplained = np.eye(len(steps)) - blends @ np.linalg.pinv(blends)
        # Motion that is merely smooth fits as well if the blocks start a row later.
        aligned, shifted = (abs(unexplained @ states[rows + shift]).mean(axis=(1, 2)) for shift in (0, 1))
        if aligned.mean() < 0.01 * np.median(shifted):
            return float(rate)
    return 1.0


def as_recorded(states: np.ndarray, rate: float) -> np.ndarray:
    """An episode's (T, size) states as they would be after recording at this rate, and resampling."""
    if rate == 1:
        return states
    recorded = interpolate(states, np.arange(int(np.ceil((len(states) - 1) * rate)) + 1) / rate)
    return interpolate(recorded, np.arange(len(states)) * rate)
