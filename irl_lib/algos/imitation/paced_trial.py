"""Judging a policy a few steps at a time, while the samplers would otherwise wait for an update."""

from __future__ import annotations

import copy
import uuid

from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.nearness import Trace
from irl_lib.policies.base import Policy
from irl_lib.samplers.pool import SamplerPool
from irl_lib.workers.tasks import SamplingTask


class PacedTrial:
    """What `Judge.offer` does, cut into pieces that the first sampler plays after its batches.

    A piece is a number of steps, never of seconds, so the seed fixes the iteration in which the trial ends.
    """

    def __init__(self, judge: Judge, policy: Policy, samplers: SamplerPool) -> None:
        self._judge, self._policy, self._samplers = judge, copy.deepcopy(policy), samplers
        self._trial = judge.trial(self._policy)
        self._start_look(next(self._trial))
        self._piece_under_way = False

    def _start_look(self, episodes: tuple[int, int]) -> None:
        self._look = {"job": self._judge.job_for(self._policy, *episodes), "key": uuid.uuid4().hex}

    def advance(self, steps: int | None) -> float | None:
        """Take in the last piece. Returns the nearness if that was all, and else starts a piece of so many steps."""
        traces = self._take_piece()
        try:
            if traces is not None:
                self._start_look(self._trial.send(traces))
        except StopIteration as end:
            return float(end.value)
        self._start_piece(steps)
        return None

    def finish(self) -> float:
        """Play the rest now, any further looks on all the samplers, and return the nearness."""
        traces = self._take_piece()
        while traces is None:
            self._start_piece(None)
            traces = self._take_piece()
        return self._judge.play_out(self._policy, self._trial, traces)

    def _start_piece(self, steps: int | None) -> None:
        self._samplers.submit_side_tasks(self._policy, [SamplingTask("advance_job", {**self._look, "steps": steps})])
        self._piece_under_way = True

    def _take_piece(self) -> list[Trace] | None:
        """The traces of the look, if the last piece has ended it."""
        # There is no result if the samplers were closed meanwhile. New ones begin the look again.
        results = self._samplers.collect_jobs() if self._piece_under_way else []
        taken, traces = results[0] if results else (0, None)
        self._judge.steps += taken
        return traces
