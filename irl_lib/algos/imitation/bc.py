"""Behavioural cloning (Pomerleau 1989)."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.algos.pretraining.cloning import Cloner
from irl_lib.algos.selection.checks import Report
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.demos.paths import episode_length
from irl_lib.envs.absent import AbsentEnvironment
from irl_lib.errors import DemonstrationError, UsageError
from irl_lib.samplers.paths import Path

_SAMPLING_SETTINGS = ("workers", "n_envs", "step_timeout", "max_restarts")
_FEWEST_EPISODES, _MOST_TESTED_ROWS = 5, 10_000


class BC(Imitator):
    """Fits a policy to the expert's actions. `steps` counts Adam updates, and is only a limit.

    `learn` ends early when the error on the held-out rows stops falling, and `last_policy` is always the best
    there so far. It takes `Imitator`'s arguments.

    With no `env`, as in `BC(experts=paths)`, the spaces come from the demonstrations. Nothing can then be run, so
    `validation_share` of the episodes is kept out of the fit altogether, for `held_out_error`.
    """

    name = "bc"
    needs_actions = True
    clone_min_std = 0.01

    checkpointed = ("cloner",)

    def __init__(self, env: Any = None, experts: Any = None, **settings: Any) -> None:
        self._has_environment = env is not None
        if env is None:
            paths = check_paths(experts)
            if not all("actions" in path for path in paths):
                raise DemonstrationError("Cloning with no environment needs actions in every episode.")
            columns = ([path[name] for path in paths] for name in ("observations", "actions"))
            env = AbsentEnvironment(next(columns), next(columns), max(map(episode_length, paths)))
            # The checked paths lack a checkpoint's mark, but an iterator cannot be read twice.
            experts = paths if isinstance(experts, Iterator) else experts
        super().__init__(env, experts, **settings)

    def build_method(self) -> None:
        if not isinstance(self.algo, Supervised):
            raise UsageError("Cloning needs no algo. To go on from a clone, use another method with warm_start=True.")
        for name in _SAMPLING_SETTINGS:
            if getattr(self.algo, name) not in (0, self.algo.declared_settings()[name].default):
                raise UsageError(f"Cloning samples nothing, so leave out {name}.")
        self.algo.check_cloning()
        demos = self.demos
        self._held_out = np.zeros(len(demos.observations), bool) if self._has_environment else self._rows_to_hold_out()
        if self._held_out.any():
            names = ("observations", "actions", "episodes")
            demos = demos._replace(**{name: getattr(demos, name)[~self._held_out] for name in names})
        self.cloner = Cloner(self.algo.policy, demos, self, self.algo.seed)

    def _rows_to_hold_out(self) -> np.ndarray:
        """Whole episodes, since a row is much like its neighbours. Of a few episodes, the end of each."""
        episodes, count = np.asarray(self.demos.episodes), len(self.experts)
        if count >= _FEWEST_EPISODES:
            held = min(int(np.ceil(self.validation_share * count)), count - 1)
            return np.isin(episodes, random_stream(self.algo.seed, Stream.CLONING, 1).permutation(count)[:held])
        lengths = np.bincount(episodes)
        return np.cumsum(lengths)[episodes] - np.arange(len(episodes)) <= self.validation_share * lengths[episodes]

    def held_out_error(self) -> dict[str, Any] | None:
        """The policy's `error` on the `steps` that a run with no environment held out, or None if there are none.

        That is the share of wrong choices, or the root mean square error of Box actions. `constant_error` is that of
        always taking the commonest or the mean action.
        """
        rows = np.flatnonzero(self._held_out)[:_MOST_TESTED_ROWS]
        if not len(rows):
            return None
        policy, spaces, episodes = self.policy, self.algo.spaces, np.asarray(self.demos.episodes)
        taken = []
        for row, observation in zip(rows, spaces.observation.unflatten(self.demos.observations[rows])):
            if row == rows[0] or episodes[row] != episodes[row - 1]:
                policy.reset()
            taken.append(np.ravel(policy.act(observation, True)[0]))
        policy.reset()
        actions = np.asarray(self.demos.actions).reshape(len(episodes), -1)
        true, fitted = actions[rows], actions[~self._held_out]
        if spaces.action.kind == "Box":
            errors = [np.sqrt(np.square(true - guess).mean()) for guess in (np.array(taken), fitted.mean(axis=0))]
        else:
            commonest = [np.bincount(column).argmax() for column in fitted.T]
            errors = [(true != guess).mean() for guess in (np.array(taken), commonest)]
        return {"error": float(errors[0]), "constant_error": float(errors[1]), "steps": len(rows)}

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return (
            config if self._has_environment else {**config, "no_environment": True, "held_out": self.held_out_error()}
        )

    def step(self) -> tuple[int, list[Path]]:
        """One round of whole epochs. It has no paths."""
        return self.algo.fit(self.cloner)

    def is_finished(self) -> bool:
        return self.cloner.stopped

    def _finish_learning(self) -> None:
        super()._finish_learning()
        if self.cloner.stopped:
            self.logger.log(f"Cloning stops early: the error has hardly fallen in {self.patience} iterations.")
        found = self.held_out_error()
        if found:
            is_box = self.algo.spaces.action.kind == "Box"
            error, constant = (f"{found[name]:{'.3g' if is_box else '.1%'}}" for name in ("error", "constant_error"))
            where = "episodes" if len(self.experts) >= _FEWEST_EPISODES else "ends of episodes"
            self._say(
                f"On held-out {where} ({found['steps']:,} steps), the {'RMS error' if is_box else 'error rate'} of the "
                f"actions is {error}, where a constant action has {constant}. Only a run can show if it does the task."
            )

    def _run_jobs(self, jobs: Sequence[Callable[..., Any]], meanwhile: Callable[[], Any] | None = None) -> list[Any]:
        """There are no samplers, so the judge's episodes are played here."""
        with contextlib.closing(self.algo.samplers.source.make()) as env:
            return [job(env) for job in jobs]

    def _may_move_environment(self) -> bool:
        """Cloning needs only the spaces, so it never moves an instance, which may be a real machine."""
        return not self.algo.samplers.source.is_instance

    def _judge_if_due(self, last: bool) -> Report | None:
        if not self._may_move_environment():
            self._keeper = None
        try:
            return super()._judge_if_due(last)
        except Exception as error:
            self._keeper = None
            self._warn([f"The clone is not judged, since its environment raised {type(error).__name__}: {error}"])
            return None

    def close(self) -> None:
        super().close()
        self.cloner.close()
