"""Maximum causal entropy inverse reinforcement learning (Ziebart 2010), for discrete states."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.trainer import RewardTrainer
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.supervised import Supervised
from irl_lib.algos.rewards.causal_entropy import dual, stationary_policy
from irl_lib.algos.rewards.transition_model import merged, table_of, transition_matrix
from irl_lib.demos.checking.endings import ended_early
from irl_lib.discriminators.tabular import TabularReward, state_numbers, state_rows
from irl_lib.errors import UsageError
from irl_lib.policies import CategoricalMLPPolicy
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.settings import Need, count, flag, positive
from irl_lib.workers.threads import one_blas_thread

_MOST_POLICY_ENTRIES = 100_000_000
#: In an estimate, the demonstrations' successors of a state count as this many tries of every action.
_PRIOR_TRIES = 0.1
#: The fit has converged once an iteration lowers the objective by less than this.
_TOLERANCE = 1e-3
_ESTIMATING = Need("transitions that are estimated", lambda method: method.table is None)


class MCEIRL(Imitator, RewardTrainer):
    """Finds the reward of each state under which the soft-optimal policy visits states as often as the expert.

    The transitions come from the environment's table `P`. `steps` then counts L-BFGS steps, and is only a limit.
    Without a table, each iteration first samples the policy so far, and the transitions are estimated from all such
    steps. It takes `Imitator`'s arguments, and needs no actions.
    """

    l2_weight: float = positive(0.1, doc="The weight of ½‖r‖², which keeps the reward of unvisited states finite.")
    lbfgs_steps: int = count(25, doc="The most L-BFGS steps in an iteration.")
    use_table: bool = flag(True, doc="Take the transitions from the environment's table `P`, if it has one.")
    sample_steps: int = count(10_000, doc="Environment steps in each iteration.", most=1_000_000, needs=_ESTIMATING)

    name = "mce"
    takes_parts = False
    discriminator_class = TabularReward
    needs_next_observations = True
    clones = False
    checkpointed = ("counts", "converged")

    def _take_parts(self, parts: Assembly) -> None:
        algo = self.algo
        if not isinstance(algo, Supervised):
            raise UsageError("mce solves for its policy, so it takes no algo. To train one, use: train --reward RUN")
        if algo.spaces.action.kind != "Discrete":
            raise UsageError(f"mce needs Discrete actions, not {algo.spaces.action}. Use airl or density.")
        super()._take_parts(parts)
        if not isinstance(self.discriminator, TabularReward):
            raise UsageError("mce learns a TabularReward, so leave out discriminator.")
        self._choices, self._states = self.discriminator.choices, self.discriminator.table.shape[1]
        # One-hot rows make a linear policy a table. Several entries need a hidden unit for each of their combinations.
        shape: Any = {"hidden_sizes": (self._states,) * (len(self._choices) > 1), "activation": "relu"}
        policy = CategoricalMLPPolicy(use_ob_rms=False, **shape)
        given, own = algo.policy.get_settings(), policy.get_settings()
        if "policy" not in parts.settings or any(given[name] != own.get(name) for name in parts.settings["policy"]):
            raise UsageError("mce's policy is a table that follows from the reward. Leave out init and its settings.")
        algo.use_policy(policy)

    def build_method(self) -> None:
        #: Rows (state·A + action, next state, weight): the environment's own, or None, and those seen so far.
        self.table = table_of(self.algo.samplers.source) if self.use_table else None
        self.counts, self.converged = np.zeros((0, 3)), False
        self._read_demonstrations()
        entries = 2 * self._states * self.algo.spaces.action.size * self._horizon
        if entries > _MOST_POLICY_ENTRIES:
            raise UsageError(
                f"States × actions × steps is {entries // 2:,}, and mce takes at most {_MOST_POLICY_ENTRIES // 2:,}."
            )
        source = "estimated from the policy's steps" if self.table is None else "taken from the environment's table"
        self.logger.log(f"The transitions are {source}.")

    def _read_demonstrations(self) -> None:
        """The horizon, the first states, the visits to each state, and the steps between states."""
        if any((np.diff(path["timesteps"]) != 1).any() for path in self.experts):
            raise UsageError("mce counts visits to states, so it needs every step, but these demonstrations skip some.")
        demos, states, limit = self.demos, self._states, self.algo.spaces.max_pathlength
        before, after = (
            state_numbers(np.asarray(rows), self._choices) for rows in (demos.observations, demos.next_observations)
        )
        numbers, starts = np.unique(np.asarray(demos.episodes), return_index=True)
        ended = (ended_early(demos, limit) | demos.terminated)[numbers]
        episodes = [
            np.append(first[0], rest) for first, rest in zip(np.split(before, starts[1:]), np.split(after, starts[1:]))
        ]
        self._horizon = limit if ended.any() else min(max(map(len, episodes)), limit)
        known, self._visits = np.zeros(self._horizon), np.zeros(2 * states)
        episodes = [self._with_ending(episode) if ends else episode for episode, ends in zip(episodes, ended)]
        self._moves = np.concatenate([np.column_stack([episode[:-1], episode[1:]]) for episode in episodes])
        # An episode stays where it has ended. At steps after a recording was cut off, the other episodes count more.
        episodes = [
            np.pad(episode, (0, self._horizon * (episode[-1] >= states)), "edge")[: self._horizon]
            for episode in episodes
        ]
        for episode in episodes:
            known[: len(episode)] += 1
        self._horizon = np.count_nonzero(known)
        for episode in episodes:
            np.add.at(self._visits, episode, 1 / known[: len(episode)])
        self._starts = np.bincount([episode[0] for episode in episodes], minlength=2 * states) / len(episodes)

    def _with_ending(self, episode: np.ndarray) -> np.ndarray:
        """Mark the last state as an ending. Many files lack that state, and a table then gives the likeliest."""
        states, marked = self._states, np.append(episode[:-1], episode[-1] + self._states)
        if self.table is None:
            return marked
        origins, endings = self.table[:, 0] // self.algo.spaces.action.size, self.table[:, 1] >= states
        if ((origins == episode[-2]) & (self.table[:, 1] == marked[-1])).any():
            return marked
        possible = self.table[endings & (origins == episode[-1])]
        if not len(possible):
            return episode  # the recording was only cut off
        chances = np.bincount(possible[:, 1].astype(int), possible[:, 2])
        if np.count_nonzero(chances) > 1:
            raise UsageError(
                f"A demonstration lacks the state that it ended in, and from state {episode[-1]} there are several. "
                "Record the observation after the last step too."
            )
        return np.append(episode, chances.argmax())

    def _transitions(self) -> Any:
        actions, rows = self.algo.spaces.action.size, self.table
        if rows is None:
            origins, following = np.repeat(self._moves, actions, axis=0).T
            pairs = origins * actions + np.arange(len(origins)) % actions
            prior = np.column_stack([pairs, following, _PRIOR_TRIES / np.bincount(pairs)[pairs]])
            rows = np.concatenate([self.counts, prior])
        return transition_matrix(rows, self._states, actions)

    def _count(self, paths: list[Path]) -> None:
        action = self.algo.spaces.action
        before, after = (
            state_numbers(concatenate(paths, name), self._choices) for name in ("observations", "next_observations")
        )
        last = np.cumsum([len(path["observations"]) for path in paths]) - 1
        after[last] += self._states * np.array([path["terminated"] for path in paths])
        pairs = before * action.size + concatenate(paths, "actions").ravel() - action.low[0]
        self.counts = merged(np.concatenate([self.counts, np.column_stack([pairs, after, np.ones(len(pairs))])]))

    def step(self) -> tuple[int, list[Path]]:
        """Sample if there is no table, improve the reward, and solve for its policy."""
        from scipy.optimize import minimize  # slow to import

        self.algo.begin_iteration()
        paths = self.algo.sample(self.sample_steps) if self.table is None else []
        if paths:
            self._count(paths)
        transitions, rewards = self._transitions(), self.discriminator.table.ravel()
        problem = transitions, self._starts, self._visits, self._horizon, self.l2_weight
        before = dual(rewards, *problem)[0]
        with one_blas_thread():
            found = minimize(dual, rewards, problem, "L-BFGS-B", jac=True, options={"maxiter": self.lbfgs_steps})
        self.discriminator.table = found.x.reshape(2, -1)
        self.converged = bool(not paths and before - found.fun < _TOLERANCE)
        self._set_policy(stationary_policy(transitions, found.x, self._starts, self._horizon)[: self._states])
        gap = np.abs(found.jac - self.l2_weight * found.x).sum() / (2 * self._horizon)
        stats = {"Loss": found.fun, "VisitationGap": gap}
        return self.algo.record_iteration(stats, paths, None if paths else max(found.nit, 1))

    def _set_policy(self, chances: np.ndarray) -> None:
        params = {"policy/out/kernel": np.log(chances + 1e-20), "policy/out/bias": np.zeros(chances.shape[1])}
        if len(self._choices) > 1:
            params["policy/0/kernel"] = state_rows(self._choices).T
            params["policy/0/bias"] = np.full(self._states, 1 - len(self._choices))
        self.algo.set_param_values(np.concatenate([params[name].ravel() for name in sorted(params)]))

    def is_finished(self) -> bool:
        return self.converged
