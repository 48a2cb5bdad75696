"""Noisy play that shows a model the simulator around the demonstrations, and the store of its steps."""

from __future__ import annotations

import functools
from typing import Callable, Sequence

import numpy as np

from irl_lib.algos.pretraining.labels import Units
from irl_lib.demos.checking.spread import deviations
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.envs.adapter import Env
from irl_lib.envs.resets import StateSetter
from irl_lib.envs.spaces import Space, as_rows
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy
from irl_lib.samplers.faults import checked_row
from irl_lib.samplers.starts import DemoStarts

_STEPS_FROM_A_DEMONSTRATED_STATE = 20
MOST_EXPERT_ROWS = 4000
_NEIGHBOURS, _RECENT_ROWS, _DRAWN_ROWS = 16, 10_000, 32_000
#: With wide observations, each of the counts of rows above is lowered to this many numbers, but not below the fewest.
_MOST_NUMBERS, _FEWEST_ROWS = 20_000_000, 128
#: The weight of a step that is no demonstrated state's neighbour. A neighbour of n states has √n more.
_BASE_WEIGHT = 0.1
#: Linear fits and covariances take no more columns than this.
WIDEST_CHECK = 500
#: An action of one unit should change the state by about this many of the expert's deviations, within this factor.
_USUAL_EFFECT, _EFFECT_SLACK = 2.0, 15.0
COLUMNS = "before", "actions", "after"


def explore(
    env: Env,
    policy: Policy | None,
    steps: int,
    units: Units,
    seed: int,
    noise_share: float,
    starts: DemoStarts | None = None,
) -> Arrays:
    """Take `steps` steps of the policy plus noise, or of noise alone. With `starts`, begin often."""
    rng, space = np.random.default_rng(seed), env.spaces.action
    shape = steps, space.low.size
    if space.kind == "Box":
        # Whole numbers need noise enough to reach the next one.
        deviation = np.maximum(units.radius * (noise_share if policy else 1), space.dtype.kind != "f")
        noise = rng.standard_normal(shape) * deviation
    else:
        noise, replaced = space.low + rng.integers(space.choices, size=shape), rng.random(shape) < noise_share
    taken, ended = [], True
    for step in range(steps):
        if ended:
            before = checked_row(env, env.reset(int(rng.integers(2**31))))
            before = starts.move(env, before, rng) if starts else before
        dist = policy and policy.dist_info(before[None].astype(policy.row_dtype))
        usual = policy.distribution.mode(dist).ravel() if policy else None
        if space.kind == "Box":
            action = (units.centre if usual is None else np.clip(usual, space.low, space.high)) + noise[step]
        else:
            action = noise[step] if usual is None else np.where(replaced[step], noise[step], usual)
        action = space.clip(action[None])[0]
        observation, _, terminated, truncated = env.step(action)
        after = checked_row(env, observation)
        taken.append((before, np.ravel(action), after))
        ended = terminated or truncated or (starts is not None and env.timestep >= _STEPS_FROM_A_DEMONSTRATED_STATE)
        before = after
    return {name: as_rows(values) for name, values in zip(COLUMNS, zip(*taken))}


class Explorer:
    """Plans the exploring, and keeps the recent steps and those that lie nearest to the expert's states.

    Attributes:
        before, after: some demonstrated states, and the ones that follow them.
        mean, std: of the demonstrated states and, behind those, of their changes in a step.
        units: the range of Box actions in which it explores.
        steps: the stored steps' `COLUMNS` and any others, from the oldest to the newest.
    """

    checkpointed = ("steps", "neighbours", "distances", "units")

    def __init__(self, demos: Transitions, space: Space, rng: np.random.Generator) -> None:
        self._space, self._rng = space, rng
        self._most_rows = max(_MOST_NUMBERS // demos.observations.shape[1], _FEWEST_ROWS)
        self._rows = np.sort(rng.permutation(len(demos.observations))[: min(MOST_EXPERT_ROWS, self._most_rows)])
        self.units = Units.of(space)
        self.steps: Arrays = {}
        self.aim_at(demos)

    def aim_at(self, demos: Transitions) -> None:
        """Take these estimates of the demonstrated states, and find their neighbours among the stored steps."""
        assert demos.next_observations is not None
        self.before, self.after = as_rows(demos.observations[self._rows]), as_rows(demos.next_observations[self._rows])
        pairs, steps = np.hstack([self.before, self.after - self.before]), self.steps
        self.mean, self.std = pairs.mean(axis=0), deviations(pairs).astype(np.float32)
        self.state_std = self.std[: self.before.shape[1]]
        self.forget_steps()
        if steps:
            self.remember([steps])

    def forget_steps(self) -> None:
        """Empty the store."""
        self.steps = {}
        #: For each demonstrated state, the numbers and distances of the nearest of `steps`.
        self.neighbours = np.zeros((len(self.before), 0), int)
        self.distances = np.zeros((len(self.before), 0), np.float32)

    def draw(self) -> np.ndarray:
        """The numbers of many random `steps` to learn from, most of them near the expert's states."""
        weights = np.sqrt(np.bincount(self.neighbours.ravel(), minlength=len(self.steps["before"]))) + _BASE_WEIGHT
        return self._rng.choice(len(weights), min(_DRAWN_ROWS, self._most_rows), p=weights / weights.sum())

    def jobs(
        self, policies: Sequence[Policy | None], steps: int, setter: StateSetter | None, noise_share: float
    ) -> list[Callable[[Env], Arrays]]:
        """A job for each policy, of `steps` in all. With a `setter`, the first starts from demonstrated states."""
        starts = self.before[self._rng.integers(len(self.before), size=steps // _STEPS_FROM_A_DEMONSTRATED_STATE + 1)]
        return [
            functools.partial(
                explore,
                policy=policy,
                steps=-(-steps // len(policies)),
                units=self.units,
                seed=int(self._rng.integers(2**31)),
                starts=DemoStarts(setter, starts, 1.0) if setter and not index else None,
                noise_share=noise_share,
            )
            for index, policy in enumerate(policies)
        ]

    def rescale(self, results: Sequence[Arrays]) -> bool:
        """Change `units` if these steps of random actions moved the state far more, or far less, than the expert's do.

        Returns whether it did. The steps then say too little of the expert's, and new ones are needed.
        """
        if self._space.kind != "Box":
            return False
        before, actions, after = (np.concatenate([part[name] for part in results]) for name in COLUMNS)
        size, (centre, radius) = before.shape[1], self.units
        changes = (after - before - self.mean[size:]) / self.std[size:]
        states = ((before - self.mean[:size]) / self.state_std)[:, :WIDEST_CHECK]
        causes = np.hstack([(actions - centre) / radius, np.ones((len(actions), 1)), states])
        fit = np.linalg.lstsq(causes, changes, rcond=None)[0]
        slopes, change_at_centre = fit[: len(radius)], fit[len(radius)]
        effects = abs(slopes).max(axis=1)
        unbounded = self._space.high - self._space.low > 4 * radius
        # A column that jumps at random, as a contact force does, has a large slope by chance.
        explained = (changes - causes @ fit).var(axis=0) < 0.5 * changes.var(axis=0)
        explained &= np.ptp(self.before, axis=0) > 0
        too_large = abs(slopes * explained).max(axis=1) > _USUAL_EFFECT * _EFFECT_SLACK
        odd = too_large | (unbounded & (effects < _USUAL_EFFECT / _EFFECT_SLACK))
        odd &= (effects > 1e-9) & (self._space.dtype.kind == "f")
        if odd.any():
            # The new middle is the action that would make the expert's mean change.
            middle = centre - radius * np.linalg.lstsq(slopes.T, change_at_centre, rcond=None)[0]
            centre = np.where(odd, np.clip(middle, self._space.low, self._space.high), centre)
            radius = np.where(odd, radius * _USUAL_EFFECT / np.maximum(effects, 1e-9), radius)
            self.units = Units(centre.astype(np.float32), radius.astype(np.float32))
        return bool(odd.any())

    def remember(self, results: Sequence[Arrays]) -> None:
        """Add the steps that the jobs took, and drop old ones that are no demonstrated state's neighbour."""
        new = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
        old = len(self.steps.get("before", ()))
        steps = {name: np.concatenate([self.steps.get(name, values[:0]), values]) for name, values in new.items()}
        centre = self.mean[: len(self.state_std)]
        ours, theirs = ((states - centre) / self.state_std for states in (new["before"], self.before))
        # Each row of distances lacks the demonstrated state's own squared length, which changes no order.
        distances = np.hstack([self.distances, (ours**2).sum(axis=1) - 2 * theirs @ ours.T])
        numbers = np.hstack([self.neighbours, np.tile(np.arange(old, old + len(ours)), (len(theirs), 1))])
        count = int(np.clip(self._most_rows // len(theirs), 1, min(_NEIGHBOURS, distances.shape[1])))
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        self.distances, neighbours = (np.take_along_axis(table, nearest, 1) for table in (distances, numbers))
        kept = np.union1d(neighbours, np.arange(old + len(ours))[-min(_RECENT_ROWS, self._most_rows) :])
        self.neighbours = np.searchsorted(kept, neighbours)
        self.steps = {name: values[kept] for name, values in steps.items()}
