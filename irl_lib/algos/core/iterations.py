"""A learner's iterations: how far they have come within the plan, and the row that each leaves in the log."""

from __future__ import annotations

import contextlib
import copy
import time
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np

from irl_lib.logger import Logger, Row
from irl_lib.nn.graph import use_device
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with
from irl_lib.samplers.paths import Path
from irl_lib.samplers.statistics import EpisodeTracker, batch_statistics
from irl_lib.settings import count


class Iterations:
    """The part of `Algorithm` that counts and logs, and that keeps the best policy of the periodic evaluations."""

    if TYPE_CHECKING:
        policy: Policy
        logger: Logger
        device: str
        eval_every: int | None
        eval_episodes: int

        @property
        def history(self) -> list[Row]: ...
        @property
        def trained_policy(self) -> Policy: ...
        def evaluate(self, episodes: int = 10) -> dict[str, float]: ...

    def _start_counting(self) -> None:
        self.iteration = 0
        self.total_timesteps = 0
        #: The share of the current `learn` call that is done, for schedules.
        self.progress = 0.0
        self._episodes = EpisodeTracker()
        #: The steps at which the schedules of the last `learn` call start and end.
        self.plan: Sequence[int] = ()
        self._budget: Sequence[int] | None = None
        self._loaded = False
        #: Called before each iteration is logged. It returns how many further steps of its own count as the run's.
        self.before_row: Callable[[], int] | None = None
        #: The return of `best_policy`.
        self.best_return: float | None = None
        self._best_state: Arrays | None = None
        self._started: float | None = None

    def after_load(self) -> None:
        """Called when a checkpoint has been restored."""
        self._loaded = True
        self._episodes.start_again()

    @contextlib.contextmanager
    def budget(self, steps: int | None) -> Iterator[None]:
        """Tell schedules, and the sampling ahead, how many steps are to come. None is the rest of the last plan.

        After `load`, schedules keep their start, so that they go on without a jump.
        """
        if steps is not None or not self.plan:
            start = self.plan[0] if self._loaded and self.plan else self.total_timesteps
            self.plan = start, self.total_timesteps + count(1).check("steps", steps)
        self._budget, self._loaded = self.plan, False
        try:
            yield
        finally:
            self._budget = None

    @property
    def has_budget(self) -> bool:
        """Whether a `budget` block is open, as it is during `learn`."""
        return self._budget is not None

    @contextlib.contextmanager
    def scheduled(self, start: int, end: int) -> Iterator[None]:
        """A block in which schedules, and the sampling ahead, go by these two step counts instead of the plan's."""
        planned, self._budget = self._budget, (start, end)
        try:
            yield
        finally:
            self._budget = planned

    def begin_iteration(self) -> None:
        """Start the clock if it is not running, and set `progress`."""
        use_device(self.device)
        earlier: Any = self.history[-1].get("ElapsedSeconds", 0) if self.history else 0
        self._started = self._started or time.perf_counter() - earlier
        start, end = self._budget or (self.total_timesteps, np.inf)
        self.progress = (self.total_timesteps - start) / (end - start)

    def record_iteration(
        self, stats: dict[str, Any], paths: Sequence[Path] = (), steps: int | None = None
    ) -> tuple[int, list[Path]]:
        """End an iteration: count its `steps`, by default those of `paths`, and log a row with `stats`.

        Returns the iteration's number and its paths, as `step` must.
        """
        self.begin_iteration()
        steps = sum(len(path["observations"]) for path in paths) if steps is None else steps
        self.iteration += 1
        self.total_timesteps += steps
        self._log(list(paths), steps, stats)
        return self.iteration, list(paths)

    def _log(self, paths: list[Path], steps: int, stats: dict[str, Any]) -> None:
        """Write the row of an iteration that the counters already include."""
        assert self._started is not None
        more_steps = self.before_row() if self.before_row else 0
        self.total_timesteps, steps = self.total_timesteps + more_steps, steps + more_steps
        row = {"Iteration": self.iteration, "TotalTimesteps": self.total_timesteps, "Timesteps": steps}
        row.update(self._episodes.update(paths), **batch_statistics(paths))
        every = self.eval_every
        if every:
            due = self.total_timesteps // every > (self.total_timesteps - steps) // every
            result: Any = self.evaluate(self.eval_episodes) if due else {}
            row.update(EvalAverageReturn=result.get("mean_return"), EvalStdReturn=result.get("std_return"))
            if due and (self.best_return is None or result["mean_return"] > self.best_return):
                self.best_return = result["mean_return"]
                self._best_state = copy.deepcopy(self.trained_policy.get_state())
        elapsed = time.perf_counter() - self._started
        self._write_row({**row, "ElapsedSeconds": elapsed, **stats})

    def _write_row(self, row: dict[str, Any]) -> None:
        self.logger.record_all({**row, **self.logger.take_row()})
        self.logger.dump_tabular()

    @property
    def best_policy(self) -> Policy | None:
        """The policy of the best periodic evaluation so far, if there has been one."""
        return None if self._best_state is None else policy_with(self.policy, self._best_state)
