"""Noise for a deterministic policy, added where it is sampled."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.policies.base import Policy
from irl_lib.settings import Configurable, number


class ExplorationStrategy(Configurable):
    """Perturbs actions, in units in which the action space is ±1.

    If a subclass has a method `get_and_clear_losses() -> list`, the mean of what it returns is logged as `ESLoss`.
    """

    sigma: float = number(0.1, doc="The size of the noise.")

    def offsets(self, observations: np.ndarray, previous: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """What to add to N actions, from standard normal draws and the last offsets (zero at an episode's start)."""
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
    """What the samplers get of a deterministic `policy`: its actions with the noise of `es`.

    While `uniform` is set, actions are drawn uniformly instead. With `coin`, half the steps have no noise at all,
    and `info["noiseless"]` marks them.
    """

    def __init__(self, policy: Policy, es: ExplorationStrategy, uniform: bool = False, coin: bool = False) -> None:
        super().__init__()
        self.policy, self.es, self.uniform, self.coin = policy, es, uniform, coin
        self.spaces = policy.spaces

    @property
    def memory_size(self) -> int:
        return self.spaces.action.size

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Each step's noise, then its coin."""
        shape = steps, self.spaces.action.size + 1
        return (rng.uniform(-1, 1, shape) if self.uniform else rng.standard_normal(shape)).astype(np.float32)

    def step(self, observations: np.ndarray, memory: np.ndarray, noise: Any) -> tuple[np.ndarray, Arrays, np.ndarray]:
        info, distribution = self.policy.dist_info(observations), self.policy.distribution
        plain = distribution.mode(info)
        if self.uniform:
            actions = distribution.from_unit(noise[:, :-1])
        else:
            memory = self.es.offsets(observations, memory, noise[:, :-1])
            actions = distribution.from_unit(NUMPY.clip(distribution.to_unit(plain) + memory, -1, 1))
        if self.coin:
            info["noiseless"] = noise[:, -1] > 0
            actions = np.where(info["noiseless"][:, None], plain, actions)
        if hasattr(self.es, "get_and_clear_losses"):
            # The strategy may live in another process, so its losses travel with the paths.
            losses = self.es.get_and_clear_losses()
            info["es_losses"] = np.tile([np.sum(losses), len(losses)], (len(actions), 1))
        return actions, info, memory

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
