"""Judging policies by the nearness of their noiseless episodes, and keeping the nearest."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, Generator, Iterator, List, Sequence, Tuple

import numpy as np

from irl_lib.algos.imitation.nearness import Nearness, Trace
from irl_lib.algos.imitation.playing import play, play_stepwise
from irl_lib.envs.adapter import Env
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

#: Calls each job with an environment, in the samplers, and returns the results in order.
RunJobs = Callable[[Sequence[Callable[[Env], Any]]], List[Any]]
#: Yields the numbers at which the next episodes start and stop, is sent their traces, and returns the nearness.
Trial = Generator[Tuple[int, int], List[Trace], float]

_FEWEST_EPISODES, _MOST_EPISODES = 4, 32
_MOST_JOBS = 8
_LAST_LOOK = 2
#: A policy is near enough within this many times the demonstrations' own spread, or within the distance below.
_SPREADS, _ALWAYS_NEAR = 1.5, 0.08
#: However much the demonstrations differ, it must also have come most of the way from the first policy judged.
_SHARE_OF_FIRST = 0.25
_ALMOST_AT_GOAL, _CLOSE_TO_GOAL, _SHORT_OF_GOAL, _FAR_FROM_GOAL = 1.25, 1.5, 1.8, 4
#: A lead below this is worth less than the risk that a policy has a rare wrong ending, which its episodes missed.
_NARROW_LEAD = 0.05
#: Checking for luck is worth its steps for a policy within this share of the kept one's distance.
_WORTH_A_CHECK = 0.95


class Judge:
    """Plays every policy from the same start states, which are its own, and keeps the nearest.

    A policy gets three ever longer looks, together about `steps_per_policy` long. It drops out at the first in which
    it is clearly behind the kept one, so that poor policies cost little. Where trained policies have ended episodes
    wrongly, one that seems good enough may have been lucky, so it plays as many episodes again. A rare wrong ending
    may still go unseen, most of all while training moves fast. So there a narrow lead does not beat a steady policy.

    `room` says how many steps may still be spent. A policy always gets its first look, and the others if they fit.
    """

    checkpointed = (
        *("kept_state", "_kept_scores", "ends_wrongly", "_leader_state", "_leader_score"),
        *("_looks", "first", "_mishaps", "steps", "kept_return", "_kept_is_trusted", "_wary"),
    )

    def __init__(
        self,
        nearness: Nearness,
        run_jobs: RunJobs,
        rng: np.random.Generator,
        steps_per_policy: int,
        room: Callable[[], float] = lambda: np.inf,
    ) -> None:
        self._nearness, self._run_jobs, self._steps_per_policy, self._room = nearness, run_jobs, steps_per_policy, room
        self._seeds = rng.integers(2**20, 2**31, 2 * _MOST_EPISODES).tolist()
        #: The simulator steps that judging has taken.
        self.steps = 0
        self._looks = self._plan_looks(nearness.usual_length)
        self._spreads: dict[int, float] = {}
        #: Whether a policy that is short of the goal must also show that it was not lucky, before it is kept.
        self._wary = False
        self.forget()

    def forget(self) -> None:
        """Drop the kept policy, since it no longer compares with the ones to come."""
        self.kept_state: Arrays | None = None
        #: The mean of the environment's return over the kept policy's episodes, which is only shown.
        self.kept_return: float | None = None
        #: The nearness of the first policy judged.
        self.first: float | None = None
        #: Whether one of the kept policy's episodes ends early where the expert goes on, or the reverse.
        self.ends_wrongly = False
        #: Whether that has happened to any policy after the first.
        self._mishaps = False
        #: Whether the kept policy is a steady one that has ended no episode wrongly.
        self._kept_is_trusted = False
        self._kept_scores: list[float] = []
        self._leader_state: Arrays | None = None
        self._leader_score = 0.0
        self._leader_traces: list[Trace] = []

    def _plan_looks(self, length: float) -> list[int]:
        episodes = int(np.clip(round(self._steps_per_policy / length), _FEWEST_EPISODES, _MOST_EPISODES))
        return [-(-episodes // 8), episodes // 2, episodes]

    @property
    def usual_cost(self) -> float:
        """The steps that all three looks take."""
        return self._looks[-1] * self._nearness.usual_length

    @property
    def measure(self) -> Nearness:
        """What it judges by."""
        return self._nearness

    @property
    def expert_finishes(self) -> bool:
        """Whether the expert's aim is to end an episode early."""
        return self._nearness.expert_finishes

    @property
    def nearness(self) -> float | None:
        """That of the kept policy."""
        return self._kept_scores[-1] if self._kept_scores else None

    @property
    def best_seen(self) -> float:
        """The nearness of the kept policy, or of a better one that has had only its first look."""
        return min([*self._kept_scores[-1:], *([self._leader_score] if self._leader_state else [])], default=np.inf)

    @property
    def best_state(self) -> Arrays | None:
        """The state of the policy that `best_seen` is of."""
        return self._leader_state if self._leader_state and self._leader_score == self.best_seen else self.kept_state

    def _goal(self, episodes: int) -> float:
        if episodes not in self._spreads:
            self._spreads[episodes] = self._nearness.spread(episodes)
        return max(min(_SPREADS * self._spreads[episodes], _SHARE_OF_FIRST * (self.first or 0)), _ALWAYS_NEAR)

    @property
    def goal(self) -> float:
        """The nearness that counts as being about as near as the demonstrations are to each other."""
        return self._goal(self._looks[-1])

    @property
    def close_to_goal(self) -> float:
        """The nearness within which a policy that ends no episode wrongly is good enough."""
        return _CLOSE_TO_GOAL * self.goal

    @property
    def satisfied(self) -> bool:
        """Whether the kept policy has reached the goal."""
        return self.nearness is not None and self.nearness <= self.goal

    @property
    def almost_satisfied(self) -> bool:
        """Whether it is so close to the goal that a nearer policy is not worth the steps of judging that one."""
        goal = self.goal * (1 if self.ends_wrongly else _ALMOST_AT_GOAL)
        return self.nearness is not None and self.nearness <= goal

    @property
    def shortfall(self) -> float:
        """How many times further off the kept policy is than one that is close to the goal."""
        return (np.inf if self.nearness is None else self.nearness) / self.close_to_goal

    @property
    def content(self) -> bool:
        """Whether it is close enough to the goal that a slow way of getting nearer is not worth its steps."""
        return self.satisfied or (self.shortfall <= 1 and not self.ends_wrongly)

    @property
    def leader_may_content(self) -> bool:
        """Whether a policy that has had only its first look is, by that look, near enough for `content`."""
        return bool(self._leader_state) and self._leader_score <= self.close_to_goal

    def offer(self, policy: Policy, hurry: bool = False, steady: bool = False, within: float = np.inf) -> float:
        """Judge a policy, keep it if it is the nearest so far, and return its nearness over the episodes played.

        With `hurry`, one that leads but is short of the goal has only its first look, in the hope of a better one.
        Call `settle` after the last. A `steady` policy is the end of training in ever smaller steps.
        A policy whose first look is not `within` this distance drops out even if it leads, unless none is kept.
        """
        traces = self._play(policy, 0, self._looks[0])
        score = self._first_look(traces)
        if score > within and self.kept_state:
            self._mishaps |= self._has_wrong_ending(traces)
            return score
        if self._leader_state and score >= self._leader_score:
            if hurry and self._first_looks_suffice(traces):
                return score
            self.settle(policy)
        self._leader_state = None
        if hurry and self._goal(len(traces)) < score and self._may_win(0, score):
            self._leader_state, self._leader_score, self._leader_traces = _state_of(policy), score, traces
            return score
        return self.play_out(policy, self._look_on(policy, traces, steady))

    def _first_looks_suffice(self, traces: list[Trace]) -> bool:
        """Whether to believe that the leader is the better one. Where episodes end wrongly, it may have been lucky."""
        return not (self._mishaps or self._has_wrong_ending(traces))

    def trial(self, policy: Policy) -> Trial:
        """`offer`, for a caller that has the episodes played by `job_for`, and adds their steps to `steps`."""
        traces = yield 0, self._looks[0]
        self._first_look(traces)
        return (yield from self._look_on(policy, traces))

    def job_for(self, policy: Policy, start: int, stop: int) -> Callable[[Env], Iterator[Trace | None]]:
        """`play_stepwise` for these episodes, which lacks only the environment."""
        horizon, project = self._nearness.horizon, self._nearness.project
        return functools.partial(
            play_stepwise, policy=policy, seeds=self._seeds[start:stop], horizon=horizon, project=project
        )

    def _first_look(self, traces: list[Trace]) -> float:
        score = self._nearness(traces)
        if self.first is None:
            self.first = score
            # An environment may cut its episodes short without declaring a time limit.
            cut = [trace.values.shape[1] for trace in traces if not trace.terminated]
            self._looks = [len(traces), *self._plan_looks(min([self._nearness.usual_length, *cut]))[1:]]
        return score

    def play_out(self, policy: Policy, trial: Trial, traces: Any = None) -> float:
        """Take a trial to its verdict. One that has begun needs the `traces` that it has last asked for."""
        while True:
            try:
                start, stop = trial.send(traces)
            except StopIteration as end:
                return float(end.value)
            traces = self._play(policy, start, stop)

    def settle(self, like: Policy) -> None:
        """Finish judging the policy that `hurry` left waiting, which has the form of `like`."""
        state, self._leader_state = self._leader_state, None
        if state:
            leader = policy_with(like, state)
            traces = self._leader_traces or self._play(leader, 0, self._looks[0])
            self.play_out(leader, self._look_on(leader, traces))

    def grow_wary(self, like: Policy) -> None:
        """From now on the run may end with a policy that is short of the goal, so check those for luck too.

        The first is the kept one, which has the form of `like`.
        """
        self._wary = True
        if not (self.kept_state and self._mishaps) or self.ends_wrongly or self.content:
            return
        if self._needs_only_a_rough_figure(self._kept_scores[-1]) or self.usual_cost > self._room():
            return
        traces = self._play(policy_with(like, self.kept_state), self._looks[-1], 2 * self._looks[-1])
        if self._has_wrong_ending(traces):
            # Its earlier episodes are gone, so the mean of the two halves stands for the whole.
            self._kept_scores[-1] = (self._kept_scores[-1] + self._nearness(traces)) / 2
            self.ends_wrongly = True
            if self.kept_return is not None:
                self.kept_return = (self.kept_return + _mean_return(traces)) / 2

    def rematch(self, policy: Policy) -> float | None:
        """Play the kept policy and this one over the most episodes, and keep the nearer. Returns the former's nearness.

        Of many policies that end some episodes wrongly, the kept one is likely the luckiest in its few episodes.
        For any other, or without room, there is no rematch, and the result is None.
        """
        if not (self.kept_state and self.ends_wrongly) or 4 * self.usual_cost > self._room():
            return None
        scores: list[float] = []
        for each in (policy_with(policy, self.kept_state), policy):
            traces = self._play(each, 0, 2 * self._looks[-1])
            scores.append(self._nearness(traces))
            if scores[-1] <= scores[0]:
                self._keep(each, traces, scores[-1:], steady=False)
        return scores[0]

    def _may_win(self, look: int, score: float) -> bool:
        return not self._kept_scores or score < max(self._kept_scores[look:]) * self._slacks(score)[look]

    def _slacks(self, score: float) -> tuple[float, float, float]:
        """For each look, how many times the kept policy's distance a policy with this score must stay under."""
        # Few episodes say little, and they are further from the demonstrations than many for that reason alone.
        # Far from the goal that hardly counts, and a policy that is merely as good is not worth more episodes.
        first, second, last = (1.25, 1.1, 1.0) if score < _FAR_FROM_GOAL * self.goal else (0.95, 0.95, 1.0)
        if self._wary and self._mishaps and not self.ends_wrongly and score > self.close_to_goal:
            return first, min(second, 1.0), _WORTH_A_CHECK
        return first, second, last

    def _edge(self, trusted: bool) -> float:
        """How much further off than the kept policy another may be, and still win."""
        return _NARROW_LEAD * self._mishaps * (trusted - self._kept_is_trusted)

    def _look_on(self, policy: Policy, traces: list[Trace], steady: bool = False) -> Trial:
        """Take the looks in turn, and keep the policy unless it drops out at one of them."""
        scores: list[float] = []
        for look, episodes in enumerate(self._looks):
            if look and not self._fits(traces, episodes):
                if self._kept_scores and scores[-1] >= self._kept_scores[look - 1]:
                    return scores[-1]
                break
            if len(traces) < episodes:
                traces = traces + (yield len(traces), episodes)
            scores.append(self._nearness(traces))
            self._mishaps |= self._has_wrong_ending(traces) and scores[0] != self.first
            if look == _LAST_LOOK and self._may_be_lucky(traces, scores[-1], steady):
                traces = traces + (yield episodes, 2 * episodes)
                scores[-1] = self._nearness(traces)
            if not self._may_win(look, scores[-1] - self._edge(self._is_trusted(traces, steady))):
                return scores[-1]
            if look == _LAST_LOOK - 1 and self._needs_only_a_rough_figure(scores[-1]):
                break
        self._keep(policy, traces, scores, steady)
        return scores[-1]

    def _may_be_lucky(self, traces: list[Trace], score: float, steady: bool) -> bool:
        """Whether a policy that has had all its looks should play as many episodes again."""
        if not self._mishaps or self._has_wrong_ending(traces) or not self._fits(traces, 2 * len(traces)):
            return False
        leads = self._may_win(_LAST_LOOK, score)
        return (self._wary if leads else steady) or score <= self.close_to_goal

    def _is_trusted(self, traces: list[Trace], steady: bool) -> bool:
        return steady and not self._has_wrong_ending(traces)

    def _needs_only_a_rough_figure(self, score: float) -> bool:
        """Whether a policy is so far from the goal that it will not be the last to be kept."""
        return score > (_FAR_FROM_GOAL if self._mishaps else _SHORT_OF_GOAL) * self.goal

    def _keep(self, policy: Policy, traces: list[Trace], scores: list[float], steady: bool) -> None:
        """The last of the `scores` also stands for any looks that were left out."""
        self.kept_state = _state_of(policy)
        self._kept_scores = scores + scores[-1:] * (len(self._looks) - len(scores))
        self.kept_return = _mean_return(traces)
        self.ends_wrongly, self._kept_is_trusted = self._has_wrong_ending(traces), self._is_trusted(traces, steady)

    def _fits(self, traces: list[Trace], episodes: int) -> bool:
        """Whether there is room to make these episodes so many, if the new ones are like the longest."""
        return (episodes - len(traces)) * max(trace.values.shape[1] for trace in traces) <= self._room()

    def _has_wrong_ending(self, traces: list[Trace]) -> bool:
        return any(trace.terminated != self.expert_finishes for trace in traces)

    def _play(self, policy: Policy, start: int, stop: int) -> list[Trace]:
        shares = np.array_split(self._seeds[start:stop], min(stop - start, _MOST_JOBS))
        job = functools.partial(play, policy=policy, horizon=self._nearness.horizon, project=self._nearness.project)
        results = self._run_jobs([functools.partial(job, seeds=seeds.tolist()) for seeds in shares])
        traces = [trace for result in results for trace in result]
        self.steps += sum(trace.values.shape[1] for trace in traces)
        return traces


def _mean_return(traces: list[Trace]) -> float:
    return sum(trace.true_return for trace in traces) / len(traces)


def _state_of(policy: Policy) -> Arrays:
    return copy.deepcopy(policy.get_state())
