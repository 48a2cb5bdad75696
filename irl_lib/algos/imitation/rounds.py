"""Telling whether a stage that works in rounds is still getting nearer."""

from __future__ import annotations

#: A round gains if it is this much nearer than the last one that gained.
_LEAST_GAIN = 0.05


class Rounds:
    """Counts rounds that each offer the judge a policy, and how long it is since one got nearer."""

    checkpointed: tuple[str, ...] = ("rounds", "stale_rounds", "_mark")

    def __init__(self) -> None:
        self.rounds = 0
        #: The rounds since one gained.
        self.stale_rounds = 0
        self._mark: float | None = None

    def _count(self, nearness: float) -> None:
        self.rounds += 1
        self.stale_rounds += 1
        if self._mark is None or nearness < (1 - _LEAST_GAIN) * self._mark:
            self._mark, self.stale_rounds = nearness, 0
