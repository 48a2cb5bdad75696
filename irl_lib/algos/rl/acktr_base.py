"""ACKTR's networks: which it takes, and the values and probabilities that they give."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.rl.memory import States, outputs_at
from irl_lib.algos.rl.on_policy import OnPolicyAlgorithm
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.running import RunningMeanStd
from irl_lib.policies import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy, Policy, ValueFunction
from irl_lib.policies.actor_critic import VALUE, ActorCriticPolicy
from irl_lib.policies.convolutional import (
    ConvolutionalPolicy,
    GatedConvolutionalCategoricalPolicy,
    GatedConvolutionalGaussianPolicy,
)
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU
from irl_lib.policies.kfac_value import KfacValueFunction
from irl_lib.policies.recurrent import StackedGaussianMLPPolicy
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.samplers.pool import SamplerPool
from irl_lib.settings import Need, flag

VALUE_HEAD = Need("a policy that predicts values", lambda algo: algo.policy.predicts_values)


def predicts_values(policy: Policy | type[Policy]) -> bool:
    """Whether the policy has a value head."""
    return getattr(policy, "predicts_values", False)


class ActorCriticAlgorithm(OnPolicyAlgorithm):
    """A learner whose values come from the policy's value head or, if it has none, from a value function.

    With `normalize_values`, the head predicts in units of the targets' running mean and deviation (at least 1).
    """

    normalize_values: bool = flag(
        True, doc="Predict values in units of the targets' running mean and deviation.", needs=VALUE_HEAD
    )

    checkpointed: ClassVar[Any] = ("_value_rms",)

    policy_classes = (
        *(ConvolutionalPolicy, StackedGaussianMLPPolicy, ActorCriticPolicy),
        *(GatedConvolutionalGaussianPolicy, GatedConvolutionalCategoricalPolicy),
        *(GatedGaussianMLPPolicy, GatedCategoricalMLPPolicy),
    )

    def build_learner(self) -> None:
        self._value_rms = RunningMeanStd(clip=np.inf, min_std=1.0)

    @classmethod
    def default_value_function(cls, spaces: Spaces, policy_class: type[Policy]) -> type[ValueFunction] | None:
        if predicts_values(policy_class):
            return None
        if spaces.action.kind == "Box" and not policy_class.sees_images:
            return KfacValueFunction
        return super().default_value_function(spaces, policy_class)

    def use_policy(self, policy: Policy) -> None:
        super().use_policy(policy)
        # A trainer may swap the default policy for a gated one, which has no value head.
        usual = self.default_value_function(self.spaces, type(policy))
        if hasattr(self, "_value_rms") and bool(usual) != bool(self.value_function):
            self._use_value_function(None, usual)

    def make_samplers(self, source: EnvSource) -> SamplerPool:
        samplers = super().make_samplers(source)
        self._n_envs = samplers.n_envs  # a learner process has no samplers to ask
        return samplers

    def add_advantages(self, paths: list[Path]) -> None:
        self._add_estimates(paths)
        if self.normalize_values and not self.value_function and not self._pass_index:
            # In the rewards' own units, the value's error would take up the whole trust region.
            self._value_rms.update(concatenate(paths, "lambda_returns"))

    @property
    def initial_state(self) -> np.ndarray | None:
        """The memory of all environments at an episode's start, or None if the policy has none."""
        return np.zeros((self._n_envs, self.policy.memory_size), np.float32) if self.policy.memory_size else None

    def proba_step(self, obs: Any, state: np.ndarray | None = None, mask: Any = None) -> Any:
        """The (N, choices) action probabilities for N observations. For Box actions, the means and the deviations.

        `state` is their memory, which is taken as zero where `mask` says that an episode starts.
        """
        info = outputs_at(self.policy, *self._rows(obs, state, mask))
        if LOGITS in info:
            return np.exp(self.policy.distribution._log_probs(NUMPY, info))
        return info[MU], np.exp(info[LOGSTD])

    def value(self, obs: Any, state: np.ndarray | None = None, mask: Any = None, timesteps: Any = 0) -> np.ndarray:
        """The (N,) values of N observations. `state` and `mask` are as in `proba_step`.

        `timesteps` is the position in the episode, which only a separate value function sees.
        """
        self.fetch_state()
        rows, memory = self._rows(obs, state, mask)
        return self._values(States(rows, memory, np.broadcast_to(timesteps, len(rows))))

    def _rows(self, obs: Any, state: np.ndarray | None, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        try:
            rows = self.spaces.observation.flatten(obs)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Expected a batch of observations of {self.spaces.observation}: {error}") from error
        shape = len(rows), self.policy.memory_size
        if state is not None and np.shape(state) != shape:
            raise UsageError(f"The state of these observations has the shape {shape}, not {np.shape(state)}.")
        memory = (
            np.zeros(shape) if state is None else np.where(np.reshape(0 if mask is None else mask, (-1, 1)), 0, state)
        )
        return rows, memory.astype(np.float32)

    def _values(self, states: States) -> np.ndarray:
        if self.value_function:
            return super()._values(states)
        outputs = outputs_at(self.policy, states.observations, states.memory)[VALUE]
        return outputs.astype(np.float64) * self._value_rms.std + self._value_rms.mean
