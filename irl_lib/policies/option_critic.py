"""Policies whose options each run until they end themselves (Bacon et al. 2017)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from irl_lib.envs.spaces import Spaces, as_rows
from irl_lib.errors import UsageError
from irl_lib.nn.layers import dense, hidden, init_dense, init_mlp, named_initializer
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops
from irl_lib.policies.mlp import OUTPUT_NORM, CategoricalMLPPolicy, GaussianMLPPolicy, MLPPolicy
from irl_lib.policies.value import ValueScale
from irl_lib.settings import count, optional, positive, when
from irl_lib.settings.kinds import MOST_OPTIONS


class OptionHeads(NamedTuple):
    """(N, options) arrays: log μ(ω | s), β_ω(s), and Q(s, ω), which the policy's `units` standardise."""

    log_mu: Array
    beta: Array
    q: Array


class OptionPolicy(MLPPolicy):
    """An action head per option, the choice μ among options, their terminations β, and their values Q.

    Its memory is the running option, one-hot, so call `reset` before each episode of `act`.
    Without noise it takes the likeliest option, and that option's likeliest action.
    """

    num_options: int = count(2, doc="Options to choose among.", most=MOST_OPTIONS)
    head_norm: float | None = optional(
        positive(
            None,
            doc="The norm of the first columns of the heads Q, μ and β. None is 0.1 for Q and 0.01 for the others.",
            needs=when(initializer="normc"),
        )
    )

    has_memory = chooses_options = True

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self.units = ValueScale()
        super().setup(spaces, rng)

    @property
    def has_options(self) -> bool:
        return self.num_options > 1

    @property
    def memory_size(self) -> int:
        return self.num_options

    def _widths(self) -> list[int]:
        *widths, size = super()._widths()
        return [*widths, self.num_options * size]

    def init_params(self, rng: np.random.Generator) -> Arrays:
        widths, small = self._widths()[:-1], named_initializer(self.initializer, self.head_norm or OUTPUT_NORM)
        return {
            **super().init_params(rng),
            **init_mlp(rng, "value", [*widths, self.num_options], self.initializer, output_norm=self.head_norm or 0.1),
            **init_dense(rng, "selection", widths[-1], self.num_options, small),
            **init_dense(rng, "termination", widths[-1], self.num_options, small),
        }

    def heads(self, ops: Ops, params: Arrays, observations: Array) -> OptionHeads:
        """The heads for filtered rows. μ and β pass no gradient to the trunks that they read."""
        features, _ = self._encode(ops, params, observations)
        policy, value = (hidden(ops, params, trunk, features, self.activation) for trunk in ("policy", "value"))
        return OptionHeads(
            ops.log_softmax(dense(params, "selection", ops.stop_gradient(policy))),
            ops.sigmoid(dense(params, "termination", ops.stop_gradient(value))),
            dense(params, "value/out", value),
        )

    def _outputs(self, ops: Ops, params: Arrays, inputs: Arrays) -> Array:
        size = self._widths()[-1] // self.num_options
        outputs = ops.reshape(super()._outputs(ops, params, inputs), (-1, self.num_options, size))
        return ops.sum(outputs * inputs["option_mask"][:, :, None], 1)

    def inputs(self, observations: np.ndarray) -> Arrays:
        """Also `option_mask`, the one-hot option whose actions `forward` gives: here the one that μ likes best."""
        inputs = super().inputs(observations)
        best = self.heads(NUMPY, self.params, inputs["observations"]).log_mu.argmax(axis=1)
        return {**inputs, "option_mask": NUMPY.one_hot(best, self.num_options)}

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Two uniform columns, for the termination and the next option, and then the action's."""
        return np.hstack([rng.random((steps, 2), np.float32), super().noise(rng, steps)])

    def step(
        self, observations: np.ndarray, memory: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        inputs = super().inputs(observations)
        heads = self.heads(NUMPY, self.params, inputs["observations"])
        stays = memory * (1 - heads.beta)
        ends = 1 - stays.sum(axis=1)
        if noise is None:
            option = (stays + ends[:, None] * np.exp(heads.log_mu)).argmax(axis=1)
            drawn = (memory * NUMPY.one_hot(option, self.num_options)).sum(axis=1) == 0
        else:
            drawn = noise[:, 0] < ends
            option = np.where(drawn, _draw(heads.log_mu, noise[:, 1]), memory.argmax(axis=1))
        if self._held_option is not None:
            option = np.full(len(option), self._held_option)
        memory = NUMPY.one_hot(option, self.num_options)
        dist = self.evaluate_inputs({**inputs, "option_mask": memory})
        actions = self.distribution.mode(dist) if noise is None else self.distribution.sample(dist, noise[:, 2:])
        return actions, {**dist, "option": option, "option_drawn": drawn}, memory

    def get_heads(self, observations: Any) -> OptionHeads:
        """The heads for (N, size) flat observations, with Q as a sum of scaled rewards."""
        rows = np.atleast_2d(as_rows(observations))
        heads = self.heads(NUMPY, self.params, super().inputs(rows)["observations"])
        return heads._replace(q=self.units.decode(heads.q))

    def get_option(self, observations: Any) -> np.ndarray:
        """An option for each of N flat observations, drawn from μ: (N,)."""
        log_mu = self.get_heads(observations).log_mu
        return _draw(log_mu, self._rng.random(len(log_mu)))

    def get_tpred(self, observations: Any, options: Any) -> np.ndarray:
        """The chance β that the option ends at each of N flat observations: (N,). Give one option, or N."""
        return _pick(self.get_heads(observations).beta, options)

    def get_term(self, observations: Any, options: Any) -> np.ndarray:
        """Whether the option ends at each of N flat observations, drawn from β: (N,). Give one option, or N."""
        beta = self.get_tpred(observations, options)
        return self._rng.random(len(beta)) < beta

    def get_vpred(self, observations: Any, options: Any) -> np.ndarray:
        """Q of the option at each of N flat observations: (N,). Give one option, or N."""
        return _pick(self.get_heads(observations).q, options)

    def get_state(self) -> Arrays:
        return {**super().get_state(), "units": np.array(self.units)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self.units = ValueScale(*state["units"].tolist())


def _draw(log_probs: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    return (np.exp(log_probs[:, :-1]).cumsum(axis=1) <= uniform[:, None]).sum(axis=1)


def _pick(values: np.ndarray, options: Any) -> np.ndarray:
    options = np.ravel(options)
    if len(options) not in (1, len(values)) or not np.isin(options, np.arange(values.shape[1])).all():
        raise UsageError(f"Give one option, or one for each row, as numbers from 0 to {values.shape[1] - 1}.")
    return values[np.arange(len(values)), options.astype(int)]


class CategoricalOptionPolicy(OptionPolicy, CategoricalMLPPolicy):
    """Option-critic's policy for discrete actions. Each option has logits of its own. See `OptionPolicy`."""


class GaussianOptionPolicy(OptionPolicy, GaussianMLPPolicy):
    """Option-critic's policy for Box actions. Each option has a mean and a log σ of its own. See `OptionPolicy`."""

    def _init_logstd(self, name: str) -> Arrays:
        return {name: np.tile(row, (self.num_options, 1)) for name, row in super()._init_logstd(name).items()}

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        free_logstd = inputs["option_mask"] @ params["policy/logstd"] if self.gaussian_fixed_var else None
        return self._gaussian(ops, self._outputs(ops, params, inputs), free_logstd)
