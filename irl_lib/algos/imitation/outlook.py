"""How far off course a policy will drift from a state, further ahead than a gradient can usefully reach."""

from __future__ import annotations

from typing import Callable

import numpy as np

from irl_lib.algos.imitation.course import Course
from irl_lib.algos.imitation.fitting import Descent
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import Array, Arrays, Ops, TensorFlowOps

_HIDDEN_SIZES, _UPDATES, _BATCH_SIZE, _LEARNING_RATE = (64, 64), 1000, 128, 3e-3
#: It learns from the states at the first blocks of each imagined episode, and looks so many blocks ahead of each.
_FIRST_BLOCKS, _BLOCKS_AHEAD = 8, 32
#: The most noise on their starts, in deviations. The slope can be learned only from states on both sides.
_START_NOISE = 0.2
#: Further off than this, a policy is simply lost, and the model knows little.
_LOST = 1.0


class Outlook:
    """A value function that is fitted to long episodes inside the forward model.

    A hopper that gains a little speed with each hop falls only several hops later. This tells it to brake in time.
    """

    checkpointed = ("params", "_adam")

    def __init__(self, course: Course) -> None:
        self._course = course
        self.params: Arrays = {}
        self._adam = Descent(self._loss)

    def draw_weights(self, rng: np.random.Generator) -> None:
        """Start from new weights."""
        self.params = init_mlp(rng, "outlook", [len(self._course.weights), *_HIDDEN_SIZES, 1], output_norm=0.1)

    def predict(self, ops: Ops, params: Arrays, states: Array) -> Array:
        """For each state, the mean of `Course.off_course` over the blocks that follow."""
        return mlp(ops, params, "outlook", states)[:, 0]

    def learn(self, starts: np.ndarray, advance: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator) -> None:
        """Train on. `advance` takes the states of episodes from these `starts` a block of steps further."""
        noise = _START_NOISE * rng.random((len(starts), 1), np.float32) * rng.standard_normal(starts.shape, np.float32)
        states = [starts + noise]
        for _ in range(_FIRST_BLOCKS + _BLOCKS_AHEAD - 1):
            states.append(advance(states[-1]))
        off = np.minimum([self._course.off_course(each) for each in states[1:]], _LOST)
        data = {
            "states": np.concatenate(states[:_FIRST_BLOCKS]),
            "ahead": np.concatenate([off[block:][:_BLOCKS_AHEAD].mean(axis=0) for block in range(_FIRST_BLOCKS)]),
        }
        batches = rng.integers(len(data["ahead"]), size=(_UPDATES, _BATCH_SIZE))
        self.params, _ = self._adam.run(self.params, data, batches, _LEARNING_RATE)

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        return ops.mean((self.predict(ops, params, batch["states"]) - batch["ahead"]) ** 2), {}

    def close(self) -> None:
        """Free the graphs."""
        self._adam.close()
