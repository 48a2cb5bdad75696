"""What the stages of pretraining share: their settings, the demonstrations, the simulator and the selector."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.algos.pretraining.candidates import RECIPES, Candidates
from irl_lib.algos.pretraining.exploring import Explorer
from irl_lib.algos.selection.halving import Selector
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import Reading, StateSetter, find_state_setter
from irl_lib.nn.backend import tensorflow
from irl_lib.policies.base import Policy
from irl_lib.samplers.random_agent import random_actions
from irl_lib.settings import Configurable, count, positive, sizes
from irl_lib.settings.kinds import some_of

#: Random steps that show whether the simulator's state can be set.
_TRIAL_STEPS = 48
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
        acted, paired: the demonstrated rows that have actions, and those that have a next state. Either may be None.
        resets: whether the simulator may be put into demonstrated states.
        run_jobs: as the selector's. It calls its second argument while the samplers work.
    """

    checkpointed = ("steps", "rng", "explorer", "readings", "resets")

    def __init__(
        self,
        policy: Policy,
        acted: Transitions | None,
        paired: Transitions | None,
        resets: bool,
        selector: Selector,
        run_jobs: Callable[..., list[Any]],
        settings: Any,
        rng: np.random.Generator,
    ) -> None:
        self.policy, self.acted, self.paired, self.resets = policy, acted, paired, resets
        self.selector, self.run_jobs, self.settings, self.rng = selector, run_jobs, settings, rng
        #: The simulator steps that the stages have taken, without those of the checks.
        self.steps = 0
        self.explorer: Any = paired and Explorer(paired, policy.spaces.action, rng)
        #: How the simulator's state is set, as plain data, once that is known.
        self.readings: list[Any] | None = None
        condition, relations = selector.checks.condition, np.zeros((policy.spaces.observation.size, 0))
        if condition and len(condition.weights) == len(relations):
            relations = condition.relations / selector.checks.view.std[:, None]
        self.candidates = Candidates(policy, relations, settings.candidate_updates)

    def setter(self) -> StateSetter | None:
        """What puts the simulator into a demonstrated state, or None. The first call tries that out."""
        if self.resets and self.readings is None:
            ((found, steps),) = self.run_jobs([functools.partial(_try_resets, seed=int(self.rng.integers(2**30)))])
            self.steps, self.resets = self.steps + steps, bool(found)
            self.readings = found and [found.columns.tolist(), found.readings and list(map(list, found.readings))]
        if not (self.resets and self.readings):
            return None
        columns, readings = self.readings
        return StateSetter(columns, readings and [Reading(*reading) for reading in readings])

    def explore(self, policies: Sequence[Policy | None]) -> None:
        """A round of noisy steps, shared among these policies. None acts at random, and first finds the scale to."""
        explorer, settings = self.explorer, self.settings
        for tries_left in reversed(range(_MOST_SCALES)):
            jobs = explorer.jobs(policies, settings.exploration_steps, self.setter(), settings.exploration_noise)
            results = self.run_jobs(jobs, tensorflow)
            self.steps += sum(len(result["actions"]) for result in results)
            if any(policies) or not (tries_left and explorer.rescale(results)):
                break
        explorer.remember(results)


def _try_resets(env: Env, seed: int) -> tuple[StateSetter | None, int]:
    return find_state_setter(env, random_actions(env.spaces.action, np.random.default_rng(seed), _TRIAL_STEPS), seed)
