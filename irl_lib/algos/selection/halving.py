"""Choosing among candidate policies by successive halving (Jamieson and Talwalkar 2016), and keeping the best."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, List, Sequence

import numpy as np

from irl_lib.algos.selection.checks import DISTANCE, Checks, Report
from irl_lib.algos.selection.episodes import Episode, play
from irl_lib.envs.adapter import Env
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with
from irl_lib.samplers.paths import Path

#: Calls each job with an environment, in the samplers, and returns the results in order.
RunJobs = Callable[[Sequence[Callable[[Env], Any]]], List[Any]]

#: The shares of the checks' episodes that have been played after each round.
_ROUNDS = 1 / 8, 1 / 4, 1 / 2, 1
_JOBS, _UNTRAINED_STEPS = 8, 1000
#: A policy that is not this much nearer than the untrained one is not worth more episodes.
_UNTRAINED_SHARE = 0.9
#: A policy is good enough to stop at if it needs only this share of the distance that a match is allowed.
_SATISFYING_SHARE = 0.25


class Selector:
    """Plays all policies from the same start states, and keeps the nearest, or the nearest that passes the checks.

    Each round doubles the episodes, and drops the worse half of the candidates and any that is behind the kept policy.
    Only a candidate that may still match plays the last round, whose episodes have had no part in choosing it.

    Attributes:
        state, report, states: the kept policy's, or None. The last is what `Checks.compare_states` gives.
        steps: the simulator steps that it has taken.
        paths: the first round's episodes of each `offer` with `keep_paths`, until the caller takes them.
    """

    checkpointed = ("checks", "state", "report", "states", "by_round", "steps")

    def __init__(self, checks: Checks, run_jobs: RunJobs, rng: np.random.Generator) -> None:
        self.checks, self._run_jobs = checks, run_jobs
        self._seeds = rng.integers(2**20, 2**31, checks.episodes).tolist()
        self._counts = [int(np.ceil(share * checks.episodes)) for share in _ROUNDS]
        self._untrained_count = int(np.clip(_UNTRAINED_STEPS // checks.usual_length, self._counts[0], checks.episodes))
        self.steps = 0
        self.paths: list[Path] = []
        self.forget()

    def forget(self) -> None:
        """Drop the kept policy, since it no longer compares with the ones to come."""
        self.state: Arrays | None = None
        self.report: Report | None = None
        self.states: dict[str, Any] | None = None
        #: The kept policy's nearness after each round.
        self.by_round: list[float] = []

    @property
    def nearness(self) -> float | None:
        """That of the kept policy."""
        return self.by_round[-1] if self.by_round else None

    @property
    def passed(self) -> bool:
        """Whether the kept policy has passed every check on all its episodes."""
        return bool(self.report and self._rank(self.report)[0] == 0)

    @property
    def satisfied(self) -> bool:
        """Whether it has passed with so much to spare that a better one is not worth looking for."""
        if not (self.report and self.passed):
            return False
        (distance,) = [check for check in self.report["checks"] if check["name"] == DISTANCE]
        own = distance["demonstrations"]
        return distance["policy"] <= own + _SATISFYING_SHARE * (distance["threshold"] - own)

    def least_steps(self, candidates: int) -> float:
        """About what the first round costs for so many candidates, and for the untrained policy if that is to come."""
        untrained = 0 if self.checks.baseline else self._untrained_count
        return (candidates * self._counts[0] + untrained) * self.checks.usual_length

    def offer(
        self, candidates: Sequence[Policy], room: float = np.inf, keep_paths: bool = False
    ) -> tuple[Policy, Report]:
        """Keep the best candidate if it beats the kept policy. Returns that candidate, and its last round's report.

        Rounds after the first are left out where they would take more than `room` steps in all.
        """
        most_steps = self.steps + room
        if not self.checks.baseline:
            self.checks.calibrate(self._play([None], 0, self._untrained_count, keep_paths)[0])
        if self.state and not self.report:  # as in a run of format 1, whose checks were others
            candidates, self.by_round = [*candidates, policy_with(candidates[0], self.state)], []
        episodes: list[list[Episode]] = [[] for _ in candidates]
        reports: list[list[Report]] = [[] for _ in candidates]
        alive, played = list(range(len(candidates))), 0
        for number, count in enumerate(self._counts):
            if number and self.steps + len(alive) * (count - played) * self.checks.usual_length > most_steps:
                break
            new = self._play([candidates[index] for index in alive], played, count, keep_paths and not number)
            for index, more in zip(alive, new):
                episodes[index] += more
                reports[index].append(self.checks(episodes[index]))
            alive.sort(key=lambda index: (not reports[index][-1]["passed"], reports[index][-1]["nearness"]))
            best, played = alive[0], count
            alive = [index for index in alive[: -(-len(alive) // 2)] if self._goes_on(reports[index][-1], number)]
            if not alive:
                break
        if self._beats_the_kept(reports[best]):
            self.state, self.report = copy.deepcopy(candidates[best].get_state()), reports[best][-1]
            self.states = self.checks.compare_states(episodes[best])
            self.by_round = [report["nearness"] for report in reports[best]]
        return candidates[best], reports[best][-1]

    def _goes_on(self, report: Report, number: int) -> bool:
        if report["passed"] and not self.passed:
            return True
        # Few episodes seem further off than many, so the bar is the kept policy's worst from this round on.
        bar = max(self.by_round[number:] or self.by_round[-1:] or [np.inf])
        ahead = report["nearness"] < min(bar, _UNTRAINED_SHARE * self.checks.baseline["nearness"])
        return ahead and (report["passed"] or (number < len(_ROUNDS) - 2 and not self.passed))

    def _beats_the_kept(self, reports: list[Report]) -> bool:
        if not self.report:
            return True
        if self.passed or self._rank(reports[-1])[0] == 0:
            return self._rank(reports[-1]) <= self._rank(self.report)
        # Compare like with like: both after the last round that both have played.
        rounds = min(len(reports), len(self.by_round))
        return reports[rounds - 1]["nearness"] <= self.by_round[rounds - 1] and (
            reports[-1]["nearness"] <= self.report["nearness"]
        )

    def _rank(self, report: Report) -> tuple[int, float]:
        return int(not (report["passed"] and report["episodes"] == self.checks.episodes)), report["nearness"]

    def _play(self, policies: Sequence[Policy | None], start: int, stop: int, keep_paths: bool) -> list[list[Episode]]:
        shares = [each.tolist() for each in np.array_split(self._seeds[start:stop], min(_JOBS, stop - start))]
        job = functools.partial(play, horizon=self.checks.horizon, view=self.checks.view, keep_paths=keep_paths)
        results = self._run_jobs(
            [functools.partial(job, policy=policy, seeds=seeds) for policy in policies for seeds in shares]
        )
        episodes = [episode for result in results for episode in result]
        self.steps += sum(len(episode.states) - 1 for episode in episodes)
        self.paths += [episode.path for episode in episodes if episode.path]
        return [episodes[at : at + stop - start] for at in range(0, len(episodes), stop - start)]
