"""Fitting a policy to the expert's actions."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.pretraining.fitting import Augment, descend, group_lasso, tie_options
from irl_lib.algos.pretraining.labels import Units, finite_bounds, miss
from irl_lib.algos.rl.memory import Windows
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops, TensorFlowOps
from irl_lib.optim.adam import MinibatchAdam, shuffled_minibatches
from irl_lib.policies.base import Policy
from irl_lib.policies.distributions import LOGSTD, MU
from irl_lib.policies.mixture import MixturePolicy
from irl_lib.policies.recurrent import MEMORY
from irl_lib.settings import Configurable, Need, count, number, positive

_BLOCKS = 100
_ROUND_UPDATES = 200
#: The steps that a gradient passes back through an LSTM.
_WINDOW_LENGTH = 20
# Where the data can be fitted exactly, the error falls for ever, by less and less.
_LEAST_GAIN = 0.01
#: In `fit`: the first learning rate, the error under which the loss is smooth, and the relations' prefix.
_FIT_RATE, _SOFTNESS, _RELATIONS = 3e-3, 0.05, "relations/"
_CLONES = Need("warm_start=True, or a method that clones", lambda method: method.clones, at_once=True)


class CloningSettings(Configurable):
    """The settings that `BC` and a warm start share."""

    clone_learning_rate: float = positive(1e-3, doc="Adam's step size in cloning.", needs=_CLONES)
    clone_batch_size: int = count(64, doc="Rows in each update of cloning.", needs=_CLONES)
    clone_min_std: float = positive(
        0.05, doc="The least noise that a clone keeps, where the action space is ±1.", needs=_CLONES
    )
    validation_share: float = number(
        0.1, 0, 0.9, doc="The share of the expert's rows that is held out to stop cloning.", needs=_CLONES
    )
    patience: int = count(
        40, doc="Rounds without a gain on the held-out rows after which cloning stops.", needs=_CLONES
    )

    @property
    def clones(self) -> bool:
        """Whether these settings are in use."""
        return True


class Cloner:
    """Trains a copy of the policy's weights in rounds, and gives the policy the best on the held-out rows so far.

    The error is the cross-entropy of discrete actions, or the squared error of the mean for Box actions. For a
    `MixturePolicy` it is the negative log-likelihood for each entry, less that of a perfect fit at `clone_min_std`.

    Args:
        policy: a sized policy, whose weights and observation filter it sets.
        demos: the rows to fit, with `observations` and `actions`, or None. `add` takes more.
        settings: an object with the settings of `CloningSettings`, such as an `Imitator`.
        seed: fixes the held-out rows and the minibatches.
        xla: whether to compile the updates.
    """

    checkpointed = (
        "params",
        "best_error",
        "stale_rounds",
        "_log_std",
        "_rng",
        "_adam",
        "_added",
        "training",
        "held_out",
    )

    def __init__(
        self, policy: Policy, demos: Transitions | None, settings: CloningSettings, seed: int, xla: bool = False
    ) -> None:
        self.policy, self._settings = policy, settings
        space = policy.spaces.action
        if demos is None:
            no_rows = np.zeros((0, policy.spaces.observation.size), policy.row_dtype)
            none = np.zeros(0)
            demos = Transitions(no_rows, None, np.zeros((0, space.low.size), space.dtype), none, none, none, None, [])
        self._box = space.kind == "Box"
        if not self._box:
            settings.refuse_changed(["clone_min_std"], f"Box actions, and the environment has {space}")
        self._rng = random_stream(seed, Stream.CLONING)
        self.training, self.held_out = self._split(len(demos.observations), settings.validation_share)
        self._observations = demos.observations
        # Whole numbers in a Box are fitted as real ones.
        actions = np.asarray(demos.actions, np.float32 if self._box else None)
        self._actions = actions.reshape(len(demos.observations), space.low.size)
        if self._box and len(self._actions):
            policy.scale_to_actions(self._actions, loose_bounds=True)
        scaled: Any = policy if getattr(policy, "scale_to_bounds", False) else None
        self._radius = scaled.action_radius if scaled else Units.of(space).radius
        self._bounds = [bound / self._radius for bound in finite_bounds(space)]
        self._episodes = np.zeros(len(self._actions), int) if demos.episodes is None else demos.episodes
        #: The rows that `add` took. Unlike the demonstrations, they are saved with the cloner.
        self._added: Arrays = {}
        self._adam = MinibatchAdam(self.loss, xla=xla)
        self._log_std = np.log(settings.clone_min_std * self._radius)
        self.params: Arrays = {}
        self.best_error: float | None = None
        self.stale_rounds = 0

    def add(self, observations: np.ndarray, actions: np.ndarray, episodes: np.ndarray | None = None) -> None:
        """Take N more flat observations and their actions, and go on from the present weights.

        `episodes` numbers each row's episode, for a policy with a memory. Some of the rows are held out.
        """
        known = self._rows()
        start, first_episode = len(known["actions"]), known["episodes"].max(initial=-1) + 1
        new = {
            "observations": np.asarray(observations, known["observations"].dtype),
            "actions": np.asarray(actions, known["actions"].dtype).reshape(len(observations), -1),
            "episodes": first_episode + (np.zeros(len(observations), int) if episodes is None else episodes),
        }
        self._added = {name: np.concatenate([self._added[name], new[name]]) for name in new} if self._added else new
        training, held_out = self._split(len(observations), self._settings.validation_share * (len(observations) > 1))
        self.training, self.held_out = np.r_[self.training, start + training], np.r_[self.held_out, start + held_out]
        # Errors on other rows cannot be compared.
        self.params, self.best_error, self.stale_rounds = self.params and self.policy.params, None, 0

    def _rows(self) -> Arrays:
        rows = {"observations": self._observations, "actions": self._actions, "episodes": self._episodes}
        return {name: np.concatenate([rows[name], self._added[name]]) for name in rows} if self._added else rows

    def _inputs(self, rows: Arrays) -> Arrays:
        """What the policy sees of the rows. A memory is replayed along their episodes with the present weights."""
        inputs = self.policy.inputs(rows["observations"])
        if self.policy.has_memory:
            inputs["memory"] = self.policy.memory_along(rows["observations"], rows["episodes"])
        return inputs

    def _targets(self, rows: Arrays) -> np.ndarray:
        """What the policy should output at each row."""
        if isinstance(self.policy, MixturePolicy):
            return self.policy.chunks_of(rows["actions"], rows["episodes"])
        return rows["actions"]

    def _minibatches(self, rows: Arrays) -> tuple[Arrays, Arrays]:
        """The arrays of a round's batches and their indices: whole epochs, enough for 200 updates."""
        policy, targets = self.policy, self._targets(rows)
        if isinstance(policy, MixturePolicy):
            # With this much noise on the actions, no component can shrink onto a single one.
            least = np.tile(self._settings.clone_min_std * self._radius, policy.chunk)
            targets = targets + least * self._rng.standard_normal(targets.shape, np.float32)
        data, chosen = {**self._inputs(rows), "actions": targets}, self.training
        if policy.unrolls_memory:
            ends = np.flatnonzero(np.diff(rows["episodes"])) + 1
            parts = zip(np.split(rows["observations"], ends), np.split(data[MEMORY], ends))
            paths: list[Arrays] = [{"observations": seen, "info": {MEMORY: memory}} for seen, memory in parts]
            longest = max(len(path["observations"]) for path in paths)
            data.update(policy.replay_inputs(paths, min(_WINDOW_LENGTH, longest)))
            # A window may hold rows that are held out. They feed the memory, and do not count in the loss.
            data["counts"] = np.isin(np.arange(len(targets)), self.training).astype(np.float32)
            chosen = np.arange(Windows(data).count)
        windows = Windows(data)
        # The rows of one window are much alike, so a batch has several.
        size = max(self._settings.clone_batch_size // windows.length, min(self._settings.clone_batch_size, 8))
        epochs = -(-_ROUND_UPDATES // max(len(chosen) // size, 1))
        return windows.arrays, windows.indices(chosen[shuffled_minibatches(self._rng, len(chosen), size, epochs)])

    def _split(self, rows: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Hold out stretches of rows, since a row's neighbours would give it away."""
        if not (share and rows):
            return np.arange(rows), np.arange(0)
        if rows < 2:
            raise UsageError("One step of demonstration cannot be split. Give more, or set validation_share=0.")
        blocks = min(rows, _BLOCKS)
        chosen = self._rng.permutation(blocks)[: np.clip(round(share * blocks), 1, blocks - 1)]
        held_out = np.isin(np.arange(rows) * blocks // rows, chosen)
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    @property
    def stopped(self) -> bool:
        """Whether `patience` rounds have passed without a gain of 1% on the best."""
        return self.stale_rounds >= self._settings.patience

    def _errors(self, ops: Ops, dist: Arrays, actions: Array) -> Array:
        """(N, entries) for a single Gaussian, in units in which the space is ±1. Otherwise (N,)."""
        if isinstance(self.policy, MixturePolicy):
            least = np.log(self._settings.clone_min_std * self._radius * np.sqrt(2 * np.pi)).mean()
            entries = self.policy.chunk * len(self._radius)
            return -self.policy.log_likelihood(ops, dist, actions) / entries - float(least)
        if not self._box:
            return -self.policy.distribution.log_prob(ops, dist, actions)
        return miss(ops, dist[MU] / self._radius, actions / self._radius, *self._bounds) ** 2

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """The mean error, and for Box actions a pull of log σ towards `batch["log_std"]`. See `fit` for the rest."""
        ops = TensorFlowOps()
        dist = self.policy.forward(ops, self._network(params, batch), batch)
        errors = self._errors(ops, dist, batch["actions"])
        if "sparsity" in batch and self._box:
            errors = ops.sqrt(errors + _SOFTNESS**2)
        if "counts" in batch:
            errors *= batch["counts"][:, None] if self._box else batch["counts"]
        error = ops.mean(errors * batch["trust"] if "trust" in batch else errors)
        if "sparsity" not in batch:
            return error + (ops.mean((dist[LOGSTD] - batch["log_std"]) ** 2) if LOGSTD in dist else 0.0), {
                "Error": error
            }
        return error + batch["sparsity"] * group_lasso(ops, params), {}

    def _network(self, params: Arrays, given: Arrays) -> Arrays:
        """The policy's own weights. Those of the relations fold into the first layer, since both are linear."""
        own = {name: params[name] for name in params if not name.startswith(_RELATIONS)}
        for name in (name[len(_RELATIONS) :] for name in params.keys() - own.keys()):
            own[name] = own[name] + given["relations"] @ params[_RELATIONS + name]
        return tie_options(self.policy, own)

    def fit(
        self, data: Arrays | Augment, rows: np.ndarray, sparsity: float, relations: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Fit the policy from new weights, with an update for each of the (updates, batch size) `rows` of `data`.

        The error of Box actions is absolute, so that a few wrong labels cannot pull far, and is weighed by any `trust`.
        `sparsity` weighs a group lasso on the inputs. The (size, K) `relations` give K further, linear inputs.
        """
        params = {**self.policy.params, **self.policy.init_params(rng)}
        params = {name: np.asarray(params[name], np.float32) for name in self.policy.params}
        for name in [name for name in params if name.endswith("/0/kernel") and relations.size]:
            shape = relations.shape[1], params[name].shape[1]
            params[_RELATIONS + name] = rng.standard_normal(shape, np.float32) * params[name].std()
        given = {"sparsity": sparsity, "relations": relations.astype(np.float32)}
        self.policy.params = self._network(descend(self._adam, params, data, rows, _FIT_RATE, given)[0], given)

    def round(self) -> dict[str, Any]:
        """Whole epochs, enough for 200 updates. Returns the values to log."""
        policy, settings, known = self.policy, self._settings, self._rows()
        if not self.params:
            self._fix_filter(known["observations"][self.training])
        data, rows = self._minibatches(known)
        params, stats = self._adam.run(
            self.params or policy.params, data, rows, settings.clone_learning_rate, {"log_std": self._log_std}
        )
        best, policy.params = policy.params, tie_options(self.policy, params)
        judged = self.held_out if len(self.held_out) else self.training
        dist = policy.evaluate_inputs({name: values[judged] for name, values in self._inputs(known).items()})
        errors = self._errors(NUMPY, dist, self._targets(known)[judged])
        if LOGSTD in dist:
            # The noise is what the mean leaves unexplained. A free log σ need not walk there in Adam's small steps.
            self._log_std = np.log(np.maximum(np.sqrt(errors.mean(axis=0)), settings.clone_min_std) * self._radius)
            shift = (self._log_std - dist[LOGSTD].mean(axis=0)).astype(np.float32)
            policy.params = {name: p + shift if name.endswith("/logstd") else p for name, p in policy.params.items()}
        self.params, error = policy.params, float(errors.mean())
        gain = np.inf if self.best_error is None else self.best_error - error
        self.stale_rounds = 0 if gain > _LEAST_GAIN * max(error, _LEAST_GAIN) else self.stale_rounds + 1
        if gain > 0:
            self.best_error = error
        else:
            policy.params = best
        return {
            "Updates": len(rows["actions"]),
            "TrainingError": stats["Error"],
            "ValidationError": error if len(self.held_out) else None,
            "BestError": self.best_error,
        }

    def _fix_filter(self, observations: np.ndarray) -> None:
        """The weights fit only the filter that they were trained with, so a new one becomes the expert's for good."""
        if self.policy.ob_rms and not self.policy.ob_rms.count:
            self.policy.ob_rms.freeze(observations)

    def close(self) -> None:
        """Free the graph."""
        self._adam.close()
