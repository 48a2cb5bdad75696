"""Imitation with a kernel density estimate of the demonstrations as the reward."""

from __future__ import annotations

from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.rewards.fixed_reward import OwnRewardTrainer
from irl_lib.algos.rewards.ranking import last_steps
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.demos.checking.endings import finished_episodes
from irl_lib.discriminators.base import transition_rows
from irl_lib.discriminators.density import DensityReward
from irl_lib.errors import UsageError


class Density(Imitator, OwnRewardTrainer):
    """Trains any learner on the logarithm of the demonstrations' density, which is fitted once, before the first step.

    It takes `Imitator`'s arguments. With `inputs` it is a density of states, of pairs of states, or of states and
    actions.
    """

    name = "density"
    takes_parts = False
    algo_class = TRPO
    discriminator_class = DensityReward
    clones = False

    @property
    def needs_actions(self) -> bool:
        return self.discriminator.needs_actions

    @property
    def needs_next_observations(self) -> bool:
        return self.discriminator.needs_next_observations

    def build_method(self) -> None:
        reward, demos = self.discriminator, self.demos
        if not isinstance(reward, DensityReward):
            raise UsageError("density learns a DensityReward, so leave out discriminator.")
        finishes = finished_episodes(demos, self.algo.spaces.max_pathlength).any()
        reward.fit(transition_rows([demos._asdict()], reward), last_steps(demos, reward) if finishes else None)
