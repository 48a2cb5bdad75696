"""Recovering the expert's actions with a model of which action leads from a state to the next (Torabi et al. 2018)."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from irl_lib.algos.imitation.exploring import COLUMNS, MOST_EXPERT_ROWS, WIDEST_CHECK, Explorer
from irl_lib.algos.imitation.fitting import Descent
from irl_lib.algos.imitation.labels import Labels, huber, miss, one_hot, room, snapped
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.spaces import Space
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.policies.distributions import LOGITS, Categorical

_HIDDEN_SIZES, _UPDATES, _BATCH_SIZE, _LEARNING_RATE, _HUBER_CUT = (128, 128), 800, 128, 2e-3, 0.1
_NOISY_COPIES = 3


class InverseModel(Explorer):
    """Learns a from (s, s′ − s) on the learner's own steps, mostly those near the expert's, and labels the expert's."""

    checkpointed = ("params", "_adam", "state_noise")

    def __init__(self, demos: Transitions, space: Space, rng: np.random.Generator) -> None:
        super().__init__(demos, space, rng)
        self._distribution = None if space.kind == "Box" else Categorical(space)
        self._adam = Descent(self._loss)
        #: How much noise the demonstrated states seem to have, as a share of each column's deviation.
        self.state_noise = 0.0
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the weights and all steps."""
        self.params: Arrays = {}
        self._adam.moments = {}
        self.forget_steps()

    def learn(self, results: Sequence[Arrays]) -> float:
        """Take in what the jobs found, and train on. Returns the loss."""
        self.remember(results)
        drawn = self.draw()
        before, actions, after = (self._steps[name][drawn] for name in COLUMNS)
        self.state_noise = self._excess_noise(before[:MOST_EXPERT_ROWS], after[:MOST_EXPERT_ROWS])
        data = {"inputs": self._inputs(self._blurred(before), self._blurred(after))}
        if self._distribution:
            data["actions"] = one_hot(actions, self._space)
        else:
            data.update(actions=(actions - self.units.centre) / self.units.radius, **room(actions, self._space))
        widths = [len(self._mean), *_HIDDEN_SIZES, data["actions"].shape[1]]
        params = self.params or init_mlp(self._rng, "inverse", widths, output_norm=0.1)
        rows = self._rng.integers(len(drawn), size=(_UPDATES, _BATCH_SIZE))
        self.params, loss = self._adam.run(params, data, rows, _LEARNING_RATE)
        return loss

    def labels(self) -> Labels:
        """The expert's states with the actions that lead on from them."""
        # From a state that is a little off, the action that still reaches the expert's next one steers back.
        copies = _NOISY_COPIES if self.state_noise else 0
        before = np.concatenate([self._before, *(self._blurred(self._before) for _ in range(copies))])
        inputs = self._inputs(before, np.tile(self._after, (copies + 1, 1)))
        outputs = mlp(NUMPY, self.params, "inverse", inputs, "relu")
        if self._distribution:
            actions = self._distribution.mode({LOGITS: outputs}).reshape(len(before), -1)
            return Labels(before, actions, np.exp(self._distribution.log_prob(NUMPY, {LOGITS: outputs}, actions)))
        return Labels(before, snapped(outputs * self.units.radius + self.units.centre, self._space, self.units))

    def _inputs(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Standardised as the expert's. Far values are squeezed, since clipping them would hide the action."""
        standard = (np.hstack([before, after - before]) - self._mean) / self._std
        return 3 * np.arcsinh(standard.astype(np.float32) / 3)

    def _blurred(self, states: np.ndarray) -> np.ndarray:
        if not self.state_noise:
            return states
        return states + self.state_noise * self._state_std * self._rng.standard_normal(states.shape, np.float32)

    def _excess_noise(self, before: np.ndarray, after: np.ndarray) -> float:
        """Some mix of s and s′ hardly varies in the simulator, as a position follows its velocity. Noise adds to it."""
        moving = (np.ptp(self._before, axis=0) > 0) & (np.ptp(before, axis=0) > 0)
        if not 0 < moving.sum() <= WIDEST_CHECK:
            return 0.0
        own, expert = (
            np.hstack([(states / self._state_std)[:, moving] for states in pair])
            for pair in ((before, after), (self._before, self._after))
        )
        stillest = np.linalg.eigh(np.cov(own.T))[1][:, 0]
        own_spread, spread = (1.48 * np.median(abs(x - np.median(x))) for x in (own @ stillest, expert @ stillest))
        return float(np.sqrt(spread**2 - own_spread**2)) if spread > max(2 * own_spread, 1e-3) else 0.0

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        outputs = mlp(ops, params, "inverse", batch["inputs"], "relu")
        if self._distribution:
            return -ops.mean(ops.sum(self._distribution._log_probs(ops, {LOGITS: outputs}) * batch["actions"], 1)), {}
        errors = miss(ops, outputs, batch["actions"], batch["room_above"], batch["room_below"])
        return ops.mean(huber(ops, errors, _HUBER_CUT)) / _HUBER_CUT, {}

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()
