"""A reward that is fitted once to ranked behaviour, after Brown et al. (2019)."""

from __future__ import annotations

import json
from typing import Any, Sequence

import numpy as np

from irl_lib.discriminators.base import absorbed_steps, row_names
from irl_lib.discriminators.fitted import FittedReward
from irl_lib.envs.spaces import Spaces
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import Loss, MinibatchAdam
from irl_lib.settings import count, number, optional, positive, sizes
from irl_lib.state_space.closeness import Closeness
from irl_lib.state_space.end_condition import EndCondition

#: The larger this is, the closer softplus(k·f)/k is to max(f, 0).
_FLOOR_SHARPNESS = 10.0
#: Each step after the expert's kind of ending earns this. The best behaviour earns about 1, so finishing soon pays.
FINISHED_REWARD = 2.0
_SNIPPET_STEPS, _PAIRS_PER_HELD_OUT = 16, 5
_UPDATES_AT_ONCE = 250
_PARTS = {"closeness": Closeness, "end_condition": EndCondition}


class RankedReward(FittedReward):
    """A network whose output is about 1 on the best behaviour and 0 on the worst, and never below 0.

    Where there are demonstrations, that is multiplied by the state's `closeness` to them, and mixed with the reward
    of their `end_condition`.

    `irl_lib.fit_reward` makes one. Its methods take behaviour as dicts of rows, by the arguments of `get_reward`.
    """

    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    updates: int = count(3000, doc="Adam steps in the fit.")
    batch_size: int = count(256, doc="Rows in each of them, or on each side if it is fitted to pairs.", most=10_000)
    learning_rate: float = positive(1e-3, doc="Adam's step size.")
    survival_share: float = number(
        0.25, 0, 1, doc="What a state near the demonstrations earns whatever its grade, so that it pays not to fall."
    )
    end_share: float | None = optional(
        number(
            None,
            0,
            1,
            doc="The share of the reward that is for any end condition. None is 0.75, or 0.25 if the expert finishes.",
        )
    )

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self.filter = RunningMeanStd(self.size, min_std=1e-6)
        self.params = init_mlp(rng, "reward", [self.size, *self.hidden_sizes, 1], output_norm=0.1)
        #: The usual reward of the best behaviour's last step if that finishes early, and else 0.
        self.finishing_reward = 0.0
        #: Whether the user gave the ranking, so that it cannot be made again from the run.
        self.ranked_by_user = False
        #: How it was fitted: to which policy and with which arguments, or with what accuracy to the user's pairs.
        self.recipe: dict[str, Any] = {}
        self.closeness: Closeness | None = None
        self.end_condition: EndCondition | None = None
        self._rng = rng

    def _outputs(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return mlp(ops, params, "reward", inputs)[:, 0]

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        inputs = self.filter(self.features(observations, actions, next_observations))
        # Below 0, an episode's end would be better than going on.
        reward = NUMPY.softplus(_FLOOR_SHARPNESS * self._outputs(NUMPY, self.params, inputs)) / _FLOOR_SHARPNESS
        if self.closeness:
            reward = (self.survival_share + (1 - self.survival_share) * reward) * self.closeness(observations)
        if self.end_condition and self.end_share:
            reward = (1 - self.end_share) * reward + self.end_share * self.end_condition.reward(observations) / 2
        return reward

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        """0, unless the best behaviour finishes early. Then the last step's reward tells its ending from a crash."""
        if not self.finishing_reward:
            return np.zeros(len(rows["observations"]))
        likeness = np.minimum(self.get_reward(**rows) / self.finishing_reward, 1) ** 2
        return absorbed_steps(gamma, self.spaces.max_pathlength) * FINISHED_REWARD * likeness

    def fit_grades(self, groups: Sequence[Arrays], grades: Sequence[Any]) -> None:
        """Regress each group's rows on its grade, from 0 to 1, or on one for each row. All groups weigh the same.

        Each row is blended with a random other one, and so is its target, which gives a slope between the groups.
        """
        inputs, starts, lengths = self._standardised(groups)
        row_grades = np.concatenate([np.full(length, grade, np.float32) for grade, length in zip(grades, lengths)])

        def draw(updates: int) -> Arrays:
            chosen = self._rng.integers(len(groups), size=(2, updates * self.batch_size))
            rows = starts[chosen] + self._rng.integers(lengths[chosen])
            (first, second), targets = inputs[rows], row_grades[rows]
            share = self._rng.random(len(first), np.float32)
            blends = share[:, None] * first + (1 - share[:, None]) * second
            return {"inputs": blends, "targets": share * targets[0] + (1 - share) * targets[1]}

        def squared_error(params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
            ops = TensorFlowOps()
            return ops.mean((self._outputs(ops, params, batch["inputs"]) - batch["targets"]) ** 2), {}

        self._minimise(squared_error, draw)

    def fit_preferences(self, episodes: Sequence[Arrays], pairs: Sequence[tuple[int, int]]) -> None:
        """Fit to (better, worse) numbers of episodes by Bradley and Terry's model, as T-REX does.

        The log-odds that one is preferred is the difference of the rewards' sums over equally many steps of each.
        Afterwards the output is scaled so that the episodes' means run from 0 to 1. With 5 pairs or more, a first fit
        leaves out every fifth, to measure the `held_out_accuracy`.
        """
        inputs, starts, lengths = self._standardised(episodes)
        shuffled, first_params = self._rng.permutation(np.unique(pairs, axis=0)), self.params
        held_out, others = np.split(shuffled, [len(shuffled) // _PAIRS_PER_HELD_OUT])
        if len(held_out):
            better, worse = self._fit_pairs(others, inputs, starts, lengths)[held_out.T]
            self.recipe = {"held_out_pairs": len(held_out), "held_out_accuracy": float(np.mean(better > worse))}
        self.params = first_params
        means = self._fit_pairs(np.asarray(pairs), inputs, starts, lengths)
        spread = np.float32(max(np.ptp(means), 1e-6))
        self.params["reward/out/kernel"] = self.params["reward/out/kernel"] / spread
        self.params["reward/out/bias"] = (self.params["reward/out/bias"] - np.float32(means.min())) / spread

    @property
    def held_out_accuracy(self) -> float | None:
        """Of the pairs that a first fit has not seen, the share that it puts in order. None without such pairs."""
        return self.recipe.get("held_out_accuracy")

    def _fit_pairs(self, pairs: np.ndarray, inputs: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns each episode's mean output."""
        snippets = max(self.batch_size // _SNIPPET_STEPS, 1)

        def draw(updates: int) -> Arrays:
            chosen = pairs[self._rng.integers(len(pairs), size=updates * snippets)]
            chosen = np.repeat(chosen, _SNIPPET_STEPS, axis=0).T
            return dict(zip(("better", "worse"), inputs[starts[chosen] + self._rng.integers(lengths[chosen])]))

        def cross_entropy(params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
            ops = TensorFlowOps()
            better, worse = (self._outputs(ops, params, batch[side]) for side in ("better", "worse"))
            log_odds = ops.sum(ops.reshape(better - worse, (-1, _SNIPPET_STEPS)), 1)
            # Consistent preferences alone would let the rewards grow without end.
            return ops.mean(ops.softplus(-log_odds)) + 0.1 * ops.mean(better**2 + worse**2), {}

        self._minimise(cross_entropy, draw)
        return np.add.reduceat(self._outputs(NUMPY, self.params, inputs), starts) / lengths

    def fit_endings(self, last_steps: Arrays) -> None:
        """Take the last step of each episode in which the best behaviour finished early."""
        rewards = self.get_reward(**{name: last_steps[name] for name in row_names(self)})
        self.finishing_reward = max(float(np.median(rewards)), 1e-6)

    def _standardised(self, parts: Sequence[Arrays]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fit the filter. Returns all filtered rows, and where each part starts in them and how long it is."""
        features = [self.features(**{name: part[name] for name in row_names(self)}) for part in parts]
        lengths, rows = np.array([len(part) for part in features]), np.concatenate(features)
        self.filter.update(rows)
        return self.filter(rows).astype(np.float32), np.cumsum(lengths) - lengths, lengths

    def _minimise(self, loss: Loss, draw: Any) -> None:
        """`draw(n)` gives the rows of n updates, one after the other."""
        adam = MinibatchAdam(loss)
        at_once = int(np.clip(2e7 // (self.batch_size * len(self.filter.mean)), 1, _UPDATES_AT_ONCE))
        try:
            for done in range(0, self.updates, at_once):
                updates = min(at_once, self.updates - done)
                data = draw(updates)
                indices = np.arange(len(next(iter(data.values())))).reshape(updates, -1)
                self.params, _ = adam.run(self.params, data, indices, self.learning_rate)
        finally:
            adam.close()

    def get_state(self) -> Arrays:
        facts = {name: np.array(getattr(self, name)) for name in ("finishing_reward", "ranked_by_user")}
        facts["recipe"] = np.array(json.dumps(self.recipe))
        for name in _PARTS:
            part = getattr(self, name)
            facts.update(with_prefix(name, part._asdict()) if part else {})
        return {**with_prefix("params", self.params), **with_prefix("filter", self.filter.get_state()), **facts}

    def set_state(self, state: Arrays) -> None:
        self.params = under_prefix("params", state)
        self.filter.set_state(under_prefix("filter", state))
        self.finishing_reward, self.ranked_by_user = float(state["finishing_reward"]), bool(state["ranked_by_user"])
        self.recipe = dict(json.loads(str(state.get("recipe", "{}"))))
        for name, kind in _PARTS.items():
            arrays = under_prefix(name, state)
            setattr(self, name, kind(**arrays) if arrays else None)
