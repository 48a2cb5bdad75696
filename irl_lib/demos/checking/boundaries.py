"""Where episodes start and why they end, for files that do not say."""

from __future__ import annotations

import contextlib
from typing import Callable

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.checking.probe import Probe
from irl_lib.demos.checking.transitions import flat_observations, values_in
from irl_lib.demos.episodes.motion import Motion, with_regular_ends
from irl_lib.demos.paths import Path, take_steps
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import DemonstrationError

_ASKED_FIRST, _ASKED_AT_MOST = 8, 100
_FEWEST_TO_CLASSIFY, _MOST_TO_CLASSIFY = 5, 100
View = Callable[[np.ndarray], np.ndarray]


def split_at_restarts(path: Path, probe: Probe, spaces: Spaces, view: View) -> list[Path]:
    """Split where the state jumps to one in which the simulator starts its episodes."""
    observations, steps, limit = path["observations"], len(path["timesteps"]), spaces.max_pathlength

    def states(rows: np.ndarray) -> np.ndarray:
        return view(flat_observations(nests.take(observations, rows), spaces.observation))

    noise = 0.1 * states(np.arange(0, steps, steps // 1000 + 1)).std(axis=0)

    def could_start(rows: np.ndarray) -> np.ndarray:
        return probe.could_start(states(rows), noise) if len(rows) else np.zeros(0, bool)

    motion = Motion(observations, path.get("next_observations"))
    sudden = motion.sudden(np.arange(steps - 1))
    if len(sudden):
        # A model of a task that mostly rests is surprised by any smooth move.
        around = np.clip(np.add.outer([-1, 0, 1], sudden), 0, steps - 2)
        earlier, change, later = (abs(states(rows + 1) - states(rows)) for rows in around)
        sudden = sudden[(change > 3 * np.maximum(earlier, later) + noise / 5).any(axis=1)]
    found = [motion.jumps(sudden), sudden[~could_start(sudden)]]
    # Where the state moves fast a reset is no surprise, but no step leads from far away straight to a start.
    for rows in np.array_split(np.arange(steps - 1), steps * spaces.observation.size // 2**20 + 1):
        rows = rows[could_start(rows + 1)]
        if len(rows):
            before, first, second = (states(np.minimum(rows + ahead, steps - 1)) for ahead in range(3))
            # The first step after a reset may be violent too, and then the surprise has to tell.
            is_sudden = motion.surprise(rows) > 4 * np.maximum(motion.surprise(rows - 1), 1)
            leaps = (abs(first - before) > 2 * abs(second - first)) | is_sudden[:, None]
            is_far = (probe.distances_from_start(before, noise) > 1) & leaps
            found.append(rows[is_far.sum(axis=1) > (noise > 0).sum() / 2])
    ends = np.unique(np.concatenate(found)) + 1
    ends = ends[could_start(ends)]
    if len(ends) and steps <= limit + 1:
        # This may well be one episode, and a collision is sudden too.
        ends = ends[~probe.could_follow(states(ends - 1), states(ends))]
    ends = with_regular_ends(ends, steps)
    bounds = [0]
    for end in [*ends.tolist(), steps]:
        # At the time limit a smaller jump will do.
        while end - bounds[-1] > limit + 1:
            row = np.array([bounds[-1] + limit])
            if not (motion.stands_out(row - 1) & could_start(row)).all():
                break
            bounds.append(bounds[-1] + limit)
        bounds.append(end)
    if len(bounds) == 2 or (len(bounds) == 3 and not len(ends)):  # one small jump may be chance
        return [path]
    whole = {name: value for name, value in path.items() if name not in ("episode_length", "episode_return")}
    pieces = []
    for start, end in zip(bounds, bounds[1:]):
        piece = {**take_steps(whole, slice(start, end)), "timesteps": np.arange(end - start)}
        piece["terminated"] = end == steps and path["terminated"]
        piece["truncated"] = end - start >= limit and not piece["terminated"]
        if "next_observations" in piece and end < steps:
            last = nests.take(piece["next_observations"], [-1])
            if nests.equal_rows(last, nests.take(observations, [end])).all():
                del piece["next_observations"]
        pieces.append(piece)
    return pieces


def find_endings(paths: list[Path], probe: Probe, spaces: Spaces, view: View, reach: int) -> list[bool | None]:
    """For episodes that stop before the time limit: whether each has finished, or None if nothing tells.

    Args:
        reach: the most steps that may lie between an episode's last row and its end.
    """
    rows = [flat_observations(path["observations"], spaces.observation) for path in paths[:_MOST_TO_CLASSIFY]]
    are_apart = _last_states_are_apart([view(each) for each in rows], probe.saw_termination)
    if not probe.setter:
        return [are_apart or None] * len(paths)

    def ask(index: int) -> bool:
        path, tried = paths[index], list(np.unique(probe.random_actions(8), axis=0))
        tried = [tried[0], tried[len(tried) // 2], tried[-1]]
        with contextlib.suppress(KeyError, DemonstrationError):
            tried.insert(0, spaces.action.clip(values_in(path["actions"][-1:], spaces.action))[0])
        steps = len(path["timesteps"])
        chosen = nests.take(path["observations"], [steps - 1, max(steps - 2, 0), (steps - 1) // 2])
        last, other, middle = flat_observations(chosen, spaces.observation)
        if "next_observations" in path:
            (other,) = flat_observations(nests.take(path["next_observations"], [-1]), spaces.observation)
        # The last row may be the final observation. An action that also ends the episode halfway proves nothing.
        return any(
            _terminates(probe, row, action, reach) and (steps < 8 or not _terminates(probe, middle, action, reach))
            for row, actions in ((last, tried), (other, tried[:1]))
            for action in actions
        )

    first = np.linspace(0, len(paths) - 1, min(len(paths), _ASKED_FIRST)).astype(int).tolist()
    answers: dict[int, bool] = {index: ask(index) for index in first}
    if len(set(answers.values())) > 1:
        answers.update({index: ask(index) for index in range(len(paths))[:_ASKED_AT_MOST] if index not in answers})
    usual = answers[0] if len(set(answers.values())) == 1 else None
    found = [answers.get(index, usual) for index in range(len(paths))]
    # A noisy last state, or one that needs just the right action, may fail to end the simulator's episode.
    doubt = (2 * sum(answers.values()) > len(answers)) or None
    return [doubt if are_apart and not each else each for each in found]


def _terminates(probe: Probe, row: np.ndarray, action: np.ndarray, steps: int) -> bool:
    probe.put(row)
    for _ in range(steps):
        _, terminated, truncated = probe.step(action)
        if terminated or truncated:
            return terminated
    return False


def _last_states_are_apart(episodes: list[np.ndarray], may_rest: bool) -> bool:
    """Whether the episodes stop in a region that they never pass through before, as they do at a goal.

    A classifier learns the last states from the others, and is tested on episodes that it has not seen. With
    `may_rest`, an episode may lie still in that region for a while.
    """
    lengths = np.array([len(states) for states in episodes])
    if len(episodes) < _FEWEST_TO_CLASSIFY or 2 * (lengths == lengths.max()).sum() > len(lengths):
        return False
    joined = np.concatenate(episodes)
    mean, deviation = joined.mean(axis=0), np.maximum(joined.std(axis=0), 1e-12)
    lasts, earlier = np.array([(states[-1] - mean) / deviation for states in episodes]), []
    for states, last in zip(episodes, lasts):
        states = (states[: -1 - min(len(states) // 25, 2)] - mean) / deviation
        moving = np.flatnonzero(abs(states - last).max(axis=1, initial=0) > 0.25 * may_rest)
        earlier.append(states[: max(moving.max(initial=0) + 1, len(states) * 4 // 5)][::-1][:: len(states) // 200 + 1])

    def terms(states: np.ndarray) -> np.ndarray:
        first, second = np.triu_indices(states.shape[1] if states.shape[1] <= 12 else 0)
        return np.column_stack([np.ones(len(states)), states, states[:, first] * states[:, second]])

    def passing(weights: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """For each chosen episode and each rule, whether it gets as far as the usual last state and goes on."""
        usual = np.median(terms(lasts[chosen]) @ weights, axis=0)
        return np.array([(terms(earlier[index]) @ weights >= usual).any(axis=0) for index in np.flatnonzero(chosen)])

    passed: list[bool] = []
    for fold in range(3):
        seen = np.arange(len(episodes)) % 3 != fold
        others = terms(np.concatenate([each for each, is_seen in zip(earlier, seen) if is_seen]))
        # A limit on one column is the commonest rule, and takes the fewest episodes to learn.
        limits = np.eye(others.shape[1])[:, 1 : 1 + lasts.shape[1]]
        rules = np.column_stack([limits, -limits, _separate(terms(lasts[seen]), others[:: len(others) // 3000 + 1])])
        passed.extend(passing(rules[:, passing(rules, seen).sum(axis=0).argmin()], ~seen))
    # Where a column only counts up, half of the episodes pass the usual last state. This is 2.4 deviations fewer.
    return bool(np.mean(passed) <= max(0.5 - 1.2 / np.sqrt(len(passed)), 0) and sum(map(len, earlier)) > len(episodes))


def _separate(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """The weights of a logistic regression, by Newton's method."""
    rows, labels = np.vstack([positive, negative]), np.arange(len(positive) + len(negative)) < len(positive)
    weights, ridge = np.zeros(rows.shape[1]), 0.1
    for _ in range(12):
        chance = 0.5 + 0.5 * np.tanh(rows @ weights / 2)
        hessian = (rows.T * (chance * (1 - chance))) @ rows + ridge * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, rows.T @ (chance - labels) + ridge * weights)
    return weights
