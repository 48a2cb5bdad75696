"""What the stages of pretraining share: their settings, the demonstrations, the simulator and the selector."""

from __future__ import annotations

import concurrent.futures
import functools
from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.algos.pretraining.candidates import RECIPES, Candidates
from irl_lib.algos.pretraining.completion import Recording
from irl_lib.algos.pretraining.exploring import Explorer
from irl_lib.algos.pretraining.labels import Labels, Units
from irl_lib.algos.selection.halving import Selector
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.resets import StateSetter
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.native_log import kept_for_the_log
from irl_lib.policies.base import Policy
from irl_lib.settings import Configurable, count, positive, sizes
from irl_lib.settings.kinds import some_of

#: Tries at finding the scale of unbounded actions.
_MOST_SCALES = 3


class RoundSettings(Configurable):
    """The settings of the stages that explore, fit a model and make a candidate, round after round."""

    rounds_without_gain: int = count(3, doc="Rounds in a row whose candidates get no 5% nearer, after which they end.")
    exploration_noise: float = positive(
        0.3, doc="The noise in exploring, as a share of the actions' range, or the chance of a random action."
    )
    model_hidden_sizes: tuple[int, ...] = sizes(128, 128, doc="The hidden layers of the inverse and forward models.")
    model_updates: int = count(
        800, least=8, doc="Adam's updates of the forward model in each round. The inverse model gets 3 times as many."
    )
    candidate_updates: int = count(6000, least=16, doc="Adam's updates of each clone.")
    clone_recipes: tuple[str, ...] = some_of(*RECIPES, doc="The unlike clones that are made of each set of actions.")


class Workspace:
    """Holds what several stages use.

    Args:
        policy: the run's, of which candidates are changed copies.
        run_jobs: as the selector's. It calls its second argument while the samplers work.
        acted, paired: the demonstrated rows that have actions, and those that have a next state.
        recording: in place of `paired`, demonstrations that lack columns or rows. `paired` is then an estimate.
        setter: what puts the simulator into a demonstrated state.
        columns: the observation's columns that clones and checks see, if not all.
    """

    checkpointed = ("steps", "rng", "explorer")

    def __init__(
        self,
        policy: Policy,
        selector: Selector,
        run_jobs: Callable[..., list[Any]],
        settings: Any,
        rng: np.random.Generator,
        acted: Transitions | None = None,
        paired: Transitions | None = None,
        recording: Recording | None = None,
        setter: StateSetter | None = None,
        columns: Sequence[int] = (),
    ) -> None:
        self.policy, self.acted, self.recording, self.setter = policy, acted, recording, setter
        self.selector, self.run_jobs, self.settings, self.rng = selector, run_jobs, settings, rng
        self.paired = recording.first_guess() if recording else paired
        #: The simulator steps that the stages have taken, without those of the checks.
        self.steps = 0
        self.explorer: Any = self.paired and Explorer(self.paired, policy.spaces.action, rng)
        self._completed: list[np.ndarray] = []
        #: Other work, for the core that the first clone leaves free.
        self.while_cloning: Callable[[], None] = lambda: None
        size, checks = policy.spaces.observation.size, selector.checks
        #: The end condition, of whole observations that are standardised as the demonstrations are.
        self.condition, relations = None, np.zeros((size, 0))
        judged = recording.features.columns if recording and not columns else columns or range(size)
        if checks.condition and judged is not None and len(checks.condition.weights) == len(judged):
            placed = np.eye(size)[:, judged]
            self.condition = checks.condition._replace(weights=placed @ checks.condition.weights)
            relations = placed @ (checks.condition.relations / checks.view.std[:, None])
        self.candidates = Candidates(policy, relations, settings.candidate_updates, columns)

    def clone(self, labels: Labels, recipes: Sequence[str], units: Units | None = None) -> list[Policy]:
        """A clone by each recipe. Only the run's first is made on a thread, since Ctrl-C has to wait for that one."""
        fits = [functools.partial(self.candidates.clone, labels, RECIPES[name], self.rng, units) for name in recipes]
        if self.selector.checks.baseline:
            return [fit() for fit in fits]
        tensorflow()
        with kept_for_the_log(), concurrent.futures.ThreadPoolExecutor(1) as thread:
            first = thread.submit(fits[0])
            self.while_cloning()
        return [first.result(), *(fit() for fit in fits[1:])]

    def complete(self, states: list[np.ndarray]) -> None:
        """Take new estimates of the recording's whole states before and after each step."""
        assert self.paired
        self._completed, self.paired = states, self.paired._replace(observations=states[0], next_observations=states[1])
        self.explorer.aim_at(self.paired)

    def explore(self, policies: Sequence[Policy | None]) -> None:
        """A round of noisy steps, shared among these policies. None acts at random, and first finds the scale to."""
        explorer, settings, recording = self.explorer, self.settings, self.recording
        setter = self.setter if self._completed or not recording else None
        for tries_left in reversed(range(_MOST_SCALES)):
            jobs = explorer.jobs(policies, settings.exploration_steps, setter, settings.exploration_noise)
            results = self.run_jobs(jobs, tensorflow)
            self.steps += sum(len(result["actions"]) for result in results)
            if any(policies) or not (tries_left and explorer.rescale(results)):
                break
        explorer.remember(
            [{**each, "windows": recording.own_windows(each)} for each in results] if recording else results
        )

    def get_state(self) -> dict[str, Any]:
        """The estimates that `complete` took."""
        return {"completed": self._completed}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take what `get_state` gave."""
        if state["completed"]:
            self.complete(state["completed"])
