"""Dataset aggregation (Ross, Gordon and Bagnell 2011)."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.pretraining.cloning import Cloner
from irl_lib.errors import UsageError
from irl_lib.policies import Policy
from irl_lib.runs.folder import load_policy
from irl_lib.samplers import Predictor
from irl_lib.settings import Setting, count, function_named


def _expert_setting(doc: str) -> Any:
    def accepts(value: Any) -> bool:
        return isinstance(value, (str, os.PathLike)) or Predictor.accepts(value) or callable(value)

    def convert(value: Any) -> Any:
        is_run = isinstance(value, (str, os.PathLike)) and os.path.exists(os.path.expanduser(value))
        return os.path.abspath(os.path.expanduser(value)) if is_run else value

    return Setting(None, "a function, a policy, a run's folder or module:function (--expert)", accepts, convert, doc)


class DAgger(Imitator):
    """Lets the policy act, asks the expert what it would have done at each step, and clones all the answers so far.

    It takes `Imitator`'s arguments. Demonstrations are optional, and are cloned first. Each iteration goes on from the
    last one's weights.
    """

    expert: Any = _expert_setting(
        "Who is asked: a function from an observation to an action, its name as module:function, a policy, a run, "
        "or a model with Stable-Baselines3's `predict`."
    )
    steps_per_round: int = count(500, doc="Environment steps that the expert labels in each iteration.")
    clone_rounds: int = count(10, doc="The most rounds of cloning in an iteration. A round has 200 updates or more.")

    name = "dagger"
    clone_min_std = 0.01
    patience = 5
    checkpointed = ("cloner",)

    @property
    def needs_demonstrations(self) -> bool:
        return False

    @property
    def needs_actions(self) -> bool:
        return True

    def build_method(self) -> None:
        if not hasattr(self.algo, "sample"):
            raise UsageError("DAgger clones, so it needs no algo.")
        self.algo.check_cloning()
        if getattr(self.algo.policy, "chunk", 1) > 1:
            raise UsageError("DAgger's labels correct single steps of the policy, so they make no chunks. Use chunk=1.")
        self.cloner = Cloner(self.algo.policy, self.demos if self.experts else None, self, self.algo.seed)
        self._teacher: Any = None

    def step(self) -> tuple[int, list[dict[str, Any]]]:
        # A run that is only loaded to be looked at does not need its expert.
        self._teacher = self._teacher or self._find_expert()
        if self.experts and not self.algo.iteration:
            self._clone()
        paths = self.algo.sample(self.steps_per_round, whole_episodes=self._remembers())
        observations = np.concatenate([path["observations"] for path in paths])
        episodes = np.repeat(np.arange(len(paths)), [len(path["observations"]) for path in paths])
        self.cloner.add(observations, self._labels(observations, episodes), episodes)
        return self.algo.record(self._clone(), paths)

    def _remembers(self) -> bool:
        """A memory is replayed from an episode's start, so it needs whole episodes."""
        if isinstance(self._teacher, Predictor):
            space = self.algo.spaces.observation
            if self._teacher.is_recurrent(space.unflatten(np.zeros((1, space.size)))[0]):
                return True
        return bool(self.algo.policy.memory_size or getattr(self._teacher, "memory_size", 0))

    def _clone(self) -> dict[str, Any]:
        for _ in range(self.clone_rounds):
            stats = self.cloner.round()
            if self.cloner.stopped:
                break
        return {name: value for name, value in stats.items() if name != "Updates"}

    def _labels(self, observations: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        teacher, spaces = self._teacher, self.algo.spaces
        if isinstance(teacher, Policy):
            actions = teacher.step(observations, teacher.memory_along(observations, episodes), None)[0]
            return spaces.action.clip(actions)
        answers = []
        for observation, starts in zip(spaces.observation.unflatten(observations), np.diff(episodes, prepend=-1)):
            if starts and isinstance(teacher, Predictor):
                teacher.reset()
            answers.append(teacher.act(observation)[0] if isinstance(teacher, Predictor) else teacher(observation))
        try:
            actions = np.asarray(answers, np.float64).reshape(len(answers), spaces.action.low.size)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The expert must return one action of {spaces.action}, not {answers[0]!r}.") from error
        clipped = spaces.action.clip(np.nan_to_num(actions))
        if not np.isfinite(actions).all() or (
            spaces.action.kind != "Box" and (clipped.ravel() != actions.ravel()).any()
        ):
            raise UsageError(f"The expert returned a value that is no action of {spaces.action}.")
        return clipped

    def _find_expert(self) -> Any:
        expert = self.expert
        if isinstance(expert, str) and ":" in expert and not os.path.isabs(expert):
            expert = function_named(expert, "expert")
        elif isinstance(expert, (str, os.PathLike)):
            expert = load_policy(expert, env=self.algo.samplers.source)
        if isinstance(expert, Policy) and repr(expert.spaces[:2]) != repr(self.algo.spaces[:2]):
            raise UsageError(
                f"The expert has the spaces {expert.spaces[:2]}, and the environment {self.algo.spaces[:2]}."
            )
        foreign = Predictor.accepts(expert) and not isinstance(expert, Policy)
        return Predictor(expert, self.algo.spaces) if foreign else expert

    def close(self) -> None:
        super().close()
        self.cloner.close()
