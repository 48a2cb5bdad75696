"""A value for ending an episode, after the absorbing states of Kostrikov et al. (2019)."""

from __future__ import annotations

import math

import numpy as np

from irl_lib.demos.transitions import Transitions
from irl_lib.discriminators.base import Discriminator, transition_rows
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
        self.doubts = []
        if self.expert_share and len(lengths) == 1 and not demos.terminated[0]:
            self.doubts.append(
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

    def add_rewards(self, paths: list[Path], discriminator: Discriminator, gamma: float) -> dict[str, float | None]:
        """Add the discounted value of the absorbing state to each terminal step. Returns the values to log."""
        if not self.expert_share:
            return {}
        ended = [path for path in paths if path["terminated"]]
        absorbed = sum(self._horizon - 1 - int(path["timesteps"][-1]) for path in ended)
        share = absorbed / (absorbed + sum(len(path["rewards"]) for path in paths))
        previous = share if self._learner_share is None else self._learner_share
        self._learner_share = _DECAY * previous + (1 - _DECAY) * share
        if not ended:
            return {"AbsorbingReward": None}
        log_odds = _logit(self.expert_share) - _logit(max(self._learner_share, _LEAST_SHARE))
        last = [{name: path[name][-1:] for name in ("observations", "actions", "next_observations")} for path in ended]
        rewards = discriminator.absorbing_reward(log_odds, **transition_rows(last, discriminator))
        # Time limits are bootstrapped, so staying alive is worth an endless sum, and so is being absorbed.
        steps = gamma / (1 - gamma) if gamma < 1 else self._horizon
        for path, reward in zip(ended, rewards):
            path["rewards"][-1] += steps * reward
        return {"AbsorbingReward": float(np.mean(rewards))}
