"""Recovering the expert's actions with a model of which action leads from a state to the next (Torabi et al. 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.algos.pretraining.exploring import COLUMNS, MOST_EXPERT_ROWS, WIDEST_CHECK, Explorer
from irl_lib.algos.pretraining.fitting import UPDATES_FOR_XLA, descend, group_lasso
from irl_lib.algos.pretraining.labels import Labels, finite_bounds, huber, miss, snapped
from irl_lib.envs.spaces import Space
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.policies.distributions import LOGITS, Categorical

_BATCH_SIZE, _LEARNING_RATE, HUBER_CUT, _SPARSITY = 128, 2e-3, 0.1, 1e-3
_NOISY_COPIES = 3


def squeezed(standardised: np.ndarray) -> np.ndarray:
    """Far values are squeezed, since clipping them would hide the action."""
    return 3 * np.arcsinh((standardised / 3).astype(np.float32))


class InverseModel:
    """Learns a from (s, s′ − s) on the explorer's steps, mostly those near the expert's, and labels the expert's."""

    checkpointed = ("params",)

    def __init__(self, explorer: Explorer, space: Space, hidden_sizes: tuple[int, ...], updates: int) -> None:
        self._explorer, self._space, self._hidden_sizes, self._updates = explorer, space, hidden_sizes, updates
        self._distribution = None if space.kind == "Box" else Categorical(space)
        self._adam = MinibatchAdam(self._loss, xla=updates >= UPDATES_FOR_XLA)
        self.params: Arrays = {}

    def label(self, rng: np.random.Generator) -> tuple[Labels, float]:
        """Train on. Returns the expert's states with the actions that lead on from them, and the loss."""
        explorer, drawn = self._explorer, self._explorer.draw()
        before, actions, after = (explorer.steps[name][drawn] for name in COLUMNS)
        noise = self._sensor_noise(before[:MOST_EXPERT_ROWS], after[:MOST_EXPERT_ROWS])

        def blurred(states: np.ndarray) -> np.ndarray:
            return (
                states + noise * explorer.state_std * rng.standard_normal(states.shape, np.float32) if noise else states
            )

        # A column that the expert hardly moves, and exploring does, would otherwise drown the others.
        own = np.hstack([explorer.steps["before"], explorer.steps["after"] - explorer.steps["before"]]) - explorer.mean
        scale = np.maximum(explorer.std, np.sqrt(np.mean(own**2, axis=0)))

        def inputs_of(before: np.ndarray, after: np.ndarray) -> np.ndarray:
            return squeezed((np.hstack([before, after - before]) - explorer.mean) / scale)

        loss = self._fit(inputs_of(blurred(before), blurred(after)), actions, rng)
        # From a state that is a little off, the action that still reaches the expert's next one steers back.
        copies = _NOISY_COPIES if noise else 0
        states = np.concatenate([explorer.before, *(blurred(explorer.before) for _ in range(copies))])
        return self._labels(states, self._outputs(inputs_of(states, np.tile(explorer.after, (copies + 1, 1))))), loss

    def _fit(self, inputs: np.ndarray, actions: np.ndarray, rng: np.random.Generator, **more_targets: Any) -> float:
        centre, radius = self._explorer.units
        data = {"inputs": inputs, "actions": actions if self._distribution else (actions - centre) / radius}
        outputs = self._distribution.size if self._distribution else len(radius)
        widths = [inputs.shape[1], *self._hidden_sizes, outputs + sum(each.shape[1] for each in more_targets.values())]
        params = self.params or init_mlp(rng, "inverse", widths, output_norm=0.1)
        rows = rng.integers(len(inputs), size=(self._updates, _BATCH_SIZE))
        self.params, loss = descend(self._adam, params, {**data, **more_targets}, rows, _LEARNING_RATE)
        return loss

    def _outputs(self, inputs: np.ndarray) -> np.ndarray:
        return mlp(NUMPY, self.params, "inverse", inputs, "relu")

    def _labels(self, states: np.ndarray, outputs: np.ndarray) -> Labels:
        units = self._explorer.units
        if not self._distribution:
            return Labels(states, snapped(outputs * units.radius + units.centre, self._space, units))
        likeliest = self._distribution.mode({LOGITS: outputs}).reshape(len(states), -1)
        return Labels(states, likeliest, np.exp(self._distribution.log_prob(NUMPY, {LOGITS: outputs}, likeliest)))

    def _sensor_noise(self, before: np.ndarray, after: np.ndarray) -> float:
        """The demonstrations' noise, as a share of each column's deviation.

        Some mix of s and s′ hardly varies in the simulator, as a position follows its velocity. Noise adds to it.
        """
        explorer = self._explorer
        moving = (np.ptp(explorer.before, axis=0) > 0) & (np.ptp(before, axis=0) > 0)
        if not 0 < moving.sum() <= WIDEST_CHECK:
            return 0.0
        own, expert = (
            np.hstack([(states / explorer.state_std)[:, moving] for states in pair])
            for pair in ((before, after), (explorer.before, explorer.after))
        )
        stillest = np.linalg.eigh(np.cov(own.T))[1][:, 0]
        own_spread, spread = (1.48 * np.median(abs(x - np.median(x))) for x in (own @ stillest, expert @ stillest))
        return float(np.sqrt(spread**2 - own_spread**2)) if spread > max(2 * own_spread, 1e-3) else 0.0

    def _loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        outputs = mlp(ops, params, "inverse", batch["inputs"], "relu")
        return self._error(ops, outputs, batch) + _SPARSITY * group_lasso(ops, params), {}

    def _error(self, ops: Ops, outputs: Array, batch: Arrays) -> Array:
        if self._distribution:
            return -ops.mean(self._distribution.log_prob(ops, {LOGITS: outputs}, batch["actions"]))
        centre, radius = self._explorer.units
        low, high = ((bound - centre) / radius for bound in finite_bounds(self._space))
        return ops.mean(huber(ops, miss(ops, outputs, batch["actions"], low, high), HUBER_CUT)) / HUBER_CUT

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()
