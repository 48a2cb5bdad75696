"""The worker that runs an algorithm's updates, inline or in a process."""

from __future__ import annotations

from typing import Any, ClassVar, Sequence

from irl_lib.nn.graph import use_device
from irl_lib.samplers.paths import Path, complete_paths, concatenate
from irl_lib.state import snapshot, stored_keys
from irl_lib.workers.tasks import LearnerResult, LearnerTask, Worker


class Learner(Worker):
    """Answers each `LearnerTask` by its method `on_<code>`. A subclass adds a code by adding a method.

    Args:
        algo: the algorithm whose updates it runs, which is then `self.algo`. In a learner process it is a copy.
    """

    other_names: ClassVar[dict[str, dict[str, str]]] = {LearnerTask.SET_EXTERNAL_POLICY_VALUES: {"weights": "values"}}
    unanswered = (*Worker.unanswered, LearnerTask.ADJUST_MAX_KL)

    def __init__(self, algo: Any) -> None:
        self._algo = algo

    @property
    def algo(self) -> Any:
        """The algorithm."""
        return self._algo

    def _result(self, stats: dict[str, Any] | None = None, path_fields: Sequence[Path] = ()) -> LearnerResult:
        return LearnerResult(self._algo.policy.get_state(), stats or {}, path_fields)

    def on_learn_paths(self, paths: list[Path], train_steps: int = 1, clock: Any = ()) -> LearnerResult:
        """`clock` holds the loop's counters and settings, which a learner in a process would not see change."""
        algo, given = self._algo, [set(path) for path in paths]
        complete_paths(paths, algo.spaces)
        vars(algo).update(clock)
        use_device(algo.device)
        stats = algo.learn_passes(paths, train_steps)
        # Only now, so that the update sees the filter that the batch was sampled with.
        if algo.policy.ob_rms:
            algo.policy.ob_rms.update(concatenate(paths, "observations"))
        added = [{name: path[name] for name in path.keys() - names} for path, names in zip(paths, given)]
        return self._result({**(stats or {}), **algo.logger.take_row()}, added)

    def on_get_params(self, with_state: bool = False) -> LearnerResult:
        """`with_state` puts the learner's part of a checkpoint in `stats`."""
        state = snapshot(self._algo) if with_state else {}
        counters = {stored_keys(self._algo)[name] for name in self._algo.counters}
        return self._result({key: state[key] for key in state if key not in counters})

    def on_put_params(self, weights: Any) -> LearnerResult:
        """Take the policy's state, or the vector of its trainable weights."""
        self._algo.policy.set_weights(weights)
        return self._result()

    def on_adjust_max_kl(self, max_kl: float) -> LearnerResult:
        """Change the limit on an update's KL divergence."""
        self._algo.change_setting("max_kl", max_kl)
        return self._result()

    def on_set_external_policy_values(self, values: Any) -> LearnerResult:
        """Take a discriminator's gate."""
        had_own_gate = getattr(self._algo.policy, "gate", None) is None
        self._algo.policy.set_external_values(values)
        if had_own_gate:
            self._algo.free_graphs()
        return self._result()

    def on_rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> LearnerResult:
        """Add options to the policy."""
        self._algo.policy.rebuild_net(extra_options, stop_old_option_gradients, self._algo.rng)
        self._algo.free_graphs()
        return self._result()

    def on_kill(self) -> LearnerResult:
        """Free the graphs."""
        self._algo.free_graphs()
        return self._result()
