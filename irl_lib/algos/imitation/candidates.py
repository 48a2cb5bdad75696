"""Quick clones of labelled states, each from new weights, for a judge to choose among."""

from __future__ import annotations

import copy
import functools
from typing import Iterator

import numpy as np

from irl_lib.algos.imitation.fitting import Descent, tie_options
from irl_lib.algos.imitation.labels import Labels, Units, huber, miss, one_hot, room
from irl_lib.demos.checking.spread import deviations
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import MU
from irl_lib.policies.images import Image

BATCH_SIZE = 128
#: Convolutions are dear, so they get smaller batches, and half as many.
_IMAGE_BATCH_SIZE = 32
_MOST_SHIFTED_NUMBERS = 20_000_000
_HUBER_CUT = 0.05
#: The share of each discrete label that is spread over all choices, so that the clone still explores.
_SMOOTHING = 0.02


class CloneMaker:
    """Makes clones that are like `policy` but for their weights and observation filter, which is the expert's."""

    checkpointed = ("_adam",)

    def __init__(self, policy: Policy) -> None:
        self._template = copy.deepcopy(policy)
        #: The policy whose `forward` is in the graph, with its units as constants.
        self._policy = self._template
        self._units: list[list[float]] = []
        self._space = policy.spaces.action
        trunk = getattr(policy, "convolutions", None)
        self._images: list[Image] = trunk.images if trunk else []
        self._adam = Descent(self._loss, xla=not self._images)  # XLA's convolutions are the slower on a CPU

    def clone(
        self, labels: Labels, updates: int, learning_rate: float, rng: np.random.Generator, units: Units | None = None
    ) -> Policy:
        """A new policy, fitted by that many Adam updates. The `units` of Box actions are by default the labels'."""
        if self._space.kind == "Box":
            self._use_units(units or Units.of(self._space).fitted_to(labels.actions))
        policy = copy.deepcopy(self._policy)
        fresh = policy.init_params(rng)
        policy.params = {name: np.asarray(fresh[name], np.float32) for name in policy.params}
        mean, std = labels.observations.mean(axis=0, dtype=float), deviations(labels.observations)
        moves = np.ptp(labels.observations, axis=0) > 0
        if policy.ob_rms:
            policy.ob_rms.freeze(np.stack([mean - std * moves, mean + std * moves]))
        data: Arrays = {}
        if self._space.kind == "Box":
            actions = np.asarray(labels.actions, np.float32)
            data.update(actions=actions, **room(actions, self._space))
        else:
            even = np.repeat([1 / choices for choices in self._space.choices], self._space.choices)
            data["actions"] = ((1 - _SMOOTHING) * one_hot(labels.actions, self._space) + _SMOOTHING * even).astype("f")
        if labels.trust is not None:
            data["trust"] = labels.trust
        self._adam.moments = {}
        # An expert that mostly rests shows how it steers in a few unusual rows, so those are drawn more often.
        unusual = (((labels.observations - mean) / std) ** 2).mean(axis=1)
        weights = unusual + (unusual.mean() or 1)
        shape = (updates // 2, _IMAGE_BATCH_SIZE) if self._images else (updates, BATCH_SIZE)
        rows = rng.choice(len(weights), shape, p=weights / weights.sum())
        shifted = functools.partial(self._shifted, policy, labels.observations, data, rng)
        source = shifted if self._images else {**policy.inputs(labels.observations), **data}
        params, _ = self._adam.run(policy.params, source, rows, learning_rate)
        policy.params = tie_options(policy, params)
        return policy

    def _shifted(
        self, policy: Policy, observations: np.ndarray, targets: Arrays, rng: np.random.Generator, rows: np.ndarray
    ) -> Iterator[tuple[Arrays, np.ndarray]]:
        """These minibatches with each frame moved at random. Otherwise a clone learns a few hundred frames by heart."""
        pieces = min(-(-rows.size * observations.shape[1] // _MOST_SHIFTED_NUMBERS), len(rows))
        for part in np.array_split(rows, pieces):
            drawn = part.ravel()
            moved = observations[drawn]
            for image in self._images:
                offsets = rng.integers(-image.usual_shift, image.usual_shift + 1, (len(drawn), 2))
                image.shift(moved, offsets)
            data = {**policy.inputs(moved), **{name: values[drawn] for name, values in targets.items()}}
            yield data, np.arange(len(drawn)).reshape(part.shape)

    def _use_units(self, units: Units) -> None:
        ends = np.stack([units.centre - units.radius, units.centre + units.radius])
        if ends.tolist() != self._units:
            self._units, self._radius, self._policy = ends.tolist(), units.radius, copy.deepcopy(self._template)
            self._policy.scale_to_actions(ends, loose_bounds=True)
            self._adam.close()

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        dist = self._policy.forward(ops, tie_options(self._policy, params), batch)
        if self._space.kind != "Box":
            errors = -ops.sum(self._policy.distribution._log_probs(ops, dist) * batch["actions"], 1)
            return ops.mean(errors * batch.get("trust", 1.0)), {}
        errors = miss(ops, dist[MU], batch["actions"], batch["room_above"], batch["room_below"]) / self._radius
        if "trust" in batch:
            errors = ops.sum(batch["trust"] * errors[:, None, :], 2)
        return ops.mean(huber(ops, errors, _HUBER_CUT)) / _HUBER_CUT, {}

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()
