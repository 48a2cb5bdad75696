"""Recovering the expert's actions on the simulator: from each demonstrated state, find the action to the next."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Sequence

import numpy as np

from irl_lib.algos.pretraining.labels import Labels, Units, snapped
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import StateSetter
from irl_lib.envs.spaces import Space, as_rows
from irl_lib.samplers.faults import checked_row

# A miss is the root mean square of how far a step lands from the demonstrated one, in units of the expert's usual
# change in a step. Sizes of actions are shares of half the action space's width.
_EXACT_MISS, FITTED_MISS = 0.003, 0.05
_PROBE, _TOLERATED_ERROR = 0.05, 0.1
_JACOBIANS, _TRIES_PER_JACOBIAN = 4, 5
_MOST_ROWS, _STRETCH_ROWS, _SHORTEST_BEGINNING = 4000, 125, 25
#: A stretch is given up if less than this share of its first rows is fitted.
_PILOT_ROWS, LEAST_FITTED_SHARE = 16, 0.2


class Solved(NamedTuple):
    """For some rows of the demonstrations: the best actions, their misses, and the simulator steps that all took.

    `precision` says how sharply the miss grows with each entry of a Box action, if the others make up for it. For
    discrete actions it is 1, or 0 after a tie.
    """

    rows: np.ndarray
    actions: np.ndarray
    misses: np.ndarray
    precision: np.ndarray
    steps: int


def recovery_jobs(
    demos: Transitions, setter: StateSetter, most_steps: int, steps_per_row: int, rng: np.random.Generator
) -> list[functools.partial[Solved]]:
    """Jobs for the samplers, each for one stretch of an episode, which together take about `most_steps` at most."""
    assert demos.next_observations is not None and demos.episodes is not None
    changes = as_rows(demos.next_observations[:, setter.columns]) - demos.observations[:, setter.columns]
    scale = np.sqrt(changes.var(axis=0, dtype=float) + 1e-4 * changes.mean(axis=0, dtype=float) ** 2)
    scale = np.where(scale > 0, scale, scale.max() or 1.0)
    stretches = _choose_stretches(demos.episodes, min(_MOST_ROWS, max(most_steps // steps_per_row, 1)), rng)
    allowed = most_steps / sum(map(len, stretches))
    return [
        functools.partial(
            _solve_stretch,
            setter=setter,
            rows=rows,
            pairs=as_rows(np.stack([demos.observations[rows], demos.next_observations[rows]], axis=1)),
            scale=scale,
            most_steps=allowed * len(rows),
            seed=int(rng.integers(2**31)),
        )
        for rows in stretches
    ]


def _choose_stretches(episode_of_row: np.ndarray, most_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Runs of consecutive rows. Every episode must get through its beginning, so up to half the rows are beginnings."""
    episodes = np.split(np.arange(len(episode_of_row)), np.flatnonzero(np.diff(episode_of_row)) + 1)
    # Many short beginnings show more of the start states than a few long ones.
    first = int(np.clip(most_rows // 2 // len(episodes), _SHORTEST_BEGINNING, _STRETCH_ROWS))
    rests = [rows[first:] for rows in episodes if len(rows) > first]
    others = [piece for rows in rests for piece in np.array_split(rows, -(-len(rows) // _STRETCH_ROWS))]
    kinds = [[kind[index] for index in rng.permutation(len(kind))] for kind in ([e[:first] for e in episodes], others)]
    rows_so_far = np.concatenate([np.cumsum([len(rows) for rows in kind]) for kind in kinds])
    stretches = [*kinds[0], *kinds[1]]
    stretches = [stretches[index] for index in np.argsort(rows_so_far, kind="stable")]
    return stretches[: np.searchsorted(np.cumsum([len(rows) for rows in stretches]), most_rows) + 1]


def labels_from(solved: Sequence[Sequence[np.ndarray]], demos: Transitions, space: Space) -> tuple[Labels, float]:
    """The jobs' results as labels, and the share of their rows that were fitted."""
    rows, actions, misses, precision = (np.concatenate([part[field] for part in solved]) for field in range(4))
    fitted = misses < FITTED_MISS
    if space.kind != "Box":
        trust = precision / (1 + (misses / FITTED_MISS) ** 2)
        return Labels(demos.observations[rows], actions, trust.astype(np.float32)), float(fitted.mean())
    units = Units.of(space).fitted_to(actions[fitted] if fitted.any() else actions)
    # Where an action hardly moves the state, as when a joint presses on its limit, a small miss hides a large error.
    precision = precision * units.radius**2
    usual = np.median(precision, axis=0)
    doubt = (misses[:, None] / _TOLERATED_ERROR) ** 2 + usual / 4 + 1e-3 * usual.max() + 1e-12
    trust = np.sqrt(precision / (precision + doubt)).astype(np.float32)
    return Labels(demos.observations[rows], snapped(actions, space, units), trust), float(fitted.mean())


class _Trials:
    """Takes single steps from one demonstrated state, and says how far each lands from the next."""

    def __init__(self, env: Env, setter: StateSetter, scale: np.ndarray, seed: int) -> None:
        self._env, self._setter, self.steps = env, setter, 0
        self._scale = scale * np.sqrt(len(scale))
        self._showing, self._ended = checked_row(env, env.reset(seed)), False
        self._last_action: np.ndarray | None = None
        #: The slope of the differences at the last solution, which the next state's is much like.
        self.slope: np.ndarray | None = None

    def aim(self, before: np.ndarray, after: np.ndarray) -> None:
        self._state, self._target = self._setter.aim(self._env, before, self._showing), after

    def __call__(self, action: np.ndarray) -> np.ndarray:
        """The differences in the columns that show the state. Their norm is the miss."""
        if self._ended:
            self._env.reset()
        self._setter.put(self._env, self._state)
        observation, _, terminated, truncated = self._env.step(self._env.spaces.action.clip(action[None])[0])
        self._showing = checked_row(self._env, observation)
        self._ended, self._last_action = terminated or truncated, action
        self.steps += 1
        return (self._showing - self._target)[self._setter.columns] / self._scale

    def take(self, action: np.ndarray) -> None:
        """Leave the simulator where this action leads, for the entries of the next state that are not observed."""
        if action is not self._last_action:
            self(action)


def _solve_stretch(
    env: Env, setter: StateSetter, rows: np.ndarray, pairs: np.ndarray, scale: np.ndarray, most_steps: float, seed: int
) -> Solved:
    space, trials = env.spaces.action, _Trials(env, setter, scale, seed)
    solve = _solve_box if space.kind == "Box" else _solve_discrete
    action = np.clip(Units.of(space).centre, space.low, space.high) if space.kind == "Box" else np.array(space.low)
    found = []
    for before, after in pairs:
        trials.aim(before, after)
        action, miss, precision = solve(trials, action, space)
        trials.take(action)
        found.append((action, miss, precision))
        hopeless = len(found) == _PILOT_ROWS and np.mean([row[1] < FITTED_MISS for row in found]) < LEAST_FITTED_SHARE
        if hopeless or trials.steps >= most_steps:
            break
    actions, misses, precisions = map(np.array, zip(*found))
    return Solved(rows[: len(found)], actions, misses, precisions, trials.steps)


def _solve_discrete(trials: _Trials, action: np.ndarray, space: Space) -> tuple[np.ndarray, float, float]:
    """Try every value of one entry at a time, starting from the step before's action."""
    miss, precision = float(np.linalg.norm(trials(action))), 1.0
    for _ in range(min(len(action), 2)):
        for entry, choices in enumerate(space.choices):
            others = [action.copy() for _ in range(choices - 1)]
            for other, value in zip(others, np.setdiff1d(space.low[entry] + np.arange(choices), action[entry])):
                other[entry] = value
            misses = np.array([miss, *(np.linalg.norm(trials(other)) for other in others)])
            action, miss = [action, *others][misses.argmin()], misses.min()
            if len(action) == 1 and choices > 1 and (misses == miss).all():
                precision = 0.0  # no action makes a difference here
        if miss < _EXACT_MISS:
            break
    return action, miss, precision


def _solve_box(trials: _Trials, start: np.ndarray, space: Space) -> tuple[np.ndarray, float, np.ndarray]:
    """Descend from the step before's action. Contacts make local minima, so the middle gets a try if that fails."""
    found = _gauss_newton(trials, start, space)
    middle = np.clip(Units.of(space).centre, space.low, space.high)
    if found[1] > FITTED_MISS and (start != middle).any():
        return min(found, _gauss_newton(trials, middle, space), key=lambda result: result[1])
    return found


def _gauss_newton(trials: _Trials, action: np.ndarray, space: Space) -> tuple[np.ndarray, float, np.ndarray]:
    """Damped steps inside the bounds, along the last state's slope and then along fresh ones from finite differences.

    Broyden's update keeps a slope current between those.
    """
    centre, radius = Units.of(space)
    probes = np.maximum(_PROBE * radius, space.dtype.kind != "f")
    residual = trials(action)
    for fresh in [False] * (trials.slope is not None) + [True] * _JACOBIANS:
        loss = start_loss = residual @ residual
        slope: Any = trials.slope
        if fresh:
            nudges = np.where((action > centre) & (action - probes >= space.low), -probes, probes)
            slope = np.stack([trials(action + nudge) - residual for nudge in np.diag(nudges)], axis=1) / nudges * radius
        damping = 0.01 * min(loss, (slope**2).sum() / len(action)) + 1e-12
        for _ in range(_TRIES_PER_JACOBIAN if loss > _EXACT_MISS**2 else 0):
            bounds = (space.low - action) / radius, (space.high - action) / radius
            move = _bounded_move(slope, residual, damping, *bounds)
            expected = residual + slope @ move
            if expected @ expected > 0.95 * loss:
                break
            tried = np.clip(action + move * radius, space.low, space.high)
            result = trials(tried)
            slope = slope + np.outer(result - expected, move) / (move @ move)
            share = result @ result / loss
            if share >= 1:
                damping = max(10 * damping, 0.3 * loss)
                continue
            action, residual, loss = tried, result, result @ result
            if loss < _EXACT_MISS**2 or share > 0.7:
                break
        if loss < _EXACT_MISS**2 or (fresh and loss > 0.7 * start_loss):
            break
    trials.slope = slope
    hessian = slope.T @ slope
    hessian += (1e-6 * hessian.max() + 1e-12) * np.eye(len(action))
    return action, float(np.sqrt(loss)), 1 / np.diag(np.linalg.inv(hessian)) / radius**2


def _bounded_move(
    slope: np.ndarray, residual: np.ndarray, damping: float, lowest: np.ndarray, highest: np.ndarray
) -> np.ndarray:
    """Minimise ‖residual + slope·move‖² + damping·‖move‖². An entry that meets its bound is held there."""
    curvature, gradient = slope.T @ slope + damping * np.eye(len(lowest)), slope.T @ residual
    free = ~(((highest <= 0) & (gradient < 0)) | ((lowest >= 0) & (gradient > 0)))
    move = np.zeros(len(lowest))
    while free.any():
        pull = gradient + curvature[:, ~free] @ move[~free]
        move[free] = -np.linalg.solve(curvature[free][:, free], pull[free])
        beyond = (move < lowest) | (move > highest)
        if not beyond.any():
            break
        move, free = np.clip(move, lowest, highest), free & ~beyond
    return move
