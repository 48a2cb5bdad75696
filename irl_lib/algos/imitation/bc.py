"""Behavioural cloning (Pomerleau 1989)."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Sequence

from irl_lib.algos.imitation.cloning import Cloner
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.errors import UsageError
from irl_lib.samplers.paths import Path

_SAMPLING_SETTINGS = ("workers", "n_envs", "step_timeout", "max_restarts")


class BC(Imitator):
    """Fits a policy to the expert's actions. `steps` counts Adam updates, and is only a limit.

    `learn` ends early when the error on the held-out rows stops falling, and `last_policy` is always the best
    there so far. It takes `Imitator`'s arguments.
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

    def is_finished(self) -> bool:
        return self.cloner.stopped

    def _finish_learning(self) -> None:
        super()._finish_learning()
        if self.cloner.stopped:
            self.logger.log(f"Cloning stops early: the error has hardly fallen in {self.patience} iterations.")

    def _run_jobs(self, jobs: Sequence[Callable[..., Any]], meanwhile: Callable[[], Any] | None = None) -> list[Any]:
        """There are no samplers, so the judge's episodes are played here."""
        with contextlib.closing(self.algo.samplers.source.make()) as env:
            return [job(env) for job in jobs]

    def _may_move_environment(self) -> bool:
        """Cloning needs only the spaces, so it never moves an instance, which may be a real machine."""
        return not self.algo.samplers.source.is_instance

    def _judge_if_due(self, last: bool) -> None:
        if not self._may_move_environment():
            self._keeper = None
        try:
            super()._judge_if_due(last)
        except Exception as error:
            self._keeper = None
            self._warn([f"The clone is not judged, since its environment raised {type(error).__name__}: {error}"])

    def close(self) -> None:
        super().close()
        self.cloner.close()
