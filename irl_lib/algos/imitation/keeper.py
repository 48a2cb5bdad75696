"""When a run's policy is judged, and which policy the run then has."""

from __future__ import annotations

import contextlib
import copy
import math
import zlib
from typing import Any, Iterator

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.paced_trial import PacedTrial
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

#: Judging's share of the steps with one sampler, where a judged step takes about as long as a trained one.
_SHARE = 1 / 12
#: A piece of a trial, as a share of the batch. A longer one would outlast the update, and delay the next batch.
_PIECE_SHARE = 1 / 16
#: More samplers than this hardly shorten an iteration, since the update then takes most of it.
_MOST_SAMPLERS = 4
_LEAST_GAP = 12_000
#: The policy at the end of a `learn` call is judged even if that is this many steps beyond the share.
_OVERDRAFT = 12_000
_MOST_WAITING = 6
#: The last policy counts as steady if the learner's steps have shrunk to this share of their size.
_STEADY_SCALE = 0.5


class Keeper:
    """Offers a learner's policy to a `judge` now and then, while it is `watching`.

    Several samplers would mostly wait for the judge's few episodes. So with those, training goes on meanwhile.

    Args:
        algo: the learner.
        judge: which keeps the nearest policy.
        defers: whether to put all judging off until `finish`, because it would cut into the training episodes.
        steers: whether the method waits for nearness to go on or stop, so that judging is part of its work.
    """

    checkpointed = ("judge", "_judged_at", "_judged", "allowance")

    def __init__(self, algo: Algorithm, judge: Judge, defers: bool, steers: bool) -> None:
        self._algo, self.judge, self._defers, self._steers = algo, judge, defers, steers
        #: Steps of judging that do not count against its share.
        self.allowance = 0
        self._judged_at = 0
        self._judged: int | None = None
        self._waiting: list[Arrays] = []
        self._source = algo.samplers.source
        self._left_as: int | None = None
        self._kept: tuple[Arrays, Policy] | None = None
        self._trial: PacedTrial | None = None
        self._considered_at = algo.total_timesteps

    @property
    def policy(self) -> Policy | None:
        """The nearest policy. None if none has been judged, or if the user has changed the weights since `learn`."""
        self._drop_if_outdated()
        state = self.judge.kept_state
        if state is None:
            return None
        if self._kept is None or self._kept[0] is not state:
            self._kept = state, policy_with(self._algo.policy, state)
        return self._kept[1]

    def _drop_if_outdated(self) -> None:
        """Weights that changed while nobody watched are the user's own doing, and must not be overruled."""
        if self._left_as not in (None, _fingerprint(self._algo.policy)):
            self._left_as = None
            self.judge.forget()

    @contextlib.contextmanager
    def watching(self, before_row: Any) -> Iterator[None]:
        """A block in which the learner calls `before_row` as each iteration ends."""
        self._drop_if_outdated()
        earlier, self._algo.before_row, self._left_as = self._algo.before_row, before_row, None
        self._considered_at = self._algo.total_timesteps
        try:
            yield
        finally:
            self._algo.before_row, self._trial = earlier, None
            self._left_as = None if earlier else _fingerprint(self._algo.policy)

    def consider(self, last: bool) -> dict[str, float]:
        """Judge the learner's policy if that is due, or if it is the `last`. Returns the values to log."""
        algo = self._algo
        steps = math.ceil(_PIECE_SHARE * (algo.total_timesteps - self._considered_at))
        self._considered_at = algo.total_timesteps
        earlier = self.advance_trial(None if last else steps)
        nearness = None if self._trial else self._offer_if_due(last, steps)
        return earlier if nearness is None else {"Nearness": nearness}

    def advance_trial(self, steps: int | None) -> dict[str, float]:
        """Take a trial under way so many steps further, or with None to its verdict. Returns the values to log."""
        self._drop_if_moved()
        if not self._trial:
            return {}
        nearness = self._trial.finish() if steps is None else self._trial.advance(steps)
        if nearness is None:
            return {}
        self._trial = None
        return {"Nearness": nearness, "NearnessTimesteps": self._judged_at}

    def _drop_if_moved(self) -> None:
        """Nearness in another environment does not compare."""
        if self._algo.samplers.source is not self._source:
            self._source, self._judged, self._waiting, self._trial = self._algo.samplers.source, None, [], None
            self.judge.forget()

    def _offer_if_due(self, last: bool, piece_steps: int) -> float | None:
        algo, judge = self._algo, self.judge
        credit = self._earned_steps() + self.allowance - judge.steps
        due = credit >= 0 and algo.total_timesteps - self._judged_at >= _LEAST_GAP
        if not (due or (last and (credit >= -_OVERDRAFT or judge.kept_state is None))):
            return None
        policy = algo.trained_policy
        if self._judged == _fingerprint(policy) and judge.kept_state:
            return None
        if self._defers and not last:
            self._waiting = [*self._waiting, copy.deepcopy(policy.get_state())][-_MOST_WAITING:]
            self._judged_at = algo.total_timesteps + algo.total_timesteps // 10  # so that they spread over a long run
            return None
        self._judged_at, self._judged = algo.total_timesteps, _fingerprint(policy)
        if algo.samplers.workers > 1 and not (last or self._steers):
            self._trial = PacedTrial(judge, policy, algo.samplers)
            return self._trial.advance(piece_steps)
        # A method that steers stops by nearness alone, so for it nothing else may count.
        nearness = judge.offer(policy, steady=last and not self._steers and algo.step_scale() <= _STEADY_SCALE)
        while self._waiting and judge.steps < self._earned_steps():
            judge.offer(policy_with(algo.policy, self._waiting.pop()))
        self._waiting = []
        return nearness

    def _earned_steps(self) -> float:
        """Samplers speed up training but hardly judging, which plays few episodes at once. So it gets fewer steps."""
        speed_up = 1 if self._steers else min(self._algo.samplers.workers or 1, _MOST_SAMPLERS)
        return _SHARE * self._algo.total_timesteps / speed_up

    def skip(self) -> None:
        """Count the learner's policy as judged just now, since the judge already knows it."""
        self._judged_at, self._judged = self._algo.total_timesteps, _fingerprint(self._algo.trained_policy)

    def get_state(self) -> dict[str, Any]:
        """Nothing of its own, but a checkpoint must not hold a policy that is outdated."""
        self._drop_if_outdated()
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """The learner is restored first, so its weights are those that the kept policy goes with."""
        self._left_as = _fingerprint(self._algo.policy)


def _fingerprint(policy: Policy) -> int:
    return zlib.crc32(policy.get_param_values().tobytes())
