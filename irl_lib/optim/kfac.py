"""Kronecker-factored approximate curvature (Martens and Grosse 2015), with the trust region of Ba et al. (2017)."""

from __future__ import annotations

import math
import warnings
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from irl_lib import logger
from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays
from irl_lib.optim.kfac_blocks import JOINT, kronecker_factors
from irl_lib.optim.kfac_factors import Blocks, Factors, solve
from irl_lib.settings import count, flag, number, optional, positive, unknown_name


class KfacOptimizer:
    """Steps along the natural gradient, with each layer's Fisher matrix taken as a Kronecker product A ⊗ G.

    `minimize`, or `compute_and_apply_stats` and `apply_gradients`, add the update to a static graph with variables.
    `apply_stats` and `compute_changes` are the same on arrays. The state is kept in NumPy, not in variables:
    save it with `get_state`.

    `learning_rate` and `cold_lr` may be tensors. `weight_decay_dict` maps variables, or their names, to the decay
    that their loss has, which is added to the damping. A factor wider than `max_factor_size` keeps only blocks along
    its diagonal. With `verbose` above 0, the blocks that it finds in a graph are written to `irl_lib.logger`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.9,
        clip_kl: float = 0.01,
        kfac_update: int = 2,
        epsilon: float = 0.01,
        stats_decay: float = 0.95,
        cold_iter: int = 100,
        cold_lr: Any = None,
        max_grad_norm: float | None = 0.5,
        weight_decay_dict: dict[Any, float] | None = None,
        async_eigen_decomp: bool = False,
        max_factor_size: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.verbose = count(0, least=0).check("verbose", int(verbose) if isinstance(verbose, bool) else verbose)
        self.learning_rate = _rate("learning_rate", learning_rate)
        self.momentum = number(None, 0, 1).check("momentum", momentum)
        if self.momentum == 1:
            raise UsageError("momentum must be below 1, since the step is scaled by 1 − momentum.")
        self.clip_kl = positive(None).check("clip_kl", clip_kl)
        self.kfac_update = count(None).check("kfac_update", kfac_update)
        self.epsilon = positive(None).check("epsilon", epsilon)
        self.stats_decay = number(None, 0, 1).check("stats_decay", stats_decay)
        self.cold_iter = count(None, least=0).check("cold_iter", cold_iter)
        self.cold_lr = None if cold_lr is None else _rate("cold_lr", cold_lr)
        self.max_grad_norm = optional(positive(None)).check("max_grad_norm", max_grad_norm)
        self.weight_decay_dict = {
            _name(key): number(None).check("A weight decay", value) for key, value in (weight_decay_dict or {}).items()
        }
        self.async_eigen_decomp = flag(False).check("async_eigen_decomp", async_eigen_decomp)
        self.max_factor_size = optional(count(None)).check("max_factor_size", max_factor_size)
        self.factors = Factors()
        #: The updates so far, and how often a NaN or a failed eigendecomposition was passed over.
        self.steps = self.failures = 0
        self._velocity: Arrays = {}
        self._cold = True
        self._stats_op: Any = None

    def minimize(self, loss: Array, fisher_loss: Array, var_list: Sequence[Any] | None = None) -> Any:
        """The operation that updates the factors, and then the variables (by default all trainable ones).

        It can also be unpacked as `(update_op, q_runner)`, as in the sources.
        """
        tf = tensorflow()
        with _graph_of("loss", loss).as_default():
            variables = list(tf.trainable_variables() if var_list is None else var_list)
            self.compute_and_apply_stats(fisher_loss, variables)
            pairs = list(zip(tf.gradients(loss, variables), variables))
            # A loss that is fetched along with the update is the one from before it.
            with tf.control_dependencies([loss]):
                return self.apply_gradients(pairs)

    def compute_and_apply_stats(self, fisher_loss: Array, var_list: Sequence[Any] | None = None) -> Any:
        """The operation that takes a batch into the factors. `fisher_loss` is a mean log-likelihood over its rows."""
        tf = tensorflow()
        with _graph_of("fisher_loss", fisher_loss).as_default():
            variables = {_name(var): var for var in (tf.trainable_variables() if var_list is None else var_list)}
            factors = kronecker_factors(fisher_loss, variables, self.max_factor_size)
            self._check_decays(variables, factors)
            if self.verbose:
                logger.log(f"K-FAC has a block for each of: {', '.join(factors)}.")

            def take(*arrays: np.ndarray) -> None:
                self.apply_stats(tf.nest.pack_sequence_as(factors, arrays))

            self._stats_op = tf.py_func(take, tf.nest.flatten(factors), [], name="kfac_stats")
            self._watched = set(variables)
        return self._stats_op

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Array, Any]]) -> Any:
        """The operation that moves the variables. It runs the one from `compute_and_apply_stats` first."""
        tf, pairs = tensorflow(), list(grads_and_vars)
        names = [_name(var) for _, var in pairs]
        if self._stats_op is None or set(names) != self._watched:
            raise UsageError("Call compute_and_apply_stats first, with the variables that apply_gradients gets.")
        if all(gradient is None for gradient, _ in pairs):
            raise UsageError("The loss depends on none of the variables.")

        def changes(learning_rate: float, cold_lr: float, *gradients: np.ndarray) -> list[np.ndarray]:
            found = self.compute_changes(dict(zip(names, gradients)), float(learning_rate), float(cold_lr))
            return [np.asarray(found[name], gradient.dtype) for name, gradient in zip(names, gradients)]

        with self._stats_op.graph.as_default(), tf.control_dependencies([self._stats_op]):
            rates = [self.learning_rate, self.learning_rate if self.cold_lr is None else self.cold_lr]
            gradients = [tf.zeros_like(var) if grad is None else tf.convert_to_tensor(grad) for grad, var in pairs]
            found = tf.py_func(changes, [*rates, *gradients], [grad.dtype for grad in gradients], name="kfac_step")
            update = tf.group([tf.assign_add(var, change) for (_, var), change in zip(pairs, found)])
        return _unpackable(update, _QueueRunner() if self.async_eigen_decomp else None)

    def _check_decays(self, names: Iterable[str], blocks: Iterable[str]) -> None:
        for name in self.weight_decay_dict.keys() - set(names):
            raise unknown_name("variable in weight_decay_dict", name, names)
        for kernel, _, bias in (block.partition(JOINT) for block in blocks):
            if self.weight_decay_dict.get(bias, 0) not in (0, self.weight_decay_dict.get(kernel)):
                raise UsageError(f"'{bias}' is damped along with '{kernel}'. Give it the same weight decay, or none.")

    def apply_stats(self, factors: Blocks) -> None:
        """Take in one batch's `kronecker_factors`. Those of a changed network start the means and momentum afresh."""
        if not all(np.isfinite(factor).all() for block in factors.values() for factor in block.values()):
            self._fail("A batch gave NaN or infinite factors, and is left out of them.")
            return
        if not self.factors.fits(factors):
            self.factors, self._velocity = Factors(), {}
        self.factors.update(factors, self.stats_decay, self.cold_iter)

    def compute_changes(self, gradients: Arrays, learning_rate: float, cold_lr: float | None = None) -> Arrays:
        """One update: what to add to each parameter. It is zero if the update would not be finite."""
        warm_steps = self.steps - self.cold_iter
        due = warm_steps >= 0 and (warm_steps % self.kfac_update == 0 or not self.factors.ready)
        if due and not self.factors.refresh(self.async_eigen_decomp):
            self._fail("An eigendecomposition failed, so the last good one stays.")
        cold = not self.factors.ready
        with np.errstate(all="ignore"):
            if cold:
                direction, rate = gradients, learning_rate if cold_lr is None else cold_lr
                size, limit = _inner(gradients, gradients), (self.max_grad_norm or math.inf) ** 2
            else:
                direction, rate = self.natural_gradient(gradients), learning_rate * (1 - self.momentum)
                size, limit = learning_rate**2 * _inner(direction, gradients), self.clip_kl
            scale = math.sqrt(limit / size) if size > limit else 1
            old = self._velocity if cold == self._cold else {}
            velocity = {name: self.momentum * old.get(name, 0) + scale * value for name, value in direction.items()}
            changes = {name: -rate * value for name, value in velocity.items()}
        if not all(np.isfinite(change).all() for change in changes.values()):
            self._fail("An update was NaN or infinite, and is left out. Check the loss and its inputs.")
            return {name: np.zeros_like(value) for name, value in gradients.items()}
        self._velocity = {name: np.asarray(value) for name, value in velocity.items()}  # a scalar keeps its type
        self._cold, self.steps = cold, self.steps + 1
        return changes

    def update(self, params: Arrays, gradients: Arrays, factors: Blocks) -> Arrays:
        """`apply_stats` and `compute_changes` at the optimiser's own rates. Returns the new parameters."""
        self.apply_stats(factors)
        changes = self.compute_changes(gradients, self.learning_rate, self.cold_lr)
        return {name: np.asarray(value + changes[name]) for name, value in params.items()}

    def natural_gradient(self, gradients: Arrays) -> Arrays:
        """(A ⊗ G + ε + weight decay)⁻¹·∇ for each block. A parameter that is in none has no curvature."""
        damping = {name: self.epsilon + self.weight_decay_dict.get(name, 0) for name in gradients}
        natural = {name: value / damping[name] for name, value in gradients.items()}
        for block, basis in self.factors.bases.items():
            names = block.split(JOINT)
            first = np.asarray(gradients[names[0]])
            outputs = first.size if len(basis["e_A"]) == 1 else first.shape[-1]
            rows = [np.reshape(gradients[name], (-1, outputs)) for name in names]
            solved = np.split(solve(basis, np.concatenate(rows), damping[names[0]]), [len(rows[0])])
            natural.update({name: part.reshape(np.shape(gradients[name])) for name, part in zip(names, solved)})
        return natural

    def _fail(self, message: str) -> None:
        self.failures += 1
        warnings.warn(f"K-FAC: {message}", RuntimeWarning, stacklevel=2)

    def get_state(self) -> dict[str, Any]:
        """Counters, momentum and factors, as nested dicts of arrays and numbers under the parameters' names."""
        counters = {"steps": self.steps, "failures": self.failures, "cold": self._cold}
        return {**counters, "velocity": self._velocity, "factors": self.factors.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take the state from `get_state`, which any version of TensorFlow may have made."""
        self.steps, self.failures, self._cold = state["steps"], state["failures"], state["cold"]
        self._velocity = state["velocity"]
        self.factors.set_state(state["factors"])


class _QueueRunner:
    """Where the sources have the user start threads for the eigendecompositions. The optimiser starts its own."""

    def create_threads(self, sess: Any, coord: Any = None, daemon: bool = False, start: bool = False) -> list[Any]:
        """The threads that the user must join: none."""
        return []


def _unpackable(operation: Any, q_runner: _QueueRunner | None) -> Any:
    """The same `tf.Operation`, which now also unpacks as `(operation, q_runner)`."""

    def both(self: Any) -> Iterator[Any]:
        return iter((self, q_runner))

    operation.__class__ = type("Operation", (type(operation),), {"__iter__": both, "__slots__": ()})
    return operation


def _graph_of(name: str, loss: Array) -> Any:
    if not hasattr(loss, "graph") or loss.shape.ndims:
        raise UsageError(f"{name} must be a scalar in a static graph, built within tf.Graph().as_default().")
    return loss.graph


def _inner(first: Arrays, second: Arrays) -> float:
    return sum(float(np.sum(np.multiply(first[name], second[name], dtype=np.float64))) for name in sorted(first))


def _rate(name: str, value: Any) -> Any:
    return value if hasattr(value, "graph") else number(None).check(name, value)


def _name(key: Any) -> str:
    """The name of a variable, or of what `variable.ref()` refers to, without the output's number."""
    key = key.deref() if hasattr(key, "deref") else key
    return getattr(key, "name", key).split(":")[0]
