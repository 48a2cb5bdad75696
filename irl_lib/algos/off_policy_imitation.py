"""A trainer's reward for a learner that draws from replay pools (after Kostrikov et al. 2019)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import numpy as np

from irl_lib.discriminators.base import process_samples_with_reward_extractor, transition_rows
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path
from irl_lib.samplers.replay import ReplayPool

if TYPE_CHECKING:
    from irl_lib.algos.adversarial import AdversarialTrainer


def pool_paths(pools: Sequence[ReplayPool], rng: np.random.Generator, samples: int) -> list[Path]:
    """Uniform draws without their rewards, as a batch for a trainer. A path ends at each terminal row."""
    counts = rng.multinomial(samples, np.array([len(pool) for pool in pools]) / sum(map(len, pools)))
    parts = [pool.rows(rng.integers(len(pool), size=count)) for pool, count in zip(pools, counts)]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0] if name != "rewards"}
    terminated = rows.pop("terminated")
    ends = [*(np.flatnonzero(terminated[:-1]) + 1), samples]
    return [
        {**{name: values[start:end] for name, values in rows.items()}, "terminated": bool(terminated[end - 1])}
        for start, end in zip([0, *ends], ends)
    ]


def learned_rewards(trainer: AdversarialTrainer, rows: Arrays) -> np.ndarray:
    """What the discriminator now pays for rows of a pool, with the worth of the absorbing state after terminal ones."""
    seen = transition_rows([rows], trainer.discriminator)
    rewards, ended = np.array(trainer.discriminator.get_reward(**seen), float), rows["terminated"]
    if trainer.absorbing_states and ended.any():
        last = {name: values[ended] for name, values in seen.items()}
        rewards[ended] += trainer.absorbing.values(last, trainer.discriminator, trainer.algo.gamma)
    return rewards / _scale(trainer)


def score_for_logs(trainer: AdversarialTrainer, paths: list[Path]) -> None:
    """Give fresh paths the learned reward, and keep the environment's as `true_rewards`."""
    for path in process_samples_with_reward_extractor(paths, trainer.discriminator):
        path["rewards"] /= _scale(trainer)


def _scale(trainer: AdversarialTrainer) -> float:
    return (trainer.normalize_rewards and trainer.reward_scale) or 1.0
