"""DDPG's Q networks, and the two critics that are only logged."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from irl_lib.nn.layers import dense, init_mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.policies.base import Policy
from irl_lib.samplers.paths import Path, concatenate, discount

_OUTPUT_NORM = 0.1


class QNetwork:
    """ReLU layers on a filtered observation and an action in ±1. `layer_norm` gives each a root mean square of 1."""

    def __init__(self, inputs: int, hidden_sizes: Sequence[int], layer_norm: bool) -> None:
        self._widths = [inputs, *hidden_sizes, 1]
        self._layer_norm = layer_norm

    def init_params(self, rng: np.random.Generator, name: str) -> Arrays:
        """The first weights of one such network."""
        return init_mlp(rng, name, self._widths, output_norm=_OUTPUT_NORM)

    def __call__(self, ops: Ops, params: Arrays, name: str, observations: Array, actions: Array) -> Array:
        """(N,) values."""
        x = ops.concat([observations, actions])
        for index in range(len(self._widths) - 2):
            x = dense(params, f"{name}/{index}", x)
            if self._layer_norm:
                x = x * (1 / ops.sqrt(ops.mean(x * x, 1) + 1e-5))[:, None]
            x = ops.relu(x)
        return ops.reshape(dense(params, f"{name}/out", x), (-1,))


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

    def fit(self, pieces: list[Path], policy: Policy, gamma: float, scale: float, *how: Any) -> dict[str, Any]:
        """One pass over an episode. `how` is the batch size and the learning rate."""
        rewards = scale * concatenate(pieces, "rewards")
        data = {
            "observations": policy.inputs(concatenate(pieces, "observations"))["observations"],
            "actions": policy.distribution.to_unit(concatenate(pieces, "actions")),
            "targets": discount(rewards, np.full(len(rewards), gamma)),
        }
        stats = self._fit(data, *how)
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

    def fit(self, rows: Arrays, batch: Arrays, policy: Policy, gamma: float, *how: Any) -> dict[str, Any]:
        """One pass over drawn `rows`, of which `batch` is the real critic's view."""
        data = {name: batch[name] for name in ("observations", "actions", "weights")}
        stats = self._fit({**data, "targets": self.targets(rows, policy, gamma)}, *how)
        return {"TerminationVal": stats["TerminationVal"]}
