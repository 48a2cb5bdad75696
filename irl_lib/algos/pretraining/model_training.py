"""Training a policy inside a forward model to follow the demonstrations, and to find its way back to them."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.pretraining.exploring import MOST_EXPERT_ROWS, Explorer
from irl_lib.algos.pretraining.fitting import UPDATES_FOR_XLA, descend, tie_options
from irl_lib.algos.pretraining.forward_model import ForwardModel, stretches
from irl_lib.algos.pretraining.labels import finite_bounds, huber
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import MU
from irl_lib.state_space.end_condition import EndCondition

#: The nearest of so many demonstrated states is sought once in each block of so many imagined steps.
_LANDMARKS, _BLOCK_STEPS, _LANDMARK_WEIGHT = 1000, 4, 2.0
_BATCH_SIZE, _LEARNING_RATE, _HUBER_CUT, _START_NOISE = 64, 2e-3, 0.1, 0.1
#: Its own starts are among so many of its last steps, and within this many deviations of a demonstrated state.
_RECENT_STEPS, _REACH = 4000, 1.0
#: Near a contact, a tiny change can decide all that follows. So an episode's gradient is cut to this length.
_MOST_GRADIENT = 3.0
_MOST_COLUMNS = 200


def can_train_in_a_model(policy: Policy, demos: Transitions) -> bool:
    """Whether actions and states are real numbers, and the policy sees the states through nothing but its filter."""
    action, rows = policy.spaces.action, demos.observations[:100]
    if action.kind != "Box" or action.dtype.kind != "f" or rows.dtype.kind != "f" or rows.shape[1] > _MOST_COLUMNS:
        return False
    return np.array_equal(policy.inputs(rows).get("observations", ()), policy.ob_rms(rows) if policy.ob_rms else rows)


class ModelTrainer:
    """Lowers the distance between short imagined episodes and the demonstrations, by its gradient through the `model`.

    The distance to what the expert did next makes the policy move on. That to the nearest demonstrated state forgives
    it for being early or late. Slow columns count for more, since an error in them lasts. A `goal`, which is an end
    condition of the model's states, draws the last imagined state, also for goals that were never demonstrated.
    """

    def __init__(
        self,
        demos: Transitions,
        model: ForwardModel,
        explorer: Explorer,
        goal: EndCondition | None,
        horizon: int,
        updates: int,
    ) -> None:
        assert demos.next_observations is not None
        self._model, self._explorer = model, explorer
        self._blocks, self._updates = -(-horizon // _BLOCK_STEPS), max(updates // 24, 1) * 8
        firsts = _evenly(len(demos.observations), MOST_EXPERT_ROWS)
        rows, counts = stretches(demos.observations, demos.next_observations, firsts, self._blocks * _BLOCK_STEPS)
        self._starts = model.standard(demos.observations[firsts])
        self._paths = {"paths": model.standard(demos.next_observations[rows]), "counts": counts}
        self._landmarks = self._starts[_evenly(len(firsts), _LANDMARKS)]
        self._weights = 1 / model.pace / np.mean(1 / model.pace)
        self._shares = self._weights**2 / np.sum(self._weights**2)
        self._goal = goal and (goal.weights.astype(np.float32), goal.offsets.astype(np.float32))
        self._adam = MinibatchAdam(self._loss, xla=updates >= UPDATES_FOR_XLA)

    def train(self, policy: Policy, rng: np.random.Generator) -> float:
        """Change the policy's weights, and return the loss. The graph holds its filter and units, which must stay."""
        model, rows = self._model, rng.integers(len(self._starts), size=self._updates * _BATCH_SIZE)
        starts, own = self._starts[rows], model.standard(self._explorer.steps["before"][-_RECENT_STEPS:])
        nearest = self._squared_distances(own, self._starts).argmin(axis=1)
        within_reach = np.flatnonzero((own - self._starts[nearest]) ** 2 @ self._shares < _REACH**2)
        if len(within_reach):
            chosen = rng.choice(within_reach, len(rows[::2]))
            starts[::2], rows[::2] = own[chosen], nearest[chosen]
        starts += _START_NOISE * rng.standard_normal(starts.shape, np.float32)
        # Whatever else the policy is given, such as a gate's weights, stays as it is at the start.
        inputs = policy.inputs((starts * model.std + model.mean).astype(policy.row_dtype))
        self._policy, self._input_names = policy, list(inputs)
        data, batches = {**inputs, "starts": starts, "rows": rows}, np.arange(len(rows)).reshape(-1, _BATCH_SIZE)
        params, loss = descend(
            self._adam, policy.params, data, batches, _LEARNING_RATE, {**model.params, **self._paths}
        )
        policy.params = tie_options(policy, params)
        return loss

    def _squared_distances(self, states: Array, others: np.ndarray) -> Array:
        """(states, others), less each state's own squared length, which changes no order."""
        return others**2 @ self._shares - states @ (2 * others * self._shares).T

    def _step(self, params: Arrays, batch: Arrays, states: Array) -> tuple[Array, Array]:
        """The states after the policy's noiseless actions, and how far beyond the bounds those were."""
        ops, policy, model, (centre, radius) = TensorFlowOps(), self._policy, self._model, self._explorer.units
        seen = policy.ob_rms
        mean, std, limit = (seen.mean, seen.std, seen.clip) if seen else (0.0, 1.0, np.inf)
        scale, shift = ((values / std).astype(np.float32) for values in (model.std, model.mean - mean))
        inputs = {name: batch[name] for name in self._input_names}
        inputs["observations"] = ops.clip(states * scale + shift, -limit, limit)
        wanted = policy.forward(ops, params, inputs)[MU]
        actions = ops.clip(wanted, *finite_bounds(policy.spaces.action))
        return model.predict(ops, batch, states, (actions - centre) / radius), (wanted - actions) / radius

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        tf, ops, size = tensorflow(), TensorFlowOps(), len(self._weights)
        params = tie_options(self._policy, params)
        paths, counts = (
            tf.reshape(tf.gather(batch[name], batch["rows"]), (_BATCH_SIZE, self._blocks, _BLOCK_STEPS, width))
            for name, width in (("paths", size), ("counts", 1))
        )

        def distance(states: Array, wanted: Array, count: Array) -> Array:
            return ops.mean(count * self._weights * huber(ops, states - wanted, _HUBER_CUT)) / _HUBER_CUT

        @tf.custom_gradient
        def with_limited_gradient(states: Array) -> tuple[Array, Array]:
            return tf.identity(states), lambda gradient: tf.clip_by_norm(gradient, _MOST_GRADIENT / _BATCH_SIZE, [1])

        def block(index: Array, states: Array, loss: Array) -> tuple[Array, Array, Array]:
            path, count = tf.gather(paths, index, axis=1), tf.gather(counts, index, axis=1)
            states = with_limited_gradient(states)
            for step in range(_BLOCK_STEPS):
                states, excess = self._step(params, batch, states)
                # Beyond a bound an action has no gradient, so a small pull brings it back.
                loss += distance(states, path[:, step], count[:, step]) + 0.1 * ops.mean(excess**2)
            nearest = tf.gather(self._landmarks, tf.argmin(self._squared_distances(states, self._landmarks), 1))
            return index + 1, states, loss + _LANDMARK_WEIGHT * _BLOCK_STEPS * distance(states, nearest, count[:, -1])

        start = 0, tf.reshape(batch["starts"], (_BATCH_SIZE, size)), 0.0
        _, ends, loss = tf.while_loop(
            lambda *_: True, block, start, maximum_iterations=self._blocks, parallel_iterations=1
        )
        loss /= self._blocks * _BLOCK_STEPS
        if self._goal:
            weights, offsets = self._goal
            loss += ops.mean(ops.sqrt(ops.mean((ends @ weights - offsets) ** 2, 1) + 1e-4))
        return loss, {}

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()


def _evenly(rows: int, most: int) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(int)
