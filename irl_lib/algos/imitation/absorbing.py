"""A value for ending an episode, after the absorbing states of Kostrikov et al. (2019)."""

from __future__ import annotations

import math

import numpy as np

from irl_lib.demos.transitions import Transitions
from irl_lib.discriminators.base import Discriminator, absorbed_steps, transition_rows
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path

_DECAY = 0.5
_LEAST_SHARE = 0.0025


def _logit(share: float) -> float:
    return math.log(share / (1 - share))


def early_ends(lengths: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, horizon: int) -> np.ndarray:
    """Which demonstrations the environment ended before the time limit.

    Many files do not say why an episode ended. There, if several episodes share the greatest length,
    that length is taken for the limit of the recording.
    """
    longest = lengths == lengths.max()
    cut = truncated | (longest & ~terminated & (2 * longest.sum() > max(len(lengths), 2)))
    return (lengths < horizon) & ~cut


class AbsorbingStates:
    """Treats an episode that ends early as staying in an absorbing state until the time limit.

    A positive reward pays for staying alive. Where the expert finishes early, this pays for finishing as it does.
    The best logit for "is absorbed" needs no network: it follows from the two sides' shares of time there.
    """

    checkpointed = ("_learner_share",)

    def __init__(self, demos: Transitions, horizon: int) -> None:
        lengths = np.asarray(demos.episode_lengths)
        self._early = early_ends(lengths, np.asarray(demos.terminated), np.asarray(demos.truncated), horizon)
        self._horizon = horizon
        absorbed = float((horizon - lengths)[self._early].sum())
        # If only a few demonstrations end early, those are the expert's failures and not worth imitating.
        self.expert_share = absorbed / (absorbed + lengths.sum()) if self._early.mean() >= 0.5 else 0.0
        self._learner_share: float | None = None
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
            return f"{found}, so ending an episode earns nothing."
        return f"{found}, so ending an episode as they do earns the reward of an absorbing state."

    @property
    def log_odds(self) -> float | None:
        """How much likelier the expert is to be absorbed than the learner. None if ending earns nothing."""
        if not self.expert_share:
            return None
        return _logit(self.expert_share) - _logit(max(self._learner_share or 0.0, _LEAST_SHARE))

    def values(self, rows: Arrays, discriminator: Discriminator, gamma: float) -> np.ndarray:
        """The discounted worth of being absorbed after each of these last steps, as `transition_rows` gives them."""
        if self.log_odds is None:
            return np.zeros(len(rows["observations"]))
        return absorbed_steps(gamma, self._horizon) * discriminator.absorbing_reward(self.log_odds, **rows)

    def add_rewards(
        self, paths: list[Path], discriminator: Discriminator, gamma: float, update: bool = True
    ) -> dict[str, float | None]:
        """Add the discounted value of the absorbing state to each terminal step. Returns the values to log.

        With `update`, the paths first move the estimate of the learner's share.
        """
        if not self.expert_share:
            return {}
        ended = [path for path in paths if path["terminated"]]
        if update:
            absorbed = sum(self._horizon - 1 - int(path["timesteps"][-1]) for path in ended)
            share = absorbed / (absorbed + sum(len(path["rewards"]) for path in paths))
            previous = share if self._learner_share is None else self._learner_share
            self._learner_share = _DECAY * previous + (1 - _DECAY) * share
        if not ended:
            return {"AbsorbingReward": None}
        assert self.log_odds is not None
        ends = np.cumsum([len(path["observations"]) for path in ended]) - 1
        last = {name: values[ends] for name, values in transition_rows(ended, discriminator).items()}
        rewards = discriminator.absorbing_reward(self.log_odds, **last)
        for path, reward in zip(ended, rewards):
            path["rewards"][-1] += absorbed_steps(gamma, self._horizon) * reward
        return {"AbsorbingReward": float(np.mean(rewards))}
