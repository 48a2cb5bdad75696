"""OptionGAN's mixture of discriminators (Henderson et al. 2018)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.discriminators.network import cross_entropy, side_means
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import ACTIVATIONS, NUMPY, Array, Arrays, Ops
from irl_lib.nn.options import Gate, hold_frozen, init_options, option_outputs, regrow_gate
from irl_lib.settings import Need, above_zero, count, flag, number, optional, sizes, when
from irl_lib.settings.kinds import MOST_OPTIONS
from irl_lib.state_space.commands import command_columns


def variance(ops: Ops, values: Array, axis: int) -> Array:
    """The population variance of an (N, K) array along one axis."""
    mean = ops.mean(values, axis)
    centred = values - (mean[:, None] if axis else mean)
    return ops.mean(centred * centred, axis)


def mutual_information(ops: Ops, logits: Array, options: int) -> Array:
    """The mean over pairs of options of −½ log₁₀(1 − ρ²), ρ being the correlation of their (N, K) logits."""
    centred = logits - ops.mean(logits, 0)
    covariance = ops.mean(centred[:, :, None] * centred[:, None, :], 0)
    spread = variance(ops, logits, 0) + 1e-12
    # The floor keeps the logarithm finite when two options agree exactly.
    unexplained = ops.maximum(1 - covariance * covariance / (spread[:, None] * spread[None, :]), 1e-6)
    pairs = np.triu(np.ones((options, options), np.float32), 1)
    return ops.sum(ops.log(unexplained) * pairs) * (-0.5 / math.log(10) / max(float(pairs.sum()), 1))


class OptionatedMLPDiscriminator(MLPDiscriminator):
    """`num_options` logits, mixed by a softmax gate on the state, which the policy shares.

    `cross_entropy_reweighting=None` means 2K, which weighs the cross-entropy as the single discriminator does.
    It takes `MLPDiscriminator`'s arguments.
    """

    num_options: int = count(2, doc="Options that the gate mixes.", most=MOST_OPTIONS)
    use_shared_layer: bool = flag(True, doc="Put all options on one trunk. Off, each has its own.")
    gate_hidden_sizes: tuple[int, ...] = sizes(32, 32, doc="The widths of the gate's hidden layers.")
    cross_entropy_reweighting: float | None = optional(
        number(
            None,
            doc="The weight of the cross-entropy. None is twice `num_options`, which matches a single discriminator.",
            needs=when(objective="regular"),
        )
    )
    lambda_s: float = number(10.0, doc="The weight of the penalty on options that are used too much or too little.")
    tau: float = number(
        0.5, 0, 1, doc="The mean gate weight that this penalty pulls each option towards.", needs=above_zero("lambda_s")
    )
    uniform_distribution_rescale: float = number(
        1.0,
        doc="A further factor on the part of that penalty that is a mean over the batch.",
        needs=above_zero("lambda_s"),
    )
    lambda_v: float = number(1.0, doc="The weight of the bonus for a gate that varies across rows and options.")
    mutual_info_penalty_weight: float = number(
        0.0, doc="The weight of the penalty on options whose logits are correlated."
    )
    cv_penalty_weight: float = number(0.0, doc="The weight of the penalty on unequal importances of the options.")
    gate_change_penalty: float = number(
        0.0, doc="The weight of the KL divergence between the gate before a step and after it."
    )
    switching_cost: float = number(
        0.0,
        doc="The weight of the penalty on a gate that changes from one state to the next, so that options last.",
        needs=Need("inputs that hold the next state", lambda part: part.needs_next_observations, at_once=True),
    )
    use_gated_trust_region: bool = flag(False, doc="Clip how far the gate may move in a step, by how decided it is.")

    paper: ClassVar[dict[str, Any]] = dict(
        MLPDiscriminator.paper,
        hidden_sizes=(64, 64),
        gate_hidden_sizes=(32, 32),
        cross_entropy_reweighting=1.0,
        lambda_s=10.0,
        lambda_v=1.0,
        mutual_info_penalty_weight=0.1,
    )
    _source_arguments = (
        "hidden_sizes gate_hidden_sizes activation learning_rate scope normalize_obs ent_reg_weight "
        "gradient_penalty_weight l2_penalty_weight mutual_info_penalty_weight cv_penalty_weight objective "
        "num_epochs_per_step num_options lambda_s lambda_v cross_entropy_reweighting use_rms_filter "
        "use_gated_trust_region use_shared_layer gate_change_penalty uniform_distribution_rescale"
    )
    _source_defaults: ClassVar[dict[str, Any]] = dict(
        gate_hidden_sizes=(128, 128),
        learning_rate=1e-4,
        l2_penalty_weight=1e-4,
        mutual_info_penalty_weight=0.01,
        num_epochs_per_step=2,
        cross_entropy_reweighting=2.0,
        gate_change_penalty=0.1,
    )

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        if callable(self.activation):
            raise UsageError(f"Samplers run the gate on NumPy, so its activation is one of {', '.join(ACTIVATIONS)}.")
        self.frozen_options = 0
        #: The columns of the state that only the gate sees.
        self.commands = np.zeros(0, int)
        super().setup(spaces, rng)

    def see_demonstrations(self, episodes: list[np.ndarray]) -> None:
        """With a `switching_cost`, columns that only say which behaviour an episode shows are kept from the options.

        Otherwise each option could read the command, and none would be a skill of its own.
        """
        if self.switching_cost and not self.filter.count:
            self.commands = command_columns(episodes, self.num_options)
        if len(self.commands) and not self.filter.count:
            # It starts from the command alone. From all columns, the cost flattens it before it finds that one.
            first = "gate/0/kernel" if self.gate_hidden_sizes else "gate/out/kernel"
            kernel = np.zeros_like(self.params[first])
            kernel[self.commands] = np.sign(self.params[first][self.commands])
            self.params = {**self.params, first: kernel}

    def _shown_to_options(self) -> np.ndarray:
        """For each input, 1 or 0."""
        shown, size = np.ones(self.input_size, np.float32), self.spaces.observation.size
        shown[self.commands] = shown[self.commands - size] = 0
        return shown

    def init_params(self, rng: np.random.Generator) -> Arrays:
        widths = [self.spaces.observation.size, *self.gate_hidden_sizes, self.num_options]
        options = {**self._init_encoder(rng), **self._init_options(rng, range(self.num_options))}
        return {**options, **init_mlp(rng, "gate", widths, self.initializer)}

    def _init_options(self, rng: np.random.Generator, options: range) -> Arrays:
        widths = [self._encoded_size, *self.hidden_sizes, 1]
        return init_options(rng, options, widths, self.use_shared_layer, self.initializer)

    def gate_logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered rows -> (N, K) logits of the gate, which sees their state alone."""
        return mlp(ops, params, "gate", inputs[:, : self.spaces.observation.size], self.activation)

    def option_logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered rows -> (N, K) logits of the options."""
        features = self._encode(ops, params, inputs * self._shown_to_options() if len(self.commands) else inputs)
        outputs = option_outputs(ops, params, features, self.activation, self.num_options, self.frozen_options)
        return ops.reshape(outputs, (-1, self.num_options))

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return ops.sum(ops.softmax(self.gate_logits(ops, params, inputs)) * self.option_logits(ops, params, inputs), 1)

    def _smoothed_logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Under a sharp gate, a penalty on the slope through it would force all options to give the same reward."""
        if not self.switching_cost:
            return self.logits(ops, params, inputs)
        gate = ops.stop_gradient(ops.softmax(self.gate_logits(ops, params, inputs)))
        return ops.sum(gate * self.option_logits(ops, params, inputs), 1)

    def get_options(
        self, observations: Any, actions: Any = None, next_observations: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        inputs = self.filter(self.features(observations, actions, next_observations))
        weights = NUMPY.softmax(self.gate_logits(NUMPY, self.params, inputs))
        return self._reward_of(self.option_logits(NUMPY, self.params, inputs)), weights

    def make_batch(self, inputs: np.ndarray, labels: np.ndarray) -> Arrays:
        old_log_gate = NUMPY.log_softmax(self.gate_logits(NUMPY, self.params, inputs))
        batch, size = {**super().make_batch(inputs, labels), "old_log_gate": old_log_gate}, self.spaces.observation.size
        if self.switching_cost:
            # The next state, through the filter that the gate has for a state.
            mean: Any = self.filter.mean
            std = self.filter.std
            following = (inputs[:, -size:] * std[-size:] + (mean[-size:] - mean[:size])) / std[:size]
            batch["next_inputs"] = np.clip(following, -self.filter.clip, self.filter.clip).astype(np.float32)
        return batch

    def _objective(self, ops: Ops, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        labels, options = batch["labels"], self.num_options
        log_gate = ops.log_softmax(self.gate_logits(ops, params, batch["inputs"]))
        gate, old_gate = ops.exp(log_gate), ops.exp(batch["old_log_gate"])
        option_logits = self.option_logits(ops, params, batch["inputs"])
        logits = ops.sum(gate * option_logits, 1)

        confidence = ops.sqrt(ops.mean(variance(ops, old_gate, 0)))
        trusted = gate
        if self.use_gated_trust_region:
            trusted = old_gate + ops.clip(gate - old_gate, confidence - 1, 1 - confidence)

        if self.objective == "wgan":
            terms = {"WassersteinLoss": self._wasserstein(ops, logits, labels)}
        else:
            rows = ops.sum(trusted * cross_entropy(ops, option_logits, labels[:, None]), 1)
            rows -= ops.sum(trusted, 1) * self._entropy_bonus(ops, logits)
            weight = 2 * options if self.cross_entropy_reweighting is None else self.cross_entropy_reweighting
            terms = {"CrossEntropyLoss": weight / (2 * options) * sum(side_means(ops, rows, labels))}

        shares = ops.mean(gate, 0)
        balance = self.uniform_distribution_rescale * ops.mean((shares - self.tau) ** 2)
        # Under a softmax every row's mean weight is 1/K.
        terms["SparsityLoss"] = self.lambda_s * (balance + (1 / options - self.tau) ** 2)
        spread = ops.mean(variance(ops, trusted, 0)) + ops.mean(variance(ops, trusted, 1))
        terms["VarianceLoss"] = -self.lambda_v * spread
        terms.update(MutualInfoLoss=0.0, CVLoss=0.0, GateChangeLoss=0.0)
        if self.mutual_info_penalty_weight:
            information = mutual_information(ops, option_logits, options)
            terms["MutualInfoLoss"] = self.mutual_info_penalty_weight * 0.5 * information**2
        if self.cv_penalty_weight:
            terms["CVLoss"] = self.cv_penalty_weight * ops.mean((shares * options - 1) ** 2)
        if self.gate_change_penalty:
            change = ops.mean(ops.sum(old_gate * (batch["old_log_gate"] - log_gate), 1))
            terms["GateChangeLoss"] = self.gate_change_penalty * change
        if self.switching_cost:
            following = ops.softmax(self.gate_logits(ops, params, batch["next_inputs"]))
            terms["SwitchingLoss"] = self.switching_cost * ops.mean(ops.sum((following - gate) ** 2, 1))
        loss = sum(term for term in terms.values() if not isinstance(term, float))
        return loss, logits, {**terms, "Importance": ops.sum(gate, 0), "GateConfidence": confidence}

    def _penalized(self, ops: Ops, params: Arrays) -> Arrays:
        return hold_frozen(ops, params, self.frozen_options)

    def get_external_parameters(self) -> Gate:
        state = slice(self.spaces.observation.size)
        arrays: Arrays = {name: value for name, value in self.params.items() if name.startswith("gate/")}
        arrays.update(mean=self.filter.mean[state], std=self.filter.std[state], clip=np.float32(self.filter.clip))
        if len(self.commands):
            arrays["shown"] = self._shown_to_options()[state]
        return Gate(arrays, self.activation)

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        old = self.num_options
        self.num_options += count(1).check("extra_options", extra_options)
        self.frozen_options = old if stop_old_option_gradients else 0
        self.params = {
            **self.params,
            **self._init_options(self._rng, range(old, self.num_options)),
            **regrow_gate(self._rng, self.params, self.num_options, self.initializer),
        }
        self._adam.reset()

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "frozen_options": np.array(self.frozen_options), "commands": self.commands}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self.frozen_options, self.commands = int(state["frozen_options"]), state.get("commands", np.zeros(0, int))
