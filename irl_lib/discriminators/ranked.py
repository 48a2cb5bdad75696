"""A reward that is fitted once to ranked behaviour, after Brown et al. (2019)."""

from __future__ import annotations

import json
from typing import Any, Sequence

import numpy as np

from irl_lib.discriminators.base import Discriminator, absorbed_steps, row_names
from irl_lib.envs.spaces import Spaces, as_rows
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import Loss, MinibatchAdam
from irl_lib.settings import choice, count, positive, sizes

#: The larger this is, the closer softplus(k·f)/k is to max(f, 0).
_FLOOR_SHARPNESS = 10.0
#: Each step after the expert's kind of ending earns this. The best behaviour earns about 1, so finishing soon pays.
FINISHED_REWARD = 2.0
_SNIPPET_STEPS = 16
_UPDATES_AT_ONCE = 250


class RankedReward(Discriminator):
    """A network whose output is about 1 on the best behaviour and 0 on the worst, and never below 0.

    `irl_lib.fit_reward` makes one. Its methods take behaviour as dicts of rows, by the arguments of `get_reward`.
    """

    inputs: str = choice(
        "state", "state_next", "state_action", "state_action_next", doc="What the reward sees of a transition."
    )
    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.")
    updates: int = count(3000, doc="Adam steps in the fit.")
    batch_size: int = count(256, doc="Rows in each of them, or on each side if it is fitted to pairs.", most=10_000)
    learning_rate: float = positive(1e-3, doc="Adam's step size.")

    learns_from_expert = False

    @property
    def needs_actions(self) -> bool:
        return "action" in self.inputs

    @property
    def needs_next_observations(self) -> bool:
        return "next" in self.inputs

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        size = spaces.observation.size * (1 + self.needs_next_observations) + spaces.action.size * self.needs_actions
        self.filter = RunningMeanStd(size, min_std=1e-6)
        self.params = init_mlp(rng, "reward", [size, *self.hidden_sizes, 1], output_norm=0.1)
        #: The usual reward of the best behaviour's last step if that finishes early, and else 0.
        self.finishing_reward = 0.0
        #: Whether the user gave the ranking, so that it cannot be made again from the run.
        self.ranked_by_user = False
        #: For a reward that was fitted to a run: its policy's digest, and the arguments with which to fit it again.
        self.recipe: dict[str, Any] = {}
        self._rng = rng

    def _features(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        observations = as_rows(observations)
        parts = [observations]
        if self.needs_actions:
            parts.append(self.spaces.action.flatten(self.spaces.action.clip(actions)))
        if self.needs_next_observations:
            parts.append(next_observations - observations)  # standardised alone, the change is as plain as the state
        return np.hstack(parts)

    def _outputs(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        return mlp(ops, params, "reward", inputs)[:, 0]

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        inputs = self.filter(self._features(observations, actions, next_observations))
        # Below 0, an episode's end would be better than going on.
        return NUMPY.softplus(_FLOOR_SHARPNESS * self._outputs(NUMPY, self.params, inputs)) / _FLOOR_SHARPNESS

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        """0, unless the best behaviour finishes early. Then the last step's reward tells its ending from a crash."""
        if not self.finishing_reward:
            return np.zeros(len(rows["observations"]))
        likeness = np.minimum(self.get_reward(**rows) / self.finishing_reward, 1) ** 2
        return absorbed_steps(gamma, self.spaces.max_pathlength) * FINISHED_REWARD * likeness

    def step(self, observations: np.ndarray, labels: np.ndarray, **rows: Any) -> dict[str, Any]:
        raise UsageError("A RankedReward is no adversary. Fit it with fit_reward, and train on it with FixedReward.")

    def fit_grades(self, groups: Sequence[Arrays], grades: Sequence[float]) -> None:
        """Regress each group's rows on its grade, from 0 to 1. All groups weigh the same, whatever their sizes.

        Each row is blended with a random other one, and so is its target, which gives a slope between the groups.
        """
        inputs, starts, lengths = self._standardised(groups)

        def draw(updates: int) -> Arrays:
            chosen = self._rng.integers(len(groups), size=(2, updates * self.batch_size))
            first, second = inputs[starts[chosen] + self._rng.integers(lengths[chosen])]
            targets = np.asarray(grades, np.float32)[chosen]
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
        Afterwards the output is scaled so that the episodes' means run from 0 to 1.
        """
        inputs, starts, lengths = self._standardised(episodes)
        snippets = max(self.batch_size // _SNIPPET_STEPS, 1)

        def draw(updates: int) -> Arrays:
            chosen = np.asarray(pairs)[self._rng.integers(len(pairs), size=updates * snippets)]
            chosen = np.repeat(chosen, _SNIPPET_STEPS, axis=0).T
            return dict(zip(("better", "worse"), inputs[starts[chosen] + self._rng.integers(lengths[chosen])]))

        def cross_entropy(params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
            ops = TensorFlowOps()
            better, worse = (self._outputs(ops, params, batch[side]) for side in ("better", "worse"))
            log_odds = ops.sum(ops.reshape(better - worse, (-1, _SNIPPET_STEPS)), 1)
            # Consistent preferences alone would let the rewards grow without end.
            return ops.mean(ops.softplus(-log_odds)) + 0.1 * ops.mean(better**2 + worse**2), {}

        self._minimise(cross_entropy, draw)
        means = np.add.reduceat(self._outputs(NUMPY, self.params, inputs), starts) / lengths
        spread = np.float32(max(np.ptp(means), 1e-6))
        self.params["reward/out/kernel"] = self.params["reward/out/kernel"] / spread
        self.params["reward/out/bias"] = (self.params["reward/out/bias"] - np.float32(means.min())) / spread

    def fit_endings(self, last_steps: Arrays) -> None:
        """Take the last step of each episode in which the best behaviour finished early."""
        rewards = self.get_reward(**{name: last_steps[name] for name in row_names(self)})
        self.finishing_reward = max(float(np.median(rewards)), 1e-6)

    def _standardised(self, parts: Sequence[Arrays]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fit the filter. Returns all filtered rows, and where each part starts in them and how long it is."""
        features = [self._features(**{name: part[name] for name in row_names(self)}) for part in parts]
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
        return {**with_prefix("params", self.params), **with_prefix("filter", self.filter.get_state()), **facts}

    def set_state(self, state: Arrays) -> None:
        self.params = under_prefix("params", state)
        self.filter.set_state(under_prefix("filter", state))
        self.finishing_reward, self.ranked_by_user = float(state["finishing_reward"]), bool(state["ranked_by_user"])
        self.recipe = dict(json.loads(str(state.get("recipe", "{}"))))
