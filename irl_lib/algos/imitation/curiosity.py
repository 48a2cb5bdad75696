"""Learning from curiosity, alone or beside the environment's reward (Burda et al. 2018)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.reward_source import Scorer
from irl_lib.algos.core.trainer import RewardTrainer
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor, transition_rows
from irl_lib.discriminators.curiosity import ForwardModel
from irl_lib.errors import UsageError
from irl_lib.nn.running import RunningMeanStd
from irl_lib.samplers.paths import Path, concatenate, discount
from irl_lib.samplers.random_agent import random_agent_statistics
from irl_lib.settings import count, flag, number, positive
from irl_lib.settings.kinds import MOST_BATCH_ROWS


class CuriosityTrainer(RewardTrainer):
    """Trains the learner `algo` on `intrinsic_weight`·curiosity + `extrinsic_weight`·the environment's reward.

    Curiosity is the forward model's error, divided by the running deviation of its discounted sum.
    """

    intrinsic_weight: float = positive(1.0, doc="The weight of curiosity in the reward.")
    extrinsic_weight: float = number(1.0, doc="The weight of the environment's reward.")
    random_steps: int = count(
        10_000,
        least=2,
        doc="Random steps from which the observations' mean and deviation are taken.",
        most=MOST_BATCH_ROWS,
    )
    std_per_element: bool = flag(
        False, doc="Divide each element of an observation by its own deviation, not by their mean."
    )

    checkpointed = ("sum_statistics", "_sums", "_standardised")

    algo_class = TRPO
    discriminator_class = ForwardModel

    def __init__(self, algo: Algorithm, forward_model: ForwardModel | None = None, **settings: Any) -> None:
        super().__init__(algo, forward_model, **settings)

    @property
    def uses_environment_reward(self) -> bool:
        return bool(self.extrinsic_weight)

    def method_name(self) -> str:
        return Curiosity.name if self.takes_parts else super().method_name()

    def _take_parts(self, parts: Assembly) -> None:
        super()._take_parts(parts)
        if not isinstance(self.discriminator, ForwardModel):
            raise UsageError(f"Curiosity needs a ForwardModel, not a {type(self.discriminator).__name__}.")
        self.sum_statistics = RunningMeanStd(min_std=1e-12)
        #: Each environment's discounted sum so far, which runs on through the ends of episodes.
        self._sums: dict[str, float] = {}
        self._standardised = False

    def step(self) -> tuple[int, list[Path]]:
        if not self._standardised:
            self._standardise()
        return self.algo.step_against(self)

    def _standardise(self) -> None:
        source = self.algo.samplers.source
        if source.is_instance:
            self.algo.samplers.set_env(source)  # the random agent takes over any episode in flight
        statistics = random_agent_statistics(source, self.random_steps, self.algo.seed)
        std = np.sqrt(statistics.var)
        self.discriminator.set_statistics(statistics.mean, std if self.std_per_element else std.mean())
        self._standardised = True

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        process_samples_with_reward_extractor(paths, self.discriminator)
        errors = concatenate(paths, "raw_rewards")
        if not np.isfinite(errors).all():
            raise FloatingPointError("The forward model's error is NaN or infinite.")
        self.sum_statistics.update(np.concatenate([self._discounted_sums(path) for path in paths]))
        _mix(paths, self._scale(), self.extrinsic_weight)
        self.logger.record_all({"CuriosityError": errors.mean(), "CuriosityStd": self.sum_statistics.std})
        return paths

    def _discounted_sums(self, path: Path) -> np.ndarray:
        """R_t = γR_{t−1} + r_t."""
        agent = str(path.get("agentid"))
        values = np.r_[self._sums.get(agent, 0.0), path["raw_rewards"]]
        sums = discount(values[::-1], np.full(len(values), self.algo.gamma))[::-1][1:]
        self._sums[agent] = float(sums[-1])
        return sums

    def _scale(self) -> float:
        return self.intrinsic_weight / float(self.sum_statistics.std)

    def scorer(self) -> Scorer:
        return functools.partial(_score, self.discriminator, self._scale(), self.extrinsic_weight)

    def after_update(self, paths: list[Path]) -> None:
        # Only now, or it would learn to predict the very steps that should have surprised it.
        stats = self.discriminator.step(**transition_rows(paths, self.discriminator))
        self.logger.record_all({f"Curiosity{name}": value for name, value in stats.items()})


def _mix(paths: list[Path], scale: float, extrinsic_weight: float) -> list[Path]:
    for path in paths:
        path["rewards"] *= scale
        if extrinsic_weight:
            path["rewards"] += extrinsic_weight * path["true_rewards"]
    return paths


def _score(model: Discriminator, scale: float, extrinsic_weight: float, paths: list[Path]) -> list[Path]:
    return _mix(process_samples_with_reward_extractor(paths, model), scale, extrinsic_weight)


class Curiosity(CuriosityTrainer):
    """A `CuriosityTrainer` made from an environment and the settings of all its parts.

    The forward model is the part `discriminator`, like every other source of reward.
    """

    name = "curiosity"
    takes_parts = False

    def __init__(
        self, env: Any, *, env_kwargs: dict[str, Any] | None = None, preset: str | None = None, **settings: Any
    ) -> None:
        RewardTrainer.__init__(self, env, env_kwargs=env_kwargs, preset=preset, **settings)
