"""What an episode's end is worth, after the absorbing states of Kostrikov et al. (2019)."""

from __future__ import annotations

import math

import numpy as np

from irl_lib.demos.checking.endings import ended_early, expert_finishes
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.discriminators.base import Discriminator, absorbed_steps, transition_rows
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path, concatenate

_DECAY = 0.5
_LEAST_SHARE = 0.0025
_POOR_ROWS = 500


def _logit(share: float) -> float:
    return math.log(share / (1 - share))


def _floor_of(rewards: np.ndarray) -> float:
    """Twice the reward of the worst steps if that is negative, so that ending is worse even where all earn alike."""
    return min(2 * float(np.quantile(rewards, 0.01)), 0.0)  # one odd step must not set it


class AbsorbingStates:
    """Treats an episode that ends early as staying in an absorbing state, which earns what the demonstrations imply.

    Where the expert finishes early, that state pays for finishing as it does. Its best logit needs no network, since
    it follows from the two sides' shares of time there. Where the expert lasts, it earns less than the worst steps
    do, and at most 0, so that no form of reward pays for dying.

    Args:
        demos, horizon: the demonstrations, and the time limit.
        features: what the discriminator sees of the learner's observations, if not all.
    """

    checkpointed = ("_learner_share", "floor", "_poor_rows")

    def __init__(self, demos: Transitions, horizon: int, features: Features | None = None) -> None:
        lengths = np.asarray(demos.episode_lengths)
        self._early, self._horizon, self._features = ended_early(demos, horizon), horizon, features
        absorbed = float((horizon - lengths)[self._early].sum())
        self.expert_share = absorbed / (absorbed + lengths.sum()) if expert_finishes(demos, horizon) else 0.0
        self._learner_share: float | None = None
        #: What the absorbing state earns where the expert lasts.
        self.floor = 0.0
        #: Steps from early in the run, which are as poor as a new agent's will be.
        self._poor_rows: Arrays = {}
        self.warnings: list[str] = []
        if self.expert_share and len(lengths) == 1 and not demos.terminated[0]:
            self.warnings.append(
                f"The one demonstration stops after {lengths[0]} of {horizon} steps, and is taken to have finished "
                "the task. If the recording was only cut off there, set absorbing_states=False."
            )

    def describe(self) -> str:
        """What was concluded from the demonstrations, for the log."""
        found = (
            f"{self._early.sum()} of {len(self._early)} demonstrations end before the limit of {self._horizon} steps"
        )
        if not self.expert_share:
            return f"{found}, so ending an episode earns nothing, or less than the worst steps if those are negative."
        return f"{found}, so ending an episode as they do earns the reward of an absorbing state."

    @property
    def log_odds(self) -> float | None:
        """How much likelier the expert is to be absorbed than the learner. None if the expert lasts."""
        if not self.expert_share:
            return None
        return _logit(self.expert_share) - _logit(max(self._learner_share or 0.0, _LEAST_SHARE))

    def saved_floor(self, discriminator: Discriminator) -> float:
        """The `floor` for a new agent, which meets worse states than this run's learner now does."""
        if not self._poor_rows:
            return self.floor
        # A new agent has its own policy, so this one's log π has no part in what it is paid.
        rows = {name: 0 * values if name == "log_probs" else values for name, values in self._poor_rows.items()}
        return min(self.floor, _floor_of(discriminator.get_reward(**rows)))

    def values(self, rows: Arrays, discriminator: Discriminator, gamma: float) -> np.ndarray:
        """The discounted worth of being absorbed after each of these last steps, as `transition_rows` gives them."""
        return absorbed_steps(gamma, self._horizon) * self._rewards(rows, discriminator)

    def _rewards(self, rows: Arrays, discriminator: Discriminator) -> np.ndarray:
        if self.log_odds is None:
            return np.full(len(rows["observations"]), self.floor)
        return discriminator.absorbing_reward(self.log_odds, **rows)

    def add_rewards(
        self, paths: list[Path], discriminator: Discriminator, gamma: float, update: bool = True
    ) -> dict[str, float | None]:
        """Add the discounted worth of the absorbing state to each terminal step. Returns the values to log.

        With `update`, the paths first move the estimate of the learner's share of time absorbed, or the `floor`.
        """
        ended = [path for path in paths if path["terminated"]]
        if update and self.expert_share:
            absorbed = sum(self._horizon - 1 - int(path["timesteps"][-1]) for path in ended)
            share = absorbed / (absorbed + sum(len(path["rewards"]) for path in paths))
            previous = share if self._learner_share is None else self._learner_share
            self._learner_share = _DECAY * previous + (1 - _DECAY) * share
        elif update:
            self._update_floor(paths, discriminator)
        if not (self.expert_share or self.floor):
            return {}
        if not ended:
            return {"AbsorbingReward": None}
        ends = np.cumsum([len(path["observations"]) for path in ended]) - 1
        rewards = self._rewards(self._rows(ended, discriminator, ends), discriminator)
        for path, reward in zip(ended, rewards):
            path["rewards"][-1] += absorbed_steps(gamma, self._horizon) * reward
        return {"AbsorbingReward": float(np.mean(rewards))}

    def _update_floor(self, paths: list[Path], discriminator: Discriminator) -> None:
        rewards = concatenate(paths, "rewards")
        self.floor = _floor_of(rewards)
        if self.floor and not self._poor_rows:
            every = -(-len(rewards) // _POOR_ROWS)
            self._poor_rows = self._rows(paths, discriminator, np.arange(0, len(rewards), every))

    def _rows(self, paths: list[Path], discriminator: Discriminator, chosen: np.ndarray) -> Arrays:
        """The chosen steps of the paths, as the discriminator sees them."""
        rows = {name: values[chosen] for name, values in transition_rows(paths, discriminator).items()}
        return self._features.of_rows(rows) if self._features else rows
