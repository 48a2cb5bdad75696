"""An ensemble of reward networks that is fitted to comparisons of clips (Christiano et al. 2017)."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.base import absorbed_steps
from irl_lib.discriminators.fitted import FittedReward
from irl_lib.envs.spaces import Spaces
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import under_prefix, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.optim.adam import MinibatchAdam
from irl_lib.settings import choice, count, number, positive, sizes


class PreferenceReward(FittedReward):
    """The mean of several networks' rewards, each standardised over the compared clips.

    A network has two outputs: a step's reward, and the reward of each step after it if it ends the episode. A clip's
    return is the sum of both, and the log-odds that one clip is preferred is the difference of the returns.

    Its methods take clips as a dict of `features`, (…, steps, size), and `counts`, (…, steps, 2), which says how often
    each output of each step counts.
    """

    inputs: str = choice(
        "state_action", "state", "state_next", "state_action_next", doc="What the reward sees of a transition."
    )
    members: int = count(3, least=2, most=100, doc="The networks in the ensemble.")
    hidden_sizes: tuple[int, ...] = sizes(32, 32, doc="The widths of the hidden layers.")
    updates: int = count(300, doc="Adam steps after each round of answers.", most=100_000)
    batch_size: int = count(16, doc="Pairs of clips in each of them, for each network.", most=10_000)
    learning_rate: float = positive(3e-3, doc="Adam's step size.")
    sparsity: float = number(
        0.03, doc="The weight of a penalty on the norm of each input's weights, and on that of each later kernel."
    )
    error_rate: float = number(0.02, 0, 0.5, doc="The share of the answers that are taken to be random.")

    method_name = "prefer"

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().setup(spaces, rng)
        self.filter = RunningMeanStd(self.size)
        self.params: Arrays = {}
        for member in range(self.members):
            self.params.update(init_mlp(rng, f"member{member}", [self.size, *self.hidden_sizes, 2], output_norm=0.1))
        #: Each network's mean and deviation.
        self.units = np.array([np.zeros(self.members), np.ones(self.members)])

    def _outputs(self, ops: Ops, params: Arrays, member: int, inputs: Array) -> Array:
        return mlp(ops, params, f"member{member}", inputs, "relu")

    def _all_outputs(self, features: np.ndarray) -> np.ndarray:
        """(…, 2, members) for (…, size) features."""
        inputs = self.filter(features.reshape(-1, self.size))
        outputs = [self._outputs(NUMPY, self.params, member, inputs) for member in range(self.members)]
        return np.stack(outputs, axis=-1).reshape(*features.shape[:-1], 2, self.members)

    def _standardised(self, *rows: Any, **named: Any) -> np.ndarray:
        return (self._all_outputs(self.features(*rows, **named)) - self.units[0]) / self.units[1]

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return self._standardised(observations, actions, next_observations)[:, 0].mean(axis=1)

    def get_uncertainty(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        self.get_learned_reward(observations, actions, next_observations)  # which says if rows are missing
        return self._standardised(observations, actions, next_observations)[:, 0].std(axis=1)

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        self.get_learned_reward(**rows)
        return absorbed_steps(gamma, self.spaces.max_pathlength) * self._standardised(**rows)[:, 1].mean(axis=1)

    def returns(self, clips: Arrays) -> np.ndarray:
        """Each network's return of each clip: (…, members)."""
        return (self._all_outputs(clips["features"]) * clips["counts"][..., None]).sum(axis=(-3, -2))

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean over the networks of the cross-entropy on their own minibatch, and of the penalty."""
        ops, errors, penalty = TensorFlowOps(), 0.0, 0.0
        for member in range(self.members):
            own = under_prefix(str(member), batch)
            outputs = self._outputs(ops, params, member, ops.reshape(own["inputs"], (-1, self.size)))
            log_odds = ops.sum(ops.reshape(outputs, (self.batch_size, -1)) * own["signed_counts"], 1)
            first = self.error_rate / 2 + (1 - self.error_rate) * ops.sigmoid(log_odds)
            errors -= ops.mean(own["labels"] * ops.log(first + 1e-7) + (1 - own["labels"]) * ops.log(1 + 1e-7 - first))
        for name, kernel in params.items():
            if name.endswith("kernel"):
                penalty += ops.sum(ops.sqrt(ops.sum(kernel * kernel, 1 if "/0/" in name else None) + 1e-8))
        return (errors + self.sparsity * penalty) / self.members, {"CrossEntropy": errors / self.members}

    def fit(self, pairs: Arrays, labels: np.ndarray, adam: MinibatchAdam, rng: np.random.Generator) -> Arrays:
        """Train on (N, 2, …) clips. A label is 1 if the first is better, 0 if the second is, and 0.5 if neither.

        `adam` minimises `loss`. Returns the values to log.
        """
        steps = pairs["features"][pairs["counts"][..., 0] > 0]
        self.filter.freeze(steps)
        signed = pairs["counts"] * np.array([1, -1], np.float32)[:, None, None]
        arrays = {
            "inputs": self.filter(pairs["features"]),
            "signed_counts": signed.reshape(len(labels), -1),
            "labels": labels.astype(np.float32),
        }
        data, indices = {}, {}
        for member in range(self.members):
            drawn = rng.integers(len(labels), size=(self.updates, self.batch_size))
            data.update(with_prefix(str(member), arrays))
            indices.update(with_prefix(str(member), dict.fromkeys(arrays, drawn)))
        adam.moments = {}
        self.params, stats = adam.run(self.params, data, indices, self.learning_rate)
        rewards = self._all_outputs(steps)[:, 0]
        self.units = np.array([rewards.mean(axis=0), np.maximum(rewards.std(axis=0), 1e-6)])
        return stats

    def get_state(self) -> Arrays:
        return {
            **with_prefix("params", self.params),
            **with_prefix("filter", self.filter.get_state()),
            "units": self.units,
        }

    def set_state(self, state: Arrays) -> None:
        self.params, self.units = under_prefix("params", state), state["units"]
        self.filter.set_state(under_prefix("filter", state))
