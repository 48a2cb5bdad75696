"""The Gaussian and categorical policies."""

from __future__ import annotations

import math
import zlib
from typing import Any, ClassVar

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.functions import activation_setting
from irl_lib.nn.layers import INITIALIZERS, init_mlp, mlp
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU
from irl_lib.settings import Need, choice, count, flag, optional, positive, sizes

OUTPUT_NORM = 0.01
BOX_ACTIONS = Need("Box actions", lambda policy: policy.spaces.action.kind == "Box")
# Actions whose largest size is within this factor of 1 need no units of their own.
_USUAL_SIZE_FACTOR = 4
# Bounds that are this many times as wide as the expert's actions say nothing about their scale.
_LOOSE_BOUNDS_FACTOR = 10


class MLPPolicy(Policy):
    """The base of the policies that are made of dense layers."""

    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    hid_size: int | None = optional(count(None, doc="One width for all hidden layers, in place of `hidden_sizes`."))
    num_hid_layers: int | None = optional(
        count(
            None, least=0, most=1000, doc="How many hidden layers of one width there are, in place of `hidden_sizes`."
        )
    )
    activation: Any = activation_setting()
    initializer: str = choice(
        *INITIALIZERS, doc="How the first kernels are drawn: with columns of norm 1, by Xavier's rule, or within ±0.05."
    )

    @classmethod
    def implied_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        declared = cls.declared_settings()
        width, depth, widths = (
            declared[name].check(name, given.get(name, declared[name].default))
            for name in ("hid_size", "num_hid_layers", "hidden_sizes")
        )
        if width is None and depth is None:
            return {}
        implied = (width or max(widths, default=64),) * (len(widths) if depth is None else depth)
        if "hidden_sizes" in given and widths != implied:
            raise UsageError("hid_size and num_hid_layers say the same as hidden_sizes. Give either, not both.")
        return {"hidden_sizes": implied}

    # A policy for images replaces these three, to put convolutions before the dense layers.
    @property
    def _encoded_size(self) -> int:
        return self.spaces.observation.size

    def _init_encoder(self, rng: np.random.Generator) -> Arrays:
        return {}

    def _encode(self, ops: Ops, params: Arrays, observations: Array) -> tuple[Array, Arrays]:
        """The (N, width) input of the dense layers, and the activations of any layers before them."""
        return observations, {}

    def _widths(self) -> list[int]:
        return [self._encoded_size, *self.hidden_sizes, self.distribution.size]

    def init_params(self, rng: np.random.Generator) -> Arrays:
        return {**self._init_encoder(rng), **init_mlp(rng, "policy", self._widths(), self.initializer, OUTPUT_NORM)}

    def _outputs(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        return mlp(ops, params, "policy", self._encode(ops, params, inputs["observations"])[0], self.activation)


class CategoricalMLPPolicy(MLPPolicy):
    """A network for Discrete, MultiDiscrete and MultiBinary actions.

    `forward` gives `action_dist_logits`, (N, choices), with the choices of an action's entries side by side.
    """

    action_kinds: ClassVar[tuple[str, ...]] = ("Discrete", "MultiDiscrete", "MultiBinary")

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return {LOGITS: self._outputs(ops, params, inputs)}


class GaussianMLPPolicy(MLPPolicy):
    """A diagonal Gaussian for Box actions. log σ is a free vector, or with `gaussian_fixed_var=False` an output.

    `forward` gives `action_dist_mu` and `action_dist_logstd`, each (N, action size).
    With `scale_to_bounds`, the network's outputs and `init_std` are in units in which the action space is ±1.
    Where it has no bounds, `scale_to_actions` takes those units from an expert.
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
        self._unbounded = (high >= 1e6) | (low <= -1e6)
        scaled = self.scale_to_bounds & (high > low) & ~self._unbounded
        low, high = np.where(scaled, low, -1), np.where(scaled, high, 1)
        self._units_of_bounds = {"centre": (high + low) / 2, "radius": (high - low) / 2}
        self._use_units({})

    def _finish_setup(self, rng: np.random.Generator) -> None:
        super()._finish_setup(rng)
        self._first_weights = self._checksums()

    def _checksums(self) -> dict[str, int]:
        return {name: zlib.crc32(np.asarray(value).tobytes()) for name, value in self.params.items()}

    def _use_units(self, own: Arrays) -> None:
        """`own` holds a `centre` and a `radius` for each column, or nothing for those of the bounds."""
        self._own_units, units = own, own or self._units_of_bounds
        self._centre, self._radius = units["centre"].astype(np.float32), units["radius"].astype(np.float32)
        self._scaled = bool(self._centre.any() or (self._radius != 1).any())
        self._close_sessions()

    @property
    def action_radius(self) -> np.ndarray:
        """For each column of the action, how far an output of 1 moves it."""
        return self._radius

    def scale_to_actions(self, actions: np.ndarray, loose_bounds: bool = False) -> None:
        """Make the range of an expert's (N, …) actions ±1 in the unbounded columns, unless it is about that already.

        With `loose_bounds`, also in the columns whose bounds are over ten times as wide as that range.
        A policy that has trained or been loaded keeps its units, since its weights fit no others.
        """
        is_new = all(self._first_weights.get(name) == checksum for name, checksum in self._checksums().items())
        if not (is_new and self.scale_to_bounds and self.spaces.action.kind == "Box"):
            return
        low, high = np.quantile(np.reshape(actions, (len(actions), -1)).astype(float), [0.001, 0.999], axis=0)
        size = np.maximum(-low, high)
        # An expert that hardly varies still needs noise enough to be found.
        radius = np.maximum((high - low) / 2, size / _LOOSE_BOUNDS_FACTOR)
        unusual = (size > _USUAL_SIZE_FACTOR) | (size < 1 / _USUAL_SIZE_FACTOR)
        loose = loose_bounds & (_LOOSE_BOUNDS_FACTOR * radius < self._units_of_bounds["radius"])
        taken = np.where(self._unbounded, unusual, loose) & (size > 0)
        if taken.any():
            centre = np.where(taken, (high + low) / 2, self._centre)
            self._use_units({"centre": centre, "radius": np.where(taken, radius, self._radius)})

    def get_state(self) -> Arrays:
        return {**super().get_state(), **with_prefix("action_units", self._own_units)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        units = under_prefix("action_units", state)
        if not all(
            np.array_equal(units.get(name, ()), self._own_units.get(name, ())) for name in self._units_of_bounds
        ):
            self._use_units(units)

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
