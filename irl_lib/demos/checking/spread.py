"""How far the demonstrations' states spread, for measuring distances between states."""

from __future__ import annotations

import numpy as np

from irl_lib.demos.checking.transitions import Transitions

#: Standardised states are clipped at this many deviations.
CLIP = 5.0
#: Larger demonstrations are thinned.
_MOST_EXPERT_ROWS, _MOST_EXPERT_NUMBERS = 25_000, 10_000_000


def deviations(rows: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or more if clipping at 5 deviations would hide the expert's rare large moves.

    A column that never moves has no scale of its own, and gets 1.
    """
    some = rows[np.random.default_rng(0).permutation(len(rows))[:: excess(rows)]].astype(float)
    reach = np.quantile(abs(some - some.mean(axis=0)), 0.9995, axis=0)
    return np.where(np.ptp(some, axis=0) > 0, np.maximum(some.std(axis=0), reach / CLIP), 1.0)


def excess(rows: np.ndarray) -> int:
    """How many times too many these rows are, rounded up."""
    return max(-(-len(rows) // _MOST_EXPERT_ROWS), -(-rows.size // _MOST_EXPERT_NUMBERS))


def states_by_episode(demos: Transitions) -> dict[int, np.ndarray]:
    """Each episode's observations, by its number."""
    numbers, starts = np.unique(np.asarray(demos.episodes), return_index=True)
    return dict(zip(numbers.tolist(), np.split(demos.observations, starts[1:])))
