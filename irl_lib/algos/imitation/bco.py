"""Behavioural cloning from observation (Torabi et al. 2018)."""

from __future__ import annotations

from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.imitation.imitator import MOST_STEPS, Imitator
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.algos.pretraining.fitting import can_clone
from irl_lib.algos.pretraining.stages import InverseModelRounds
from irl_lib.algos.pretraining.workspace import RoundSettings, Workspace
from irl_lib.algos.selection.checks import Report
from irl_lib.errors import UsageError
from irl_lib.samplers.paths import Path
from irl_lib.settings import count


class BCO(Imitator, RoundSettings):
    """Clones from states alone. A model of which action leads from one state to the next labels the demonstrations.

    Each iteration explores with the clone, fits that model, and clones anew. It never sets the simulator's state.
    With no `steps`, `learn` ends when the clone is near the demonstrations or stops getting nearer.
    It takes `Imitator`'s arguments.
    """

    steps_per_round: int = count(2000, least=2, doc="Steps of exploring before each new clone.")
    rounds_without_gain = 12

    name = "bco"
    needs_next_observations = True
    clones = False
    steered_by_nearness = True

    checkpointed = ("workspace", "rounds")

    @property
    def exploration_steps(self) -> int:
        """What the rounds call `steps_per_round`."""
        return self.steps_per_round

    def build_method(self) -> None:
        algo = self.algo
        if not isinstance(algo, Supervised):
            raise UsageError("BCO needs no algo. To go on from its clone with one, leave out --method.")
        if not can_clone(algo.policy):
            raise UsageError(f"BCO clones single steps, which {type(algo.policy).__name__} does not act on.")
        assert self._keeper
        rng = random_stream(algo.seed, Stream.HEAD_START)
        self.workspace = Workspace(algo.policy, self._keeper.selector, self._run_jobs, self, rng, paired=self.demos)
        self.rounds = InverseModelRounds(self.workspace)

    def step(self) -> tuple[int, list[Path]]:
        """One round. It has no paths."""
        self.algo.begin_iteration()
        with self._watching():
            before, room = self.workspace.steps, self._steps_left()
            clones, stats = self.rounds.step(room)
            clone, report = self.workspace.selector.offer(clones, room - self.steps_per_round)
            self.rounds.note(clone, report["nearness"])
            self._log_report(report)
            self.algo.policy.set_state(clone.get_state())
            return self.algo.record(stats, steps=self.workspace.steps - before)

    def _judge_if_due(self, last: bool) -> Report | None:
        """Each round has checked its own clone, which matters here only if it is kept whatever it does."""
        return super()._judge_if_due(last) if last and not self._keeps_nearest else None

    def step_limit(self) -> int:
        return MOST_STEPS

    def is_finished(self) -> bool:
        return self._open_ended and (self.workspace.selector.satisfied or self.rounds.is_over)

    def close(self) -> None:
        super().close()
        self.rounds.close()
        self.workspace.candidates.close()
