"""`imitate`: OptionGAN with a head start, which stops by itself."""

from __future__ import annotations

import os
from typing import Any, Callable

import numpy as np

from irl_lib.algos.core.algorithm import source_for
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.imitation.fitting import can_clone, with_noise
from irl_lib.algos.imitation.head_start import FEWEST_STEPS, HeadStart, Material
from irl_lib.algos.imitation.headway import Headway
from irl_lib.algos.imitation.imitator import MOST_STEPS
from irl_lib.algos.imitation.judge import Judge
from irl_lib.algos.imitation.methods import OptionGAN
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.demos.checking.endings import finished_episodes
from irl_lib.demos.checking.transitions import Transitions, to_transitions
from irl_lib.demos.load import load_expert_rollouts
from irl_lib.errors import DemonstrationError
from irl_lib.logger import PathLike, Row
from irl_lib.nn.ops import Arrays
from irl_lib.nn.params import flatten
from irl_lib.policies.base import Policy, policy_with
from irl_lib.samplers.paths import Path
from irl_lib.settings import flag

#: With the environment's reward in play, nearness cannot say when a run is done, so it takes this many steps.
_USUAL_STEPS = 400_000
_HELD_ITERATIONS = 3
#: Steps of judging that the game gets beyond its share, so that a short one can tell when it is done.
_JUDGING_ALLOWANCE = 30_000
#: The game's first noise, as a share of the actions' range: for a perfect clone, and for one no nearer than none.
_LEAST_NOISE, _MOST_NOISE = 0.1, 0.4
#: The game gives up after so many steps without a gain, from a policy that is almost there to one that is far off.
_LEAST_PATIENCE, _MOST_PATIENCE = 30_000, 250_000
#: Gains come more slowly where there is more to control: the least grows with the square of the shortfall, as far as
#: the square of the number of action values.
#: A policy whose episodes end otherwise than the expert's gets at least this share of the most.
_WRONG_ENDING_SHARE = 0.8
#: A gain is a tenth of the distance, but within these limits.
_GAINS = 0.02, 0.1
#: Beyond this shortfall, headway in the batches counts as a gain too.
_FAR_OFF = 1.5


class HeadStartOptionGAN(OptionGAN):
    """OptionGAN from the nearest of several clones, whose actions it recovers if the demonstrations have none.

    This is what `irl_lib.imitate` returns. Its steps are all of the simulator's, judging and recovery too. With no
    `steps`, `learn` ends when the policy is about as near to the demonstrations as they are to each other, or has long
    stopped getting nearer. It takes `Method`'s arguments.
    """

    ignore_actions: bool = flag(False, doc="Do not use the demonstrations' own actions in the head start.")
    resets: bool = flag(True, doc="Let the head start put the simulator into demonstrated states, where it can.")

    steered_by_nearness = True
    checkpointed = (
        *("_head_start", "_played", "_held", "_gained_at", "_mark", "_rematch_mark"),
        *("_headway", "_verdict", "_verdict_iteration"),
    )

    def build_method(self) -> None:
        assert self._keeper
        self._judge: Judge = self._keeper.judge
        #: The game's iterations so far.
        self._played = 0
        self._step_began = 0
        #: How many more of the learner's updates are taken back. None until the game has its starting policy.
        self._held: int | None = None
        self._gained_at, self._mark = 0, 0.0
        #: The least nearness that a rematch has shown.
        self._rematch_mark: float | None = None
        self._headway = Headway(self._judge.measure)
        #: Why an open-ended run stops, and the iteration that is its last.
        self._verdict, self._verdict_iteration = "", 0
        material, self._obstacle = self._material()
        rng = random_stream(self.algo.seed, Stream.HEAD_START)
        self._head_start = HeadStart(self.algo.policy, material, self._judge, self._run_jobs, rng, self._say)

    def _take_parts(self, parts: Assembly) -> None:
        """An off-policy learner's own evaluations would spend simulator steps that nobody counts."""
        if isinstance(self.algo, OffPolicyAlgorithm) and "eval_samples" not in parts.settings["algo"]:
            self.algo.change_setting("eval_samples", 0)
        super()._take_parts(parts)

    def _take_demonstrations(self, experts: Any, need_actions: bool, need_next: bool) -> Transitions:
        """The game must agree with the judge on which demonstrations were only cut off."""
        demos = super()._take_demonstrations(experts, need_actions, need_next)
        finished = finished_episodes(demos, self.algo.spaces.max_pathlength)
        self.demos = demos._replace(truncated=demos.truncated | ~(finished | demos.terminated))
        return self.demos

    def _may_start_from_clone(self) -> bool:
        return self.warm_start or (self._features.whole and can_clone(self.algo.policy))

    def _scale_policy(self) -> None:
        if not self.ignore_actions:
            super()._scale_policy()

    def _material(self) -> tuple[Material, str]:
        """What the head start can work with, and what keeps it from the rest."""
        nothing = Material(None, None, False)
        if self.warm_start:
            return nothing, "warm_start clones in its place"
        if not self._features.whole:
            return nothing, "the demonstrations hold only a part of the state"
        if not can_clone(self.algo.policy):
            return nothing, f"a {type(self.algo.policy).__name__} cannot be cloned from single steps"
        acted, paired, obstacle = None, None, ""
        with_actions = [] if self.ignore_actions else [path for path in self.experts if "actions" in path]
        try:
            if with_actions:
                acted = to_transitions(with_actions, self.algo.spaces, need_actions=True, need_next=False)
        except DemonstrationError as error:
            self._warn([f"The head start does without the demonstrations' actions. {error}"])
        try:
            paired = self.demos
            if paired.next_observations is None:
                paired = to_transitions(self.experts, self.algo.spaces, need_actions=False, need_next=True)
        except DemonstrationError:
            paired, obstacle = None, "the demonstrations have neither actions nor consecutive states"
        return Material(acted, paired, self.resets), "" if acted else obstacle

    def step(self) -> tuple[int, list[Path]]:
        """A piece of the head start, which has no paths, or after that an iteration of the game."""
        self._step_began = self.algo.total_timesteps
        with self._watching():
            if self._head_start_waits:
                self._played = 1
                return super().step()
            if self._head_start.stage != "done":
                return self._work_on_head_start()
            iteration, paths = self._play()
            gained = bool(paths) and self._held is not None and self._headway.gains_with(paths)
            if gained and self._judge.shortfall > _FAR_OFF:
                self._gained_at = self.algo.total_timesteps
            return iteration, paths

    @property
    def _head_start_waits(self) -> bool:
        """Whether it is left to the next `learn` call, since another piece of it would overrun this one."""
        return self._head_start.stage != "done" and self._steps_left() < self._head_start.least_steps

    def _room_to_judge(self) -> float:
        """The steps of the head start's present piece are not counted yet."""
        return self._steps_left() - self._head_start.least_steps

    def _work_on_head_start(self) -> tuple[int, list[Path]]:
        algo, head_start = self.algo, self._head_start
        algo.begin_iteration()
        before = head_start.steps
        stats = head_start.step(self._steps_left())
        return algo.record_iteration({**stats, "RecoveryTimesteps": head_start.steps}, steps=head_start.steps - before)

    def _play(self) -> tuple[int, list[Path]]:
        """One iteration of the game.

        The very first is the untrained policy's, so that the discriminator has also seen what failure looks like.
        """
        algo = self.algo
        if self._played and self._held is None:
            self._start_from_the_nearest()
        self._played += 1
        now = algo.total_timesteps
        if self._open_ended and self._verdict and not self._verdict_iteration and self._held is not None:
            self._verdict_iteration = algo.iteration + 1
        if self._held is None or (self._open_ended and self._verdict):
            schedule = now, now + 1  # no batch may be sampled ahead, as it would never be used or counted
        elif self._open_ended:
            # The learner's steps shrink as patience runs out, which often brings the next gain.
            schedule = self._gained_at, max(self._gained_at + self._patience(), now + 1)
        else:
            return super().step()
        with algo.scheduled(*schedule):
            return super().step()

    def _start_from_the_nearest(self) -> None:
        algo, judge = self.algo, self._judge
        judge.grow_wary(algo.policy)
        assert self._keeper and judge.kept_state and judge.nearness is not None
        self._head_start.close()
        self._held, start = 0, "the untrained policy"
        if self._head_start.has_cloned:
            clone = policy_with(algo.policy, judge.kept_state)
            clone.params = self._with_first_noise(clone)
            untrained = algo.policy.get_state()
            algo.policy.set_state(clone.get_state())
            algo.set_param_values(algo.get_param_values())
            if clone.get_state().keys() != untrained.keys():
                algo.free_graphs()  # they hold the old units of the actions
            self._held, start = _HELD_ITERATIONS, "the nearest clone"
            if isinstance(algo, OffPolicyAlgorithm):
                algo.start_from_clone(_HELD_ITERATIONS)
                self._held = 0
        self._keeper.allowance = judge.steps + _JUDGING_ALLOWANCE
        self._keeper.skip()
        self._gained_at, self._mark = algo.total_timesteps, judge.nearness
        because = f", since {self._obstacle}" if self._obstacle else ""
        self._say(f"Game: OptionGAN plays from {start}{because}.")

    def after_update(self, paths: list[Path]) -> None:
        """At first, take the update back: a new discriminator and value function would only push the clone about."""
        if self._held:
            self._held -= 1
            clone = policy_with(self.algo.policy, self._judge.kept_state or self.algo.policy.get_state())
            held = self._with_first_noise(clone)
            own = {name: value for name, value in self.algo.policy.params.items() if name.startswith("value/")}
            self.algo.set_param_values(flatten({**held, **own}))
        super().after_update(paths)

    def _with_first_noise(self, clone: Policy) -> Arrays:
        """The clone's weights, with the more noise the further off it is."""
        # Beside an untrained policy that falls, one that only stands seems near. Its batches show that it is not.
        share = max(self._share_left(), self._headway.unlikeness)
        return with_noise(clone, self.demos.observations[:1000], _LEAST_NOISE + (_MOST_NOISE - _LEAST_NOISE) * share)

    def _share_left(self) -> float:
        """How much of the untrained policy's distance remains."""
        judge = self._judge
        return min((judge.nearness or 0) / (judge.first or 1), 1.0)

    def _patience(self) -> int:
        action, judge = self.algo.spaces.action, self._judge
        values = action.size if action.kind == "Box" else 1
        least = min(_LEAST_PATIENCE * np.clip(judge.shortfall, 1, values) ** 2, _MOST_PATIENCE)
        return int(max(_MOST_PATIENCE * max(self._share_left(), _WRONG_ENDING_SHARE * judge.ends_wrongly), least))

    def _judge_if_due(self, last: bool) -> None:
        algo, judge = self.algo, self._judge
        if last or self._head_start.stage == "done":
            judge.settle(algo.policy)
        spare = self._steps_left() - judge.usual_cost
        if self._held == 0 and spare >= 0 and not (self._open_ended and self._verdict):
            last = last or spare < algo.total_timesteps - self._step_began  # after another batch there is no room
            stale = self._open_ended and algo.total_timesteps >= self._gained_at + self._patience()
            super()._judge_if_due(stale or (last and not judge.content))
            if self._gains_on(self._mark) or (stale and self._gains_in_a_rematch()):
                assert judge.nearness is not None
                self._gained_at, self._mark = algo.total_timesteps, judge.nearness
            elif stale:
                # The schedule has run out too, so no batch has been sampled ahead.
                self._verdict, self._verdict_iteration = "stale", algo.iteration
        if judge.content and self._head_start.stage == "done":
            self._verdict = "near"

    def _gains_on(self, mark: float) -> bool:
        nearness = self._judge.nearness
        return nearness is not None and nearness < mark - float(np.clip(mark / 10, *_GAINS))

    def _gains_in_a_rematch(self) -> bool:
        """A lucky policy sets a mark that hides the gains of all later ones, so the game checks before it gives up."""
        mark = self._judge.rematch(self.algo.trained_policy)
        if mark is None:
            return False
        mark = min(mark, self._rematch_mark or np.inf)
        self._rematch_mark = min(mark, self._judge.nearness or mark)
        return self._gains_on(mark)

    def step_limit(self) -> int:
        return MOST_STEPS if self._keeps_to_nearness else _USUAL_STEPS

    def is_finished(self) -> bool:
        return self._open_ended and 0 < self._verdict_iteration <= self.algo.iteration

    def _finish_learning(self) -> None:
        if self._head_start.stage == "untrained":
            self._say(f"With fewer than {FEWEST_STEPS:,} steps, the game is played with no head start and no judge.")
        elif not self._played and self.algo.total_timesteps >= self.algo.plan[1]:
            self._play()  # a run has a trained discriminator, even if the head start took all its steps
        super()._finish_learning()

    def _steps_spent(self) -> str:
        recovery, judging = self._head_start.steps, self._judge.steps
        game = self.algo.total_timesteps - recovery - judging
        return f"{recovery:,} to recover actions or rehearse, {judging:,} to judge and {game:,} in the game"

    def method_name(self) -> str:
        return OptionGAN.name

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "head_start": True}

    def close(self) -> None:
        super().close()
        self._head_start.close()


def imitate(
    env: Any,
    demos: Any,
    steps: int | None = None,
    *,
    out: PathLike | None = None,
    callback: Callable[[Row], Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> HeadStartOptionGAN:
    """Learn a policy from demonstrations, with or without actions, as `irl-lib imitate` does.

    Args:
        env: an id, a function that makes an environment, or an instance.
        demos: a file or folder, a list of them, or episodes as `load_expert_rollouts` gives them.
        steps: how many simulator steps to take in all. By default it stops by itself.
        out: a folder for the run's logs, checkpoints and results.
        callback, progress: as for `learn`.
        **settings: `ignore_actions`, `resets`, `env_kwargs`, `seed`, and every other that `OptionGAN` takes.

    Returns:
        The finished OptionGAN, whose workers have ended. Its `policy` is the nearest, and `learn` goes on with it.
    """
    first = demos[0] if isinstance(demos, (list, tuple)) and demos else demos
    if isinstance(first, (str, os.PathLike)):
        time_limit = source_for(env, settings.get("env_kwargs"), None).spaces.max_pathlength
        demos = load_expert_rollouts(demos, time_limit=time_limit)
    with HeadStartOptionGAN(env, demos, **settings) as model:
        if out is not None:
            model.log_to(out)
        return model.learn(steps, callback, progress)
