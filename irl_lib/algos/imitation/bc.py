"""Behavioural cloning (Pomerleau 1989)."""

from __future__ import annotations

from typing import Any, Callable

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.trainer import Imitator
from irl_lib.algos.imitation.cloning import Cloner
from irl_lib.errors import UsageError
from irl_lib.logger import Row
from irl_lib.samplers.paths import Path
from irl_lib.settings import Setting

_UNUSED = ("n_envs", "gamma", "step_timeout", "max_restarts")


class Supervised(Algorithm):
    """The `algo` of `BC`: a policy with its counters and its evaluation. It samples nothing."""

    n_envs, gamma, step_timeout, max_restarts = 1, 1.0, None, 0

    @classmethod
    def declared_settings(cls) -> dict[str, Setting]:
        return {name: setting for name, setting in super().declared_settings().items() if name not in _UNUSED}

    def fit(self, cloner: Cloner) -> tuple[int, list[Path]]:
        """One round of cloning, whose updates count as steps."""
        self._begin_iteration()
        stats = cloner.round()
        steps = stats.pop("Updates")
        self.iteration += 1
        self.total_timesteps += steps
        self._log([], steps, stats)
        return self.iteration, []


class BC(Imitator):
    """Fits a policy to the expert's actions. `steps` counts Adam updates, and is only a limit.

    `learn` ends early when the error on the held-out rows stops falling, and the policy is always the best so far.
    """

    name = "bc"
    clone_min_std = 0.01

    checkpointed = ("cloner",)

    def __init__(
        self,
        env: Any,
        experts: Any,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        algo = settings.get("algo", Supervised)
        if not (isinstance(algo, dict) or algo in (Supervised, Supervised.__name__)):
            raise UsageError("Cloning needs no algo. To go on from a clone, use another method with warm_start=True.")
        more_parts = {"algo": Supervised, "trainer": type(self)}
        parts = Assembly(env, settings, env_kwargs=env_kwargs, preset=preset, method=self.name, more_parts=more_parts)
        if parts.settings["algo"].get("workers"):
            raise UsageError("Cloning samples nothing, so leave out workers.")
        super().__init__(parts.make_algo(), **parts.settings["trainer"])
        demos = self._take_demonstrations(experts, need_actions=True, need_next=False)
        self._warn(demos.warnings)
        self.cloner = Cloner(self.algo.policy, demos, self, self.algo.seed)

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
