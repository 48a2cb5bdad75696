"""Cloning from states alone, in rounds: explore, fit an inverse model, label the demonstrations, clone, and judge."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.imitation.candidates import CloneMaker
from irl_lib.algos.imitation.inverse_model import InverseModel
from irl_lib.algos.imitation.judge import Judge, RunJobs
from irl_lib.algos.imitation.rounds import Rounds
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.resets import StateSetter
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

_UPDATES, _LEARNING_RATE = 1600, 5e-3
_MOST_SCALES = 3


class InverseRounds(Rounds):
    """Each round explores with the newest clone and the nearest so far, and offers the judge a new clone."""

    checkpointed = ("model", "_newest_state", "_rng", "_maker")

    def __init__(
        self, policy: Policy, demos: Transitions, judge: Judge, run_jobs: RunJobs, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._policy, self.judge, self._run_jobs, self._rng = policy, judge, run_jobs, rng
        self._maker = CloneMaker(policy)
        self.model = InverseModel(demos, policy.spaces.action, np.random.default_rng(rng.integers(2**32)))
        self._newest_state: Arrays | None = None

    def round(self, steps: int, setter: StateSetter | None = None) -> tuple[Policy, dict[str, float]]:
        """Explore for `steps`, half of them from demonstrated states if there is a `setter`.

        Returns the new clone, and the values to log. `Explored` is the steps taken.
        """
        judge = self.judge
        model, explored = self.model, 0
        # The first round's random actions show the model the whole range.
        states = [self._newest_state, judge.best_state] if model.params else [None, None]
        policies = [policy_with(self._policy, state) if state else None for state in states]
        for tries_left in reversed(range(_MOST_SCALES)):
            results = self._run_jobs(model.exploration_jobs(policies, steps, setter))
            explored += sum(len(result["actions"]) for result in results)
            if model.params or not (tries_left and model.rescale(results)):
                break
        loss = self.model.learn(results)
        labels = self.model.labels()
        clone = self._maker.clone(labels, _UPDATES, _LEARNING_RATE, self._rng, self.model.units)
        nearness = judge.offer(clone, hurry=True)
        self._newest_state = clone.get_state()
        self._count(nearness)
        return clone, {"Explored": explored, "InverseModelLoss": loss, "Nearness": nearness}

    def close(self) -> None:
        """Free the graphs."""
        self._maker.close()
        self.model.close()
