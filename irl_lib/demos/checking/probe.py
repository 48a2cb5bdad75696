"""A few hundred steps of the simulator, and a small model of how its state changes."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import StateSetter, find_state_setter
from irl_lib.envs.spaces import Space, is_image

_SHORT_EPISODES, _SHORT_STEPS, _LONG_STEPS = 20, 4, 120
_PLACED_STEPS, _SETTER_STEPS = 100, 48
_MOST_COLUMNS, _MOST_TERMS, _MOST_INPUTS_FOR_PRODUCTS = 64, 8, 26


def measured_columns(space: Space) -> np.ndarray:
    """The first columns of a flat row that hold quantities, and neither choices nor pixels."""

    def mask(part: Space) -> list[bool]:
        own = [part.kind == "Box" and not is_image(part)] * part.size
        return [flag for inner in part.parts.values() for flag in mask(inner)] if part.parts else own

    return np.flatnonzero(mask(space))[:_MOST_COLUMNS]


class Probe:
    """Takes random actions in `env`, and keeps the steps. It never looks at a reward.

    Args:
        view: maps flat observations to the columns that are compared.
        may_set_state: False forbids it even where it is safe.

    Attributes:
        steps: how many it has taken.
        starts, first_changes: the view of its episodes' first states, and of the changes in their first steps.
        saw_termination: whether the simulator has ended an episode by itself.
    """

    def __init__(self, env: Env, view: Callable[[np.ndarray], np.ndarray], may_set_state: bool) -> None:
        self.env, self.view, self._may_set_state = env, view, may_set_state
        self.steps, self.saw_termination, self._has_visited = 0, False, False
        # Not the run's seed: every seed of an experiment gets the same verdict on its file.
        self._random = np.random.default_rng(0)
        self._setter: StateSetter | None = None
        self._seen: list[tuple[np.ndarray, Any, np.ndarray]] = []

    def explore(self) -> None:
        """Play short episodes, to see how they start, and then long ones."""
        firsts = []
        for _ in range(_SHORT_EPISODES):
            firsts.append(len(self._seen))
            self._play(_SHORT_STEPS)
        total = self.steps + _LONG_STEPS
        while self.steps < total:
            self._play(total - self.steps)
        before, _, after = self.transitions()
        self.starts, self.first_changes = before[firsts], (after - before)[firsts]

    def distances_from_start(self, states: np.ndarray, noise: Any) -> np.ndarray:
        """For each value, how far it is from those after a reset. Under 1 is near."""
        return abs(states - self.starts.mean(axis=0)) / (4 * self.starts.std(axis=0) + noise + 1e-6)

    def could_start(self, states: np.ndarray, noise: Any) -> np.ndarray:
        return (self.distances_from_start(states, noise) <= 1).mean(axis=1) > 0.9

    def could_follow(self, states: np.ndarray, following: np.ndarray) -> np.ndarray:
        """For each pair, whether it obeys the relations that hold exactly in the simulator. False if there are none."""
        before, _, after = self.transitions()
        model, changes = Dynamics(before, after - before), following - states
        # The usual step is the measure, since a collision may bring a column to a dead stop.
        holds = abs(changes - model.predict(states, changes)) <= abs(after - before).mean(axis=0) + abs(changes) / 2
        is_exact = model.errors < 0.05
        return np.asarray(holds[:, is_exact | np.isinf(model.errors)].all(axis=1) & is_exact.any())

    def _play(self, steps: int) -> None:
        row = self._reset()
        for step, action in enumerate(self.random_actions(steps)):
            # Actions that are held for a while lead further from the start.
            action = self._seen[-1][1] if step and self._random.random() < 0.5 else action
            following, terminated, truncated = self.step(action)
            self._seen.append((row, action, following))
            row, self.saw_termination = following, self.saw_termination or terminated
            if terminated or truncated:
                return

    def random_actions(self, count: int) -> np.ndarray:
        space = self.env.spaces.action
        low = np.where(space.low > -1e6, space.low, np.minimum(space.high - 2, -1))
        high = np.where(space.high < 1e6, space.high, np.maximum(low + 2, 1))
        margin = 0.5 * (space.dtype.kind != "f")
        return space.clip(self._random.uniform(low - margin, high + margin, (count, len(low))))

    def _reset(self) -> np.ndarray:
        return self.env.spaces.observation.flatten_one(self.env.reset(int(self._random.integers(2**31))))

    def step(self, action: Any) -> tuple[np.ndarray, bool, bool]:
        self.steps += 1
        observation, _, terminated, truncated = self.env.step(np.array(action))
        return self.env.spaces.observation.flatten_one(observation), terminated, truncated

    @property
    def setter(self) -> StateSetter | None:
        if self._may_set_state:
            self._may_set_state = False
            self._setter, steps = find_state_setter(self.env, self.random_actions(_SETTER_STEPS), 0)
            self.steps += steps
        return self._setter

    def put(self, row: np.ndarray) -> None:
        """Start an episode in the state that a flat observation shows. This needs a `setter`."""
        assert self.setter
        self.setter.put(self.env, self.setter.aim(self.env, row, self._reset()))

    def set_columns(self) -> np.ndarray:
        """For each column of the view, whether `put` sets it."""
        assert self.setter
        return self.view(np.isin(np.arange(self.env.spaces.observation.size), self.setter.columns)[None])[0] > 0

    def visit(self, rows: np.ndarray) -> bool:
        """Add steps from some of these states, once, if the simulator's may be set. Returns whether it did."""
        if self._has_visited or not self.setter:
            return False
        self._has_visited = True
        for row in rows[: _PLACED_STEPS // 3]:
            self.put(row)
            # The first step starts from the file's row, which may be noisy, so it is not kept.
            row, *ended = self.step(self.random_actions(1)[0])
            for action in self.random_actions(2):
                if not any(ended):
                    following, *ended = self.step(action)
                    self._seen.append((row, action, following))
                    row = following
        return True

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states, the actions and the next states so far."""
        before, actions, after = map(np.array, zip(*self._seen))
        if not (np.isfinite(before).all() and np.isfinite(after).all()):
            raise FloatingPointError("an observation is NaN or infinite")
        return self.view(before), actions, self.view(after)


def relative_errors(changes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """For each column, the mean error as a share of the mean change: 0 is exact, and 1.4 is no relation."""
    sizes = (abs(changes) + abs(predicted)).sum(axis=0) / 2
    return abs(changes - predicted).sum(axis=0) / np.maximum(sizes, 1e-300)


class Dynamics:
    """A sparse regression of each column's change on the state, the action, and their products.

    A few terms, such as "velocity times the time step", still hold far from the states that they were fitted to.
    Without `actions`, the changes of the other columns stand in for them.

    Attributes:
        errors: the `relative_errors` on the steps that it was fitted to; infinite for a column that never moved.
    """

    def __init__(self, states: np.ndarray, changes: np.ndarray, actions: np.ndarray | None = None) -> None:
        inputs = np.hstack([states, changes if actions is None else actions])
        self._mean, self._scale = inputs.mean(axis=0), np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
        inputs = self._standard(inputs)
        pairs = np.array(np.triu_indices(inputs.shape[1]))
        pairs = pairs if inputs.shape[1] <= _MOST_INPUTS_FOR_PRODUCTS else pairs[:, pairs[0] == 0]
        terms = inputs[:, pairs[0]] * inputs[:, pairs[1]]
        self._pairs = np.zeros((2, changes.shape[1], _MOST_TERMS), int)
        self._weights = np.zeros(self._pairs.shape[1:])
        for column, target in enumerate(changes.T):
            # A change must not be explained by itself, nor by a copy in another column.
            own = 1 + states.shape[1] + column
            copies: Any = np.flatnonzero(abs(inputs[:, own] @ inputs) > 0.9999 * len(inputs)) if actions is None else []
            allowed = np.flatnonzero(~np.isin(pairs, copies).any(axis=0))
            rows = np.arange(len(target))
            for _ in range(2):  # the second time without the rows of collisions and limits
                chosen = allowed[_forward_selection(terms[rows][:, allowed], target[rows])]
                weights = np.linalg.lstsq(terms[rows][:, chosen], target[rows], rcond=None)[0]
                rows = np.argsort(abs(target - terms[:, chosen] @ weights), kind="stable")[: len(target) * 9 // 10]
            self._pairs[:, column, : len(chosen)], self._weights[column, : len(chosen)] = pairs[:, chosen], weights
        self.errors = np.where(changes.any(axis=0), self.errors_on(states, changes, actions), np.inf)

    def _standard(self, inputs: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(inputs)), (inputs - self._mean) / self._scale])

    def predict(self, states: np.ndarray, changes: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        inputs = self._standard(np.hstack([states, changes if actions is None else actions]))
        return np.einsum("nct,nct,ct->nc", inputs[:, self._pairs[0]], inputs[:, self._pairs[1]], self._weights)

    def errors_on(self, states: np.ndarray, changes: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return relative_errors(changes, self.predict(states, changes, actions))


def _forward_selection(terms: np.ndarray, target: np.ndarray) -> list[int]:
    """The first term, and then each time the one that explains most of the rest, while that is a tenth or more."""
    chosen, gram, along, left = [0], terms.T, terms.T @ target, float(target @ target)
    norms, floor, basis = np.square(terms).sum(axis=0), 1e-10 * left, np.zeros((0, terms.shape[1]))
    while len(chosen) < _MOST_TERMS:
        # One step of a Cholesky factorisation takes the last term out of the others and of the target.
        last = chosen[-1]
        row = (gram @ terms[:, last] - basis[:, last] @ basis) / np.sqrt(norms[last])
        share = along[last] / np.sqrt(norms[last])
        basis, along, norms, left = np.vstack([basis, row]), along - share * row, norms - row**2, left - share**2
        gains = np.where(norms > 1e-6 * len(terms), along**2 / np.maximum(norms, 1e-12), 0)
        if gains.max() <= max(0.1 * left, floor):
            break
        chosen.append(int(gains.argmax()))
    return chosen
