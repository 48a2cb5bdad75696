"""The epoch of a learner with replay pools: explore, store and train in short rounds, then evaluate."""

from __future__ import annotations

import collections
import contextlib
import math
import sys
from typing import Any, Callable, ClassVar, Iterator

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.rl.off_policy_imitation import pool_paths
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY
from irl_lib.runs.progress import Progress
from irl_lib.samplers.exploration import STRATEGIES, ExplorationStrategy, Explorer
from irl_lib.samplers.faults import check_rewards
from irl_lib.samplers.paths import Path, complete_paths, concatenate, reported_rewards
from irl_lib.samplers.pool import SamplerPool
from irl_lib.samplers.replay import PrioritizedReplayPool, ReplayPool, path_rows
from irl_lib.samplers.statistics import EpisodeTracker
from irl_lib.settings import Need, Setting, count, flag, number, optional, positive, when
from irl_lib.settings.kinds import MOST_BATCH_ROWS, MOST_POOL_ROWS
from irl_lib.workers.threads import one_blas_thread

_MEASURES: dict[str, Any] = {"Average": np.mean, "Std": np.std, "Max": np.max, "Min": np.min}
_EVALUATION_SEEDS = 2**32
_DETERMINISTIC = Need("a deterministic policy, as in DDPG and TD3", lambda algo: not algo.policy.stochastic)
_DISCRIMINATOR = Need("a method with a discriminator", lambda algo: algo.may_serve_discriminator)


def _strategy(default: str, doc: str, needs: Need) -> Any:
    return Setting(
        default,
        f"{', '.join(STRATEGIES)}, or a subclass of ExplorationStrategy or its name",
        lambda value: isinstance(value, str) or (isinstance(value, type) and issubclass(value, ExplorationStrategy)),
        lambda value: getattr(value, "__name__", value),
        doc,
        needs,
    )


class _ExploringEpisodes(EpisodeTracker):
    """Also logs the noisy episodes' returns under the names of DDPG's source."""

    def update(self, paths: list[Path]) -> dict[str, Any]:
        stats = super().update(paths)
        return {**stats, **{f"{name}EsReturn": stats[f"True{name}Return"] for name in _MEASURES}}


class OffPolicyEpochs(Algorithm):
    """The half of `OffPolicyAlgorithm` that fills the replay pools and says when to `train`.

    A round is `steps_per_round` steps and then their updates. Until every pool has `min_pool_size` rows there are
    none, and with `uniform_warmup` the actions are uniform.
    """

    workers = 0
    epoch_length: int = count(1000, doc="Environment steps for each logged iteration.", most=MOST_BATCH_ROWS)
    steps_per_round: int = count(50, doc="Environment steps between rounds of updates.", most=MOST_BATCH_ROWS)
    eval_samples: int = count(
        1000,
        least=0,
        doc="The least number of steps in each epoch's evaluation without noise. 0 leaves it out.",
        most=MOST_BATCH_ROWS,
    )
    es: str = _strategy(
        "gaussian",
        doc="The exploration noise: `gaussian`, `ou` (Ornstein-Uhlenbeck), or an `ExplorationStrategy` class.",
        needs=_DETERMINISTIC,
    )
    es_sigma: float | None = optional(
        number(
            None,
            doc="The size of that noise, where the action space is ±1. None is 0.1, or 0.2 for `ou`.",
            needs=_DETERMINISTIC,
        )
    )
    es_theta: float | None = optional(
        number(None, 0, 1, doc="How fast Ornstein-Uhlenbeck noise returns to zero. None is 0.15.", needs=_DETERMINISTIC)
    )
    uniform_warmup: bool = flag(True, doc="Draw actions uniformly until training starts.")
    replay_pool_size: int = count(
        1_000_000, doc="The most steps that a pool keeps.", most=MOST_POOL_ROWS, also="buffer_size"
    )
    min_pool_size: int = count(
        2500, doc="The steps that every pool must hold before training starts.", also="learning_starts"
    )
    batch_size: int = count(128, doc="Rows from each pool in an update.", most=MOST_BATCH_ROWS)
    n_updates_per_sample: float = positive(1, doc="Updates for each environment step.")
    prioritized_replay: bool = flag(False, doc="Draw rows with large errors more often.")
    prioritized_replay_alpha: float = number(
        0.6, 0, 1, doc="The exponent that turns errors into priorities.", needs=when(prioritized_replay=True)
    )
    prioritized_replay_beta0: float = number(
        0.4,
        0,
        1,
        doc="The first exponent of the importance weights, which rises to 1.",
        needs=when(prioritized_replay=True),
    )
    average_on_policy_updates: bool = flag(
        False, doc="Take half the steps without noise, and keep those in a second pool.", needs=_DETERMINISTIC
    )
    include_horizon_terminal_transitions: bool = flag(True, doc="Also store the step that reaches the time limit.")
    discriminator_samples: int = count(
        1000,
        doc="Rows of the pools that a learned reward trains on at a time.",
        most=MOST_BATCH_ROWS,
        needs=_DISCRIMINATOR,
    )
    discriminator_interval: int | None = optional(
        count(None, doc="Environment steps between those times. None is every round.", needs=_DISCRIMINATOR)
    )

    checkpointed: ClassVar[tuple[str, ...]] = ("pools", "updates", "_owed", "_evaluator")

    policy_needs: ClassVar[dict[str, bool]] = {"has_memory": False}
    replays_single_steps = True

    def _build_base(self) -> None:
        if self.min_pool_size > self.replay_pool_size:
            raise UsageError(
                f"Training would never start: min_pool_size ({self.min_pool_size}) is more than a pool can hold, "
                f"replay_pool_size ({self.replay_pool_size})."
            )
        if self.spaces.max_pathlength == 1 and not self.include_horizon_terminal_transitions:
            raise UsageError("Every step hits the time limit of 1, so set include_horizon_terminal_transitions=True.")
        self._strategy = None if self.policy.stochastic else self._make_strategy()
        #: A method that has no discriminator turns this off, so that the settings for one are refused.
        self.may_serve_discriminator = True
        #: The main pool, and with `average_on_policy_updates` that of the noiseless steps.
        self.pools = [self._make_pool() for _ in range(1 + self.average_on_policy_updates)]
        #: How many updates there have been.
        self.updates = 0
        #: The fraction of an update that the steps so far have earned beyond those.
        self._owed = 0.0
        self._epoch_paths: list[Path] = []
        self._episodes = _ExploringEpisodes()
        # Where sampling is guarded against an environment that hangs or crashes, so is evaluation.
        limits: Any = {"step_timeout": self.step_timeout, "max_restarts": self.max_restarts}
        workers, seed = min(self.samplers.workers, 1), self.seed + _EVALUATION_SEEDS
        source = self.samplers.source
        self._evaluator = SamplerPool(source, source.width, workers, seed, self.logger.log, **limits)
        self._sums: dict[str, Any] = collections.defaultdict(float)
        self._counts: dict[str, float] = collections.defaultdict(float)

    def _make_strategy(self) -> ExplorationStrategy:
        strategy = STRATEGIES.get(self.es) or ExplorationStrategy.subclass_named(self.es)
        if self.es_theta is not None and "theta" not in strategy.declared_settings():
            raise UsageError("es_theta needs es='ou'.")
        noise = {"sigma": self.es_sigma, "theta": self.es_theta}
        return strategy(**{name: value for name, value in noise.items() if value is not None})

    def _make_pool(self) -> ReplayPool:
        if self.prioritized_replay:
            return PrioritizedReplayPool(self.replay_pool_size, self.spaces, self.prioritized_replay_alpha)
        return ReplayPool(self.replay_pool_size, self.spaces)

    def default_envs(self) -> int:
        return 1

    @property
    def is_training(self) -> bool:
        """Whether every pool has its minimum."""
        return all(len(pool) >= self.min_pool_size for pool in self.pools)

    @property
    def _explores_uniformly(self) -> bool:
        return self.uniform_warmup and not self.is_training

    def train(self, updates: int, steps: int, trainer: RewardSource | None) -> None:
        """Take the updates that the last `steps` steps have earned, on the trainer's reward if there is one."""
        raise NotImplementedError

    def observe(self, paths: list[Path]) -> None:
        """See each round's paths, with the rewards that are being learned from."""

    def record(self, sums: dict[str, Any], count: float = 1) -> None:
        """Log the epoch's means of some values, of which these are the `sums` over `count` cases."""
        for name, value in sums.items():
            self._sums[name] += value
            self._counts[name] += count

    def step(
        self,
        paths: list[Path] | None = None,
        paths_processor: Callable[[list[Path]], list[Path] | None] | None = None,
        train_steps: int = 1,
    ) -> tuple[int, list[Path]]:
        """One epoch, or one round on the given paths.

        The processor sees each round's paths before they are stored, and `train_steps` multiplies the updates.
        """
        train_steps = count(1).check("train_steps", train_steps)
        self._start_epoch()
        with one_blas_thread():
            for batch in self._rounds() if paths is None else [complete_paths(paths, self.spaces)]:
                batch = (paths_processor(batch) or batch) if paths_processor else batch
                check_rewards(batch, self.iteration + 1)
                self._store_round(batch)
                if self.is_training:
                    self._learn(train_steps, None)
                self.observe(batch)
            return self.end_iteration()

    def batches(self, reward: RewardSource) -> Iterator[list[Path]]:
        """One epoch. When the reward is due to learn, the batch is `discriminator_samples` rows of the pools."""
        self._start_epoch()
        for paths in self._rounds():
            self._store_round(paths)
            is_due = self.total_timesteps % (self.discriminator_interval or 1) < self._round_steps
            if self.is_training and (is_due or not self.has_trained):
                yield pool_paths(self.pools, self.rng, self.discriminator_samples, reward.uses_environment_reward)
            elif self.is_training:
                self._learn(1, reward)
            reward.scorer()(paths)  # for the logs: the pools keep no learned reward
            self.observe(paths)

    def update(self, paths: list[Path], reward: RewardSource) -> list[Path]:
        self._learn(1, reward)
        return paths

    def end_iteration(self) -> tuple[int, list[Path]]:
        self.iteration += 1
        means = {name: total / self._counts[name] for name, total in self._sums.items() if self._counts[name]}
        self._sums.clear()
        self._counts.clear()
        paths, self._epoch_paths = self._epoch_paths, []
        steps = sum(len(path["observations"]) for path in paths)
        self._log(paths, steps, {"Epoch": self.iteration, **self._evaluation(), **means})
        return self.iteration, paths

    def _start_epoch(self) -> None:
        self.begin_iteration()
        self._epoch_paths = []

    def _rounds(self) -> Iterator[list[Path]]:
        """Sample an epoch. Within `learn`, the run's bar is the only one."""
        start, shown = self.total_timesteps, self._budget is None and sys.stderr.isatty()
        with contextlib.closing(Progress(self.epoch_length)) if shown else contextlib.nullcontext() as bar:
            while self.total_timesteps < start + self.epoch_length:
                left = start + self.epoch_length - self.total_timesteps
                # Evaluation borrows an instance, so its episode is played to the end first.
                finish = left <= self.steps_per_round and self.samplers.source.is_instance and self.eval_samples > 0
                explorer = Explorer(
                    self.policy, self._strategy, self._explores_uniformly, self.average_on_policy_updates
                )
                self.samplers.submit(explorer, min(self.steps_per_round, left), finish)
                yield self.samplers.collect()
                if bar:
                    bar.show(self.total_timesteps - start, {})

    def _store_round(self, paths: list[Path]) -> None:
        observations = concatenate(paths, "observations")
        self._round_steps = len(observations)
        self.total_timesteps += len(observations)
        self._epoch_paths += paths
        for path in paths:
            self._store(path)
        if self.policy.ob_rms:
            self.policy.ob_rms.update(observations)

    def _store(self, path: Path) -> None:
        rows, info = path_rows(path), path.get("info", {})
        steps, action = len(path["observations"]), self.spaces.action
        clipped = NUMPY.clip(np.reshape(rows["actions"], (steps, -1)), action.low, action.high)
        rows["actions"] = clipped if action.kind == "Box" else clipped.reshape(steps, *action.shape)
        pool_numbers = info.get("noiseless", np.zeros(steps)) * self.average_on_policy_updates
        kept = np.arange(steps) < steps - (path["truncated"] and not self.include_horizon_terminal_transitions)
        for index, pool in enumerate(self.pools):
            pool.add({name: values[kept & (pool_numbers == index)] for name, values in rows.items()})
        if "es_losses" in info:
            total, losses = info["es_losses"].sum(axis=0)
            self.record({"ESLoss": total}, losses)

    def _learn(self, train_steps: int, reward: RewardSource | None) -> None:
        self._owed += self._round_steps * train_steps * self.n_updates_per_sample
        updates = math.floor(self._owed)
        if updates:
            self.train(updates, self._round_steps, reward)
            self._owed, self.updates = self._owed - updates, self.updates + updates

    @property
    def has_trained(self) -> bool:
        return self.updates > 0

    def _evaluation(self) -> dict[str, Any]:
        """Whole episodes without noise, of at least `eval_samples` steps in all."""
        if not self.eval_samples:
            return {}
        source = self.samplers.source
        if source.is_instance or source is not self._evaluator.source:
            self._evaluator.set_env(source)
        self._evaluator.submit(self.trained_policy, self.eval_samples, True)
        episodes = self._evaluator.collect()
        if source.is_instance:
            self.samplers.set_env(source)
        returns = [reported_rewards(path).sum() for path in episodes]
        discounted = [reported_rewards(path) @ self.gamma ** path["timesteps"] for path in episodes]
        return {
            **{f"{name}Return": measure(returns) for name, measure in _MEASURES.items()},
            "AverageDiscountedReturn": np.mean(discounted),
            "AverageAction": np.mean(concatenate(episodes, "actions") ** 2),
        }

    def close(self) -> None:
        with contextlib.closing(self._evaluator):
            super().close()
