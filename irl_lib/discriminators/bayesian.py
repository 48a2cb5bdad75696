"""The classifier of Bayesian GAIL (Jeon, Seo and Kim 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.discriminators.network import (
    RUNNING_FILTER_CLIP,
    NetworkDiscriminator,
    accuracies,
    blend,
    cross_entropy,
)
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import init_mlp, logit_bernoulli_entropy, mlp
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import gradients
from irl_lib.optim.svgd import SVGD
from irl_lib.settings import count, flag, number, when
from irl_lib.settings.kinds import MOST_OPTIONS

_UNCERTAINTY_ROWS = 250


class TransitionClassifier(NetworkDiscriminator):
    """`num_particles` classifiers that stand for a posterior over rewards, and move by SVGD.

    The first axis of every parameter runs over the particles, so that they all take each product together.
    """

    num_particles: int = count(5, doc="Classifiers that stand for the posterior.", most=MOST_OPTIONS)
    use_svgd: bool = flag(True, doc="Move them together by Stein variational gradient descent. Off, each learns alone.")
    classifier_entcoeff: float = number(1e-3, doc="The weight of the bonus for the entropy of D.")
    use_classifier_logsumexp: bool = flag(
        False, doc="Combine each side's episodes by log-sum-exp, not by their sum.", needs=when(batch_size=None)
    )
    use_reward_logsumexp: bool = flag(False, doc="Combine the classifiers' rewards by log-mean-exp, not by their mean.")
    normalize_observations: bool = flag(
        False, doc="Standardise inputs by the running statistics of both sides, and clip them to ±5."
    )

    inputs = "state_action"
    needs_episodes = True

    @classmethod
    def implied_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"batch_size": None} if given.get("use_classifier_logsumexp") else {}

    @property
    def needs_whole_episodes(self) -> bool:
        # A plain sum over episodes is the same sum over rows in any order.
        return self.use_classifier_logsumexp

    @property
    def _running_clip(self) -> float | None:
        return RUNNING_FILTER_CLIP if self.normalize_observations else None

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        picks = self.needs_actions and spaces.action.kind == "Discrete"
        #: The columns of a one-hot action that picks one of the network's outputs.
        self._pick = slice(spaces.observation.size, spaces.observation.size + spaces.action.size) if picks else None
        super().setup(spaces, rng)
        self._adam = SVGD(self.log_posterior, self.use_svgd, self.compile, self.xla)
        self._gradients = GraphFunction(self._build_gradients)
        self._last_rows: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def init_params(self, rng: np.random.Generator) -> Arrays:
        picks = self.spaces.action.size if self._pick else 0
        widths = [self.input_size - picks, *self.hidden_sizes, picks or 1]
        particles = [init_mlp(rng, "logit", widths, self.initializer) for _ in range(self.num_particles)]
        return {name: np.stack([np.atleast_2d(particle[name]) for particle in particles]) for name in particles[0]}

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered rows, (N, input_size) or (particles, N, input_size) -> (particles, N) logits."""
        if not self._pick:
            return mlp(ops, params, "logit", inputs, self.activation)[..., 0]
        states = ops.concat([inputs[..., : self._pick.start], inputs[..., self._pick.stop :]])
        outputs = mlp(ops, params, "logit", states, self.activation)
        return ops.sum(outputs * ops.stop_gradient(inputs[..., self._pick]), -1)

    def log_posterior(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Each particle's J, (particles,), and the values to log, as tensors.

        `batch` has filtered `inputs`, their `labels`, their `episodes` as numbers from 0, and `blends`.
        """
        ops, tf = TensorFlowOps(), tensorflow()
        labels, logits = batch["labels"], self.logits(ops, params, batch["inputs"])
        logs = -cross_entropy(ops, logits, labels)
        if self.use_classifier_logsumexp:
            likelihood, terms = _logsumexp_of_episodes(logs, labels, batch["episodes"])
        else:
            likelihood, terms = ops.sum(logs, 1), 1.0
        entropy = ops.mean(logit_bernoulli_entropy(ops, logits), 1)
        values = likelihood + self.classifier_entcoeff * entropy
        right = ops.mean(tf.cast(tf.equal(logits > 0, labels > 0.5), tf.float32), 0)
        stats = {"LogLikelihood": ops.mean(likelihood), "Entropy": ops.mean(entropy), **accuracies(ops, right, labels)}
        if self._penalty_weight:
            blends = tf.tile(batch["blends"][None], (self.num_particles, 1, 1))
            (slopes,) = tf.gradients(self.logits(ops, params, blends), blends)
            # A log-sum-exp is about as large as one episode's sum, so the prior then counts one episode's rows too.
            penalty = self._penalty_weight * tf.reduce_sum(slopes * slopes, (1, 2)) / terms
            values, stats["GradientPenalty"] = values - penalty, ops.mean(penalty)
        return values, stats

    def step(
        self,
        observations: Any,
        labels: Any,
        *,
        actions: Any = None,
        next_observations: Any = None,
        episodes: Any = None,
    ) -> dict[str, Any]:
        """Without `episodes`, each side's rows are one episode."""
        features, labels, episodes = self._rows(observations, labels, actions, next_observations, episodes)
        data, indices = self._prepare(features, labels, episodes=episodes)
        self.params, stats = self._adam.run(self.params, data, indices, self.learning_rate)
        self._last_rows = features, labels, episodes
        learner = data["inputs"][labels == 0]
        logits = self.logits(NUMPY, self.params, learner[:: -(-len(learner) // _UNCERTAINTY_ROWS)])
        return {**stats, "RewardUncertainty": super()._reward_of(logits).std(axis=0).mean()}

    def _rows(self, observations: Any, labels: Any, actions: Any, next_observations: Any, episodes: Any) -> Any:
        features, labels = self.features(observations, actions, next_observations), np.ravel(labels)
        episodes = labels if episodes is None else np.ravel(episodes)
        self._sides(features, labels, {"episodes": episodes})
        # The two sides may use the same numbers for different episodes.
        return features, labels, np.unique(2 * episodes + labels, return_inverse=True)[1]

    def _update_filter(self, features: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> None:
        super()._update_filter(features, learner, expert)
        if self._pick:
            self._set_filter_columns(self._pick, 0, 1)

    def get_grads_and_vars(
        self,
        observations: Any = None,
        labels: Any = None,
        *,
        actions: Any = None,
        next_observations: Any = None,
        episodes: Any = None,
    ) -> tuple[list[Arrays], list[Arrays]]:
        """Each particle's ∇J and its weights, by name. J is over all the given rows, or those of the last `step`."""
        rows = getattr(self, "_last_rows", None)
        if observations is not None:
            rows = self._rows(observations, labels, actions, next_observations, episodes)
        if rows is None:
            raise UsageError("The classifier has not taken a step yet, so pass the rows and labels that step takes.")
        features, labels, episodes = rows
        batch = {**self.make_batch(self.filter(features), labels.astype(np.float32)), "episodes": episodes}
        # A generator of its own, so that looking does not change the run.
        rng, learner = np.random.default_rng(0), np.flatnonzero(labels == 0)
        batch["blends"] = blend(rng, batch["inputs"], learner, rng.choice(np.flatnonzero(labels), len(learner)))
        slopes = self._gradients(self.params, batch)
        return _each_particle(slopes, self.num_particles), _each_particle(self.params, self.num_particles)

    def _build_gradients(self, params: Arrays, batch: Arrays) -> Arrays:
        return gradients(TensorFlowOps().sum(self.log_posterior(params, batch)[0]), params)

    def _reward_of(self, logits: np.ndarray) -> np.ndarray:
        rewards = super()._reward_of(logits)
        if self.use_reward_logsumexp:
            return np.logaddexp.reduce(rewards, axis=0) - np.float32(np.log(len(rewards)))
        return rewards.mean(axis=0)

    def get_uncertainty(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return super()._reward_of(self.get_logits(observations, actions, next_observations)).std(axis=0)

    def close(self) -> None:
        super().close()
        self._gradients.close()


def _logsumexp_of_episodes(logs: Array, labels: Array, episodes: Array) -> tuple[Array, Array]:
    """Sum (particles, N) values by episode, and add both sides' log-sum-exps. Also counts the learner's episodes."""
    tf = tensorflow()
    # XLA must know the number of segments from a shape, so there is one for each row, and most stay empty.
    segments = tf.shape(episodes)[0]
    sums = tf.unsorted_segment_sum(tf.transpose(logs), episodes, segments)
    sides = [tf.minimum(tf.unsorted_segment_sum(side, episodes, segments), 1.0) for side in (1 - labels, labels)]
    return sum(tf.reduce_logsumexp(sums - 1e30 * (1 - side[:, None]), 0) for side in sides), tf.reduce_sum(sides[0])


def _each_particle(arrays: Arrays, particles: int) -> list[Arrays]:
    return [{name: values[index].copy() for name, values in arrays.items()} for index in range(particles)]


def build_classifier(env: Any, num_particles: int = 5, *, seed: int = 0, **settings: Any) -> TransitionClassifier:
    """A `TransitionClassifier` that is sized for `env`: an id, a function that makes one, or an instance."""
    classifier = TransitionClassifier(num_particles=num_particles, **settings)
    classifier.setup(EnvSource(env).spaces, np.random.default_rng(count(0, least=0).check("seed", seed)))
    return classifier
