"""Training a new agent on a reward that an earlier run has learned."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import pathlib
import shlex
from typing import Any

from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.reward_source import RewardSource, Scorer
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.core.trainer import RewardTrainer, Trainer
from irl_lib.algos.rewards.exploits import earnings, earns_as_much, judge_policy, keep_exploit
from irl_lib.algos.rewards.ranking import reward_to_train_on
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.algos.selection.verdict import SHORT, UNCHECKED
from irl_lib.demos.checking.features import Features, features_setting
from irl_lib.discriminators.base import Discriminator, replace_rewards
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.runs.folder import network_from, network_header
from irl_lib.runs.learned_reward import LearnedReward, config_of
from irl_lib.runs.saved_run import NO_IMITATION, demonstrations_of
from irl_lib.samplers.paths import Path
from irl_lib.settings import flag

_FROM_CHECKPOINT: Any = object()


class PaidByReward(RewardSource):
    """Pays a learner `reward`, with its endings, and learns nothing from the batch."""

    reward: LearnedReward

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        return _pay(self.reward, paths)

    def after_update(self, paths: list[Path]) -> None:
        """Nothing: the reward stays as it is."""

    def scorer(self) -> Scorer:
        return functools.partial(_pay, self.reward)


class OwnRewardTrainer(RewardTrainer, PaidByReward):
    """A method that pays its learner just what `load_reward` will give for the run."""

    def _take_parts(self, parts: Assembly) -> None:
        super()._take_parts(parts)
        self.reward = LearnedReward(self.discriminator, gamma=self.algo.gamma)


class FixedReward(Trainer, PaidByReward):
    """Trains any learner on a saved reward alone, which scores a whole batch at a time and learns nothing more.

    The logs and `evaluate` give the environment's own return. Checkpoints hold a copy of the reward, and of its
    run's demonstrations, against which `learn` ends with a verdict: see `result`.

    Args:
        env: an id, a function that makes an environment, an instance, or a learner that is already made.
            It needs the reward's spaces, and may differ in all else.
        reward: what `load_reward` or `fit_reward` gave, or a run's folder.
        ranked: for a folder, whether to take the ranked reward, which is fitted if it is missing, or the
            discriminator. None is the method's own for airl, mce, density and prefer, and else the ranked one.
        env_kwargs: arguments for the environment.
        preset: "paper" for the learner's values in the research code.
    """

    demo_features: Any = features_setting(doc="The function that the reward's run had under this name, if it had one.")
    judge: bool = flag(True, doc="End `learn` with a verdict on the new agent, and on whether it exploits the reward.")

    name = "fixed-reward"
    checkpointed = ("_result", "_run")
    algo_class = TRPO

    def __init__(
        self,
        env: Any,
        reward: Any,
        *,
        ranked: bool | None = None,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        is_run = isinstance(reward, (str, os.PathLike))
        if not (is_run or isinstance(reward, LearnedReward) or reward is _FROM_CHECKPOINT):
            raise UsageError(f"reward must be a run's folder or what load_reward gives, not a {type(reward).__name__}.")
        if ranked is not None and not is_run:
            raise UsageError("ranked picks one of a run's rewards, so it needs the run's folder.")
        super().__init__(env, env_kwargs=env_kwargs, preset=preset, **settings)
        if isinstance(reward, LearnedReward) and self.demo_features is not None:
            raise UsageError("A reward that is already loaded has its demo_features, so leave them out here.")
        #: The demonstrations of the reward's run, if it has any.
        self.experts: list[Path] = []
        self._result: dict[str, Any] | None = None
        self._run: str | None = None
        if is_run:
            reward = reward_to_train_on(reward, ranked, self.algo.samplers.source, self.demo_features)
        if reward is not _FROM_CHECKPOINT:
            self._take(reward)
            self.logger.log(f"The learner is paid by a saved {type(reward.discriminator).__name__} alone.")
            if self.judge and reward.run and config_of(reward.run).get("method") not in NO_IMITATION:
                self._run = str(reward.run)
                with contextlib.suppress(UsageError):  # a run may be shared without them
                    self.experts = demonstrations_of(reward.run)

    def _take(self, reward: LearnedReward) -> None:
        reward.check_spaces(self.algo.spaces.observation, self.algo.spaces.action)
        #: The reward, with an ending's worth summed by this learner's discount.
        self.reward = copy.copy(reward)
        self.reward.gamma, self.demo_features = self.algo.gamma, reward.features.choice

    @classmethod
    def from_settings(cls, source: EnvSource, experts: list[Path], settings: dict[str, Any]) -> Trainer:
        model = cls(source, _FROM_CHECKPOINT, **settings)
        model.experts = experts
        return model

    def step(self) -> tuple[int, list[Path]]:
        self._result = None
        return self.algo.step_against(self)

    @property
    def result(self) -> dict[str, Any]:
        """The `verdict` of the last `learn` call, as an imitation run gives it.

        `earnings` is what the reward pays for a step of the `policy`, the `demonstrations` and an `idle` agent, and
        `exploited` says whether the policy earns about as much as the demonstrations although it falls short.
        """
        reason = {} if self.experts or not self.judge else {"reason": "The reward comes with no demonstrations."}
        found = self._result or {**UNCHECKED, **reason, "earnings": None, "exploited": None}
        seconds = self.history[-1].get("ElapsedSeconds") if self.history else 0.0
        return {**copy.deepcopy(found), "steps": self.algo.total_timesteps, "seconds": seconds}

    def _finish_learning(self) -> None:
        if not self.experts:
            if self.judge:
                self._say(f"Verdict: {self.result['verdict']}. {self.result['reason']}")
            return
        samplers, reward = self.algo.samplers, self.reward
        rng = random_stream(self.algo.seed, Stream.JUDGING)
        features = Features(self.demo_features, self.algo.spaces, reward.features.holds_state)
        result = judge_policy(self.policy, samplers.source, self.experts, features, rng)
        earned, paths = earnings(reward, self.policy, samplers.source, self.experts, rng)
        if samplers.source.is_instance:
            samplers.set_env(samplers.source)  # those episodes have taken over the one in flight
        exploited = result["verdict"] == SHORT and earns_as_much(earned)
        self._result = {**result, "earnings": earned, "exploited": exploited}
        self._say(
            "The reward pays {policy:.3g} a step to this agent, {demonstrations:.3g} to the demonstrations and "
            "{idle:.3g} to an idle agent.".format(**earned)
        )
        self._say(f"Verdict: {result['verdict']}. {result['reason']}")
        if exploited:
            self._say(f"Exploited: it earns about as much as the expert, and behaves otherwise. {self._remedy(paths)}")

    def _remedy(self, paths: list[Path]) -> str:
        run, source = pathlib.Path(str(self._run)), self.algo.samplers.source
        if keep_exploit(run, self.reward, source, paths):
            return f"To fit the reward against its episodes: irl-lib reward {shlex.quote(str(run))}"
        return (
            "Watch it (irl-lib eval --video). Only the ranked reward, in its run's environment, can be refitted to it."
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reward_class": type(self.reward.discriminator).__name__, "result": self.result}

    def get_state(self) -> dict[str, Any]:
        """The whole reward, so that the run goes on without the one that it came from."""
        reward, network = self.reward, self.reward.discriminator
        ending = {"log_odds": reward.log_odds, "floor": reward.floor}
        saved = {"header": network_header(network), "arrays": network.get_state(), "ending": ending}
        return {**saved, "holds_state": reward.features.holds_state}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take the reward from `get_state`."""
        network = network_from(state["header"], state["arrays"], Discriminator)
        features = Features(self.demo_features, self.algo.spaces, state.get("holds_state", False))
        self._take(LearnedReward(network, features=features, **state["ending"]))


def _pay(reward: LearnedReward, paths: list[Path]) -> list[Path]:
    rewards, endings = reward.score_paths(paths)
    for path, ending in zip(replace_rewards(paths, rewards), endings):
        path["rewards"][-1] += ending
    return paths
