"""The classifier of Bayesian GAIL (Jeon, Seo and Kim 2018)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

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
from irl_lib.nn.functions import activation_setting, function_setting
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.layers import init_mlp, logit_bernoulli_entropy, mlp, normc_initializer
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.nn.params import gradients
from irl_lib.nn.variables import weights_from
from irl_lib.optim.svgd import SVGD
from irl_lib.settings import Need, count, flag, number, positive, sizes, when
from irl_lib.settings.kinds import MOST_OPTIONS

_UNCERTAINTY_ROWS = 250
_OWN_NETWORK = when(classifier_network=None)
_LOGARITHM = Need("a reward that is a logarithm", lambda part: "log_" in part.reward, at_once=True)
_SCALED_OUTPUT = Need(
    "initializer='normc' or a classifier_network",
    lambda part: part.initializer == "normc" or part.classifier_network,
    at_once=True,
)
_SOURCE_ARGUMENTS = (
    *("classifier_network", "num_particles", "classifier_entcoeff"),
    *("use_classifier_logsumexp", "use_reward_logsumexp", "normalize_observations"),
)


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

    min_input_std: float = positive(
        1e-8, doc="The least deviation that those inputs are divided by.", needs=when(normalize_observations=True)
    )
    reward_epsilon: float = number(
        0.0, doc="What is added to the argument of the reward's logarithm.", needs=_LOGARITHM
    )
    output_scale: float = positive(1.0, doc="The norm of the output layer's first columns.", needs=_SCALED_OUTPUT)
    classifier_network: Any = function_setting(
        doc="A function that builds one classifier's hidden layers in TensorFlow, from a tensor of inputs."
    )
    hidden_sizes: tuple[int, ...] = sizes(64, 64, doc="The widths of the hidden layers.", needs=_OWN_NETWORK)
    activation: Any = activation_setting(any_function=True, needs=_OWN_NETWORK)

    paper: ClassVar[dict[str, Any]] = dict(
        num_particles=5,
        hidden_sizes=(100, 100),
        output_scale=math.sqrt(2),
        learning_rate=0.01,
        num_epochs_per_step=5,
        batch_size=None,
        classifier_entcoeff=1e-3,
        use_expert_filter=False,
        normalize_observations=True,
        min_input_std=0.1,
        reward_epsilon=1e-8,
        gradient_penalty_weight=0.0,
    )
    method_name = "bgail"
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
        self.filter.min_std = self.min_input_std if self.normalize_observations else self.filter.min_std
        self._adam = SVGD(self.log_posterior, self.use_svgd, self.compile, self.xla)
        self._gradients = GraphFunction(self._build_gradients)
        self._last_rows: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def init_params(self, rng: np.random.Generator) -> Arrays:
        if self.classifier_network:
            return {}
        picks = self.spaces.action.size if self._pick else 0
        widths = [self.input_size - picks, *self.hidden_sizes, picks or 1]
        particles = [
            init_mlp(rng, "logit", widths, self.initializer, self.output_scale) for _ in range(self.num_particles)
        ]
        return {name: np.stack([np.atleast_2d(particle[name]) for particle in particles]) for name in particles[0]}

    def logits(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """Filtered rows, (N, input_size) or (particles, N, input_size) -> (particles, N) logits."""
        if not self._pick:
            return self._outputs(ops, params, inputs)[..., 0]
        states = ops.concat([inputs[..., : self._pick.start], inputs[..., self._pick.stop :]])
        return ops.sum(self._outputs(ops, params, states) * ops.stop_gradient(inputs[..., self._pick]), -1)

    def _outputs(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        """(particles, N, outputs), with an output for each discrete action or else one."""
        if not self.classifier_network:
            return mlp(ops, params, "logit", inputs, self.activation)
        tf, outputs, width = tensorflow(), [], self.spaces.action.size if self._pick else 1
        for index in range(self.num_particles):
            with weights_from(params, "", particle=(index, self.num_particles)):
                features = self.classifier_network(inputs[index] if len(inputs.shape) == 3 else inputs)
                # The sources' networks also return a recurrent state, which is None.
                features = features[0] if isinstance(features, tuple) else features
                shape, initializer = (int(features.shape[-1]), width), normc_initializer(self.output_scale)
                kernel = tf.get_variable("logit/out/kernel", shape, initializer=initializer)
                outputs.append(features @ kernel + tf.get_variable("logit/out/bias", initializer=np.zeros(width)))
        return tf.stack(outputs)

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
        return {**stats, "RewardUncertainty": self._each_reward(logits).std(axis=0).mean()}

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

    def _each_reward(self, logits: np.ndarray) -> np.ndarray:
        """(particles, N) logits -> each particle's reward."""
        rewards = super()._reward_of(logits)
        if self.reward_epsilon and _LOGARITHM.is_met(self):
            sign = 1 if self.reward == "log_d" else -1
            return sign * np.logaddexp(sign * rewards, math.log(self.reward_epsilon))
        return rewards

    def _reward_of(self, logits: np.ndarray) -> np.ndarray:
        rewards = self._each_reward(logits)
        if self.use_reward_logsumexp:
            return np.logaddexp.reduce(rewards, axis=0) - np.float32(np.log(len(rewards)))
        return rewards.mean(axis=0)

    def get_uncertainty(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        return self._each_reward(self.get_logits(observations, actions, next_observations)).std(axis=0)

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


def build_classifier(env: Any, *arguments: Any, seed: int = 0, **settings: Any) -> TransitionClassifier:
    """A `TransitionClassifier` that is sized for `env`: an id, a function that makes one, or an instance.

    Args:
        *arguments: `num_particles`. Or, as in the sources: `classifier_network`, `num_particles`,
            `classifier_entcoeff`, `use_classifier_logsumexp`, `use_reward_logsumexp` and `normalize_observations`.
        seed: fixes its first weights and its draws.
        **settings: those of the class. With a `classifier_network`, the defaults are those of `preset="paper"`.
    """
    names = _SOURCE_ARGUMENTS if len(arguments) > 1 or (arguments and callable(arguments[0])) else ("num_particles",)
    if len(arguments) > len(names) or settings.keys() & names[: len(arguments)]:
        raise UsageError(f"After env come {', '.join(names)}. Give each at most once.")
    settings.update(zip(names, arguments))
    if "classifier_network" in settings:
        settings.setdefault("preset", "paper")
    classifier = TransitionClassifier(**settings)
    classifier.setup(EnvSource(env).spaces, np.random.default_rng(count(0, least=0).check("seed", seed)))
    return classifier
