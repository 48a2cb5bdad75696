"""Pretraining: the stages in order, until one yields a policy that passes the checks with room to spare."""

from __future__ import annotations

from typing import Any, Callable

from irl_lib.algos.pretraining.stages import STAGES, Stage
from irl_lib.algos.pretraining.workspace import RoundSettings, Workspace
from irl_lib.algos.selection.checks import Report
from irl_lib.policies.base import Policy
from irl_lib.settings import count
from irl_lib.settings.kinds import some_of
from irl_lib.state import restore, snapshot


class PretrainingSettings(RoundSettings):
    """The settings of all stages."""

    stages: tuple[str, ...] = some_of(*STAGES, least=0, doc="The stages of pretraining, in order.")
    exploration_steps: int = count(2000, least=2, doc="Steps of exploring in each round of a stage with a model.")
    recovery_steps: int = count(80_000, doc="The most simulator steps for recovering actions by resets.")
    model_horizon: int = count(32, most=1000, doc="The length of the episodes that are imagined in the learned model.")


class Pretraining:
    """Works through those of the named stages that apply, and offers all their candidates to the selector."""

    checkpointed = ("workspace",)

    def __init__(self, workspace: Workspace, names: tuple[str, ...], say: Callable[[str], None]) -> None:
        self.workspace, self._say = workspace, say
        #: The names of the stages that are not over, and the first of them once it has begun.
        self.waiting = [name for name in names if STAGES[name].applies(workspace)]
        self._stage: Stage | None = None

    def step(self, room: float, after_checks: Callable[[], None]) -> dict[str, Any]:
        """One piece of the present stage, within `room` simulator steps. Returns the values to log.

        It calls `after_checks` whenever the selector has new episodes.
        """
        workspace, selector, name = self.workspace, self.workspace.selector, self.waiting[0]
        stage = self._stage = self._stage or STAGES[name](workspace)
        limit = workspace.steps + selector.steps + room

        def offer(candidates: list[Policy]) -> tuple[Policy, Report]:
            found = selector.offer(candidates, limit - workspace.steps - selector.steps, keep_paths=True)
            after_checks()
            return found

        def offer_first_policy() -> None:
            """The one that the run came with may be trained already."""
            if not selector.checks.baseline:
                offer([workspace.policy])

        workspace.while_cloning = offer_first_policy
        candidates, stats = stage.step(room)
        if candidates:
            offer_first_policy()
            best, stats["report"] = offer(candidates)
            stage.note(best, stats["report"]["nearness"])
        if stage.is_over or selector.satisfied:
            state = f". The best policy is at a nearness of {selector.nearness:.3f}" if candidates else ""
            self._say(f"{stage.title}: {stage.summary}{state}.")
            self._end_stage(self.waiting if selector.satisfied else [name, *stage.makes_needless()])
        return {**stats, "Stage": name}

    def _end_stage(self, dropped: list[str]) -> None:
        """Drop these stages. After the last, drop the explored steps too, or every checkpoint would hold them."""
        if self._stage:
            self._stage.close()
        self._stage, self.waiting = None, [name for name in self.waiting if name not in dropped]
        if not self.waiting and self.workspace.explorer:
            self.workspace.explorer.forget_steps()

    def get_state(self) -> dict[str, Any]:
        """The stages to come, and how far the first has got."""
        return {"waiting": self.waiting, "stage": snapshot(self._stage)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take what `get_state` gave."""
        self.waiting = [name for name in state["waiting"] if STAGES[name].applies(self.workspace)]
        self._stage = state["stage"] and restore(STAGES[self.waiting[0]](self.workspace), state["stage"])

    def close(self) -> None:
        """Free the graphs."""
        self.workspace.candidates.close()
        if self._stage:
            self._stage.close()
