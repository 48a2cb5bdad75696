"""A learned model of where an action leads, through which gradients pass as they cannot through the simulator."""

from __future__ import annotations

import numpy as np

from irl_lib.algos.pretraining.exploring import Explorer
from irl_lib.algos.pretraining.fitting import UPDATES_FOR_XLA, descend
from irl_lib.algos.pretraining.labels import huber
from irl_lib.demos.checking.spread import deviations, excess
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.nn.layers import dense, hidden, init_mlp
from irl_lib.nn.ops import Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam

_BATCH_SIZE, _LEARNING_RATE, _HUBER_CUT = 64, 3e-3, 0.1
#: It learns to predict this many steps from its own predictions, so that its errors do not pile up in use.
_STEPS_AHEAD = 4
#: In deviations: the furthest state that the network tells apart, and the furthest that is counted at all.
_INPUT_LIMIT, _STATE_LIMIT = 8.0, 1000.0
#: A column that changes evenly, as a clock does, would otherwise get a pace of nearly 0.
_LEAST_SHARE_OF_USUAL_PACE = 1 / 3


def stretches(before: np.ndarray, after: np.ndarray, firsts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The (N, length) numbers of the steps from each of `firsts` on, and 1 for those that follow it without a break."""
    breaks = np.r_[0, np.cumsum((after[:-1] != before[1:]).any(axis=1))]
    wanted = firsts[:, None] + np.arange(length)
    rows = np.minimum(wanted, len(before) - 1)
    return rows, ((rows == wanted) & (breaks[rows] == breaks[firsts, None])).astype(np.float32)


class ForwardModel:
    """Learns s′ from (s, a) on the learner's own steps. Its states are standardised as the expert's."""

    checkpointed = ("params",)

    def __init__(self, demos: Transitions, hidden_sizes: tuple[int, ...], updates: int) -> None:
        assert demos.next_observations is not None
        self.mean, self.std = demos.observations.mean(axis=0, dtype=float), deviations(demos.observations)
        some = slice(None, None, excess(demos.observations))
        pace = deviations(self.standard(demos.next_observations[some]) - self.standard(demos.observations[some]))
        #: How much each column changes in one of the expert's steps.
        self.pace = np.maximum(pace, _LEAST_SHARE_OF_USUAL_PACE * np.median(pace)).astype(np.float32)
        self.params: Arrays = {}
        self._adam = MinibatchAdam(self._loss, xla=updates >= UPDATES_FOR_XLA)
        self._hidden_sizes, self._updates = hidden_sizes, updates

    def standard(self, observations: np.ndarray) -> np.ndarray:
        """Flat observations as the model's states."""
        return np.clip((observations - self.mean) / self.std, -_STATE_LIMIT, _STATE_LIMIT).astype(np.float32)

    def predict(self, ops: Ops, params: Arrays, states: Array, actions: Array) -> Array:
        """The next states, for actions in the explorer's units."""
        inputs = ops.concat([ops.clip(states, -_INPUT_LIMIT, _INPUT_LIMIT), actions])
        # This is x·σ(x). Being smooth, it gives a policy gradients that change little between neighbouring states.
        features = hidden(ops, params, "forward", inputs, lambda x: x / 2 * (1 + ops.tanh(x / 2)))
        return ops.clip(states + self.pace * dense(params, "forward/out", features), -_STATE_LIMIT, _STATE_LIMIT)

    def learn(self, explorer: Explorer, rng: np.random.Generator) -> float:
        """Train on with the explorer's steps. Returns the loss."""
        steps, (centre, radius) = explorer.steps, explorer.units
        rows, counts = stretches(steps["before"], steps["after"], explorer.draw(), _STEPS_AHEAD)
        data = {
            "starts": self.standard(steps["before"])[rows[:, 0]],
            "actions": ((steps["actions"] - centre) / radius)[rows],
            "states": self.standard(steps["after"])[rows],
            "counts": counts,
        }
        widths = [len(self.pace) + len(radius), *self._hidden_sizes, len(self.pace)]
        params = self.params or init_mlp(rng, "forward", widths, output_norm=0.1)
        batches = rng.integers(len(rows), size=(self._updates, _BATCH_SIZE))
        self.params, loss = descend(self._adam, params, data, batches, _LEARNING_RATE)
        return loss

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops, states, loss = TensorFlowOps(), batch["starts"], 0.0
        for step in range(_STEPS_AHEAD):
            states = self.predict(ops, params, states, batch["actions"][:, step])
            errors = huber(ops, (states - batch["states"][:, step]) / self.pace, _HUBER_CUT) / _HUBER_CUT
            loss += ops.mean(errors * batch["counts"][:, step, None]) / (step + 1)
        return loss / _STEPS_AHEAD, {}

    def close(self) -> None:
        """Free the graphs."""
        self._adam.close()
