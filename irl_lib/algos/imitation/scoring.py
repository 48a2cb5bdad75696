"""From a discriminator to the reward that the learner is paid."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import numpy as np

from irl_lib.algos.imitation.absorbing import AbsorbingStates
from irl_lib.demos.checking.features import Features
from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path, concatenate


@dataclasses.dataclass
class Scoring:
    """Pays `imitation_weight`·(discriminator's reward + an ending's worth) ÷ `scale` + `extrinsic_weight`·true reward.

    It holds nothing of the trainer, so it can be sent to a worker.

    Attributes:
        absorbing: what gives an ending its worth, or None.
        scale, scale_decay: the running mean size of the discriminator's reward (0 at first) and its decay.
            With a decay of None the reward is not scaled.
        policy: gives log π to a discriminator that needs it, for rows of a replay pool.
        features: what the discriminator sees of the observations.
        bonus: gives a further reward for each step of a path, which is added after the division.
    """

    discriminator: Discriminator
    absorbing: AbsorbingStates | None
    gamma: float
    scale: float
    scale_decay: float | None
    imitation_weight: float
    extrinsic_weight: float
    policy: Policy | None
    features: Features
    bonus: Callable[[Path], np.ndarray] | None = None

    def __call__(self, paths: list[Path]) -> list[Path]:
        self.apply(paths)
        return paths

    def apply(self, paths: list[Path], adapt: bool = False) -> dict[str, Any]:
        """Write `rewards` and `raw_rewards` into the paths, and return the values to log.

        With `adapt`, the paths first move `scale` and the estimate of how often the learner's episodes end.
        """
        if self.policy and "info" not in paths[0]:
            for path in paths:
                path["info"] = self.policy.dist_info(path["observations"])
        process_samples_with_reward_extractor(paths, self.discriminator, obs_filter=self.features, filter_rows=False)
        if adapt and self.scale_decay is not None:
            decay = self.scale_decay if self.scale else 0
            self.scale = decay * self.scale + (1 - decay) * float(np.abs(concatenate(paths, "rewards")).mean())
        stats: dict[str, Any] = {}
        if self.absorbing:
            stats.update(self.absorbing.add_rewards(paths, self.discriminator, self.gamma, update=adapt))
        for path in paths:
            path["rewards"] /= self.scale or 1
            path["rewards"] += self.bonus(path) if self.bonus else 0
            path["rewards"] *= self.imitation_weight
        if self.extrinsic_weight:
            stats["ImitationReward"] = concatenate(paths, "rewards").mean()
            stats["ExtrinsicReward"] = self.extrinsic_weight * concatenate(paths, "true_rewards").mean()
            for path in paths:
                path["rewards"] += self.extrinsic_weight * path["true_rewards"]
        return stats
