"""A3C's worker: a sampler that also computes the gradients of the steps that it took."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple, Sequence

import numpy as np

from irl_lib.algos.core.reward_source import Scorer
from irl_lib.algos.rl.memory import final_states, visited_states
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Array, Arrays
from irl_lib.nn.params import flat_gradient
from irl_lib.policies.actor_critic import VALUE
from irl_lib.policies.recurrent import NEXT_MEMORY
from irl_lib.policies.value import ValueScale
from irl_lib.samplers.faults import check_rewards
from irl_lib.samplers.paths import Path, add_estimates, concatenate
from irl_lib.samplers.sampler import Sampler
from irl_lib.workers.tasks import SamplingResult, SamplingTask


class ActorTask(SamplingTask):
    """A task for an actor."""

    COMPUTE_GRADIENTS = "compute_gradients"


class IterationSetup(NamedTuple):
    """What an actor is sent once an iteration: the learner, the scale of its values, and any learned reward."""

    algo: Any
    units: ValueScale
    scorer: Scorer | None


class ActorResult(NamedTuple):
    """The flat gradients of both losses, the values to log, the paths, and the simulator's messages."""

    policy_gradient: np.ndarray
    value_gradient: np.ndarray
    stats: dict[str, Any]
    paths: Sequence[Path] = ()
    messages: Sequence[str] = ()
    #: The first values of any variables that the losses have just asked for. The gradients cover them.
    new_weights: Arrays | None = None


class Gradients:
    """Differentiates a learner's two losses. The graph is built again when its `graph_key` changes."""

    def __init__(self) -> None:
        self._function = GraphFunction(self._build)
        self._key = None

    def __call__(self, algo: Any, batch: Arrays) -> ActorResult:
        self._algo, key = algo, algo.graph_key()
        if key != self._key:
            self.close()
            self._key = key
        params = dict(algo.policy.params)
        policy_gradient, value_gradient, stats = self._function(params, batch)
        new = {name: params[name] for name in params.keys() - algo.policy.params.keys()}
        algo.policy.params = params
        return ActorResult(policy_gradient, value_gradient, {**stats, **algo.logger.take_row()}, new_weights=new)

    def _build(self, params: Arrays, batch: Arrays) -> tuple[Array, Array, Arrays]:
        policy_loss, policy_stats = self._algo.loss(params, batch)
        value_loss, value_stats = self._algo.value_loss(params, batch)
        stats = {"PolicyLoss": policy_loss, "ValueLoss": value_loss, **policy_stats, **value_stats}
        return flat_gradient(policy_loss, params), flat_gradient(value_loss, params), stats

    def close(self) -> None:
        """Free the graph."""
        self._function.close()


def prepare_batch(algo: Any, paths: list[Path], baseline: np.ndarray) -> Arrays:
    """Give the paths their advantages over the `baseline` of each step, and return the learner's batch of them."""
    check_rewards(paths, algo.iteration + 1)
    bootstrap = algo.value_estimator.predict(*final_states(algo.policy, paths)[:2])
    add_estimates(paths, concatenate(paths, "rewards"), baseline, bootstrap, algo.gamma, algo.lam)
    return algo.make_batch([{name: path[name] for name in path if name != "true_rewards"} for path in paths])


class Actor(Sampler):
    """Acts with a local copy of the network, and runs the hooks of a local copy of the learner."""

    def __init__(self, setup: IterationSetup, *sampler_arguments: Any) -> None:
        super().__init__(*sampler_arguments)
        self._gradients = Gradients()
        self._use_setup(setup)

    def _use_setup(self, setup: IterationSetup) -> None:
        self._policy.set_state(setup.algo.policy.get_state())
        self._algo, self._scorer = copy.copy(setup.algo), setup.scorer
        self._algo.use_estimators(self._policy, trainable=False)
        self._algo.value_estimator.units = setup.units

    def on_compute_gradients(self, weights: np.ndarray, setup: IterationSetup | None = None) -> ActorResult:
        """Take `n_steps` steps in each environment with these weights, and return the gradients of those steps."""
        if setup:
            self._use_setup(setup)
        algo = self._algo
        self._policy.set_param_values(weights)
        sampled = self.on_collect_samples(algo.n_steps)
        paths = list(sampled.paths)
        if self._scorer:
            paths = self._scorer(paths) or paths
        if self._policy.predicts_values:
            baseline = algo.value_estimator.units.decode(concatenate([path["info"] for path in paths], VALUE))
        else:
            baseline = algo.value_estimator.predict(*visited_states(self._policy, paths)[:2])
        result = self._gradients(algo, prepare_batch(algo, paths, baseline))
        return result._replace(paths=paths, messages=sampled.messages)

    def on_kill(self) -> SamplingResult:
        self._gradients.close()
        return super().on_kill()


def join_pieces(pieces: Sequence[Path]) -> list[Path]:
    """Join the pieces that continue one another. The paths come in the order of their environments."""
    runs: list[list[Path]] = []
    for piece in sorted(pieces, key=lambda piece: piece["agentid"]):
        last = runs[-1][-1] if runs else None
        if last and (piece["agentid"], piece["timesteps"][0]) == (last["agentid"], last["timesteps"][-1] + 1):
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [_joined(run) for run in runs]


def _joined(pieces: list[Path]) -> Path:
    joined = dict(pieces[-1])
    for name, value in joined.items():
        if isinstance(value, np.ndarray) and name != NEXT_MEMORY:  # that one is no array of steps
            joined[name] = concatenate(pieces, name)
        elif isinstance(value, dict):
            joined[name] = _joined([piece[name] for piece in pieces])
    return joined
