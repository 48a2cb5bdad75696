"""Whether the game is getting anywhere, told from its own batches."""

from __future__ import annotations

from irl_lib.algos.imitation.nearness import Nearness
from irl_lib.samplers.paths import Path, concatenate

_NEW_BATCH_WEIGHT = 0.2
#: A fall of the running distance by this share is more than its noise.
_GAIN = 0.05
#: The distance of a policy that stays at the expert's mean state, which is the mean size of a standard normal number.
_STANDING_DISTANCE = 0.8


class Headway:
    """Follows how far the states of the batches are from the expert's, however their episodes end.

    Nearness weighs a fall above all else, so by it a robot that learns to walk stays behind one that only stands.
    This shows the progress meanwhile. It takes no simulator steps, and never chooses the run's policy.
    """

    checkpointed = ("_distance", "_mark")

    def __init__(self, nearness: Nearness) -> None:
        self._nearness = nearness
        #: The running mean of the distance, and what that was at the last gain.
        self._distance: float | None = None
        self._mark: float | None = None

    def gains_with(self, paths: list[Path]) -> bool:
        """Take in a batch, and say whether that makes a gain."""
        new = self._nearness.of_states(concatenate(paths, "observations"))
        if self._distance is None or self._mark is None:
            self._distance = self._mark = new
        self._distance += _NEW_BATCH_WEIGHT * (new - self._distance)
        if self._distance >= (1 - _GAIN) * self._mark:
            return False
        self._mark = self._distance
        return True

    @property
    def unlikeness(self) -> float:
        """From 0, for the expert's states or before any batch, to 1, for states no more like them than standing is."""
        return min((self._distance or 0) / _STANDING_DISTANCE, 1.0) ** 2
