"""Reinforcement learning from preferences that the method asks for (Christiano et al. 2017)."""

from __future__ import annotations

import contextlib
import itertools
import numbers
import pathlib
from typing import Any, Callable

import numpy as np

from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.rewards.answers import ROWS, Answers, Clip, clips_of, digest, stacked
from irl_lib.algos.rewards.fixed_reward import OwnRewardTrainer
from irl_lib.algos.rewards.person import Person
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.discriminators.preference import PreferenceReward
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.samplers.graded import Level, graded_paths
from irl_lib.samplers.paths import Path
from irl_lib.settings import Setting, count, number, optional
from irl_lib.trust import function_named

PERSON, TRUE_REWARD = "me", "true-reward"
#: Clips come from the policy with noise of our own, since some learners' policies have none.
_CLIP_NOISE = Level(grade=0.0, strength=0.9, noise=0.4)
#: Each round draws this many clips for each question, from episodes with as many steps, and at least 2 episodes.
_CLIPS_PER_QUESTION, _MOST_CLIPS = 8, 400
#: The last question comes at this share of the run, which leaves the learner time to follow the final reward.
_ASKING_SHARE = 0.7


def _is_asker(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and (value in (PERSON, TRUE_REWARD) or ":" in value))


class Preferences(OwnRewardTrainer):
    """Trains any learner on an ensemble of reward networks, which learn from comparisons of the policy's clips.

    It asks in rounds, about the pairs on which the networks disagree most. After `log_to`, each answer is on disk
    before the next question. The steps that the clips take count as the run's own.

    Args:
        env: an id, a function that makes an environment, an instance, or a learner that is already made.
        env_kwargs: arguments for the environment.
        preset: "paper" for the learner's values in the research code.

    Attributes:
        held_out_accuracy: of the held-out pairs in which one clip was preferred, the share that the reward gets right.
    """

    ask: Any = Setting(
        PERSON,
        "me, true-reward, module:function or a function",
        _is_asker,
        lambda same: same,
        "Who answers: `me` at the terminal, `true-reward`, or a function of two clips, also as `module:function`.",
    )
    questions: int = count(300, doc="How many pairs it asks about in all, with any that are skipped.", most=100_000)
    questions_per_round: int = count(15, doc="How many it asks about before it fits the reward again.", most=1000)
    clip_length: int | None = optional(
        count(None, doc="The steps in a clip. None is 20, or 50 for a person, who needs time to see.", most=10_000)
    )
    held_out_share: float = number(
        0.1, 0, 0.5, doc="The share of the questions that are about random pairs, and only measure the accuracy."
    )

    name = "prefer"
    takes_parts = False
    algo_class = TRPO
    discriminator_class = PreferenceReward
    checkpointed = ("answers", "_fitted", "held_out_accuracy")

    def __init__(
        self, env: Any, *, env_kwargs: dict[str, Any] | None = None, preset: str | None = None, **settings: Any
    ) -> None:
        super().__init__(env, env_kwargs=env_kwargs, preset=preset, **settings)

    def build_method(self) -> None:
        if not isinstance(self.discriminator, PreferenceReward):
            raise UsageError("prefer learns a PreferenceReward, so leave out discriminator.")
        spaces, source = self.algo.spaces, self.algo.samplers.source
        self._length = min(self.clip_length or (50 if self.ask == PERSON else 20), spaces.max_pathlength)
        self.answers = Answers({"env": source.id, "spaces": repr(spaces[:2]), "clip_length": self._length})
        self.held_out_accuracy: float | None = None
        self._adam = MinibatchAdam(self.discriminator.loss)
        #: How many questions the reward has been fitted to, and the clips' steps that the log has yet to count.
        self._fitted = self._clip_steps = 0
        self._function = self.ask if callable(self.ask) else None
        if isinstance(self.ask, str) and ":" in self.ask:
            self._function = function_named(self.ask, "ask")

    def step(self) -> tuple[int, list[Path]]:
        """Ask a round of questions if one is due, fit the reward to any new answers, and train the learner on it."""
        self.algo.begin_iteration()
        for folder in filter(None, [self._log_folder or (self.origin and self.origin[0])]):
            self.answers.catch_up(folder)
        while self._questions_due() and self._ask_round(self._questions_due()):
            self._fit()
        self._fit()
        self.logger.record_all({"Questions": len(self.answers.questions), "HeldOutAccuracy": self.held_out_accuracy})
        self.algo.before_row = self._take_clip_steps
        try:
            return super().step()
        finally:
            self.algo.before_row = None

    def _take_clip_steps(self) -> int:
        steps, self._clip_steps = self._clip_steps, 0
        return steps

    def _questions_due(self) -> int:
        """Rounds are evenly spaced, after two at the start. Outside of `learn`, each iteration has one."""
        algo, size, asked = self.algo, self.questions_per_round, len(self.answers.questions)
        later = algo.progress / _ASKING_SHARE * (self.questions / size - 2) if algo.has_budget else algo.iteration
        return max(min((2 + int(max(later, 0))) * size, self.questions, asked + size - asked % size) - asked, 0)

    def _ask_round(self, wanted: int) -> bool:
        """Returns whether there was any pair that has not been asked about."""
        questions = self.answers.questions
        before = len(questions)
        rng = random_stream(self.algo.seed, Stream.REWARD, before, 1 + self.algo.iteration)
        clips = self._fresh_clips(min(_CLIPS_PER_QUESTION * wanted, _MOST_CLIPS), rng)
        padded = [clip.padded() for clip in clips]
        pairs = rng.permutation(list(itertools.combinations(range(len(clips)), 2)))
        pairs = np.where(rng.random((len(pairs), 1)) < 0.5, pairs, pairs[:, ::-1])
        returns = self.discriminator.returns(self._as_features(stacked(padded)))
        disagreement = NUMPY.sigmoid(returns[pairs[:, 0]] - returns[pairs[:, 1]]).var(axis=1) * (self._fitted > 0)
        orders = {True: iter(pairs), False: iter(pairs[np.argsort(-disagreement, kind="stable")])}
        known, used = {digest(question) for question in questions}, np.zeros(len(clips), bool)
        with self._asker() as answer:
            for index in range(before, before + wanted):
                held_out = int((index + 1) * self.held_out_share) > int(index * self.held_out_share)
                for pair in (pair for pair in orders[held_out] if not used[pair].any()):
                    question = stacked([padded[side] for side in pair])
                    if len(digest(question)) == 2 and digest(question) not in known:
                        break
                else:
                    break
                used[pair] = True
                known.add(digest(question))
                label = _as_label(answer(clips[pair[0]], clips[pair[1]]))
                self.answers.add({**question, "label": label, "held_out": np.array(held_out)}, self._log_folder)
        return len(questions) > before

    def _fresh_clips(self, clips: int, rng: np.random.Generator) -> list[Clip]:
        samplers = self.algo.samplers
        with contextlib.closing(samplers.source.make()) as env:
            episodes = graded_paths(self.policy, env, _CLIP_NOISE, clips * self._length // 2, rng, episodes=2)
        if samplers.source.is_instance:
            samplers.set_env(samplers.source)  # the clips have taken over the episode in flight
        self._clip_steps += sum(len(episode["actions"]) for episode in episodes)
        return clips_of(episodes, self._length, clips, rng)

    def _asker(self) -> Any:
        """A context that gives a function of two `Clip`s."""
        function: Callable[..., Any] | None = self._function
        if function:
            return contextlib.nullcontext(lambda first, second: function(first.as_path(), second.as_path()))
        if self.ask == TRUE_REWARD:
            return contextlib.nullcontext(_by_true_reward)
        if not self._log_folder:
            raise UsageError("ask='me' needs a folder for the pictures and your answers, so call log_to first.")
        if self._bar:
            self._bar.say("")
        source, folder = self.algo.samplers.source, pathlib.Path(self._log_folder)
        return contextlib.closing(Person(source, folder, len(self.answers.questions), self.questions))

    def _as_features(self, clips: Arrays) -> Arrays:
        leading = clips["counts"].shape[:-1]
        rows = (clips[name].reshape(-1, *clips[name].shape[len(leading) :]) for name in ROWS)
        return {"features": self.discriminator.features(*rows).reshape(*leading, -1), "counts": clips["counts"]}

    def _fit(self) -> None:
        asked, training = len(self.answers.questions), self.answers.answered(held_out=False)
        if asked == self._fitted or not training:
            return
        pairs, rng = stacked(training), random_stream(self.algo.seed, Stream.REWARD, asked)
        stats = self.discriminator.fit(self._as_features(pairs), pairs["label"], self._adam, rng)
        self._fitted = asked
        self.logger.record_tabular("PreferenceLoss", float(stats["CrossEntropy"]))
        if self._decided():
            pairs = stacked(self._decided())
            returns = self.discriminator.returns(self._as_features(pairs)) / self.discriminator.units[1]
            first, second = returns.mean(axis=-1).T
            self.held_out_accuracy = float(np.mean((first > second) == (pairs["label"] > 0.5)))

    def _decided(self) -> list[Arrays]:
        return [question for question in self.answers.answered(held_out=True) if question["label"] != 0.5]

    def _finish_learning(self) -> None:
        message = f"It has asked {len(self.answers.questions)} questions. "
        if self.held_out_accuracy is None:
            message += "No held-out pair has a better clip, so the reward's accuracy is unknown."
        else:
            message += f"The reward gets {self.held_out_accuracy:.0%} of {len(self._decided())} held-out pairs right."
        self._say(message)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "held_out_accuracy": self.held_out_accuracy}

    def close(self) -> None:
        super().close()
        self._adam.close()


def _by_true_reward(first: Clip, second: Clip) -> float:
    difference = first.part("true_rewards").sum() - second.part("true_rewards").sum()
    if not np.isfinite(difference):
        raise UsageError("The environment's reward is NaN or infinite, so true-reward cannot answer.")
    return (1 + np.sign(difference)) / 2


def _as_label(answer: Any) -> np.ndarray:
    if answer is not None and not (isinstance(answer, (numbers.Real, np.bool_)) and 0 <= float(answer) <= 1):
        raise UsageError(
            "The function in ask must return 1 if the first clip is better, 0 if the second is, 0.5 if they are equal, "
            f"or None to skip, not {answer!r}."
        )
    return np.array(-1 if answer is None else answer, float)
