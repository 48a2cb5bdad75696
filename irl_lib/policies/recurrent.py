"""Policies that remember: the previous observation, or the state of an LSTM."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.nn.layers import dense, init_dense, init_mlp, named_initializer
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.actor_critic import ActorCriticPolicy
from irl_lib.policies.base import Policy
from irl_lib.policies.convolutional import ConvolutionalPolicy
from irl_lib.policies.mlp import OUTPUT_NORM, GaussianMLPPolicy
from irl_lib.settings import count

MEMORY, NEXT_MEMORY = "memory", "next_memory"
_STACKED_OUTPUT_NORM = 0.1


class MemoryPolicy(Policy):
    """`forward` also sees `inputs["memory"]`, which is zero at an episode's start, and returns `next_memory`."""

    has_memory = True

    def inputs(self, observations: np.ndarray) -> Arrays:
        return {**super().inputs(observations), MEMORY: np.zeros((len(observations), self.memory_size), np.float32)}

    def replay_inputs(self, paths: list[dict[str, Any]], n_steps: int) -> Arrays:
        inputs = super().replay_inputs(paths, n_steps)
        return {**inputs, MEMORY: np.concatenate([path["info"][MEMORY] for path in paths])}

    def step(
        self, observations: np.ndarray, memory: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        dist = self.evaluate_inputs({**self.inputs(observations), MEMORY: memory})
        memory = dist.pop(NEXT_MEMORY)
        return self.distribution.mode(dist) if noise is None else self.distribution.sample(dist, noise), dist, memory


class StackedGaussianMLPPolicy(MemoryPolicy, GaussianMLPPolicy):
    """A `GaussianMLPPolicy` on the current and the previous filtered observation.

    Its memory is that previous observation, (N, observation size), which is zero at an episode's start.
    """

    @property
    def memory_size(self) -> int:
        return self.spaces.observation.size

    def init_params(self, rng: np.random.Generator) -> Arrays:
        widths = [2 * self.memory_size, *self._widths()[1:]]
        return {
            **init_mlp(rng, "policy", widths, self.initializer, _STACKED_OUTPUT_NORM),
            **self._init_logstd("policy"),
        }

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        both = ops.concat([inputs["observations"], inputs[MEMORY]])
        return {**super().forward(ops, params, {"observations": both}), NEXT_MEMORY: inputs["observations"]}


class LSTMPolicy(MemoryPolicy, ActorCriticPolicy):
    """An `ActorCriticPolicy` with an LSTM between the trunk and the two heads.

    Its memory is (N, 2·`n_lstm`): the cell's state and then its output. Call `reset` before each episode of `act`.
    """

    n_lstm: int = count(64, doc="Units of the LSTM.", most=4096)
    hidden_sizes = (64,)

    unrolls_memory = True

    @property
    def memory_size(self) -> int:
        return 2 * self.n_lstm

    def _init_dense_layers(self, rng: np.random.Generator, inputs: int) -> Arrays:
        units, draw = self.n_lstm, named_initializer(self.initializer)
        self._feature_size = [inputs, *self.hidden_sizes][-1]
        params = {
            **super()._init_dense_layers(rng, inputs),
            **init_dense(rng, "lstm", self._feature_size + units, 4 * units, draw),
            **init_dense(
                rng, "policy/out", units, self._widths()[-1], named_initializer(self.initializer, OUTPUT_NORM)
            ),
            **init_dense(rng, "value/out", units, 1, draw),
        }
        params["lstm/bias"][units : 2 * units] = 1  # the forget gate starts open
        return params

    def replay_inputs(self, paths: list[dict[str, Any]], n_steps: int) -> Arrays:
        """Lays the paths end to end, in windows of `n_steps` steps.

        The first step of a path or of a window starts from the memory that the sampler stored. Every other step carries
        on from the step before it, so that a gradient passes back through them.
        """
        inputs = super().replay_inputs(paths, n_steps)
        rows = len(inputs[MEMORY])
        missing = -rows % n_steps
        carried = np.ones(rows + missing, np.float32)
        carried[::n_steps] = carried[np.cumsum([len(path["observations"]) for path in paths])[:-1]] = 0
        stored = np.pad(inputs[MEMORY], [(0, missing), (0, 0)], "constant") * (1 - carried[:, None])
        return {
            **inputs,
            "windows/rows": np.array(rows),
            "windows/padding": np.zeros((missing, self._feature_size), np.float32),
            "windows/carried": carried.reshape(-1, n_steps, 1),
            "windows/stored": stored.reshape(-1, n_steps, self.memory_size),
        }

    def _cell(self, ops: Ops, params: Arrays, features: Array, memory: Array) -> Array:
        units = self.n_lstm
        gates = dense(params, "lstm", ops.concat([features, memory[:, units:]]))
        opened = ops.sigmoid(gates[:, : 3 * units])  # input, forget, output
        cell = opened[:, units:-units] * memory[:, :units] + opened[:, :units] * ops.tanh(gates[:, 3 * units :])
        return ops.concat([cell, opened[:, -units:] * ops.tanh(cell)])

    def _unroll(self, ops: Ops, params: Arrays, features: Array, inputs: Arrays) -> Array:
        """The memory after each row. The steps are written out, since K-FAC cannot see inside a loop in the graph."""
        carried, stored = inputs["windows/carried"], inputs["windows/stored"]
        steps = int(carried.shape[1])
        padded = "windows/padding" in inputs
        if padded:
            features = ops.concat([features, inputs["windows/padding"]], 0)
        windows = ops.reshape(features, (-1, steps, self._feature_size))
        memories = [stored[:, 0]]
        for t in range(steps):
            memories.append(self._cell(ops, params, windows[:, t], carried[:, t] * memories[-1] + stored[:, t]))
        rows = ops.reshape(ops.concat(memories[1:]), (-1, self.memory_size))
        return rows[: inputs["windows/rows"]] if padded else rows

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        features, _ = self.trunk(ops, params, inputs)
        if "windows/carried" in inputs:
            memory = self._unroll(ops, params, features, inputs)
        else:
            memory = self._cell(ops, params, features, inputs[MEMORY])
        return {**self._heads(ops, params, memory[:, self.n_lstm :]), NEXT_MEMORY: memory}


class ConvolutionalLSTMPolicy(LSTMPolicy, ConvolutionalPolicy):
    """`LSTMPolicy` on the trunk of `ConvolutionalPolicy`, for the observations that this takes."""

    hidden_sizes = (256,)
