"""The single discriminator of GAIL and IRLGAN."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irl_lib import logger
from irl_lib.discriminators.network import (
    RUNNING_FILTER_CLIP,
    NetworkDiscriminator,
    accuracies,
    cross_entropy,
    side_means,
)
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.layers import half_squared_kernels, init_mlp, logit_bernoulli_entropy, mlp
from irl_lib.nn.ops import Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.settings import Need, argument, choice, count, flag, number, optional, positive, when

WGAN_WEIGHT_LIMIT = 0.01
_PENALTY = Need("a gradient_penalty_weight other than 0", lambda part: part.gradient_penalty_weight != 0, at_once=True)


class MLPDiscriminator(NetworkDiscriminator):
    """A network whose logit is high on the expert's transitions. docs/algorithms.md gives each term of the loss.

    Args:
        observation_size: make it as the sources do, with no environment. It then sees single states, has the sources'
            defaults and positional arguments, and gives rewards of the shape (N, 1).
        scope: its name in the log, with `observation_size`. Each discriminator has a graph of its own.
        seed: fixes its first weights and its draws, with `observation_size`. Otherwise the learner's seed does.
        preset: "paper" for the values of the sources' experiments.
    """

    use_rms_filter: bool = flag(
        False, doc="Standardise inputs by the running statistics of both sides, and clip them to ±5."
    )
    normalize_obs: bool = flag(
        False, doc="Standardise inputs by those running statistics, without the clip.", needs=when(use_rms_filter=False)
    )
    objective: str = choice(
        "regular", "wgan", doc="The loss: cross-entropy, or the Wasserstein difference of the two sides' mean logits."
    )
    clip_weights: bool = flag(False, doc="Clip the weights to ±0.01 after each update.")
    ent_reg_weight: float = number(
        0.0, doc="The weight of the bonus for the entropy of D.", needs=when(objective="regular")
    )
    l2_penalty_weight: float = number(0.0, doc="The weight of the L2 penalty on the kernels.")
    gradient_penalty_target: float = number(
        0.0, doc="The gradient norm that the penalty pulls towards.", needs=_PENALTY
    )
    gradient_penalty_clip: float | None = optional(
        positive(
            None,
            doc="The size that gradient entries are clipped to in the penalty. None does not clip.",
            needs=_PENALTY,
        )
    )

    paper: ClassVar[dict[str, Any]] = dict(
        inputs="state",
        reward="d",
        hidden_sizes=(128, 128),
        initializer="uniform",
        learning_rate=1e-3,
        num_epochs_per_step=3,
        batch_size=None,
        use_expert_filter=False,
        l2_penalty_weight=0.0,
        gradient_penalty_weight=0.0,
        gradient_penalty_target=1.0,
        gradient_penalty_clip=10.0,
    )
    #: The arguments of the sources' class after `observation_size`, and its defaults where they are not `paper`'s.
    _source_arguments: ClassVar[str] = (
        "hidden_sizes activation learning_rate scope normalize_obs ent_reg_weight gradient_penalty_weight "
        "l2_penalty_weight objective use_rms_filter num_epochs_per_step"
    )
    _source_defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(400, 300), learning_rate=1e-4, l2_penalty_weight=1e-3
    )
    _source_size = 0
    _scope = "discriminator"

    if TYPE_CHECKING:
        observation_size: int | None = argument(default=None, kw_only=False)
        scope: str = argument(default="discriminator")
        seed: int = argument(default=0)
    else:

        def __init__(self, observation_size: int | None = None, *arguments: Any, **settings: Any) -> None:
            # A subclass may have a setting of this name.
            if "observation_size" in self.declared_settings() and observation_size is not None:
                settings["observation_size"], observation_size = observation_size, None
            if observation_size is None and not arguments:
                super().__init__(**settings)
            else:
                self._make_as_in_the_sources(observation_size, arguments, settings)

    def _make_as_in_the_sources(self, size: Any, arguments: tuple[Any, ...], settings: dict[str, Any]) -> None:
        names = self._source_arguments.split()
        if len(arguments) > len(names) or settings.keys() & names[: len(arguments)]:
            raise UsageError(f"After observation_size come {', '.join(names)}. Give each at most once.")
        settings = {**dict(zip(names, arguments)), **settings}
        self._source_size = self.observation_size = count(None).check("observation_size", size)
        self._scope = self.scope = settings.pop("scope", self._scope)
        seed = count(0, least=0).check("seed", settings.pop("seed", 0))
        if settings.get("preset") is None:
            settings.pop("preset", None)
            self._take_settings({**self.paper, **self._source_defaults}, settings)
        else:
            super().__init__(**settings)
        if self.needs_actions:
            raise UsageError("A discriminator that sees actions takes its sizes from a learner. Omit observation_size.")
        states, no_actions = (Space({"kind": "Box", "shape": [width]}) for width in (self._source_size, 0))
        self.setup(Spaces(states, no_actions, 1000), np.random.default_rng(seed))

    def size_for(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().size_for(spaces, rng)
        if self._source_size:
            if spaces.observation.size != self._source_size:
                sizes = f"{self._source_size}, but the environment's observations have {spaces.observation.size} values"
                raise UsageError(f"observation_size is {sizes}.")
            self.spaces = spaces

    @property
    def _running_clip(self) -> float | None:
        return RUNNING_FILTER_CLIP if self.use_rms_filter else np.inf if self.normalize_obs else None

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self._adam = MinibatchAdam(self.loss, self.compile, self.xla)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        widths = [self._encoded_size, *self.hidden_sizes, 1]
        return {**self._init_encoder(rng), **init_mlp(rng, "logit", widths, self.initializer)}

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return mlp(ops, params, "logit", self._encode(ops, params, inputs), self.activation)[:, 0]

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The loss and the values to log, as tensors.

        `batch` has filtered `inputs`, their `labels`, and `blends` of expert and learner rows for the gradient penalty.
        """
        ops, tf = TensorFlowOps(), tensorflow()
        loss, logits, stats = self._objective(ops, params, batch)
        stats["L2Loss"] = 0.0
        if self.l2_penalty_weight:
            kernels = half_squared_kernels(ops, self._penalized(ops, params))
            stats["L2Loss"] = self.l2_penalty_weight * kernels / _layer_arrays(params)
            loss += stats["L2Loss"]
        if self._penalty_weight:
            stats["GradientPenalty"] = self._penalty_weight * self._gradient_penalty(ops, params, batch["blends"])
            loss += stats["GradientPenalty"]
        right = tf.cast(tf.equal(logits > 0, batch["labels"] > 0.5), tf.float32)
        return loss, {**stats, **accuracies(ops, right, batch["labels"])}

    def _batch_logits(self, ops: Ops, params: Arrays, batch: Arrays) -> Array:
        return self.logits(ops, params, batch["inputs"])

    def _objective(self, ops: Ops, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        """The loss without its two penalties, the logits, and values to log."""
        logits, labels = self._batch_logits(ops, params, batch), batch["labels"]
        if self.objective == "wgan":
            return self._wasserstein(ops, logits, labels), logits, {}
        rows = cross_entropy(ops, logits, labels) - self._entropy_bonus(ops, logits)
        return sum(side_means(ops, rows, labels)), logits, {}

    def _wasserstein(self, ops: Ops, logits: Array, labels: Array) -> Array:
        learner, expert = side_means(ops, logits, labels)
        return learner - expert

    def _entropy_bonus(self, ops: Ops, logits: Array) -> Array:
        return self.ent_reg_weight * logit_bernoulli_entropy(ops, logits) if self.ent_reg_weight else 0.0

    def _penalized(self, ops: Ops, params: Arrays) -> Arrays:
        return params

    def _smoothed_logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return self.logits(ops, params, inputs)

    def _gradient_penalty(self, ops: Ops, params: Arrays, blends: Array) -> Array:
        (slopes,) = tensorflow().gradients(self._smoothed_logits(ops, params, blends), blends)
        if self.gradient_penalty_clip:
            slopes = ops.clip(slopes, -self.gradient_penalty_clip, self.gradient_penalty_clip)
        squared = ops.sum(slopes * slopes, 1)
        if not self.gradient_penalty_target:
            return ops.mean(squared)
        return ops.mean((ops.sqrt(squared + 1e-12) - self.gradient_penalty_target) ** 2)

    def step(
        self,
        observations: Any,
        labels: Any,
        aux_logging: bool | None = None,
        clip_weights: bool | None = None,
        *,
        actions: Any = None,
        next_observations: Any = None,
    ) -> dict[str, Any]:
        """Learn from rows labelled 0 (learner) or 1 (expert), in any order. Returns the values to log.

        Args:
            aux_logging: also write the values to `irl_lib.logger`. None does so with `observation_size`.
            clip_weights: overrides the setting of that name.
        """
        stats = self._fit(self.features(observations, actions, next_observations), labels, clip_weights)
        if self._source_size if aux_logging is None else aux_logging:
            logger.log(f"{self._scope}: " + ", ".join(f"{name} {value.round(4)!s}" for name, value in stats.items()))
        return stats

    def get_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        rewards = super().get_reward(observations, actions, next_observations)
        return rewards[:, None] if self._source_size else rewards

    def _fit(self, features: np.ndarray, labels: Any, clip_weights: bool | None, **columns: np.ndarray) -> Arrays:
        data, indices = self._prepare(features, labels, **columns)
        clipped = self.clip_weights if clip_weights is None else clip_weights
        limit = WGAN_WEIGHT_LIMIT if clipped else np.inf
        self.params, stats = self._adam.run(self.params, data, indices, self.learning_rate, weight_limit=limit)
        return stats


def _layer_arrays(params: Arrays) -> int:
    return max(sum(name.endswith(("/kernel", "/bias")) for name in params), 1)
