"""Soft Q imitation learning (Reddy, Dragan and Levine 2020)."""

from __future__ import annotations

from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.imitation.replayed import ReplayImitator
from irl_lib.algos.rl.sac import SAC

#: A tuned temperature keeps the policy noisier than a steady expert. Where that expert rests, the learner's own rows
#: then fill the pool with zeros, and it learns to stay away.
_TEMPERATURE = 0.01
_TUNING = ("temperature", "initial_temperature", "target_entropy", "temperature_learning_rate")


class SQIL(ReplayImitator):
    """Pays 1 for each demonstrated step and 0 for each of the learner's, and draws half of every batch from each.

    The learner is then paid for getting back to the expert's states and acting as it did there. It is SAC, or any
    other off-policy one. SAC's `temperature` is fixed at 0.01, unless it or a setting that tunes it is given. SQIL
    takes `Imitator`'s arguments, and needs the expert's actions.
    """

    name = "sqil"
    expert_reward = 1.0

    def _take_parts(self, parts: Assembly) -> None:
        algo = self.algo
        if isinstance(algo, SAC) and all(self._left_at_default(parts, name) for name in _TUNING):
            algo.change_setting("temperature", _TEMPERATURE)
        super()._take_parts(parts)
