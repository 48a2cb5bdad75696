"""The `algo` of a method that trains the policy itself, with no learner."""

from __future__ import annotations

from typing import Any

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path
from irl_lib.settings import Setting


class Supervised(Algorithm):
    """Keeps a policy, its samplers, the counters and the log, and updates nothing."""

    gamma = 1.0

    @classmethod
    def declared_settings(cls) -> dict[str, Setting]:
        return {name: setting for name, setting in super().declared_settings().items() if name != "gamma"}

    def default_envs(self) -> int:
        return 1

    def sample(self, steps: int, policy: Policy | None = None, whole_episodes: bool = False) -> list[Path]:
        """Take `steps` environment steps with the policy's noise, and return their paths.

        Another `policy` must be of the same class at every call. The steps count once they are given to `record`.
        """
        self.begin_iteration()
        self.samplers.submit(policy or self.policy, steps, whole_episodes)
        return self.samplers.collect()

    record = Algorithm.record_iteration

    def fit(self, cloner: Any) -> tuple[int, list[Path]]:
        """An iteration that is one round of a `Cloner`, whose updates count as steps."""
        self.begin_iteration()
        stats = cloner.round()
        return self.record(stats, steps=stats.pop("Updates"))
