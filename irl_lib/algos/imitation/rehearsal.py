"""Rehearsal, in rounds: explore, fit a forward model, train a policy inside it, and judge."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.imitation.exploring import Explorer
from irl_lib.algos.imitation.forward_model import ForwardModel
from irl_lib.algos.imitation.judge import Judge, RunJobs
from irl_lib.algos.imitation.rounds import Rounds
from irl_lib.algos.imitation.tracking import Tracker
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.resets import StateSetter
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

#: The exploration noise, as a share of the actions' range.
_NOISE = 0.2
_MOST_COLUMNS = 200
#: A new model goes astray in long episodes. So the outlook is left out for some rounds, and comes in over some more.
_ROUNDS_WITHOUT_OUTLOOK, _ROUNDS_TO_FULL_OUTLOOK = 2, 3


def can_rehearse(policy: Policy, demos: Transitions) -> bool:
    """Whether actions and states are real numbers, and the policy sees the states through nothing but its filter."""
    action, observation = policy.spaces.action, policy.spaces.observation
    rows = demos.observations[:: -(-len(demos.observations) // 100)]
    if action.kind != "Box" or action.dtype.kind != "f" or rows.dtype.kind != "f" or observation.size > _MOST_COLUMNS:
        return False
    return np.array_equal(policy.inputs(rows).get("observations", ()), policy.ob_rms(rows) if policy.ob_rms else rows)


class Rehearsal(Rounds):
    """Trains the nearest clone on, from round to round. It also learns from any steps that the `explorer` already has.

    A clone learns only what the expert did where the expert was. Here it also meets its own mistakes.
    """

    checkpointed = ("_state", "_model", "_tracker")

    def __init__(self, policy: Policy, demos: Transitions, explorer: Explorer, judge: Judge, run_jobs: RunJobs) -> None:
        super().__init__()
        self._policy, self._explorer, self._judge, self._run_jobs = policy, explorer, judge, run_jobs
        self._model = ForwardModel(demos)
        self._tracker = Tracker(demos, self._model, explorer)
        self._state: Arrays | None = None

    def round(self, steps: int, setter: StateSetter | None, good: float, rng: np.random.Generator) -> dict[str, float]:
        """Explore for `steps`, half of them from demonstrated states if there is a `setter`, and train on.

        Only a policy within the nearness `good` may be kept. One that has merely learned to stand is nearer than a
        clone that falls, but the game would never get it to walk.

        Returns the values to log. `Explored` is the steps taken.
        """
        explorer, judge = self._explorer, self._judge
        policy = policy_with(self._policy, self._state or judge.best_state or self._policy.get_state())
        results = self._run_jobs(explorer.exploration_jobs([policy, policy], steps, setter, _NOISE))
        explorer.remember(results)
        losses = {"ForwardModelLoss": self._model.learn(explorer, rng)}
        losses["RehearsalLoss"] = self._tracker.train(policy, self._foresight(good), rng)
        self._state, nearness = policy.get_state(), judge.offer(policy, hurry=True, within=good)
        if judge.leader_may_content:
            judge.settle(policy)
        self._count(nearness)
        return {"Explored": sum(len(result["actions"]) for result in results), **losses, "Nearness": nearness}

    def _foresight(self, good: float) -> float:
        """The outlook would count steps beyond a finish as off course, and teach a poor policy to stay at the start."""
        if self._judge.expert_finishes or self._judge.best_seen >= good:
            return 0.0
        return float(np.clip((self.rounds + 1 - _ROUNDS_WITHOUT_OUTLOOK) / _ROUNDS_TO_FULL_OUTLOOK, 0, 1))

    def close(self) -> None:
        """Free the graphs."""
        self._model.close()
        self._tracker.close()
