"""The head start: get the expert's actions by the cheapest way that works, clone them, and rehearse if need be."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, NamedTuple

import numpy as np

from irl_lib.algos.imitation.blurring import MOST_NUMBERS, blurred, blurred_linearly, takes_noise
from irl_lib.algos.imitation.candidates import CloneMaker
from irl_lib.algos.imitation.inverse_rounds import InverseRounds
from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.labels import Labels
from irl_lib.algos.imitation.recovery import LEAST_FITTED_SHARE, labels_from, recovery_jobs
from irl_lib.algos.imitation.rehearsal import Rehearsal, can_rehearse
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import Reading, StateSetter, find_state_setter
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy
from irl_lib.samplers.random_agent import random_actions

#: With fewer, there is no room to judge both the untrained policy and a clone.
FEWEST_STEPS = 4000
_FIRST_LOOK_STEPS = 1000
_TRIAL_STEPS = 48
_MOST_RECOVERY_STEPS = 80_000
_MOST_LABELS = 100_000
_FEWEST_CLONES, _MOST_CLONES = 3, 8
_FEWEST_UPDATES, _MOST_UPDATES, _LEARNING_RATE = 4000, 16_000, 3e-3
_LATER_UPDATES = 2
#: The noise on the states for each clone in turn, in deviations. No one amount suits every task.
_BOX_BLURS, _DISCRETE_BLURS = (0.003, 0.003, 0.0), (0.1, 0.0)
#: The clone of Box actions, counted from 0, that takes the expert to be linear around each state, and its noise.
_LINEAR_CLONE, _LINEAR_BLUR = 3, 0.3
#: Clones whose nearness differs by less than this factor are alike, so that more would be no better.
_ALIKE = 1.3
#: Clones within this share of the untrained policy's distance show that their actions are right.
_GOOD_SHARE = 0.15
_ROUND_STEPS, _ROUNDS_WITHOUT_GAIN, _MOST_ROUNDS = 2000, 6, 30
#: Twice as many once there is a good policy.
_REHEARSALS_WITHOUT_GAIN = 5
#: Exploring keeps the action space's units unless the labels' range is this many times narrower or wider.
_UNITS_SLACK = 2.0


class Material(NamedTuple):
    """What the head start may use: the rows that have actions, those with a next state, and simulator resets."""

    acted: Transitions | None
    paired: Transitions | None
    resets: bool


def _try_resets(env: Env, seed: int) -> tuple[StateSetter | None, int]:
    actions = random_actions(env.spaces.action, np.random.default_rng(seed), _TRIAL_STEPS)
    return find_state_setter(env, actions, seed)


class HeadStart:
    """Works through its stages a small piece at a time, so that a checkpoint can follow any piece.

    The stages are `untrained`, `simulator`, `clones`, `inverse_model`, `linear_clone`, `rehearsal` and `done`. Every
    policy that they make goes to the `judge`. `run_jobs` is as the judge's, and calls its second argument while the
    samplers work.
    """

    checkpointed = (
        *("stage", "steps", "_rng", "_untrained"),
        *("_setter_state", "_labels", "_source", "_scores", "_maker", "_inverse", "_rehearsal"),
    )

    def __init__(
        self,
        policy: Policy,
        material: Material,
        judge: Judge,
        run_jobs: Callable[..., list[Any]],
        rng: np.random.Generator,
        say: Callable[[str], None],
    ) -> None:
        self._policy, self._material, self._judge = policy, material, judge
        self._run_jobs, self._rng, self._say = run_jobs, rng, say
        self.stage = "untrained"
        #: The simulator steps spent on recovering actions and on rehearsal.
        self.steps = 0
        self._labels: Arrays = {}
        self._source = ""
        self._untrained: Arrays = {}
        self._scores: list[float] = []
        self._setter_state: list[Any] | None = None
        self._maker = CloneMaker(policy)
        inverse_rng = np.random.default_rng(rng.integers(2**32))
        self._inverse = material.paired and InverseRounds(policy, material.paired, judge, run_jobs, inverse_rng)
        self._rehearsal: Rehearsal | None = None
        if material.paired and self._inverse and can_rehearse(policy, material.paired):
            self._rehearsal = Rehearsal(policy, material.paired, self._inverse.model, judge, run_jobs)

    def step(self, steps_left: float) -> dict[str, Any]:
        """Do the next piece of work, and return the values to log."""
        if self.stage == "simulator":
            return self._recover(int(min(_MOST_RECOVERY_STEPS, steps_left / 2)))
        return {
            "untrained": self._begin,
            "clones": self._clone,
            "inverse_model": self._inverse_round,
            "linear_clone": self._clone_linearly,
            "rehearsal": self._rehearse,
        }[self.stage]()

    @property
    def least_steps(self) -> int:
        """The steps that must be left for the next piece of work."""
        a_round = _ROUND_STEPS + _FIRST_LOOK_STEPS
        by_stage = {"untrained": FEWEST_STEPS, "inverse_model": a_round, "rehearsal": a_round, "done": 0}
        return by_stage.get(self.stage, _FIRST_LOOK_STEPS)

    @property
    def has_cloned(self) -> bool:
        """Whether the judge's policy is a clone."""
        kept = self._judge.kept_state or self._untrained
        return any(not np.array_equal(kept[name], value) for name, value in self._untrained.items())

    @property
    def _good_nearness(self) -> float:
        return _GOOD_SHARE * (self._judge.first or 0)

    @property
    def _has_good_clone(self) -> bool:
        return self._judge.best_seen < self._good_nearness

    @property
    def _patience_in_rounds(self) -> int:
        """From a good clone, the later stages are the surer way. But the game alone is slow to mend a wrong ending."""
        if not self._has_good_clone:
            return _ROUNDS_WITHOUT_GAIN
        left_to_the_game = self._judge.ends_wrongly and not self._rehearsal
        return 2 * _ROUNDS_WITHOUT_GAIN if left_to_the_game else _ROUNDS_WITHOUT_GAIN // 2

    @property
    def _rounds_are_over(self) -> bool:
        inverse = self._inverse
        assert inverse
        stale = inverse.stale_rounds >= self._patience_in_rounds
        return self._judge.almost_satisfied or stale or inverse.rounds >= _MOST_ROUNDS

    def _begin(self) -> dict[str, Any]:
        self._untrained = copy.deepcopy(self._policy.get_state())
        nearness = self._judge.offer(self._policy, hurry=True)
        self._say(
            f"Start: the policy is at a nearness of {nearness:.3f}. The goal is {self._judge.goal:.3f}, "
            "and smaller is nearer."
        )
        acted = self._material.acted
        if acted is None or self._judge.satisfied:
            self._go_on_after("file")
        else:
            assert acted.actions is not None
            most = min(_MOST_LABELS, MOST_NUMBERS // acted.observations.shape[1])
            rows = self._rng.permutation(len(acted.observations))[:most]
            self._say(f"Actions: taken from the demonstrations, for {len(rows):,} steps.")
            self._start_cloning("file", Labels(acted.observations[rows], acted.actions[rows].reshape(len(rows), -1)))
        return {"Nearness": nearness}

    def _go_on_after(self, source: str) -> None:
        """Start the next stage, now that the actions from `source` have been cloned or given up, or after rehearsal."""
        labels, self._labels = self._labels, {}
        self.stage = self._stage_after(source, cloned=bool(labels) or source == "inverse_model")
        if self.stage == "done":
            self._finish()
        elif self._inverse and self.stage == "rehearsal" and source != "inverse_model":
            explorer = self._inverse.model
            explorer.units = explorer.units.fitted_to(labels["actions"], _UNITS_SLACK)

    def _stage_after(self, source: str, cloned: bool) -> str:
        if self._judge.content or not self._inverse:
            return "done"
        if source == "rehearsal":
            return "done" if self._has_good_clone or self._inverse.rounds else "inverse_model"
        # No way gives better actions than the file's, if those are right.
        if source == "file" and not self._has_good_clone:
            return "simulator" if self._material.resets else "inverse_model"
        if self._rehearsal and cloned and self.has_cloned:
            return "rehearsal"
        return "inverse_model" if source == "simulator" else "done"

    def _finish(self) -> None:
        """Drop the rounds' steps and networks, or every checkpoint would hold them."""
        self.close()
        self._rehearsal = None
        if self._inverse:
            self._inverse.model.start_afresh()

    @property
    def _setter(self) -> StateSetter | None:
        if self._setter_state is None:
            return None
        columns, readings = self._setter_state
        return StateSetter(columns, readings and [Reading(*reading) for reading in readings])

    def _recover(self, most_steps: int) -> dict[str, Any]:
        demos = self._material.paired
        assert demos is not None
        ((setter, steps),) = self._run_jobs([functools.partial(_try_resets, seed=int(self._rng.integers(2**30)))])
        self.steps += steps
        if setter is None:
            self._say("Simulator: it cannot be put into a demonstrated state, so it recovers no actions.")
            self._go_on_after("simulator")
            return {}
        solved = self._run_jobs(recovery_jobs(demos, setter, most_steps, self._rng), tensorflow)
        labels, fitted = labels_from(solved, demos, self._policy.spaces.action)
        steps = sum(part.steps for part in solved)
        self.steps += steps
        self._setter_state = [setter.columns.tolist(), setter.readings and [list(each) for each in setter.readings]]
        found = f"it repeats {fitted:.0%} of {len(labels.actions):,} demonstrated steps, after {steps:,} trials"
        if fitted < LEAST_FITTED_SHARE:
            self._say(f"Simulator: given up, as {found}. The states may be noisy, or from other physics.")
            self._go_on_after("simulator")
        else:
            self._say(f"Simulator: with the actions recovered by resetting it, {found}.")
            self._start_cloning("simulator", labels)
        return {"FittedShare": fitted}

    def _start_cloning(self, source: str, labels: Labels) -> None:
        self.stage, self._source, self._labels, self._scores = "clones", source, labels._asdict(), []

    def _clone(self) -> dict[str, Any]:
        labels, judge, scores = Labels(**self._labels), self._judge, self._scores
        updates = int(np.clip(len(labels.actions) // 4, _FEWEST_UPDATES, _MOST_UPDATES))
        # The first clone often does. Later ones are compiled, and so get more updates in about the same time.
        updates *= _LATER_UPDATES if scores else 1
        make = self._linear_clone if self._is_linear(len(scores)) else self._usual_clone
        scores.append(judge.offer(make(labels, updates)))
        usual = self._usual_scores
        alike = len(usual) > _FEWEST_CLONES and max(usual) < _ALIKE * min(usual)
        if judge.satisfied or (judge.content and len(usual) >= _FEWEST_CLONES) or alike or len(usual) >= _MOST_CLONES:
            self._say(f"Cloning: the nearest of {_counted(len(scores), 'clone')} is at {min(scores):.3f}.")
            self._go_on_after(self._source)
        return {"Nearness": scores[-1]}

    def _is_linear(self, number: int) -> bool:
        return number == _LINEAR_CLONE and self._policy.spaces.action.kind == "Box"

    @property
    def _usual_scores(self) -> list[float]:
        """The linear clone is far off for most experts, so it takes no other's turn and says nothing of the others."""
        return [score for number, score in enumerate(self._scores) if not self._is_linear(number)]

    def _usual_clone(self, labels: Labels, updates: int) -> Policy:
        blurs = _BOX_BLURS if self._policy.spaces.action.kind == "Box" else _DISCRETE_BLURS
        labels = blurred(labels, blurs[len(self._usual_scores) % len(blurs)], self._rng)
        return self._maker.clone(labels, updates, _LEARNING_RATE, self._rng)

    def _linear_clone(self, labels: Labels, updates: int) -> Policy:
        rng = copy.deepcopy(self._rng)  # so that the other clones are the same with it and without
        labels = blurred_linearly(labels, _LINEAR_BLUR, self._policy.spaces.action, rng)
        return self._maker.clone(labels, updates, _LEARNING_RATE, rng)

    def _inverse_round(self) -> dict[str, Any]:
        inverse, judge = self._inverse, self._judge
        assert inverse
        _, stats = inverse.round(_ROUND_STEPS, self._setter)
        self.steps += int(stats.pop("Explored"))
        if self._rounds_are_over:
            judge.settle(self._policy)
        # Those episodes may have shown that the clone is not as good as it seemed.
        if self._rounds_are_over:
            self._say(
                f"Inverse model: after {_counted(inverse.rounds, 'round')} of exploring and cloning, "
                f"the nearest policy is at {judge.nearness:.3f}."
            )
            labels = inverse.model.labels()
            if not judge.content and self._policy.spaces.action.kind == "Box" and takes_noise(labels):
                self.stage, self._labels = "linear_clone", labels._asdict()
            else:
                self._go_on_after("inverse_model")
        return stats

    def _clone_linearly(self) -> dict[str, Any]:
        """The rounds make no linear clone, since they are also BCO's."""
        nearness = self._judge.offer(self._linear_clone(Labels(**self._labels), _FEWEST_UPDATES))
        self._say(f"Cloning: with the inverse model's actions and a linear fit's gains, a clone is at {nearness:.3f}.")
        self._go_on_after("inverse_model")
        return {"Nearness": nearness}

    def _rehearse(self) -> dict[str, Any]:
        rehearsal, judge = self._rehearsal, self._judge
        assert rehearsal
        stats = rehearsal.round(_ROUND_STEPS, self._setter, max(self._good_nearness, judge.close_to_goal), self._rng)
        self.steps += int(stats.pop("Explored"))
        patience = _REHEARSALS_WITHOUT_GAIN * (2 if self._has_good_clone else 1)
        if judge.content or rehearsal.stale_rounds >= patience or rehearsal.rounds >= _MOST_ROUNDS:
            judge.settle(self._policy)
            self._say(
                f"Rehearsal: after {_counted(rehearsal.rounds, 'round')} of training inside a learned model, "
                f"the nearest policy is at {judge.nearness:.3f}."
            )
            rehearsal.close()
            self._rehearsal = None
            self._go_on_after("rehearsal")
        return stats

    def close(self) -> None:
        """Free the graphs."""
        for part in (self._maker, self._inverse, self._rehearsal):
            if part:
                part.close()


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
