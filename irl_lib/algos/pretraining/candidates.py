"""A few unlike clones of the same labels. No one way of cloning suits every task, so the checks choose."""

from __future__ import annotations

import copy
import functools
from typing import Iterator, Sequence

import numpy as np

from irl_lib.algos.pretraining.cloning import Cloner, CloningSettings
from irl_lib.algos.pretraining.fitting import UPDATES_FOR_XLA, with_noise
from irl_lib.algos.pretraining.labels import Labels, Units
from irl_lib.demos.checking.spread import deviations
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy

#: For each way of cloning, the weight of a group lasso, which makes a clone ignore the inputs that it does not need.
RECIPES = {"sparse": 5e-4, "sparser": 2e-3, "plain": 0.0}

#: Labels are copied or thinned to so many rows, and at most so many numbers, so that one compiled graph serves all.
_ROWS, _MOST_NUMBERS = 32_000, 20_000_000
#: Convolutions are dear, so they get smaller batches, and half as many.
_BATCH_SIZE, _IMAGE_BATCH_SIZE = 128, 32
#: The share of discrete labels that is replaced at random, so that the clone still explores.
_SMOOTHING = 0.02
#: Noise on the states, in deviations, which keeps a clone from reacting sharply.
_STATE_NOISE = 0.003
#: A filter with this deviation makes 0 of a column.
_BLINDING_DEVIATION = 1e9
#: A clone's own noise, as a share of the range of its actions.
CLONE_NOISE = 0.1


class Candidates:
    """Makes clones that are like `policy` but for their weights and observation filter, which is the expert's.

    `relations` are (size, K) weights of observations, such as a position less its goal, which become further inputs.
    With `columns`, a clone is blind to the others.
    """

    def __init__(self, policy: Policy, relations: np.ndarray, updates: int, columns: Sequence[int] = ()) -> None:
        self._template, self._relations, self._updates = policy, relations, updates
        self._unseen = sorted(set(range(len(relations))) - set(columns)) if columns else []
        self._space = policy.spaces.action
        self._cloner: Cloner | None = None
        self._range: list[list[float]] = []

    def clone(self, labels: Labels, sparsity: float, rng: np.random.Generator, units: Units | None = None) -> Policy:
        """A new policy. The `units` of Box actions are by default the labels'."""
        cloner = self._cloner_for(units or Units.of(self._space).fitted_to(labels.actions))
        policy, states = cloner.policy, labels.observations
        mean, std = states.mean(axis=0, dtype=float), deviations(states)
        moves = np.ptp(states, axis=0) > 0
        std[self._unseen], moves[self._unseen] = _BLINDING_DEVIATION, True
        if policy.ob_rms:
            policy.ob_rms.freeze(np.stack([mean - std * moves, mean + std * moves]))
        moves[self._unseen] = False
        # An expert that mostly rests shows how it steers in a few unusual rows, so those are drawn more often.
        unusual = (((states - mean) / std) ** 2).mean(axis=1)
        weights = (unusual + (unusual.mean() or 1)) / (unusual + (unusual.mean() or 1)).sum()
        if policy.sees_images:
            rows = rng.choice(len(states), (self._updates // 2, _IMAGE_BATCH_SIZE), p=weights)
            cloner.fit(functools.partial(self._shifted, policy, labels, rng), rows, sparsity, np.zeros(0), rng)
        else:
            drawn = rng.choice(len(states), min(_ROWS, _MOST_NUMBERS // states.shape[1]), p=weights)
            copies = _rows_of(labels, drawn)
            if states.dtype.kind == "f":
                noise = _STATE_NOISE * std * rng.standard_normal(copies.observations.shape, np.float32)
                copies = copies._replace(observations=(copies.observations + noise * moves).astype(states.dtype))
            data = self._data(policy, copies, rng)
            relations = self._relations / np.maximum((states @ self._relations).std(axis=0), 1e-9)
            relations = relations * (policy.ob_rms.std[:, None] if policy.ob_rms else 1)
            cloner.fit(data, rng.integers(len(drawn), size=(self._updates, _BATCH_SIZE)), sparsity, relations, rng)
        policy.params = with_noise(policy, states[:1000], CLONE_NOISE)
        return copy.deepcopy(policy)

    def _cloner_for(self, units: Units) -> Cloner:
        """Its graph holds the units of the actions, so it is made anew when they change."""
        ends = np.stack([units.centre - units.radius, units.centre + units.radius])
        if not self._cloner or ends.tolist() != self._range:
            self.close()
            policy, self._range = copy.deepcopy(self._template), ends.tolist()
            policy.scale_to_actions(ends, loose_bounds=True)
            xla = self._updates >= UPDATES_FOR_XLA and not policy.sees_images  # XLA's convolutions are slow on a CPU
            self._cloner = Cloner(policy, None, CloningSettings(), 0, xla)
        return self._cloner

    def _data(self, policy: Policy, labels: Labels, rng: np.random.Generator) -> Arrays:
        actions, space = labels.actions, self._space
        if space.kind != "Box":
            others = space.low + rng.integers(space.choices, size=actions.shape)
            actions = np.where(rng.random(actions.shape) < _SMOOTHING, others, actions).astype(int)
        certain = np.ones(actions.shape if space.kind == "Box" else len(actions), np.float32)
        return {
            **policy.inputs(labels.observations),
            "actions": actions.astype(np.float32) if space.kind == "Box" else actions,
            "trust": certain if labels.trust is None else labels.trust,
        }

    def _shifted(
        self, policy: Policy, labels: Labels, rng: np.random.Generator, rows: np.ndarray
    ) -> Iterator[tuple[Arrays, np.ndarray]]:
        """These minibatches with each frame moved at random. Otherwise a clone learns a few hundred frames by heart."""
        for part in np.array_split(rows, min(-(-rows.size * labels.observations.shape[1] // _MOST_NUMBERS), len(rows))):
            drawn = _rows_of(labels, part.ravel())
            for image in policy.convolutions.images:  # type: ignore[attr-defined]
                image.shift(drawn.observations, rng.integers(-image.usual_shift, image.usual_shift + 1, (part.size, 2)))
            yield self._data(policy, drawn, rng), np.arange(part.size).reshape(part.shape)

    def close(self) -> None:
        """Free the graph."""
        if self._cloner:
            self._cloner.close()


def _rows_of(labels: Labels, rows: np.ndarray) -> Labels:
    return Labels(labels.observations[rows], labels.actions[rows], None if labels.trust is None else labels.trust[rows])
