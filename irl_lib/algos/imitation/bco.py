"""Behavioural cloning from observation (Torabi et al. 2018)."""

from __future__ import annotations

from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.imitation.fitting import can_clone
from irl_lib.algos.imitation.imitator import MOST_STEPS, Imitator
from irl_lib.algos.imitation.inverse_rounds import InverseRounds
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.errors import UsageError
from irl_lib.samplers.paths import Path
from irl_lib.settings import count


class BCO(Imitator):
    """Clones from states alone. A model of which action leads from one state to the next labels the demonstrations.

    Each iteration explores with the clone, fits that model, and clones anew. It never sets the simulator's state.
    With no `steps`, `learn` ends when the clone is near the demonstrations or stops getting nearer.
    It takes `Imitator`'s arguments.
    """

    steps_per_round: int = count(2000, least=2, doc="Steps of exploring before each new clone.")
    rounds_without_gain: int = count(12, doc="Rounds that get no nearer, after which a run with no steps given ends.")

    name = "bco"
    needs_next_observations = True
    clones = False
    steered_by_nearness = True

    checkpointed = ("_rounds",)

    def build_method(self) -> None:
        algo = self.algo
        if not isinstance(algo, Supervised):
            raise UsageError("BCO needs no algo. To go on from its clone with one, leave out --method.")
        if not can_clone(algo.policy):
            raise UsageError(f"BCO clones single steps, which {type(algo.policy).__name__} does not act on.")
        assert self._keeper
        rng = random_stream(algo.seed, Stream.HEAD_START)
        self._rounds = InverseRounds(algo.policy, self.demos, self._keeper.judge, self._run_jobs, rng)

    def step(self) -> tuple[int, list[Path]]:
        """One round. It has no paths."""
        self.algo.begin_iteration()
        with self._watching():
            clone, stats = self._rounds.round(self.steps_per_round)
            self.algo.policy.set_state(clone.get_state())
            return self.algo.record(stats, steps=int(stats.pop("Explored")))

    def _judge_if_due(self, last: bool) -> None:
        """Each round has judged its own clone."""
        if last:
            self._rounds.judge.settle(self.algo.policy)

    def step_limit(self) -> int:
        return MOST_STEPS

    def is_finished(self) -> bool:
        stale = self._rounds.stale_rounds >= self.rounds_without_gain
        return self._open_ended and (self._rounds.judge.satisfied or stale)

    def close(self) -> None:
        super().close()
        self._rounds.close()
