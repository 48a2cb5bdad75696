"""Training a policy inside a forward model to follow the demonstrations, and to find its way back to them."""

from __future__ import annotations

import functools

import numpy as np

from irl_lib.algos.imitation.course import Course
from irl_lib.algos.imitation.exploring import Explorer
from irl_lib.algos.imitation.fitting import Descent, tie_options
from irl_lib.algos.imitation.forward_model import ForwardModel
from irl_lib.algos.imitation.labels import finite_bounds, huber
from irl_lib.algos.imitation.outlook import Outlook
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import MU

#: An imagined episode has this many blocks of this many steps. The nearest landmark is sought once in each block.
_BLOCKS, _BLOCK_STEPS = 8, 4
_UPDATES, _BATCH_SIZE, _LEARNING_RATE, _HUBER_CUT = 304, 64, 2e-3, 0.1
#: The noise on a start that is a demonstrated state, and on one that is the policy's own, in deviations.
_DEMONSTRATED_NOISE, _OWN_NOISE = 0.1, 0.05
#: Its own starts are among so many of its last steps, and within this many deviations of a demonstrated state.
_RECENT_STEPS, _REACH = 4000, 1.0
_OUTLOOK_EPISODES = 512
_LANDMARK_WEIGHT, _OUTLOOK_WEIGHT = 2.0, 2.0
#: Beyond a bound an action has no gradient, so this much pull brings it back.
_BOUND_WEIGHT = 0.1
#: Near a contact, a tiny change can decide all that follows. So an episode's gradient is cut to this length.
_MOST_GRADIENT = 3.0


class Tracker:
    """Lowers the distance between short imagined episodes and the demonstrations, by its gradient through the `model`.

    The distance to what the expert did next makes the policy move on. That to the nearest demonstrated state forgives
    it for being early or late. The `Outlook` at the last state stands for all that comes after.
    """

    checkpointed = ("_adam", "_outlook")

    def __init__(self, demos: Transitions, model: ForwardModel, explorer: Explorer) -> None:
        self._model, self._explorer = model, explorer
        self._course = Course(demos, model, _BLOCKS * _BLOCK_STEPS)
        self._outlook = Outlook(self._course)
        self._adam = Descent(self._loss, at_once=True)

    def train(self, policy: Policy, foresight: float, rng: np.random.Generator) -> float:
        """Change the policy's weights, and return the loss. `foresight` is how far to trust the outlook, from 0 to 1.

        The policy's filter and units must be the same at each call, since the graph holds them.
        """
        model, course, outlook = self._model, self._course, self._outlook
        starts, rows = self._draw_starts(rng)
        # Whatever else the policy is given, such as a gate's weights, stays as it is at the start.
        inputs = policy.inputs((starts * model.std + model.mean).astype(policy.row_dtype))
        self._policy, self._input_names = policy, list(inputs)
        if not outlook.params:
            outlook.draw_weights(rng)
        if foresight:
            given = {**model.params, **{name: values[:_OUTLOOK_EPISODES] for name, values in inputs.items()}}
            outlook.learn(starts[:_OUTLOOK_EPISODES], functools.partial(self._advance, given), rng)
        data = {**inputs, "starts": starts, "rows": rows}
        fixed = {**model.params, **outlook.params, **course.paths()}
        batches = np.arange(len(rows)).reshape(_UPDATES, _BATCH_SIZE)
        params, loss = self._adam.run(policy.params, data, batches, _LEARNING_RATE, {**fixed, "foresight": foresight})
        policy.params = tie_options(policy, params)
        return loss

    def _draw_starts(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """States to start from, every other one the policy's own, and the numbers of the paths to follow from them."""
        rows = rng.integers(len(self._course.starts), size=_UPDATES * _BATCH_SIZE)
        noise = rng.standard_normal((len(rows), len(self._course.weights)), np.float32)
        starts = self._course.starts[rows] + _DEMONSTRATED_NOISE * noise
        own = self._model.standard(self._explorer.steps["before"][-_RECENT_STEPS:])
        nearest, distances = self._course.nearest_starts(own)
        if distances.min() < _REACH:
            chosen = rng.choice(np.flatnonzero(distances < _REACH), len(rows[::2]))
            starts[::2], rows[::2] = own[chosen] + _OWN_NOISE * noise[::2], nearest[chosen]
        return starts, rows

    def _step(self, ops: Ops, params: Arrays, given: Arrays, states: Array) -> tuple[Array, Array]:
        """The states after the policy's noiseless actions, and how far beyond the bounds those were.

        `given` holds the model's weights and the policy's inputs at the start.
        """
        policy, model, (centre, radius) = self._policy, self._model, self._explorer.units
        seen = policy.ob_rms
        mean, std, limit = (seen.mean, seen.std, seen.clip) if seen else (0.0, 1.0, np.inf)
        scale, shift = ((values / std).astype(np.float32) for values in (model.std, model.mean - mean))
        inputs = {name: given[name] for name in self._input_names}
        inputs["observations"] = ops.clip(states * scale + shift, -limit, limit)
        wanted = policy.forward(ops, params, inputs)[MU]
        actions = ops.clip(wanted, *finite_bounds(policy.spaces.action))
        return model.predict(ops, given, states, (actions - centre) / radius), (wanted - actions) / radius

    def _advance(self, given: Arrays, states: np.ndarray) -> np.ndarray:
        for _ in range(_BLOCK_STEPS):
            states, _ = self._step(NUMPY, self._policy.params, given, states)
        return states

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        tf, ops, course = tensorflow(), TensorFlowOps(), self._course
        params = tie_options(self._policy, params)
        paths, counts = (
            tf.reshape(tf.gather(batch[name], batch["rows"]), (_BATCH_SIZE, _BLOCKS, _BLOCK_STEPS, width))
            for name, width in (("paths", len(course.weights)), ("counts", 1))
        )

        def distance(states: Array, wanted: Array, count: Array) -> Array:
            return ops.mean(count * course.weights * huber(ops, states - wanted, _HUBER_CUT)) / _HUBER_CUT

        def block(index: Array, states: Array, loss: Array) -> tuple[Array, Array, Array]:
            path, count = tf.gather(paths, index, axis=1), tf.gather(counts, index, axis=1)
            states = _with_limited_gradient(states)
            for step in range(_BLOCK_STEPS):
                states, excess = self._step(ops, params, batch, states)
                loss += distance(states, path[:, step], count[:, step]) + _BOUND_WEIGHT * ops.mean(excess**2)
            nearest = tf.gather(course.landmarks, tf.argmin(course.remoteness(states, course.landmarks), 1))
            return index + 1, states, loss + _LANDMARK_WEIGHT * _BLOCK_STEPS * distance(states, nearest, count[:, -1])

        start = 0, tf.reshape(batch["starts"], (_BATCH_SIZE, len(course.weights))), 0.0
        _, ends, loss = tf.while_loop(lambda *_: True, block, start, maximum_iterations=_BLOCKS, parallel_iterations=1)
        ahead = ops.mean(counts[:, -1, -1, 0] * self._outlook.predict(ops, batch, ends))
        return loss / (_BLOCKS * _BLOCK_STEPS) + _OUTLOOK_WEIGHT * batch["foresight"] * ahead, {}

    def close(self) -> None:
        """Free the graphs."""
        self._adam.close()
        self._outlook.close()


def _with_limited_gradient(states: Array) -> Array:
    tf = tensorflow()

    def identity(x: Array) -> tuple[Array, Array]:
        return tf.identity(x), lambda gradient: tf.clip_by_norm(gradient, _MOST_GRADIENT / _BATCH_SIZE, [1])

    return tf.custom_gradient(identity)(states)
