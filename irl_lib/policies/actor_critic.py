"""A policy and a state value as two heads on one trunk."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.nn.layers import dense, init_dense, init_hidden, named_initializer
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGITS
from irl_lib.policies.mlp import OUTPUT_NORM, GaussianMLPPolicy

VALUE = "value"


def trunk_layers(ops: Ops, params: Arrays, x: Array, activation: str) -> Arrays:
    """The outputs `fc1`, `fc2`, … of the dense layers `trunk/0`, `trunk/1`, …"""
    layers: Arrays = {}
    while f"trunk/{len(layers)}/kernel" in params:
        x = getattr(ops, activation)(dense(params, f"trunk/{len(layers)}", x))
        layers[f"fc{len(layers) + 1}"] = x
    return layers


class ActorCriticPolicy(GaussianMLPPolicy):
    """An MLP trunk under the heads `policy/out` and `value/out`. `forward` adds `value`, (N,), to the distribution.

    It serves every kind of action. The settings of the Gaussian are for Box actions only.
    """

    action_kinds = Policy.action_kinds
    predicts_values: ClassVar[bool] = True
    shows_layers: ClassVar[bool] = True

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self._continuous = spaces.action.kind == "Box"
        super().setup(spaces, rng)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        return {**self._init_encoder(rng), **self._init_dense_layers(rng, self._encoded_size)}

    def _init_dense_layers(self, rng: np.random.Generator, inputs: int) -> Arrays:
        widths, outputs = [inputs, *self.hidden_sizes], self._widths()[-1]
        return {
            **init_hidden(rng, "trunk", widths, self.initializer),
            **init_dense(rng, "policy/out", widths[-1], outputs, named_initializer(self.initializer, OUTPUT_NORM)),
            **init_dense(rng, "value/out", widths[-1], 1, named_initializer(self.initializer)),
            **(self._init_logstd("policy") if self._continuous else {}),
        }

    def trunk(self, ops: Ops, params: Arrays, inputs: Arrays) -> tuple[Array, Arrays]:
        """The (N, width) features that both heads see, and each layer's activations by name."""
        encoded, first_layers = self._encode(ops, params, inputs["observations"])
        layers = trunk_layers(ops, params, encoded, self.activation)
        return [encoded, *layers.values()][-1], {**first_layers, **layers}

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._heads(ops, params, self.trunk(ops, params, inputs)[0])

    def _heads(self, ops: Ops, params: Arrays, features: Array) -> Arrays:
        outputs = dense(params, "policy/out", features)
        dist = self._gaussian(ops, outputs, params.get("policy/logstd")) if self._continuous else {LOGITS: outputs}
        return {**dist, VALUE: dense(params, "value/out", features)[:, 0]}
