"""A policy for cloning people, who do one thing in several ways, pause, and act on what they saw before."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops
from irl_lib.policies.convolutional import ImagePolicy
from irl_lib.policies.distributions import LOGSTD, MU
from irl_lib.policies.mlp import GaussianMLPPolicy
from irl_lib.policies.recurrent import MEMORY, MemoryPolicy
from irl_lib.settings import count

WEIGHTS, MEANS, LOGSTDS = "mixture_logits", "mixture_mu", "mixture_logstd"
#: Components that start alike would learn alike, so the first outputs are larger than other policies'.
_OUTPUT_NORM = 0.3


class MixturePolicy(MemoryPolicy, GaussianMLPPolicy):
    """A mixture of Gaussians over the next `chunk` Box actions, given the last `history` observations.

    It picks one component, and plays that chunk to its end before it looks again. Without noise it takes the mean of
    the likeliest component. Only cloning trains it. Call `reset` before each episode of `act`.

    `forward` gives `mixture_logits`, (N, components), and `mixture_mu` and `mixture_logstd`, each
    (N, components, chunk·action size). The memory holds the earlier observations, the chunk's remaining actions, and
    how many those are.
    """

    components: int = count(5, doc="Gaussians in the mixture, one for each way of acting in a state.", most=64)
    history: int = count(1, doc="How many observations it sees, the present one included.", most=64)
    chunk: int = count(1, doc="How many actions it plans at once, and then plays without looking.", most=256)
    hidden_sizes: tuple[int, ...] = (128, 128)
    gaussian_fixed_var = False

    # In the middle of a chunk, an action has no probability given the state.
    stochastic: ClassVar[bool] = False

    @property
    def _past_size(self) -> int:
        return (self.history - 1) * self.spaces.observation.size

    @property
    def memory_size(self) -> int:
        return self._past_size + (self.chunk - 1) * self.distribution.size + (self.chunk > 1)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        features, *hidden, per_action = self._widths()
        widths = [self.history * features, *hidden, self.components * (1 + self.chunk * per_action)]
        layers = init_mlp(rng, "policy", widths, self.initializer, _OUTPUT_NORM)
        return {**self._init_encoder(rng), **layers, **self._init_logstd("policy")}

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        present, size = inputs["observations"], self.spaces.observation.size
        shape = (-1, *(int(length) for length in present.shape[1:]))
        past = [ops.reshape(inputs[MEMORY][:, at : at + size], shape) for at in range(0, self._past_size, size)]
        features = ops.concat([self._encode(ops, params, seen)[0] for seen in (present, *past)])
        outputs = mlp(ops, params, "policy", features, self.activation)
        per_action = ops.reshape(outputs[:, self.components :], (-1, self.components * self.chunk, self._widths()[-1]))
        gaussians = self._gaussian(ops, per_action, params.get("policy/logstd"))
        shape = (-1, self.components, self.chunk * self.distribution.size)
        means, logstds = (ops.reshape(gaussians[name], shape) for name in (MU, LOGSTD))
        return {WEIGHTS: outputs[:, : self.components], MEANS: means, LOGSTDS: logstds}

    def log_likelihood(self, ops: Ops, dist: Arrays, chunks: Array) -> Array:
        """log Σ_k w_k N(chunk; μ_k, σ_k) of (N, chunk·action size) actions: (N,)."""
        z = (chunks[:, None, :] - dist[MEANS]) * ops.exp(-dist[LOGSTDS])
        joint = ops.log_softmax(dist[WEIGHTS]) - ops.sum(0.5 * z * z + dist[LOGSTDS] + 0.5 * math.log(2 * math.pi), 2)
        # Every column of x − log_softmax(x) is log Σ exp x. The softmax weighs the most precise ones highest.
        return ops.sum(ops.stop_gradient(ops.softmax(joint)) * (joint - ops.log_softmax(joint)), 1)

    def chunks_of(self, actions: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """For N consecutive steps, each one's action and those after it. An episode's last action is repeated."""
        rows = np.arange(len(actions))
        last = np.flatnonzero(np.append(episodes[1:] != episodes[:-1], True))
        ahead = np.minimum(rows[:, None] + np.arange(self.chunk), last[np.searchsorted(last, rows), None])
        return actions[ahead].reshape(len(actions), -1)

    def memory_along(self, observations: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """The earlier observations of each step, with no chunk under way."""
        memories, size = np.zeros((len(observations), self.memory_size), np.float32), self.spaces.observation.size
        seen = self.inputs(observations)["observations"].reshape(len(observations), -1)
        for back in range(1, min(self.history, len(seen))):
            same_episode = episodes[back:] == episodes[:-back]
            memories[back:, (back - 1) * size : back * size] = seen[:-back] * same_episode[:, None]
        return memories

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """For each step: Gumbel noise that picks a component, and then normal noise for a whole chunk."""
        picks = rng.gumbel(size=(steps, self.components))
        return np.hstack([picks, rng.standard_normal((steps, self.chunk * self.distribution.size))]).astype(np.float32)

    def step(
        self, observations: np.ndarray, memory: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        inputs, size = {**self.inputs(observations), MEMORY: memory}, self.distribution.size
        dist = self.evaluate_inputs(inputs)
        logits, plans = dist[WEIGHTS], dist[MEANS]
        if noise is not None:
            logits = logits + noise[:, : self.components]
            plans = plans + np.exp(dist[LOGSTDS]) * noise[:, None, self.components :]
        plan = (NUMPY.one_hot(logits.argmax(axis=1), self.components)[:, :, None] * plans).sum(axis=1)
        remembered = []
        if self.history > 1:
            seen = np.hstack([inputs["observations"].reshape(len(memory), -1), memory])
            remembered.append(seen[:, : self._past_size])
        if self.chunk > 1:
            rest, left = memory[:, self._past_size : -1], memory[:, -1:]
            plan = np.where(left > 0, np.hstack([rest, plan[:, -size:]]), plan)
            remembered += [plan[:, size:], np.where(left > 0, left - 1, np.float32(self.chunk - 1))]
        return plan[:, :size], dist, np.hstack(remembered) if remembered else memory


class ConvolutionalMixturePolicy(MixturePolicy, ImagePolicy):
    """`MixturePolicy` on the convolutions of `ConvolutionalPolicy`, which each observation of the history passes."""

    hidden_sizes = (256,)
