"""How near a policy's episodes are to the demonstrations. No reward has a part in it."""

from __future__ import annotations

from typing import Callable, NamedTuple, Sequence

import numpy as np

from irl_lib.demos.checking.endings import finished_episodes
from irl_lib.demos.checking.spread import CLIP, deviations, excess, states_by_episode
from irl_lib.demos.checking.transitions import Transitions

_DIRECTIONS = 64
_QUANTILES = 500
#: The absorbing point is as far off as this many deviations in every column, and so further than any living state.
_ABSORBING_DEVIATIONS = 6.0
#: Larger demonstrations are thinned: by whole episodes down to the fewest, and then by steps.
_FEWEST_EXPERTS = 64
_SPREAD_DRAWS = 8
#: Of more loose states than this, only some are measured.
_MOST_STATES = 2000
#: Episodes are followed for twice the longest demonstration, but if the expert goes on, for at least this many steps.
_LEAST_FOLLOWED_STEPS = 1000


class Trace(NamedTuple):
    """One episode: its (directions, steps) projected states, and whether the environment ended it."""

    values: np.ndarray
    terminated: bool
    #: Only shown to the user. No distance or choice depends on it.
    true_return: float = 0.0


class Projection(NamedTuple):
    """Standardises states as the expert's, and projects them on fixed directions. It can be sent to a worker."""

    mean: np.ndarray
    std: np.ndarray
    directions: np.ndarray
    features: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, observations: np.ndarray, terminated: bool) -> Trace:
        """The trace of an episode's (steps, size) flat observations."""
        rows = observations if self.features is None else self.features(observations)
        standard = np.clip((rows - self.mean) / self.std, -CLIP, CLIP).astype(np.float32)
        return Trace(self.directions @ standard.T, bool(terminated))


class Nearness:
    """A sliced Wasserstein distance between the states of some episodes and of the demonstrations. 0 is nearest.

    The unit is the expert's deviation in each column. An episode that the environment ends early counts as staying at
    a distant absorbing point, so that falling over is far from walking on, and never arriving is far from arriving.

    Args:
        demos: the demonstrations, whose observations are already the features that are compared.
        time_limit: the environment's.
        features: maps the policy's (N, size) flat observations to rows like the demonstrations'. By default, as is.
    """

    def __init__(
        self, demos: Transitions, time_limit: int, features: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        rows, size = demos.observations, demos.observations.shape[1]
        directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, size + 1))
        directions = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)
        self._absorbing = directions[:, -1:] * np.float32(_ABSORBING_DEVIATIONS * np.sqrt(size))
        plain = Projection(rows.mean(axis=0, dtype=float), deviations(rows), directions[:, :-1])
        #: Turns an episode of the policy into what `__call__` takes.
        self.project = plain._replace(features=features)

        lengths, finished = np.asarray(demos.episode_lengths), finished_episodes(demos, time_limit)
        self._longest = int(min(lengths.max(), time_limit))
        #: How many steps of an episode count. More would only drown a short task in absorbed steps.
        self.horizon = min(time_limit, max(2 * self._longest, 0 if finished.any() else _LEAST_FOLLOWED_STEPS))
        self._cut_off = not finished.any() and self._longest < self.horizon
        #: Whether the expert's aim is to end an episode early.
        self.expert_finishes = bool(finished.any())
        #: How long an episode of the expert's is.
        self.usual_length = float(lengths.mean()) if finished.any() else self.horizon

        episodes, times_over = list(states_by_episode(demos).items()), excess(rows)
        episodes = episodes[:: int(np.clip(len(episodes) // _FEWEST_EXPERTS, 1, times_over))]
        stride = -(-times_over * len(episodes) // len(lengths))
        # Demonstrations that only some steps were kept of must not seem to spend longer in the absorbing state.
        self._experts = [
            (plain(episode[:time_limit:stride], False).values, finished[number] * absorbed // stride)
            for number, episode in episodes
            for absorbed in [max(self.horizon - lengths[number], 0) * len(episode) // lengths[number]]
        ]
        self._target = self._quantiles(self._experts)
        self._living_target = self._quantiles([(values, 0) for values, _ in self._experts])

    def __call__(self, traces: Sequence[Trace]) -> float:
        """The distance of these episodes, taken together."""
        lost = [max(self.horizon - values.shape[1], 0) * terminated for values, terminated, _ in traces]
        views = [[(values[:, : self.horizon], absorbed) for (values, *_), absorbed in zip(traces, lost)]]
        if self._cut_off:
            # The recordings may show only how episodes begin. An ending after that still counts, by its share.
            shown = self._longest
            views.append(
                [
                    (values[:, :shown], absorbed and max(shown - values.shape[1], 0) + absorbed * shown // self.horizon)
                    for (values, *_), absorbed in zip(traces, lost)
                ]
            )
        return min(float(self._distance(view, self._target)) for view in views)

    def of_states(self, observations: np.ndarray) -> float:
        """The distance of these (N, size) flat observations from the expert's states, however any episode ends."""
        stride = max(-(-len(observations) // _MOST_STATES), excess(observations))
        values = self.project(observations[::stride], False).values
        return float(self._distance([(values, 0)], self._living_target))

    def spread(self, episodes: int) -> float:
        """How near the demonstrations are to each other: about what that many new episodes of the expert would score.

        It is 0 for a single demonstration.
        """
        rng, taken = np.random.default_rng(0), min(episodes, len(self._experts) // 2)
        distances = []
        for _ in range(_SPREAD_DRAWS if taken else 0):
            order = rng.permutation(len(self._experts))
            some, rest = ([self._experts[index] for index in part] for part in (order[:taken], order[taken:]))
            distances.append(self._distance(some, self._quantiles(rest)))
        return float(np.mean(distances) if distances else 0)

    def _distance(self, episodes: Sequence[tuple[np.ndarray, int]], target: np.ndarray) -> np.floating:
        """The sliced Wasserstein distance of episodes from the states that have the quantiles `target`."""
        return abs(self._quantiles(episodes) - target).mean()

    def _quantiles(self, episodes: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
        """(directions, quantiles) of episodes, each given as its projected states and its absorbed steps."""
        absorbed = np.repeat(self._absorbing, sum(steps for _, steps in episodes), axis=1)
        values = np.sort(np.hstack([absorbed, *(values for values, _ in episodes)]), axis=1)
        return values[:, ((np.arange(_QUANTILES) + 0.5) / _QUANTILES * values.shape[1]).astype(int)]
