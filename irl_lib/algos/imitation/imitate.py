"""`imitate`, the method `auto`: pretraining, and then an ordinary warm-started OptionGAN if that is needed."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Any, Callable

import numpy as np

from irl_lib.algos.core.algorithm import source_for
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.imitation.imitator import MOST_STEPS
from irl_lib.algos.imitation.methods import OptionGAN
from irl_lib.algos.imitation.scoring import Scoring
from irl_lib.algos.imitation.sizing import ruling_state_columns, widen_networks
from irl_lib.algos.imitation.warm_start import WarmStart
from irl_lib.algos.pretraining.candidates import CLONE_NOISE
from irl_lib.algos.pretraining.completion import Recording
from irl_lib.algos.pretraining.exploring import WIDEST_CHECK
from irl_lib.algos.pretraining.fitting import can_clone, with_noise
from irl_lib.algos.pretraining.loop import Pretraining, PretrainingSettings
from irl_lib.algos.pretraining.workspace import Workspace
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.algos.selection.checks import ENDINGS, Report
from irl_lib.algos.selection.episodes import View
from irl_lib.algos.selection.halving import Selector
from irl_lib.algos.selection.plateau import Plateau
from irl_lib.demos.checking.endings import finished_episodes
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.transitions import Transitions, to_transitions
from irl_lib.demos.load import load_expert_rollouts
from irl_lib.discriminators.base import absorbed_steps
from irl_lib.errors import DemonstrationError
from irl_lib.logger import PathLike, Row
from irl_lib.policies.base import policy_with
from irl_lib.samplers.paths import Path
from irl_lib.settings import count, flag, number, optional, positive, when
from irl_lib.settings.kinds import counts
from irl_lib.state_space.end_condition import EndCondition
from irl_lib.workers.threads import one_blas_thread

#: With the environment's reward in play, the checks cannot say when a run is done, so it takes this many steps.
_USUAL_STEPS = 400_000
_DEMO_START_SHARE = 0.5


class HeadStartOptionGAN(OptionGAN, PretrainingSettings):
    """Pretrains candidates, keeps the best by checks that need no reward, and plays OptionGAN from it if it is short.

    This is the method `auto`, which `irl_lib.imitate` returns. Its steps are all of the simulator's, those of the
    checks too. With no `steps`, `learn` ends when the policy passes the checks with room to spare, or when none of
    them improves any more. It takes `Method`'s arguments.
    """

    ignore_actions: bool = flag(False, doc="Do not use the demonstrations' own actions in pretraining.")
    end_reward_weight: float = number(3.0, doc="The weight in the game of the end condition's reward, if one holds.")
    game_noise: float = positive(
        0.4,
        doc="The game's first noise for a clone with no skill, as a share of the actions' range. At best it is 0.1.",
    )
    game_patience: int = count(
        200_000, doc="Steps in which no check improves, after which the game ends. It is a quarter once they all pass."
    )
    demo_starts: float | None = optional(
        number(
            None,
            0,
            1,
            doc="The share of training episodes that start in a demonstrated state. None is 0.5 while endings fail.",
            needs=when(resets=True),
        )
    )
    state_columns: Any = optional(
        counts(
            doc="The columns that clones, rewards and checks see. [] is all. None drops those that follow from the "
            "simulator's state, if they are the majority.",
            needs=when(demo_features=None, warm_start=False),
        )
    )
    warm_up_iterations: int = count(
        3, least=0, doc="First updates in which the clone is held still, while the reward and the values learn."
    )

    name = "auto"
    steered_by_nearness = True
    checkpointed = ("pretraining", "plateau", "playing", "stopped")

    def build_method(self) -> None:
        assert self._keeper
        self._selector: Selector = self._keeper.selector
        self._obstacle, rng = self._why_no_clones(), random_stream(self.algo.seed, Stream.HEAD_START)
        material = {} if self._obstacle else self._material()
        workspace = Workspace(self.algo.policy, self._selector, self._run_jobs, self, rng, **material)
        workspace.steps = self.comparison_steps
        self.pretraining, self.plateau = Pretraining(workspace, self.stages, self._say), Plateau()
        self._warm_start = self._warm_start or WarmStart(self.algo, None, 0)
        #: Whether the learner has been given the best candidate, and whether a run with no steps given is over.
        self.playing = self.stopped = False
        self._step_began = 0

    def _choose_defaults(self, parts: Assembly) -> None:
        widen_networks(parts)

    def _take_parts(self, parts: Assembly) -> None:
        """An off-policy learner's own evaluations would spend simulator steps that nobody counts."""
        if isinstance(self.algo, OffPolicyAlgorithm) and "eval_samples" not in parts.settings["algo"]:
            self.algo.change_setting("eval_samples", 0)
        if self.state_columns is None:
            # A discriminator that the user has made, or that needs π(a|s), keeps whole observations.
            is_free = "discriminator" in parts.settings and not parts.class_of("discriminator").needs_log_probs
            setter = is_free and self.demo_features is None and not self.warm_start and self._state_setter()
            self.state_columns = ruling_state_columns(setter or None, parts.spaces.observation.size)
        super()._take_parts(parts)

    def _judged_part(self) -> Features:
        return Features(self.state_columns, self.algo.spaces, True) if self.state_columns else super()._judged_part()

    def _demo_start_share(self) -> float | None:
        if self.demo_starts is not None:
            return self.demo_starts
        checks = (self._selector.report or {}).get("checks", [])
        ends_wrongly = any(check["name"] == ENDINGS and not check["passed"] for check in checks)
        return _DEMO_START_SHARE if ends_wrongly and not self._why_no_demo_starts() else 0.0

    def _take_demonstrations(self, experts: Any, need_actions: bool, need_next: bool) -> Transitions:
        """The game must agree with the checks on which demonstrations were only cut off."""
        demos = super()._take_demonstrations(experts, need_actions, need_next)
        finished = finished_episodes(demos, self.algo.spaces.max_pathlength)
        self.demos = demos._replace(truncated=demos.truncated | ~(finished | demos.terminated))
        return self.demos

    def _may_start_from_clone(self) -> bool:
        return self.warm_start or not self._why_no_clones()

    def _scale_policy(self) -> None:
        if not self.ignore_actions:
            super()._scale_policy()

    def _why_no_clones(self) -> str:
        if self.warm_start:
            return "warm_start clones in its place"
        if not can_clone(self.algo.policy):
            return f"a {type(self.algo.policy).__name__} cannot be cloned from single steps"
        if getattr(self.discriminator, "switching_cost", 0):
            return "switching_cost asks for options that differ, which a clone's do not"
        if not self._recorded.whole and self.algo.spaces.observation.size > WIDEST_CHECK:
            return "the demonstrations hold a part of an observation that is too large to fill in"
        return ""

    def _material(self) -> dict[str, Any]:
        """What pretraining can use of the demonstrations and the simulator, as the arguments of a `Workspace`."""
        recorded, rate = self._recorded, self._selector.checks.rate
        material: dict[str, Any] = {"columns": self.state_columns, "setter": self._state_setter()}
        acted = [path for path in self.experts if "actions" in path and recorded.whole and not self.ignore_actions]
        try:
            if acted:
                material["acted"] = to_transitions(acted, recorded.spaces, need_actions=True, need_next=False)
        except DemonstrationError as error:
            self._warn([f"Pretraining does without the demonstrations' actions. {error}"])
        paired = self.demos
        try:
            if paired.next_observations is None or self.state_columns:
                paired = to_transitions(self.experts, recorded.spaces, need_actions=False, need_next=True)
        except DemonstrationError:
            self._obstacle = (
                "" if "acted" in material else "the demonstrations have neither actions nor consecutive states"
            )
            return material
        if recorded.whole and (rate == 1 or self.algo.spaces.observation.size > WIDEST_CHECK):
            return {**material, "paired": paired}
        return {**material, "recording": Recording(paired, recorded, rate)}

    def step(self) -> tuple[int, list[Path]]:
        """A piece of pretraining, which has no paths, or after that an iteration of the game."""
        algo, self._step_began = self.algo, self.algo.total_timesteps
        with self._watching(), one_blas_thread():
            if self.pretraining.waiting and self._steps_left() >= self.exploration_steps + self._selector.least_steps(
                2
            ):
                return self._pretrain()
            if not self.playing:
                self._take_best_candidate()
            if not algo.has_trained or self.history[-1].get("Stage"):
                because = f", since {self._obstacle}" if self._obstacle else ""
                self._say(f"Game: OptionGAN plays on{because}.")
            if not self._open_ended:
                return super().step()
            # The learner's steps shrink as patience runs out, which often brings the next gain. The schedule ends
            # with this batch, since one that was sampled ahead might never be used or counted.
            used, now = min(self._patience_used(), 0.99), algo.total_timesteps
            with algo.scheduled(now - used / (1 - used), now + 1):
                return super().step()

    def _pretrain(self) -> tuple[int, list[Path]]:
        algo, workspace, selector = self.algo, self.pretraining.workspace, self._selector
        algo.begin_iteration()
        before, self.playing, workspace.setter = workspace.steps, False, self._state_setter()
        stats = self.pretraining.step(self._steps_left(), self._learn_from_checks)
        self._log_report(stats.pop("report", None))
        if not self.pretraining.waiting:
            self._take_best_candidate()
            self.stopped = selector.satisfied
        return algo.record_iteration({**stats, "RecoveryTimesteps": workspace.steps}, steps=workspace.steps - before)

    def _learn_from_checks(self) -> None:
        """So the run has a reward even if it never plays the game, and at no cost in simulator steps."""
        paths, self._selector.paths = self._selector.paths, []
        self.train_discriminator(paths)
        self.reward_paths(paths)

    def _take_best_candidate(self) -> None:
        """Give it to the learner, with the more noise the further off it is, and hold it still at first."""
        algo, selector = self.algo, self._selector
        assert self._keeper and self._warm_start
        self.playing, self.plateau = True, Plateau(algo.total_timesteps)
        best = selector.state and policy_with(algo.policy, selector.state)
        if not (best and selector.report) or np.array_equal(best.get_param_values(), algo.get_param_values()):
            return
        left = min(selector.report["nearness"] / selector.checks.baseline["nearness"], 1)
        rows = self.pretraining.workspace.paired or self.pretraining.workspace.acted or self.demos
        best.params = with_noise(best, rows.observations[:1000], CLONE_NOISE + (self.game_noise - CLONE_NOISE) * left)
        algo.policy.set_state(best.get_state())
        algo.free_graphs()  # they may hold other units of the actions
        self._warm_start.start(self.warm_up_iterations)
        self._keeper.skip()

    def scorer(self) -> Scoring:
        checks = self._selector.checks
        if not (checks.condition and checks.has_end_condition and self.end_reward_weight):
            return super().scorer()
        stay = absorbed_steps(self.algo.gamma, checks.horizon) * checks.finishes
        bonus = functools.partial(_end_reward, checks.condition, checks.view, self.end_reward_weight, stay)
        return dataclasses.replace(super().scorer(), bonus=bonus)

    def _patience_used(self) -> float:
        patience = self.game_patience / (4 if self._selector.passed else 1)
        return (self.algo.total_timesteps - self.plateau.improved_at) / patience

    def _judge_if_due(self, last: bool) -> Report | None:
        spare = self._steps_left() - self._selector.least_steps(1)
        if not self.playing or self.is_finished() or spare < 0:
            return None
        # With a number of steps, the last check comes while there is still room for all its episodes.
        full_check = self._selector.checks.episodes * self._selector.checks.usual_length
        batch = self.algo.total_timesteps - self._step_began
        stale = self._open_ended and self._patience_used() >= 1
        report = super()._judge_if_due(last or stale or spare < full_check + batch)
        if report:
            self.plateau.add(report["misses"], self.algo.total_timesteps)
        self.stopped = self._selector.satisfied or (stale and self._patience_used() >= 1)
        return report

    def step_limit(self) -> int:
        return MOST_STEPS if self._keeps_to_nearness else _USUAL_STEPS

    def is_finished(self) -> bool:
        return self._open_ended and self.stopped

    def _steps_spent(self) -> str:
        pretraining, checks = self.pretraining.workspace.steps, self._selector.steps
        game = self.algo.total_timesteps - pretraining - checks
        return f"{pretraining:,} to pretrain, {checks:,} for the checks and {game:,} in the game"

    def get_config(self) -> dict[str, Any]:
        """For its picture, also the step at which each stage ended, and how the kept policy's states lie."""
        ends = {row.get("Stage") or "game": row["TotalTimesteps"] for row in self.history if row["Timesteps"]}
        return {**super().get_config(), "stage_ends": ends, "states": self._selector.states}

    def close(self) -> None:
        super().close()
        self.pretraining.close()


def _end_reward(condition: EndCondition, view: View, weight: float, stay: float, path: Path) -> np.ndarray:
    """The last state of an episode that finishes earns for `stay` steps more, or it would pay to linger before it."""
    rewards = weight * condition.reward(view(path["next_observations"]))
    rewards[-1] *= 1 + stay * path["terminated"]
    return rewards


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
