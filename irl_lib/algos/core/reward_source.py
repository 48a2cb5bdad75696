"""What a learner sees of a reward that is learned."""

from __future__ import annotations

from typing import Callable, List

from irl_lib.samplers.paths import Path

#: A function that writes `rewards` into paths and returns them. It learns nothing, and can be sent to a worker.
Scorer = Callable[[List[Path]], List[Path]]


class RewardSource:
    """Gives paths their reward, in place of the environment's. Every `RewardTrainer` is one."""

    @property
    def uses_environment_reward(self) -> bool:
        """Whether the environment's reward is a part of it. If not, rows of a replay pool come without it."""
        return False

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        """Write the learned reward into a batch before the learner's update, and return the batch."""
        raise NotImplementedError

    def after_update(self, paths: list[Path]) -> None:
        """Do what follows the learner's update on that batch."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """A function that rewards paths as things now stand, for rows that the reward does not learn from."""
        raise NotImplementedError
