"""Soft Q imitation learning (Reddy, Dragan and Levine 2020)."""

from __future__ import annotations

from irl_lib.algos.imitation.replayed import ReplayImitator


class SQIL(ReplayImitator):
    """Pays 1 for each demonstrated step and 0 for each of the learner's, and draws half of every batch from each.

    The learner is then paid for getting back to the expert's states and acting as it did there. It is SAC, or any
    other off-policy one. SQIL takes `Imitator`'s arguments, and needs the expert's actions.
    """

    name = "sqil"
    expert_reward = 1.0
