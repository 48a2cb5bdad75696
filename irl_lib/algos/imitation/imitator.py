"""The base of every method that learns from demonstrations."""

from __future__ import annotations

import contextlib
import copy
import pathlib
import warnings
from typing import Any, Callable, ClassVar, ContextManager, Iterator, Sequence, TypeVar

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.core.trainer import Trainer
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.algos.pretraining.cloning import CloningSettings
from irl_lib.algos.selection.checks import Checks, CheckSettings, Report
from irl_lib.algos.selection.halving import Selector
from irl_lib.algos.selection.keeper import Keeper
from irl_lib.algos.selection.verdict import MATCHED, UNCHECKED, describe, verdict_on
from irl_lib.demos.checking.checks import check_against
from irl_lib.demos.checking.comparison import compare
from irl_lib.demos.checking.features import Features
from irl_lib.demos.checking.transitions import Transitions, to_transitions
from irl_lib.demos.describe import spread_text
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.errors import UsageError
from irl_lib.logger import Row
from irl_lib.policies.base import Policy
from irl_lib.runs import folder as run_folder
from irl_lib.runs.plots import prepare_drawing
from irl_lib.runs.progress import Progress
from irl_lib.samplers.paths import Path
from irl_lib.settings import flag, when

Self = TypeVar("Self", bound="Imitator")

#: A run that stops by itself ends here at the latest.
MOST_STEPS = 10_000_000


class Imitator(Trainer, CheckSettings, CloningSettings):
    """A method that learns from demonstrations. A subclass writes `step`, and makes its own parts in `build_method`.

    It then saves, loads, resumes and runs as `--method` with its class's name. Its `algo` has the policy and the
    samplers. Unless `algo_class` names a learner, that is a `Supervised`, with `sample` and `record`.

    Args:
        env: an id, a function that makes an environment, an instance, or a learner that is already made.
        experts: the demonstrations, as `load_expert_rollouts` gives them.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
        **settings: its own, and those of its parts.

    Attributes:
        experts: the demonstrations, as checked paths.
        demos: their steps as rows: `observations`, and `actions` and `next_observations` if the method needs them.
        expert_return: their mean return, or None. It is only shown.
        comparison_steps: the simulator steps that `compare_demos` took, and the test of whether its state can be set.
    """

    compare_demos: bool = flag(True, doc="Test the demonstrations against the simulator first, and mend what is clear.")
    resets: bool = flag(True, doc="Put the simulator into demonstrated states, where that is known to be safe.")
    keep_nearest: bool = flag(
        True,
        doc="Make the nearest policy the run's own. Off, it is the last.",
        needs=when(judge=True),
    )

    algo_class: ClassVar[type[Algorithm] | None] = Supervised
    #: Whether nearness decides what the method does next. Judging's steps then count as the run's own.
    steered_by_nearness: ClassVar[bool] = False
    checkpointed: ClassVar[tuple[str, ...]] = ("_keeper", "_counted_judging")

    def __init__(
        self,
        env: Any,
        experts: Any = None,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        self.experts: list[Path] = experts
        self.expert_return: float | None = None
        self.comparison_steps = 0
        self._keeper: Keeper | None = None
        self._counted_judging = 0
        if preset == "paper" and not {"judge", "trainer.judge", "trainer.keep_nearest"} & settings.keys():
            settings.setdefault("keep_nearest", False)
        super().__init__(env, env_kwargs=env_kwargs, preset=preset, **settings)
        self._scale_policy()  # only now, since a method may swap the policy for a gated one

    def _scale_policy(self) -> None:
        """Unbounded actions have no scale but the expert's. Even a method that needs no actions takes that."""
        size = self.algo.spaces.action.size
        actions = [path["actions"] for path in self.experts if isinstance(path.get("actions"), np.ndarray)]
        rows = [each.reshape(-1, size) for each in actions if each.dtype.kind in "fi" and each.size == len(each) * size]
        if rows and all(np.isfinite(each).all() for each in rows):
            self.algo.policy.scale_to_actions(np.concatenate(rows))

    @property
    def needs_demonstrations(self) -> bool:
        """Whether it cannot start without any."""
        return self.algo_class is not Supervised or self.needs_actions or self.needs_next_observations

    @property
    def needs_actions(self) -> bool:
        """Whether the demonstrations must have actions. A subclass may assign True to this name."""
        return False

    @property
    def needs_next_observations(self) -> bool:
        """Whether it looks at the state after each step. A subclass may assign True to this name."""
        return False

    def _covered_part(self) -> Any:
        """The part of the observation that the demonstrations hold, as `Features` takes it. None is all."""
        return None

    def _judged_part(self) -> Features:
        """What the checks and any reward see of an observation. It is all that the demonstrations hold, or less."""
        return self._recorded

    def _may_move_environment(self) -> bool:
        return True

    def _take_parts(self, parts: Assembly) -> None:
        #: The first maps the policy's observations to what `experts` holds, and the second to what `demos` does.
        self._recorded = Features(self._covered_part(), self.algo.spaces)
        self._features = self._judged_part()
        super()._take_parts(parts)
        if self.experts is None and not self.needs_demonstrations:
            self.experts = []
            return
        if self.compare_demos:
            source = self.algo.samplers.source if self._may_move_environment() else None
            found = compare(self.experts, source, self._recorded, self.resets)
            self.experts, self.comparison_steps = found.paths, self.comparison_steps + found.steps
            self.logger.log(f"Comparing the demonstrations with the simulator took {found.steps:,} steps.")
            self._warn(found.notes)
        self._warn(self._take_demonstrations(self.experts, self.needs_actions, self.needs_next_observations).warnings)
        self._warn(check_against(self.experts, self._recorded.spaces))
        has_gaps = any((np.diff(path["timesteps"]) != 1).any() for path in self.experts)
        if has_gaps and self.needs_actions and self.clones and self.algo.policy.memory_size:
            raise UsageError("Cloning a policy with a memory needs consecutive steps, but these skip some.")
        if self.steered_by_nearness and not self.judge:
            raise UsageError("This method steers by nearness, so it needs judge=True. The other methods do not.")
        if self.judge:
            checks, rng = (
                Checks(self._judged_paths(), self._features, self),
                random_stream(self.algo.seed, Stream.JUDGING),
            )
            self._keeper = Keeper(self.algo, Selector(checks, self._run_jobs, rng))

    def _take_demonstrations(self, experts: Any, need_actions: bool, need_next: bool) -> Transitions:
        self.experts = self._recorded.select(check_paths(experts, need_actions))
        paths, spaces = self._judged_paths(), self._features.spaces
        self.demos = to_transitions(paths, spaces, need_actions=need_actions, need_next=need_next)
        self.expert_return = self.demos.mean_return
        return self.demos

    def _judged_paths(self) -> list[Path]:
        return self.experts if self._features is self._recorded else self._features.select(self.experts)

    def _warn(self, messages: list[str]) -> None:
        for message in messages:
            self.logger.log(message)
            warnings.warn(message, stacklevel=3)

    @property
    def policy(self) -> Policy:
        """The run's policy: the nearest to the demonstrations that was judged, or else `last_policy`."""
        return (self._keeps_nearest and self._keeper and self._keeper.policy) or self.last_policy

    @property
    def last_policy(self) -> Policy:
        """The policy of the last iteration. To change it, go through `algo`."""
        return self.algo.trained_policy

    @property
    def nearness(self) -> float | None:
        """How far the nearest policy's noiseless episodes are from the demonstrations. None before any is judged."""
        return self._keeper.selector.nearness if self._keeper and self._keeper.policy else None

    @property
    def result(self) -> dict[str, Any]:
        """The `verdict` on `policy` with its `reason` and `checks`, its `mean_return` and `success_rate` in their
        episodes, and the run's `steps` and `seconds`."""
        keeper, seconds = self._keeper, self.history[-1].get("ElapsedSeconds") if self.history else 0.0
        report = keeper and keeper.policy and (self._keeps_nearest or keeper.is_up_to_date) and keeper.selector.report
        found = verdict_on(report, keeper.selector.checks) if keeper and report else UNCHECKED
        return {**copy.deepcopy(found), "steps": self.algo.total_timesteps, "seconds": seconds}

    @property
    def _keeps_nearest(self) -> bool:
        return self.keep_nearest and self._keeps_to_nearness

    @property
    def _keeps_to_nearness(self) -> bool:
        """Whether nearer is better. It need not be once the user has brought in the environment's reward."""
        return getattr(self, "inverse", True) and not getattr(self, "uses_environment_reward", False)

    def learn(
        self: Self, steps: int | None = None, callback: Callable[[Row], Any] | None = None, progress: bool = True
    ) -> Self:
        algo = self.algo
        if steps is None and self.steered_by_nearness and algo.plan and algo.plan[1] <= algo.total_timesteps:
            algo.plan = ()  # after a call with a number of steps, it goes on until it is done
        with self._watching():
            return super().learn(steps, callback, progress)

    def evaluate(self, episodes: int = 10, seed: int = 0, deterministic: bool = True) -> dict[str, float]:
        return self.algo.evaluate_with(self.policy, episodes, seed, deterministic)

    @property
    def _open_ended(self) -> bool:
        """Whether the last `learn` call was left to stop by itself."""
        plan = self.algo.plan
        return bool(plan) and plan[1] - plan[0] == MOST_STEPS and self._keeps_to_nearness

    def _steps_left(self) -> float:
        """Of the `learn` call, for a method that counts judging. There is no limit outside of one."""
        algo = self.algo
        if not (self.steered_by_nearness and self._keeper and algo.has_budget):
            return np.inf
        return algo.plan[1] - algo.total_timesteps - self._uncounted_steps()

    def _uncounted_steps(self) -> int:
        """Those of the checks since the last row, and before the first row those of `compare_demos`."""
        checks = self._keeper.selector.steps - self._counted_judging if self._keeper else 0
        return checks + (0 if self.history else self.comparison_steps)

    def _run_jobs(self, jobs: Sequence[Callable[..., Any]], meanwhile: Callable[[], Any] | None = None) -> list[Any]:
        """Have the samplers call each job with a spare environment, and call `meanwhile` while they do."""
        self.algo.samplers.submit_jobs(self.algo.policy, jobs)
        if meanwhile:
            meanwhile()
        elif self._log_folder and self.algo.samplers.workers:
            prepare_drawing()  # the run will end with a picture, and a few episodes leave a core free
        return self.algo.samplers.collect_jobs()

    def _watching(self) -> ContextManager[None]:
        return self._keeper.watching(self._before_row) if self._keeper else contextlib.nullcontext()

    def _before_row(self) -> int:
        """Check the policy if that is due, and log what came of it. Returns the steps to add to the iteration's own."""
        algo = self.algo
        self._judge_if_due(last=bool(algo.plan and algo.plan[1] <= algo.total_timesteps) or self.is_finished())
        if not self._keeper:
            return 0
        selector = self._keeper.selector
        if selector.report:
            self.logger.record_all({"BestNearness": selector.nearness, "JudgingTimesteps": selector.steps})
            if self._keeps_nearest:
                self.logger.record_tabular("NearestTrueReturn", selector.report["mean_return"])
        steps, self._counted_judging = self._uncounted_steps(), selector.steps
        return steps * self.steered_by_nearness

    def _judge_if_due(self, last: bool) -> Report | None:
        """Checks would cut into the training episodes of an instance, so there only the last policy gets them."""
        if not self._keeper or not (last or self.steered_by_nearness or not self.algo.samplers.source.is_instance):
            return None
        report = self._keeper.consider(last, self._steps_left(), replace=not self._keeps_nearest)
        self._log_report(report)
        return report

    def _log_report(self, report: Report | None) -> None:
        if report:
            columns = {f"Check{check['name'].title().replace('_', '')}": check["policy"] for check in report["checks"]}
            self.logger.record_all({"Nearness": report["nearness"], **columns})

    def _finish_learning(self) -> None:
        """A callback may have ended the run between two checks."""
        if not (self._keeper and self.history):
            return
        self._judge_if_due(last=True)
        if self.steered_by_nearness and self._uncounted_steps():
            self.algo.record_iteration({}, steps=0)
        self.logger.take_row()
        if self._keeper:
            self._report(self.result, self._keeper.selector.steps)

    def _report(self, result: dict[str, Any], checking_steps: int) -> None:
        """Say what the run has cost, and what has come of it. The verdict is the last line."""
        if self.steered_by_nearness:
            self._say(f"Simulator steps: {self.algo.total_timesteps:,} in all, {self._steps_spent()}.")
        else:
            self.logger.log(f"The checks have taken {checking_steps:,} further steps.")
        for check in result["checks"]:
            self.logger.log(f"Check of {describe(check)}.")
        if result["mean_return"] is not None:
            successes = "" if result["success_rate"] is None else f", and {result['success_rate']:.0%} successes"
            shown = f"{result['mean_return']:.4g}{self._progress_note()}{successes}"
            self._say(f"Return: {shown}, over {result['episodes']} episodes of the saved policy.")
        ending = "Done" if result["verdict"] == MATCHED else "Stopped"
        title = ending if self.steered_by_nearness and self.is_finished() else "Verdict"
        self._say(f"{title}: {result['verdict']}. {result['reason']}")

    def _steps_spent(self) -> str:
        return f"{self._counted_judging:,} of them for the checks"

    @contextlib.contextmanager
    def _progress(self, steps: int | None) -> Iterator[Progress]:
        with super()._progress(steps) as bar:
            if self.experts and not self.history:
                self._say(spread_text(self.experts))
            yield bar

    def _write_networks(self, folder: pathlib.Path) -> None:
        super()._write_networks(folder)
        run_folder.write_network(folder / run_folder.LAST_POLICY, self.last_policy)

    def _own_policy(self) -> Policy:
        return self.policy

    def _progress_note(self) -> str:
        return "" if self.expert_return is None else f" (expert {self.expert_return:.0f})"

    def get_config(self) -> dict[str, Any]:
        shown = {"expert_return": self.expert_return, "nearness": self.nearness, "result": self.result}
        return {**super().get_config(), **shown}
