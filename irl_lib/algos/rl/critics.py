"""Q networks, the form in which they see actions, and DDPG's two critics that are only logged."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from irl_lib.envs.spaces import Space
from irl_lib.nn.layers import dense, init_mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.policies.base import Policy
from irl_lib.policies.deterministic import UnitRange
from irl_lib.policies.distributions import LOGITS, LOGSTD, MU, DiagonalGaussian
from irl_lib.policies.squashed import RAW_MU, before_tanh, log_tanh_slope
from irl_lib.samplers.paths import Path, concatenate, discount

_OUTPUT_NORM = 0.1


class CriticActions:
    """Actions as a critic sees them: in ±1 for a Box, and otherwise as a probability for each choice of each entry."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._range = UnitRange(space) if space.kind == "Box" else None
        #: The number of choices over all entries of a discrete space, or 0 for a Box.
        self.choices = 0 if self._range else sum(space.choices)

    def of_taken(self, actions: np.ndarray) -> np.ndarray:
        """(N, …) actions of the environment -> (N, size). A discrete action is one-hot."""
        rows = np.reshape(actions, (len(actions), -1))
        if self._range:
            return self._range.to_unit(rows)
        entries = zip((rows - self._space.low).T, self._space.choices)
        return np.hstack([NUMPY.one_hot(chosen, choices) for chosen, choices in entries])

    def log_chances(self, ops: Ops, logits: Array) -> Array:
        """(N, choices) logits of discrete actions -> log probabilities, which sum to 1 within each entry."""
        ends = np.cumsum(self._space.choices).tolist()
        return ops.concat([ops.log_softmax(logits[:, start:end]) for start, end in zip([0, *ends], ends)])

    def of_policy(self, ops: Ops, dist: Arrays, noise: Array = None) -> tuple[Array, Array]:
        """A policy's (N, size) actions and (N,) entropies, through both of which gradients pass.

        Discrete actions are all weighed by their probabilities, and their entropy is exact. A Box action is drawn with
        the standard normal `noise`, and −log π of it, measured in ±1, estimates the entropy. With no noise it is the
        noiseless action, and the entropy is 0.
        """
        if not self._range:
            logs = self.log_chances(ops, dist[LOGITS])
            return ops.exp(logs), -ops.sum(ops.exp(logs) * logs, 1)
        if noise is None:
            return self._range.to_unit(dist[MU]), ops.zeros_like(dist[MU][:, 0])
        gaussian = before_tanh(dist) if RAW_MU in dist else dist
        drawn = gaussian[MU] + ops.exp(gaussian[LOGSTD]) * noise
        entropy = DiagonalGaussian(self._space).entropy(ops, gaussian) + 0.5 * ops.sum(noise * noise - 1, 1)
        if RAW_MU in dist:
            return ops.tanh(drawn), entropy + ops.sum(log_tanh_slope(ops, drawn), 1)
        limit = np.where(self._range.bounded, 1, np.inf).astype(np.float32)
        return ops.clip(self._range.to_unit(drawn), -limit, limit), entropy - float(np.log(self._range.unit).sum())


class QNetwork:
    """ReLU layers that give Q(s, a), for filtered observations and the actions of `CriticActions`.

    Args:
        inputs: the size of an observation, plus that of a Box action.
        layer_norm: scale each hidden layer to a root mean square of 1.
        choices: for discrete actions, their number. There is then an output for each, and the action weighs them.
    """

    def __init__(self, inputs: int, hidden_sizes: Sequence[int], layer_norm: bool, choices: int = 0) -> None:
        self._widths = [inputs, *hidden_sizes, choices or 1]
        self._layer_norm, self._discrete = layer_norm, choices > 0

    def init_params(self, rng: np.random.Generator, name: str) -> Arrays:
        """The first weights of one such network."""
        return init_mlp(rng, name, self._widths, output_norm=_OUTPUT_NORM)

    def __call__(self, ops: Ops, params: Arrays, name: str, observations: Array, actions: Array) -> Array:
        """(N,) values."""
        if self._discrete:
            return ops.sum(self.outputs(ops, params, name, observations) * actions, 1)
        return ops.reshape(self.outputs(ops, params, name, ops.concat([observations, actions])), (-1,))

    def outputs(self, ops: Ops, params: Arrays, name: str, x: Array) -> Array:
        """(N, inputs) -> (N, 1), or for discrete actions the (N, choices) values of them all."""
        for index in range(len(self._widths) - 2):
            x = dense(params, f"{name}/{index}", x)
            if self._layer_norm:
                x = x * (1 / ops.sqrt(ops.mean(x * x, 1) + 1e-5))[:, None]
            x = ops.relu(x)
        return dense(params, f"{name}/out", x)


class LoggedCritic:
    """A network that is fitted to targets beside the real critic. It has its own generator, so it changes no run."""

    checkpointed = ("params", "_adam", "_rng")

    def __init__(self, network: QNetwork, rng: np.random.Generator, compile: bool) -> None:
        self._network, self._rng = network, rng
        self.params = network.init_params(rng, "q")
        self._adam = MinibatchAdam(self.loss, compile)

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The loss on `observations`, `actions` and `targets`, and the values to log."""
        raise NotImplementedError

    def outputs(self, ops: Ops, params: Arrays, batch: Arrays) -> Array:
        """The network's (N,) outputs."""
        return self._network(ops, params, "q", batch["observations"], batch["actions"])

    def _fit(self, data: Arrays, batch_size: int, learning_rate: float) -> dict[str, Any]:
        indices = shuffled_minibatches(self._rng, len(data["targets"]), batch_size, 1)
        self.params, stats = self._adam.run(self.params, data, indices, learning_rate)
        return stats

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()


class MonteCarloCritic(LoggedCritic):
    """A second Q, fitted after each episode to its discounted returns."""

    def __init__(self, network: QNetwork, rng: np.random.Generator, compile: bool) -> None:
        super().__init__(network, rng, compile)
        self._open: dict[Any, list[Path]] = {}

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        q = self.outputs(ops, params, batch)
        return ops.mean((q - batch["targets"]) ** 2), {"AverageQ2": ops.mean(q), "AverageAbsQ2": ops.mean(abs(q))}

    def finished_episodes(self, paths: list[Path]) -> list[list[Path]]:
        """The pieces of each episode that these paths end."""
        episodes = []
        for path in paths:
            pieces = self._open.pop(path.get("agentid"), [])
            goes_on = pieces and pieces[-1]["timesteps"][-1] + 1 == path["timesteps"][0]
            pieces = [*pieces, path] if goes_on else [path]
            if path["terminated"] or path["truncated"]:
                episodes.append(pieces)
            else:
                self._open[path.get("agentid")] = pieces
        return episodes

    def fit(
        self, pieces: list[Path], policy: Policy, gamma: float, scale: float, batch_size: int, learning_rate: float
    ) -> dict[str, Any]:
        """One pass over the pieces of an episode, whose rewards are multiplied by `scale`. Returns values to log."""
        rewards = scale * concatenate(pieces, "rewards")
        data = {
            "observations": policy.inputs(concatenate(pieces, "observations"))["observations"],
            "actions": policy.distribution.to_unit(concatenate(pieces, "actions")),
            "targets": discount(rewards, np.full(len(rewards), gamma)),
        }
        stats = self._fit(data, batch_size, learning_rate)
        return {"AverageQ2Loss": stats.pop("Loss"), **stats}


class FailureCritic(LoggedCritic):
    """The discounted chance that an episode ends before the time limit, as a logit."""

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        ops = TensorFlowOps()
        logits = self.outputs(ops, params, batch)
        cross_entropy = ops.softplus(logits) - batch["targets"] * logits
        return ops.mean(batch["weights"] * cross_entropy), {"TerminationVal": ops.mean(ops.sigmoid(logits))}

    def targets(self, rows: Arrays, policy: Policy, gamma: float) -> np.ndarray:
        """1 for a failure, 0 for a terminal state at the time limit, and else γ times the next state's chance."""
        following, distribution = rows["next_observations"], policy.distribution
        actions = distribution.to_unit(distribution.mode(policy.dist_info(following)))
        chance = NUMPY.sigmoid(self.outputs(NUMPY, self.params, {**policy.inputs(following), "actions": actions}))
        return np.where(rows["terminated"], rows["timesteps"] + 1 < policy.spaces.max_pathlength, gamma * chance)

    def fit(
        self, rows: Arrays, batch: Arrays, policy: Policy, gamma: float, batch_size: int, learning_rate: float
    ) -> dict[str, Any]:
        """One pass over drawn `rows`. `batch` is what `make_batch` made of them. Returns the values to log."""
        data = {name: batch[name] for name in ("observations", "actions", "weights")}
        stats = self._fit({**data, "targets": self.targets(rows, policy, gamma)}, batch_size, learning_rate)
        return {"TerminationVal": stats["TerminationVal"]}
