"""Demonstrations as rows of a replay pool, and the base of the methods that learn from those with no discriminator."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.algos.rl.sac import SAC
from irl_lib.demos.checking.endings import early_ends
from irl_lib.demos.checking.transitions import Transitions, to_transitions
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path
from irl_lib.settings import number


def pool_rows(paired: Transitions, every_step: Transitions, horizon: int) -> Arrays:
    """The expert's steps with their actions, as `use_expert_rows` takes them. Their rewards are 0.

    `paired` has the steps whose next state is known, and `every_step` has all. Many files lack the state after an
    episode's last step. If the episode ended there, nothing is bootstrapped from that state, so the step is kept.
    """
    assert paired.episodes is not None and paired.next_observations is not None and every_step.actions is not None
    lengths = every_step.episode_lengths
    ended = early_ends(lengths, every_step.terminated, every_step.truncated, horizon)
    counts = np.bincount(paired.episodes, minlength=len(lengths))
    timesteps = np.arange(len(paired.episodes)) - (np.cumsum(counts) - counts)[paired.episodes]
    unpaired = np.flatnonzero(ended & (counts < lengths))
    last = np.searchsorted(np.asarray(every_step.episodes), unpaired, side="right") - 1
    terminated = ended[paired.episodes] & (timesteps == lengths[paired.episodes] - 1)
    return {
        "observations": np.concatenate([paired.observations, every_step.observations[last]]),
        "actions": np.concatenate([np.asarray(paired.actions), every_step.actions[last]]),
        "next_observations": np.concatenate([paired.next_observations, every_step.observations[last]]),
        "rewards": np.zeros(len(timesteps) + len(last), np.float32),
        "timesteps": np.concatenate([timesteps, lengths[unpaired] - 1]),
        "terminated": np.concatenate([terminated, np.ones(len(last), bool)]),
    }


class ReplayImitator(Imitator):
    """Trains an off-policy learner on batches that mix the expert's steps with its own, whose reward is 0."""

    expert_share: float = number(0.5, 0.01, 0.99, doc="The share of each batch that comes from the demonstrations.")

    algo_class: ClassVar[type[Algorithm] | None] = SAC
    needs_actions = True
    needs_next_observations = True
    clones = False
    #: The reward of each demonstrated step.
    expert_reward: ClassVar[float] = 0.0

    def _take_parts(self, parts: Assembly) -> None:
        algo = self.algo
        if not isinstance(algo, OffPolicyAlgorithm):
            raise UsageError(
                f"{type(self).__name__} learns from a replay pool, which {type(algo).__name__} lacks. Use SAC."
            )
        algo.may_serve_discriminator = False
        algo.refuse_unused()
        super()._take_parts(parts)
        every_step = to_transitions(self.experts, algo.spaces, need_actions=True, need_next=False)
        rows = pool_rows(self.demos, every_step, algo.spaces.max_pathlength)
        algo.use_expert_rows({**rows, "rewards": rows["rewards"] + self.expert_reward}, self.expert_share)

    def step(self) -> tuple[int, list[Path]]:
        """One epoch of the learner. Returns its number and its paths."""
        return self.algo.step(paths_processor=_without_rewards)


def _without_rewards(paths: list[Path]) -> None:
    """The environment's reward moves to `true_rewards`, which is only logged."""
    for path in paths:
        zeros = np.zeros(len(path["rewards"]))
        path.update(true_rewards=path["rewards"], rewards=zeros, raw_rewards=zeros.copy())
