"""How an off-policy learner explores: uniformly at first, and then with its policy's noise or a strategy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.policies.base import Policy
from irl_lib.policies.deterministic import UnitRange
from irl_lib.policies.distributions import LOGITS
from irl_lib.settings import Configurable, number


class ExplorationStrategy(Configurable):
    """Perturbs a deterministic policy's actions, in units in which the action space is ±1. A subclass writes `offsets`.

    If a subclass has a method `get_and_clear_losses() -> list`, the mean of what it returns is logged as `ESLoss`.
    """

    sigma: float = number(0.1, doc="The size of the noise.")

    def offsets(self, observations: np.ndarray, previous: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """What to add to the actions of N environments: (N, action size).

        Args:
            observations: (N, observation size) flat observations, not filtered.
            previous: the offsets of the step before, which are zero at an episode's start.
            normal: (N, action size) standard normal draws.
        """
        raise NotImplementedError


class GaussianStrategy(ExplorationStrategy):
    """x = σε."""

    def offsets(self, observations: np.ndarray, previous: np.ndarray, normal: np.ndarray) -> np.ndarray:
        return self.sigma * normal


class OUStrategy(ExplorationStrategy):
    """Ornstein-Uhlenbeck noise: x′ = (1 − θ)x + σε."""

    sigma = 0.2
    theta: float = number(0.15, 0, 1, doc="How fast the noise returns to zero.")

    def offsets(self, observations: np.ndarray, previous: np.ndarray, normal: np.ndarray) -> np.ndarray:
        return (1 - self.theta) * previous + self.sigma * normal


STRATEGIES = {"gaussian": GaussianStrategy, "ou": OUStrategy}


class Explorer(Policy):
    """What the samplers get of an off-policy learner's `policy`.

    Args:
        es: the noise for a deterministic policy. With None, the policy draws its actions itself.
        uniform: draw actions uniformly instead. A column with no bounds is then drawn within ±1.
        coin: take half of a deterministic policy's steps without noise, and mark them in `info["noiseless"]`.
    """

    def __init__(
        self, policy: Policy, es: ExplorationStrategy | None, uniform: bool = False, coin: bool = False
    ) -> None:
        super().__init__()
        self.policy, self.es, self.uniform, self.coin = policy, es, uniform, coin
        self.spaces = policy.spaces
        self._range = UnitRange(self.spaces.action) if self.spaces.action.kind == "Box" else None

    @property
    def row_dtype(self) -> Any:  # type: ignore[override]
        return self.policy.row_dtype

    @property
    def memory_size(self) -> int:
        return self.spaces.action.size if self.es else 0

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """For each step: the action's noise, and with a strategy one more draw, whose sign says if it is noiseless."""
        shape = steps, self.spaces.action.size + bool(self.es)
        if self.uniform and self._range:
            return rng.uniform(-1, 1, shape).astype(np.float32)
        return rng.standard_normal(shape).astype(np.float32) if self.es else self.policy.noise(rng, steps)

    def step(self, observations: np.ndarray, memory: np.ndarray, noise: Any) -> tuple[np.ndarray, Arrays, np.ndarray]:
        if self.es:
            return self._step_with_strategy(self.es, observations, memory, noise)
        actions, info, memory = self.policy.step(observations, memory, noise)
        if self.uniform and self._range:
            actions = self._range.from_unit(noise)
        elif self.uniform:
            actions = self.policy.distribution.sample({LOGITS: np.zeros_like(noise)}, noise)
        return actions, info, memory

    def _step_with_strategy(
        self, es: ExplorationStrategy, observations: np.ndarray, offsets: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        assert self._range
        info = self.policy.dist_info(observations)
        noiseless = self.policy.distribution.mode(info)
        if self.uniform:
            actions = self._range.from_unit(noise[:, :-1])
        else:
            offsets = es.offsets(observations, offsets, noise[:, :-1])
            actions = self._range.from_unit(NUMPY.clip(self._range.to_unit(noiseless) + offsets, -1, 1))
        if self.coin:
            info["noiseless"] = noise[:, -1] > 0
            actions = np.where(info["noiseless"][:, None], noiseless, actions)
        if hasattr(es, "get_and_clear_losses"):
            # The strategy may live in another process, so its losses travel with the paths.
            losses = es.get_and_clear_losses()
            info["es_losses"] = np.tile([np.sum(losses), len(losses)], (len(actions), 1))
        return actions, info, offsets

    def get_state(self) -> Arrays:
        return {**self.policy.get_state(), "uniform": np.asarray(self.uniform)}

    def set_weights(self, weights: Any) -> None:
        if isinstance(weights, dict):
            self.uniform = bool(weights.get("uniform", self.uniform))
        self.policy.set_weights(weights)

    def set_external_values(self, values: Any) -> None:
        self.policy.set_external_values(values)

    def rebuild_net(self, extra_options: int, stop_old_option_gradients: bool, rng: np.random.Generator) -> None:
        self.policy.rebuild_net(extra_options, stop_old_option_gradients, rng)
