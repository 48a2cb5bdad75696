"""Behavioural cloning (Pomerleau 1989)."""

from __future__ import annotations

from typing import Any, Callable

from irl_lib.algos.imitation.cloning import Cloner
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.errors import UsageError
from irl_lib.logger import Row
from irl_lib.samplers.paths import Path

_SAMPLING_SETTINGS = ("workers", "n_envs", "step_timeout", "max_restarts")


class BC(Imitator):
    """Fits a policy to the expert's actions. `steps` counts Adam updates, and is only a limit.

    `learn` ends early when the error on the held-out rows stops falling, and the policy is always the best so far.
    It takes `Imitator`'s arguments.
    """

    name = "bc"
    needs_actions = True
    clone_min_std = 0.01

    checkpointed = ("cloner",)

    def build_method(self) -> None:
        if not isinstance(self.algo, Supervised):
            raise UsageError("Cloning needs no algo. To go on from a clone, use another method with warm_start=True.")
        for name in _SAMPLING_SETTINGS:
            if getattr(self.algo, name) not in (0, self.algo.declared_settings()[name].default):
                raise UsageError(f"Cloning samples nothing, so leave out {name}.")
        self.algo.check_cloning()
        self.cloner = Cloner(self.algo.policy, self.demos, self, self.algo.seed)

    def step(self) -> tuple[int, list[Path]]:
        """One round of whole epochs. It has no paths."""
        return self.algo.fit(self.cloner)

    def learn(
        self, steps: int | None = None, callback: Callable[[Row], Any] | None = None, progress: bool = True
    ) -> BC:
        def go_on(row: Row) -> Any:
            verdict = callback(row) if callback else None
            if not self.cloner.stopped:
                return verdict
            self.logger.log(f"Cloning stops early: the error has hardly fallen in {self.patience} iterations.")
            return False

        return self if steps is None and self.cloner.stopped else super().learn(steps, go_on, progress)

    def close(self) -> None:
        super().close()
        self.cloner.close()
