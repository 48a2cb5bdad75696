"""Step sizes over a run."""

from __future__ import annotations


def final_decay(progress: float, decay_share: float, final_scale: float) -> float:
    """1, but over the last `decay_share` of the run falling linearly to `final_scale`."""
    left = min((1 - progress) / decay_share, 1) if decay_share else 1
    return 1 - (1 - left) * (1 - final_scale)
