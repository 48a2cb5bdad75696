"""The base of every method that learns from demonstrations."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.trainer import Trainer
from irl_lib.algos.imitation.cloning import CloningSettings
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.demos.layouts import check_paths
from irl_lib.demos.transitions import Transitions, to_transitions
from irl_lib.samplers.paths import Path


class Imitator(Trainer, CloningSettings):
    """A method that learns from demonstrations. A subclass writes `step`, and makes its own parts in `build_method`.

    It then saves, loads, resumes and runs as `--method` with its class's name. Its `algo` has the policy and the
    samplers. Unless `algo_class` names a learner, that is a `Supervised`, with `sample` and `record`.

    Args:
        env: an id, a function that makes an environment, an instance, or a learner that is already made.
        experts: the demonstrations, as `load_expert_rollouts` gives them.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
        **settings: its own, and those of its parts.

    Attributes:
        experts: the demonstrations, as checked paths.
        demos: their steps as rows: `observations`, and `actions` and `next_observations` if the method needs them.
        expert_return: their mean return, or None. It is only shown.
    """

    algo_class: ClassVar[type[Algorithm] | None] = Supervised

    def __init__(
        self,
        env: Any,
        experts: Any = None,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        self.experts: list[Path] = experts
        self.expert_return: float | None = None
        super().__init__(env, env_kwargs=env_kwargs, preset=preset, **settings)
        self._scale_policy()  # only now, since a method may swap the policy for a gated one

    def _scale_policy(self) -> None:
        """Unbounded actions have no scale but the expert's. Even a method that needs no actions takes that."""
        size = self.algo.spaces.action.size
        actions = [path["actions"] for path in self.experts if isinstance(path.get("actions"), np.ndarray)]
        rows = [each.reshape(-1, size) for each in actions if each.dtype.kind in "fi" and each.size == len(each) * size]
        if rows and all(np.isfinite(each).all() for each in rows):
            self.algo.policy.scale_to_actions(np.concatenate(rows))

    @property
    def needs_demonstrations(self) -> bool:
        """Whether it cannot start without any."""
        return self.algo_class is not Supervised or self.needs_actions or self.needs_next_observations

    @property
    def needs_actions(self) -> bool:
        """Whether the demonstrations must have actions. A subclass may assign True to this name."""
        return False

    @property
    def needs_next_observations(self) -> bool:
        """Whether it looks at the state after each step. A subclass may assign True to this name."""
        return False

    def _take_parts(self, parts: Assembly) -> None:
        super()._take_parts(parts)
        if self.experts is None and not self.needs_demonstrations:
            self.experts = []
            return
        self._warn(self._take_demonstrations(self.experts, self.needs_actions, self.needs_next_observations).warnings)

    def _take_demonstrations(self, experts: Any, need_actions: bool, need_next: bool) -> Transitions:
        self.experts = check_paths(experts, need_actions)
        self.demos = to_transitions(self.experts, self.algo.spaces, need_actions=need_actions, need_next=need_next)
        self.expert_return = self.demos.mean_return
        return self.demos

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            self.logger.log(message)
            warnings.warn(message, stacklevel=3)

    def _progress_note(self) -> str:
        return "" if self.expert_return is None else f" (expert {self.expert_return:.0f})"

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "expert_return": self.expert_return}
