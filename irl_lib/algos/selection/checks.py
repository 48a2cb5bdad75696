"""Checks of a policy's episodes against the demonstrations. No reward has a part in them."""

from __future__ import annotations

from typing import Any, Callable, Dict, Sequence

import numpy as np

from irl_lib.algos.selection.episodes import Episode, View
from irl_lib.demos.checking.endings import finished_episodes
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.rates import as_recorded, recorded_rate
from irl_lib.demos.checking.spread import deviations, excess, states_by_episode
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.samplers.paths import Path
from irl_lib.settings import Configurable, count, flag, number, when
from irl_lib.state_space.commands import command_columns
from irl_lib.state_space.distance import held_out_distance, nearest_distance, state_distance, worst_direction
from irl_lib.state_space.end_condition import fit_end_condition

ENDINGS, END_CONDITION, DISTANCE, NEAREST = "endings", "end_condition", "state_distance", "nearest_state"
#: What the checks found in some episodes, as plain data.
Report = Dict[str, Any]

#: 16 good episodes of 16 are the fewest that show a share above 80%, at the 97.5% confidence that `_Z` stands for.
_FEWEST_EPISODES, _USUAL_EPISODES, _Z = 16, 96, 1.96
#: Episodes are followed for this multiple of the longest demonstration, and for at least this many steps.
_HORIZON_FACTOR, _LEAST_HORIZON = 3, 2000
#: A finish counts from this share of the shortest demonstration's length to this multiple of the longest's.
_EARLIEST, _LATEST = 0.8, 1.5
#: Under the first distance two sets of states look alike. From the second on they hardly overlap, so more says little.
_LEAST_APART, _FULLY_APART = 0.1, 2.0
_MOST_COMMANDS = 8
#: Any other good way to do a task lies a little beside the demonstrated one, so `nearest_state` has a wider tolerance.
_NEAREST_SLACK = 1.5


class CheckSettings(Configurable):
    """The settings of the checks."""

    judge: bool = flag(True, doc="Check now and then how near the noiseless policy is to the demonstrations.")
    check_tolerance: float = number(
        0.2,
        0.01,
        0.9,
        doc="The share of the way from the untrained policy to the demonstrations that a match may fall short by.",
        needs=when(judge=True),
    )
    check_steps: int = count(
        16_000, doc="About how many steps a policy plays before it is called a match.", needs=when(judge=True)
    )


class Checks:
    """Compares episodes with the demonstrations. Each threshold lies between held-out ones and the untrained policy.

    Attributes:
        demonstrated: each demonstration's states, as `view` gives them.
        condition: their end condition, or None.
        finishes: whether the expert's aim is to end an episode early.
        horizon, episodes: how far an episode is followed, and how many a match must have played.
        rate: under 1 if the demonstrations were recorded at a lower rate. Episodes are then blurred as they were.
        baseline: what `calibrate` measured. It is empty before.
    """

    checkpointed = ("baseline",)

    def __init__(self, experts: list[Path], features: Features, settings: CheckSettings) -> None:
        limit, self._tolerance = features.spaces.max_pathlength, settings.check_tolerance
        self._sees_last = all("next_observations" in path for path in experts)
        demos = to_transitions(experts, features.spaces, need_actions=False, need_next=self._sees_last)
        finished, lengths = finished_episodes(demos, limit), np.minimum(demos.episode_lengths, limit)
        self.finishes, self._longest = bool(finished.any()), int(lengths.max())
        self.horizon = min(limit, max(_HORIZON_FACTOR * self._longest, _LEAST_HORIZON))
        self.usual_length = float(lengths.mean()) if self.finishes else self.horizon
        most = max(_USUAL_EPISODES, len(lengths))
        self.episodes = int(np.clip(settings.check_steps / self.usual_length, _FEWEST_EPISODES, most))

        self._lengths = np.sort(lengths[finished])
        ended_right = finished if self.finishes else ~np.asarray(demos.terminated, bool) | (lengths == limit)
        self._own_endings = (ended_right.sum() - self._outlying_lengths()) / len(lengths)

        self.view = View.of(demos.observations, features)
        rows = list(states_by_episode(demos).values())
        if demos.next_observations is not None:
            lasts = demos.next_observations[np.cumsum([len(each) for each in rows]) - 1]
            rows = [np.vstack(pair) for pair in zip(rows, lasts)]
        self.rate = recorded_rate(max(rows, key=len))
        some = slice(None, None, int(np.clip(len(rows) // _USUAL_EPISODES, 1, excess(demos.observations))))
        self.demonstrated = [self.view.standard(each[: limit + self._sees_last]) for each in rows[some]]
        ended_well = [states for states, right in zip(self.demonstrated, ended_right[some]) if right]
        self.condition = fit_end_condition(ended_well, self.finishes)
        self._commands = command_columns(self.demonstrated, _MOST_COMMANDS)
        # Poses alone look alike at any speed, so their changes count too.
        changes = np.concatenate([np.diff(states, axis=0) for states in self.demonstrated])
        self._pace = None if features.holds_state or not len(changes) else deviations(changes)
        self._by_command = self._sorted(self.demonstrated)
        self.baseline: dict[str, Any] = {}

    def calibrate(self, untrained: Sequence[Episode]) -> None:
        """Measure each check on held-out demonstrations, and on these episodes of an untrained policy."""
        own = {ENDINGS: self._own_endings, DISTANCE: max(map(held_out_distance, self._by_command.values()))}
        self.baseline = {
            "radius": None,
            "demonstrations": own,
            "spread": held_out_distance(self.demonstrated, chance=0),
        }
        if self.condition:
            far, near = min(float(np.median(self._end_distances(untrained))), 1.0), self.condition.held_out
            radius = max(2 * float(np.quantile(near, 0.9)), self._tolerance / 2 * far)
            # An end that needs no skill to reach, as a clock's last hour, says nothing.
            if radius < far:
                self.baseline.update(radius=radius, far=far)
                own[END_CONDITION] = float(np.mean(near <= radius)) * self._own_endings
        self.baseline["untrained"] = self._measure(untrained)[0]
        held_out = max(nearest_distance(None, theirs) for theirs in self._by_command.values())
        idle = self._distance([self._states(episode) for episode in untrained], nearest_distance)
        # Where goals or starts differ much, even held-out demonstrations are far from the others.
        if idle > 2 * held_out + _LEAST_APART:
            own[NEAREST], self.baseline["untrained"][NEAREST] = held_out, idle
        report = self(untrained)
        self.baseline.update(nearness=report["nearness"], mean_return=report["mean_return"])

    @property
    def has_end_condition(self) -> bool:
        """Whether the end condition holds, and an untrained policy does not meet it."""
        return self.baseline.get("radius") is not None

    def __call__(self, episodes: Sequence[Episode]) -> Report:
        """The report on these episodes. With fewer than `self.episodes`, a share passes if it still may.

        `nearness` is the sum of the `misses`, each of which is about 1 for a policy that has no skill.
        """
        values, misses = self._measure(episodes)
        misses[DISTANCE] = values[DISTANCE] / float(
            np.clip(self.baseline["untrained"][DISTANCE], _LEAST_APART, _FULLY_APART)
        )
        checks = [self._check(name, values[name], len(episodes)) for name in values]
        if NEAREST in self.baseline["untrained"] and len(episodes) == self.episodes:  # it only confirms a match
            shown = [self._states(episode)[: None if self.finishes else self._longest] for episode in episodes]
            checks.append(self._check(NEAREST, self._distance(shown, nearest_distance), len(episodes)))
        successes = [episode.success for episode in episodes]
        whole = all(episode.terminated or episode.truncated for episode in episodes)
        return {
            "checks": checks,
            "passed": all(check["passed"] for check in checks),
            "misses": misses,
            "nearness": sum(misses.values()),
            "episodes": len(episodes),
            "mean_return": float(np.mean([episode.true_return for episode in episodes])) if whole else None,
            "success_rate": None if set(successes) == {None} else float(np.mean([bool(each) for each in successes])),
        }

    def compare_states(self, episodes: Sequence[Episode]) -> dict[str, Any]:
        """Both sides' histograms along the direction in which they differ most, and the columns that make it up."""
        sides = [self._states(episode) for episode in episodes], self.demonstrated
        direction = worst_direction(*sides)
        values = [np.concatenate(side) @ direction for side in sides]
        edges = np.histogram_bin_edges(np.concatenate([np.quantile(each, [0.002, 0.998]) for each in values]), 40)
        policy, demonstrations = ((np.histogram(each, edges)[0] / len(each)).round(4).tolist() for each in values)
        largest = np.flatnonzero(abs(direction) > abs(direction).max() / 2)[:4].tolist()
        columns, ends = largest * (len(direction) == len(self.view.mean)), edges[[0, -1]].tolist()
        return {"columns": columns, "range": ends, "policy": policy, "demonstrations": demonstrations}

    def threshold(self, name: str) -> float:
        """The most distance, or the least share of good episodes, that passes."""
        own, untrained = self.baseline["demonstrations"][name], self.baseline["untrained"][name]
        tolerance = self._tolerance
        if name == NEAREST:
            return own + _NEAREST_SLACK * tolerance * (untrained - own)
        if name == DISTANCE:
            return own + tolerance * float(np.clip(untrained - own, own + _LEAST_APART, _FULLY_APART))
        # The least share that shows the true one to be within the tolerance, by the score test of Wilson (1927).
        poor = own - tolerance * max(own - untrained, 0)
        return min(poor + _Z * float(np.sqrt(poor * (1 - poor) / self.episodes)), own * (1 - tolerance / 4))

    def _check(self, name: str, value: float, played: int) -> dict[str, Any]:
        own, untrained = self.baseline["demonstrations"][name], self.baseline["untrained"][name]
        threshold = self.threshold(name)
        if name in (DISTANCE, NEAREST):
            passed, telling = value <= threshold, untrained > 2 * own + _LEAST_APART
        else:
            # The episodes still to come may make up for a shortfall of one standard error, if there are enough.
            left = 1 - played / self.episodes
            slack = min(np.sqrt(threshold * (1 - threshold) * left / played), (1 - value) * left)
            passed, telling = value + slack >= threshold - 1e-9, untrained < own / 2
        return {
            "name": name,
            "policy": value,
            "demonstrations": own,
            "untrained": untrained,
            "threshold": threshold,
            "passed": bool(passed),
            "tells_untrained_apart": bool(telling),
        }

    def _measure(self, episodes: Sequence[Episode]) -> tuple[dict[str, float], dict[str, float]]:
        """Each check's value, and for the two shares a mean miss that also tells how far off the episodes were."""
        endings = np.array([self._ending_miss(episode) for episode in episodes])
        values, misses = {ENDINGS: float(np.mean(endings == 0))}, {ENDINGS: float(endings.mean())}
        if self.has_end_condition:
            distances = self._end_distances(episodes)
            values[END_CONDITION] = float(np.mean(distances <= self.baseline["radius"]))
            misses[END_CONDITION] = float(np.minimum(distances / self.baseline["far"], 1).mean())
        states = [self._states(episode) for episode in episodes]
        values[DISTANCE] = self._distance(states)
        if not self.finishes and self._longest < self.horizon:
            # Recordings that were cut off may show only how episodes begin.
            beginnings = [each[: self._longest + self._sees_last] for each in states]
            values[DISTANCE] = min(values[DISTANCE], self._distance(beginnings))
        return values, misses

    def _distance(self, episodes: list[np.ndarray], measure: Callable[..., float] = state_distance) -> float:
        """That under the command which the policy follows worst, so that one behaviour cannot stand in for another."""
        ours = self._sorted(episodes)
        pairs = [(ours[command], theirs) for command, theirs in self._by_command.items() if command in ours]
        unknown = [(rows, theirs) for rows in ours.values() for theirs in self._by_command.values()]
        return max(measure(*pair) for pair in pairs or unknown)

    def _sorted(self, episodes: list[np.ndarray]) -> dict[bytes, list[np.ndarray]]:
        """The rows that the distance compares, for each command."""
        kinds: dict[bytes, list[np.ndarray]] = {}
        for states in episodes:
            changes = [] if self._pace is None else [np.diff(states, axis=0, prepend=states[:1]) / self._pace]
            kinds.setdefault(states[0, self._commands].tobytes(), []).append(np.hstack([states, *changes]))
        return kinds

    def _states(self, episode: Episode) -> np.ndarray:
        return as_recorded(episode.states if self._sees_last else episode.states[:-1], self.rate)

    def _end_distances(self, episodes: Sequence[Episode]) -> np.ndarray:
        assert self.condition
        return self.condition.distance(np.array([self._states(episode)[-1] for episode in episodes]))

    def _ending_miss(self, episode: Episode) -> float:
        """0 if it ends as the demonstrations do, and up to 1 the further its length is from theirs."""
        length = len(episode.states) - 1
        if not self.finishes:
            return 1 - length / self.horizon if episode.terminated else 0.0
        earliest, latest = _allowed_lengths(self._lengths)
        return 1 - min(length / max(earliest, 1), latest / length, 1) if episode.terminated else 1.0

    def _outlying_lengths(self) -> int:
        """How many demonstrations finish outside the lengths that the others allow."""
        lengths = self._lengths
        if len(lengths) < 3:
            return 0
        return int(lengths[0] < _allowed_lengths(lengths[1:])[0]) + int(lengths[-1] > _allowed_lengths(lengths[:-1])[1])


def _allowed_lengths(sorted_lengths: np.ndarray) -> tuple[float, float]:
    return float(np.floor(_EARLIEST * sorted_lengths[0])), float(np.ceil(_LATEST * sorted_lengths[-1]))
