"""The stages of pretraining. Each works in small pieces that yield candidates, so a checkpoint can follow any piece."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.pretraining.completion import CompletingModel
from irl_lib.algos.pretraining.forward_model import ForwardModel
from irl_lib.algos.pretraining.inverse_model import InverseModel
from irl_lib.algos.pretraining.labels import Labels
from irl_lib.algos.pretraining.model_training import ModelTrainer, can_train_in_a_model
from irl_lib.algos.pretraining.recovery import LEAST_FITTED_SHARE, labels_from, recovery_jobs
from irl_lib.algos.pretraining.workspace import Workspace
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

#: Recovery reports and can be interrupted after about this many steps.
_PIECE_STEPS = 40_000
#: If the simulator repeats this share of the steps, no model will find better actions.
_EXACT_SHARE = 0.9
_LEAST_GAIN = 0.05


class Stage:
    """Yields candidates, a piece at a time, until it `is_over`. `summary` says in words what it has done."""

    title: ClassVar[str]
    checkpointed: tuple[str, ...] = ("is_over", "summary")

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.is_over, self.summary = workspace, False, ""

    @classmethod
    def applies(cls, workspace: Workspace) -> bool:
        """Whether it has anything to work with."""
        return workspace.paired is not None

    def step(self, room: float) -> tuple[list[Policy], dict[str, Any]]:
        """The next piece, within `room` simulator steps. Returns its candidates, and values to log."""
        raise NotImplementedError

    def makes_needless(self) -> tuple[str, ...]:
        """The later stages that could do no better than this one has."""
        return ()

    def note(self, best: Policy, nearness: float) -> None:
        """Hear which of those candidates was the best, and how near."""

    def close(self) -> None:
        """Free the graphs."""


class _Cloning(Stage):
    """Gets actions for the demonstrated states, and clones them: once, which often does, and then in the other ways."""

    checkpointed: tuple[str, ...] = ("clones",)
    clones = 0

    def _clone(self, labels: Labels) -> list[Policy]:
        workspace, names = self.workspace, self.workspace.settings.clone_recipes
        return workspace.clone(labels, names[1:] if self.clones else names[:1])

    def note(self, best: Policy, nearness: float) -> None:
        """Clones count only once they are checked, so that a run that was interrupted before makes them again."""
        recipes = len(self.workspace.settings.clone_recipes)
        self.clones = recipes if self.clones else 1
        self.is_over = self.clones == recipes


class FileActions(_Cloning):
    """Clones the demonstrations' own actions."""

    title = "Actions"

    @classmethod
    def applies(cls, workspace: Workspace) -> bool:
        return workspace.acted is not None

    def step(self, room: float) -> tuple[list[Policy], dict[str, Any]]:
        acted = self.workspace.acted
        assert acted is not None and acted.actions is not None
        self.summary = f"cloned the demonstrations' own, for {len(acted.actions):,} steps"
        return self._clone(Labels(acted.observations, acted.actions.reshape(len(acted.actions), -1))), {}


class SimulatorActions(_Cloning):
    """Puts the simulator into each demonstrated state, solves for the action that leads to the next, and clones."""

    title = "Simulator"
    checkpointed = ("plan", "solved")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        #: The seed and the steps that fix the jobs, and the results of those that are done.
        self.plan: list[int] = []
        self.solved: list[Any] = []
        self._fitted = 0.0

    @classmethod
    def applies(cls, workspace: Workspace) -> bool:
        return bool(workspace.paired and workspace.setter and not workspace.recording)

    def step(self, room: float) -> tuple[list[Policy], dict[str, Any]]:
        workspace, space = self.workspace, self.workspace.policy.spaces.action
        demos, setter = workspace.paired, workspace.setter
        if not (demos and setter):  # the environment has been replaced
            self.is_over, self.summary = True, "it cannot be put into a demonstrated state"
            return [], {}
        self.plan = self.plan or [
            int(workspace.rng.integers(2**31)),
            int(min(workspace.settings.recovery_steps, room / 2)),
        ]
        per_row = 2 * (space.size + 3)  # two Jacobians by finite differences, and the steps along them
        jobs = recovery_jobs(demos, setter, self.plan[1], per_row, np.random.default_rng(self.plan[0]))
        waiting = jobs[len(self.solved) :]
        if waiting:
            costs = np.cumsum([len(job.keywords["rows"]) * per_row for job in waiting])
            solved = workspace.run_jobs(waiting[: max(int(np.searchsorted(costs, _PIECE_STEPS)), 2)], tensorflow)
            workspace.steps += sum(part.steps for part in solved)
            self.solved = [*self.solved, *map(list, solved)]
        labels, fitted = labels_from(self.solved, demos, space)
        self._fitted = fitted
        self.summary = f"the recovered actions repeat {fitted:.0%} of {len(labels.actions):,} demonstrated steps"
        if fitted < LEAST_FITTED_SHARE:
            self.is_over, self.summary = True, f"{self.summary}, so the states may be noisy or from other physics"
        return [] if self.is_over or len(self.solved) < len(jobs) else self._clone(labels), {"FittedShare": fitted}

    def makes_needless(self) -> tuple[str, ...]:
        return ("inverse_model",) if self._fitted > _EXACT_SHARE else ()


class _Rounds(Stage):
    """Explores, fits a model and yields candidates in each round, for as long as those get nearer."""

    checkpointed: tuple[str, ...] = ("model", "newest", "rounds", "stale_rounds", "mark")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.newest: Arrays | None = None
        self.rounds = self.stale_rounds = 0
        self.mark: float | None = None

    def note(self, best: Policy, nearness: float) -> None:
        self.newest, self.rounds, self.stale_rounds = best.get_state(), self.rounds + 1, self.stale_rounds + 1
        if self.mark is None or nearness < (1 - _LEAST_GAIN) * self.mark:
            self.mark, self.stale_rounds = nearness, 0
        self.is_over = self.stale_rounds >= self._patience()
        self.summary = f"{self.rounds} round{'s' * (self.rounds > 1)} of exploring and training"

    def _patience(self) -> int:
        return self.workspace.settings.rounds_without_gain

    def _policy(self, state: Arrays | None) -> Policy | None:
        return policy_with(self.workspace.policy, state) if state else None


class InverseModelRounds(_Rounds):
    """Labels the demonstrations with an inverse model, which also fills in what they lack, and clones them."""

    title = "Inverse model"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        settings, space = workspace.settings, workspace.policy.spaces.action
        parts = workspace.explorer, space, settings.model_hidden_sizes, 3 * settings.model_updates
        self.model = CompletingModel(workspace.recording, *parts) if workspace.recording else InverseModel(*parts)

    def step(self, room: float) -> tuple[list[Policy], dict[str, Any]]:
        workspace, names = self.workspace, self.workspace.settings.clone_recipes
        # The first round's random actions show the model the whole range.
        workspace.explore([self._policy(self.newest), self._policy(self.newest and workspace.selector.state)])
        labels, loss = self.model.label(workspace.rng)
        if isinstance(self.model, CompletingModel):
            workspace.complete(self.model.completed)
        return workspace.clone(labels, names, workspace.explorer.units), {"InverseModelLoss": loss}

    def _patience(self) -> int:
        """Until exploring reaches the expert's states, the labels improve for many rounds before the clones show it."""
        selector = self.workspace.selector
        is_far = (selector.nearness or 0) > selector.checks.baseline["nearness"] / 2
        return super()._patience() * (3 if is_far else 1)

    def close(self) -> None:
        self.model.close()


class LearnedModelRounds(_Rounds):
    """Trains the best policy on inside a forward model, where it meets its own mistakes, which a clone never has."""

    title = "Learned model"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        demos, settings = workspace.paired, workspace.settings
        assert demos is not None
        self.model = ForwardModel(demos, settings.model_hidden_sizes, settings.model_updates)
        self._trainer = ModelTrainer(
            demos, self.model, workspace.explorer, workspace.condition, settings.model_horizon, settings.model_updates
        )

    @classmethod
    def applies(cls, workspace: Workspace) -> bool:
        return workspace.paired is not None and can_train_in_a_model(workspace.policy, workspace.paired)

    def step(self, room: float) -> tuple[list[Policy], dict[str, Any]]:
        workspace = self.workspace
        policy = policy_with(workspace.policy, self.newest or workspace.selector.state or workspace.policy.get_state())
        workspace.explore([policy, policy])
        losses = {"ForwardModelLoss": self.model.learn(workspace.explorer, workspace.rng)}
        losses["RehearsalLoss"] = self._trainer.train(policy, workspace.rng)
        return [policy], losses

    def close(self) -> None:
        self.model.close()
        self._trainer.close()


STAGES: dict[str, type[Stage]] = {
    "actions": FileActions,
    "simulator": SimulatorActions,
    "inverse_model": InverseModelRounds,
    "learned_model": LearnedModelRounds,
}
