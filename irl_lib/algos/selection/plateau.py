"""Telling whether any check is still improving."""

from __future__ import annotations

#: The weight of the newest miss in a running mean, and the least fall of that mean, as a share and as an amount.
_NEW_WEIGHT, _LEAST_SHARE, _LEAST_AMOUNT = 0.3, 0.05, 0.005


class Plateau:
    """Follows each check on its own. A robot that learns to walk gets worse at endings while its states get nearer."""

    checkpointed = ("improved_at", "means", "records")

    def __init__(self, steps: int = 0) -> None:
        #: The step count at the last improvement.
        self.improved_at = steps
        self.means: dict[str, float] = {}
        self.records: dict[str, float] = {}

    def add(self, misses: dict[str, float], steps: int) -> None:
        """Take in the checks' misses for the policy after so many steps."""
        for name, miss in misses.items():
            self.means[name] = mean = _NEW_WEIGHT * miss + (1 - _NEW_WEIGHT) * self.means.get(name, miss)
            record = self.records.setdefault(name, mean)
            # Near 1, what counts is the skill that is there: lasting 150 steps of 1,000 is much more than 100.
            if mean < record - max(_LEAST_SHARE * min(record, abs(1 - record)), _LEAST_AMOUNT):
                self.records[name], self.improved_at = mean, steps
