"""The discriminator of adversarial inverse reinforcement learning (Fu, Luo and Levine 2018)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from irl_lib.discriminators.base import absorbed_steps
from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops
from irl_lib.settings import choice, count, number, optional
from irl_lib.settings.kinds import MOST_BATCH_ROWS

#: Step t gets a share of t to the minus this of the earlier rows. Above 1, the first and poorest steps never fade.
_EARLINESS = 1.5


class AIRLDiscriminator(MLPDiscriminator):
    """Its logit is f − log π(a|s), with f = r + γh(s′) − h(s). `inputs` says what r sees, and r is the result.

    The learner is paid `reward` of f − `entropy_weight`·log π. None is 1 for discrete actions and 0 for Box actions,
    where the bonus keeps the policy too noisy to follow a precise expert.
    """

    inputs: str = choice("state", "state_action", doc="What the reward r sees of a transition.")
    entropy_weight: float | None = optional(
        number(
            None, doc="The weight of −log π in what the learner is paid. None is 1 for discrete actions and 0 for Box."
        )
    )
    earlier_rows: int = count(
        10_000,
        least=0,
        most=MOST_BATCH_ROWS,
        doc="Learner rows that are kept, mostly early ones, and mixed into each step so that r remembers poor states.",
    )

    paper: ClassVar[dict[str, Any]] = {}  # it has no source
    method_name = "airl"
    reward = "logit"
    needs_log_probs = True
    bounds_as_density = True
    gamma = 0.99
    checkpointed = ("_earlier", "_steps_taken")

    @property
    def needs_actions(self) -> bool:
        return True

    @property
    def needs_next_observations(self) -> bool:
        return True

    @property
    def _penalty_weight(self) -> float:
        # −log π already tells most rows apart, so the usual penalty of 1 would leave f flat.
        return 0.1 if self.gradient_penalty_weight is None else self.gradient_penalty_weight

    @classmethod
    def implied_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("objective", "regular") != "regular":
            raise UsageError("AIRL's reward follows from the cross-entropy, so it needs objective='regular'.")
        return {}

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self._state, self._next_state = slice(spaces.observation.size), slice(-spaces.observation.size, None)
        self._reward_size = spaces.observation.size + spaces.action.size * (self.inputs == "state_action")
        #: The `features` and `log_probs` of the learner's rows, mostly from the first steps.
        self._earlier: Arrays = {}
        self._steps_taken = 0
        super().setup(spaces, rng)

    def set_discount(self, gamma: float) -> None:
        if gamma != self.gamma:
            self.gamma = gamma
            self.close()  # the graph holds γ as a constant

    def init_params(self, rng: np.random.Generator) -> Arrays:
        sizes = {"reward": self._reward_size, "potential": self.spaces.observation.size}
        networks = [init_mlp(rng, name, [sizes[name], *self.hidden_sizes, 1], self.initializer) for name in sizes]
        return {**networks[0], **networks[1]}

    def unshaped(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered rows -> r: (N,)."""
        return mlp(ops, params, "reward", inputs[:, : self._reward_size], self.activation)[:, 0]

    def potential(self, ops: Ops, params: Arrays, states: Array) -> Array:
        """Filtered states -> h: (N,)."""
        return mlp(ops, params, "potential", states, self.activation)[:, 0]

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered (state, action, next state) rows -> f: (N,)."""
        before, after = (self.potential(ops, params, inputs[:, part]) for part in (self._state, self._next_state))
        return self.unshaped(ops, params, inputs) + self.gamma * after - before

    def _batch_logits(self, ops: Ops, params: Arrays, batch: Arrays) -> Array:
        return self.logits(ops, params, batch["inputs"]) - batch["log_probs"]

    def _update_filter(self, features: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> None:
        super()._update_filter(features, learner, expert)
        # h is a potential only if it is the same function of s and of s′.
        state = self.filter.get_state()
        self._set_filter_columns(self._next_state, state["mean"][self._state], state["var"][self._state])

    def step(  # type: ignore[override]
        self,
        observations: Any,
        labels: Any,
        clip_weights: bool | None = None,
        *,
        actions: Any = None,
        next_observations: Any = None,
        log_probs: Any = None,
    ) -> dict[str, Any]:
        features = self.features(observations, actions, next_observations)
        rows, labels = {"features": features, "log_probs": _log_probs(log_probs, len(features))}, np.ravel(labels)
        learner, _ = self._sides(features, labels, {})
        if self._earlier:
            drawn = self._rng.integers(len(self._earlier["features"]), size=len(learner))
            rows = {name: np.concatenate([rows[name], self._earlier[name][drawn]]) for name in rows}
            labels = np.concatenate([labels, labels[learner]])
        stats = self._fit(rows["features"], labels, clip_weights, log_probs=rows["log_probs"])
        if self.earlier_rows:
            self._remember(rows, learner)
        return stats

    def _remember(self, rows: Arrays, learner: np.ndarray) -> None:
        """Give this step's learner rows their share of the memory.

        Once the learner is as good as the expert, its own rows no longer show r which states are bad.
        """
        self._steps_taken += 1
        new = self._rng.choice(learner, math.ceil(self.earlier_rows / self._steps_taken**_EARLINESS))
        kept = self._rng.permutation(self.earlier_rows)[len(new) :]
        earlier = self._earlier or rows
        self._earlier = {name: np.concatenate([earlier[name][kept], values[new]]) for name, values in rows.items()}

    def get_reward(
        self, observations: Any, actions: Any = None, next_observations: Any = None, log_probs: Any = None
    ) -> np.ndarray:
        """What the learner is paid. `get_learned_reward` gives r."""
        return self.absorbing_reward(0.0, observations, actions, next_observations, log_probs)

    def absorbing_reward(
        self,
        log_odds: float,
        observations: Any,
        actions: Any = None,
        next_observations: Any = None,
        log_probs: Any = None,
    ) -> np.ndarray:
        shaped = self.get_logits(observations, actions, next_observations)
        weight = self.spaces.action.kind != "Box" if self.entropy_weight is None else self.entropy_weight
        return self._reward_of(log_odds + shaped - weight * _log_probs(log_probs, len(shaped)))

    def get_learned_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """r, without the shaping and the policy's term."""
        return self.unshaped(NUMPY, self.params, self._filtered(observations, actions, observations))

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        """γh(s′), which is what the shaping adds up to over an episode, and the absorbing state's value."""
        inputs = self._filtered(**rows)
        shaping = self.gamma * self.potential(NUMPY, self.params, inputs[:, self._next_state])
        if log_odds is None:
            return shaping
        absorbed = log_odds + self.logits(NUMPY, self.params, inputs)
        return shaping + absorbed_steps(gamma, self.spaces.max_pathlength) * absorbed

    def _filtered(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        if self.inputs == "state":  # only log π looks at the action
            actions = np.zeros((len(self._states(observations)), self.spaces.action.low.size))
        return self.filter(self.features(observations, actions, next_observations))

    def get_state(self) -> Arrays:
        return {**super().get_state(), "gamma": np.array(self.gamma)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        self.set_discount(float(state["gamma"]))


def _log_probs(values: Any, rows: int) -> np.ndarray:
    if values is None or np.size(values) != rows:
        raise UsageError(
            "AIRL's logit needs log_probs, the policy's log π(a|s) of each row. get_learned_reward does not."
        )
    return np.ravel(values).astype(np.float32)
