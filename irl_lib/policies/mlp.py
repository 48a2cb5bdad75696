"""The Gaussian and categorical policies."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.nn.layers import INITIALIZERS, init_mlp, mlp
from irl_lib.nn.ops import ACTIVATIONS, Array, Arrays, Ops
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU
from irl_lib.settings import Need, choice, flag, positive, sizes

OUTPUT_NORM = 0.01
BOX_ACTIONS = Need("Box actions", lambda policy: policy.spaces.action.kind == "Box")


class MLPPolicy(Policy):
    """The network that both policies have."""

    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    activation: str = choice(*ACTIVATIONS, doc="The hidden layers' activation function.")
    initializer: str = choice(
        *INITIALIZERS, doc="How the first kernels are drawn: with columns of norm 1, by Xavier's rule, or within ±0.05."
    )

    def _widths(self) -> list[int]:
        return [self.spaces.observation.size, *self.hidden_sizes, self.distribution.size]

    def init_params(self, rng: np.random.Generator) -> Arrays:
        return init_mlp(rng, "policy", self._widths(), self.initializer, OUTPUT_NORM)

    def _outputs(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        return mlp(ops, params, "policy", inputs["observations"], self.activation)


class CategoricalMLPPolicy(MLPPolicy):
    """Logits for Discrete, MultiDiscrete and MultiBinary actions."""

    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete", "MultiDiscrete", "MultiBinary")

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return {LOGITS: self._outputs(ops, params, inputs)}


class GaussianMLPPolicy(MLPPolicy):
    """A diagonal Gaussian for Box actions. log σ is a free vector, or with `gaussian_fixed_var=False` an output.

    With `scale_to_bounds`, the network's outputs and `init_std` are in units in which the action space is ±1.
    """

    gaussian_fixed_var: bool = flag(
        True, doc="Learn log σ as a free vector. Off, it is an output of the network.", needs=BOX_ACTIONS
    )
    init_std: float = positive(0.6, doc="The action noise at the start.", needs=BOX_ACTIONS)
    min_std: float = positive(1e-6, doc="The least action noise.", needs=BOX_ACTIONS)
    scale_to_bounds: bool = flag(
        True,
        doc="Measure the network's outputs and `init_std` in units in which the action space is ±1.",
        needs=BOX_ACTIONS,
    )

    action_kinds: ClassVar[tuple[str, ...]] = ("Box",)

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        low, high = spaces.action.low, spaces.action.high
        # Some environments write "unbounded" as the largest float.
        bounded = self.scale_to_bounds & (high > low) & (high < 1e6) & (low > -1e6)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._centre, self._radius = ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)
        self._scaled = bool(self._centre.any() or (self._radius != 1).any())

    def _widths(self) -> list[int]:
        *widths, size = super()._widths()
        return [*widths, size if self.gaussian_fixed_var else 2 * size]

    def init_params(self, rng: np.random.Generator) -> Arrays:
        return {**super().init_params(rng), **self._init_logstd("policy")}

    def _init_logstd(self, name: str) -> Arrays:
        if not self.gaussian_fixed_var:
            return {}
        return {f"{name}/logstd": np.full(self.distribution.size, math.log(self.init_std), np.float32)}

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return self._gaussian(ops, self._outputs(ops, params, inputs), params.get("policy/logstd"))

    def _gaussian(self, ops: Ops, outputs: Array, free_logstd: Array) -> Arrays:
        size = self.distribution.size
        if self.gaussian_fixed_var:
            mu, logstd = outputs, free_logstd + ops.zeros_like(outputs)
        else:
            mu, logstd = outputs[..., :size], outputs[..., size:] + math.log(self.init_std)
        if self._scaled:
            mu, logstd = mu * self._radius + self._centre, logstd + np.log(self._radius)
        return {MU: mu, LOGSTD: ops.maximum(logstd, math.log(self.min_std))}
