"""Policies that mix one head per option by a gate."""

from __future__ import annotations

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, Array, Arrays, Ops
from irl_lib.nn.options import Gate, hold_frozen, init_options, option_outputs, regrow_gate
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.policies.distributions import LOGITS
from irl_lib.policies.mlp import OUTPUT_NORM, CategoricalMLPPolicy, GaussianMLPPolicy, MLPPolicy
from irl_lib.settings import count, flag, sizes
from irl_lib.settings.kinds import MOST_OPTIONS


class GatedMLPPolicy(MLPPolicy):
    """Mixes the options' distribution parameters by the gate's weights.

    The policy learns a gate of its own until `set_external_values` gives it a discriminator's,
    which takes no policy gradient.
    """

    num_options: int = count(2, doc="Options that the gate mixes.", most=MOST_OPTIONS)
    use_shared_layer: bool = flag(True, doc="Put all options on one trunk. Off, each has its own.")
    gate_hidden_sizes: tuple[int, ...] = sizes(32, 32, doc="The widths of the gate's hidden layers.")

    gated = True

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self.gate: Gate | None = None
        self.frozen_options = 0
        super().setup(spaces, rng)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        return {
            **self._init_encoder(rng),
            **self._init_options(rng, range(self.num_options)),
            **init_mlp(rng, "gate", [self._encoded_size, *self.gate_hidden_sizes, self.num_options], self.initializer),
        }

    def _init_options(self, rng: np.random.Generator, options: range) -> Arrays:
        return init_options(rng, options, self._widths(), self.use_shared_layer, self.initializer, OUTPUT_NORM)

    def inputs(self, observations: np.ndarray) -> Arrays:
        inputs = super().inputs(observations)
        if self._held_option is not None:
            inputs["gate_dist"] = NUMPY.one_hot(np.full(len(observations), self._held_option), self.num_options)
        elif self.gate:
            inputs["gate_dist"] = self.gate(observations)
        if self.gate and "shown" in self.gate.arrays:
            inputs["observations"] = inputs["observations"] * self.gate.arrays["shown"]
        return inputs

    @property
    def has_options(self) -> bool:
        """A clone's options are all the same."""
        firsts = [name for name in self.params if name.startswith("option0/")]
        return any(
            not np.array_equal(self.params[name], self.params[name.replace("0", str(option), 1)])
            for name in firsts
            for option in range(1, self.num_options)
        )

    def option_dists(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        """Each option's own distribution, as (N, options, size) arrays."""
        raise NotImplementedError

    def _outputs(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        features, _ = self._encode(ops, params, inputs["observations"])
        return option_outputs(ops, params, features, self.activation, self.num_options, self.frozen_options)

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        if "gate_dist" in inputs:
            gate = inputs["gate_dist"]
        else:
            features, _ = self._encode(ops, params, inputs["observations"])
            gate = ops.softmax(mlp(ops, params, "gate", features, self.activation))
        dists = self.option_dists(ops, params, inputs)
        return {**{name: ops.sum(gate[:, :, None] * value, 1) for name, value in dists.items()}, "gate_dist": gate}

    def set_external_values(self, values: Gate | None) -> None:
        if values is None:
            return
        if values.num_options != self.num_options:
            raise UsageError(f"The gate has {values.num_options} options, but the policy has {self.num_options}.")
        self.gate = values
        self.params = {name: value for name, value in self.params.items() if not name.startswith("gate/")}

    def rebuild_net(self, extra_options: int, stop_old_option_gradients: bool, rng: np.random.Generator) -> None:
        old, self.num_options = self.num_options, self.num_options + extra_options
        self.frozen_options = old if stop_old_option_gradients else 0
        self.params = {**self.params, **self._init_options(rng, range(old, self.num_options))}
        layer = regrow_gate(rng, self.gate.arrays if self.gate else self.params, self.num_options, self.initializer)
        if self.gate:
            self.gate = Gate({**self.gate.arrays, **layer}, self.gate.activation)
        else:
            self.params.update(layer)
        self._close_sessions()

    def get_state(self) -> Arrays:
        gate = with_prefix(f"external/{self.gate.activation}", self.gate.arrays) if self.gate else {}
        return {**super().get_state(), **gate, "frozen_options": np.array(self.frozen_options)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self.num_options = sum(name.startswith("option") and name.endswith("/out/bias") for name in self.params)
        self.frozen_options = int(state["frozen_options"])
        self.gate = None
        for activation in ACTIVATIONS:
            arrays = under_prefix(f"external/{activation}", state)
            if arrays:
                self.gate = Gate(arrays, activation)


class GatedCategoricalMLPPolicy(GatedMLPPolicy, CategoricalMLPPolicy):
    """Options for discrete actions, mixed by the gate's weights g: logits = Σ g_k logits_k.

    `forward` gives `action_dist_logits`, (N, choices), and the weights as `gate_dist`, (N, options).
    """

    def option_dists(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        return {LOGITS: self._outputs(ops, params, inputs)}


class GatedGaussianMLPPolicy(GatedMLPPolicy, GaussianMLPPolicy):
    """Options for Box actions, mixed by the gate's weights g: μ = Σ g_k μ_k and log σ = Σ g_k log σ_k.

    `forward` gives what `GaussianMLPPolicy`'s does, and the weights as `gate_dist`, (N, options).
    """

    def _init_options(self, rng: np.random.Generator, options: range) -> Arrays:
        params = super()._init_options(rng, options)
        for option in options:
            params.update(self._init_logstd(f"option{option}"))
        return params

    def option_dists(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        free_logstd = None
        if self.gaussian_fixed_var:
            held = hold_frozen(ops, params, self.frozen_options) if self.frozen_options else params
            rows = [held[f"option{option}/logstd"] for option in range(self.num_options)]
            free_logstd = ops.reshape(ops.concat(rows), (self.num_options, -1))
        return self._gaussian(ops, self._outputs(ops, params, inputs), free_logstd)
