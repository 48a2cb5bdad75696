"""Many alternating updates of several sets of weights, with their target networks, in one call."""

from __future__ import annotations

from typing import Any, Dict, Iterable

import numpy as np

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flatten, gradients, under_prefix, unflatten, unflatten_tensor, with_prefix
from irl_lib.nn.variables import NewWeights, weights_from
from irl_lib.optim.adam import Loss, adam_step

#: Arrays for each named set of weights.
WeightSets = Dict[str, Arrays]

#: The statistic that has a value for each row of the batch, and so is not summed.
ERRORS = "errors"


class AlternatingAdam:
    """Each update takes an Adam step on every loss in turn, and then moves the target networks.

    A loss trains the set of weights of its own name. Its batch also holds every other set as `NAME/…`, as the earlier
    losses of the update left it, and every target network as `target_NAME/…`.

    Args:
        losses: for each set's name, `loss(params, batch) -> (loss, statistics)`. One may report `errors` for each row.
        targets: the names of the sets that have a target network.
        size: calls are padded to this many updates, so that XLA compiles once.
        compile: off, each update is a call of its own.
        xla: compile with XLA, where TensorFlow has it.
    """

    checkpointed = ("state",)

    def __init__(
        self, losses: dict[str, Loss], targets: Iterable[str], size: int, compile: bool = True, xla: bool = False
    ) -> None:
        self.losses, self.targets = dict(losses), set(targets)
        self._size = size if compile else 1
        self._function = GraphFunction(self._loop, xla and compile, takes_weights=False)
        #: For each set: Adam's `m/…`, `v/…` and `t`, and any target network as `target/…`.
        self.state: WeightSets = {}

    def run(
        self, params: WeightSets, batches: Arrays, plan: Arrays, constants: Arrays
    ) -> tuple[WeightSets, Any, WeightSets]:
        """Update each set in `params` on `batches`, which are (updates, batch size, …) arrays.

        Args:
            plan: (updates,) arrays. `tau` is the share by which the targets move. `NAME_steps` is the number of steps
                that a set takes, and without it the set takes one.
            constants: `NAME_learning_rate` for each set, `gradient_clip`, and anything else for the batches.

        Returns:
            The new weights, with any variable that a loss asked for. The (updates, batch size) errors, or None if no
            loss reports them. For each set, its statistics summed over its steps.
        """
        try:
            return self._run(params, batches, plan, constants)
        except NewWeights as new:
            params = {name: {**params[name], **new.weights.get(name, {})} for name in params}
        return self._run(params, batches, plan, constants)

    def _run(
        self, params: WeightSets, batches: Arrays, plan: Arrays, constants: Arrays
    ) -> tuple[WeightSets, Any, WeightSets]:
        self._like = {name: self._with_state(name, params[name]) for name in self.losses}
        vectors = {name: flatten(arrays) for name, arrays in self._like.items()}
        updates, errors = len(plan["tau"]), []
        totals: WeightSets = {name: {} for name in self.losses}
        for start in range(0, updates, self._size):
            count = min(self._size, updates - start)
            parts = ({key: self._padded(rows[start:]) for key, rows in each.items()} for each in (batches, plan))
            inputs = {**with_prefix("weights", vectors), **with_prefix("fixed", constants), "count": count}
            vectors, sums, reported = self._function(inputs, *parts)
            for name, loss in self.losses.items():
                if not (np.isfinite(sums[name].pop("Loss")) and np.isfinite(vectors[name]).all()):
                    culprit = getattr(loss, "__qualname__", f"The loss of {name}")
                    raise FloatingPointError(f"{culprit} or its gradient is NaN or infinite, so it was rejected.")
                totals[name] = {key: totals[name].get(key, 0.0) + value for key, value in sums[name].items()}
            errors += [rows[:count] for rows in reported]
        sets = {name: unflatten(vectors[name], self._like[name]) for name in self.losses}
        self.state = {name: {k: v for k, v in sets[name].items() if not k.startswith("theta/")} for name in sets}
        weights = {name: under_prefix("theta", sets[name]) for name in sets}
        return weights, np.concatenate(errors) if errors else None, totals

    def close(self) -> None:
        """Free the graph."""
        self._function.close()

    def _with_state(self, name: str, params: Arrays) -> Arrays:
        """A set's weights as `theta/…`, with its state."""
        state = self.state.get(name, {})
        # A new network, or one whose options or gate have changed, starts afresh.
        if _shapes(under_prefix("m", state)) != _shapes(params) or not state:
            zeros = {f"{moment}/{key}": 0 * value for moment in "mv" for key, value in params.items()}
            target = with_prefix("target", params) if name in self.targets else {}
            state = {**zeros, "t": np.zeros((), np.float32), **target}
        return {**state, **with_prefix("theta", params)}

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        missing = self._size - len(rows)
        return rows[: self._size] if missing <= 0 else np.concatenate([rows, np.repeat(rows[-1:], missing, axis=0)])

    def _measure(self, name: str, sets: WeightSets, batch: Arrays) -> Arrays:
        """A set's `Loss` and statistics."""
        tf, batch = tensorflow(), dict(batch)
        for other, arrays in sets.items():
            batch.update(with_prefix(f"target_{other}", under_prefix("target", arrays)))
            if other != name:
                # Their last step may have depended on this set, and no gradient must pass back through that step.
                weights = {key: tf.stop_gradient(value) for key, value in under_prefix("theta", arrays).items()}
                batch.update(with_prefix(other, weights))
        params = under_prefix("theta", sets[name])
        with weights_from(params, owner=name):
            loss, stats = self.losses[name](params, batch)
        return {key: tf.cast(value, tf.float32) for key, value in {**stats, "Loss": loss}.items()}

    def _step(self, name: str, sets: WeightSets, sums: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
        """One set, and the sums of its statistics, after one Adam step."""
        stats, old, limit = self._measure(name, sets, batch), sets[name], batch["gradient_clip"]
        new = {**old, "t": old["t"] + 1}
        for key, gradient in gradients(stats["Loss"], under_prefix("theta", old)).items():
            # The second term keeps the clip from hiding a gradient that is not finite.
            gradient = tensorflow().clip_by_value(gradient, -limit, limit) + 0 * gradient
            state = {"t": old["t"], **{kind: old[f"{kind}/{key}"] for kind in ("theta", "m", "v")}}
            state = adam_step(state, gradient, batch[f"{name}_learning_rate"])
            new.update({f"{kind}/{key}": state[kind] for kind in ("theta", "m", "v")})
        return new, {key: stats[key] if key == ERRORS else total + stats[key] for key, total in sums.items()}

    def _steps(self, count: Array, name: str, sets: WeightSets, sums: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
        """`_step`, as often as the tensor `count` says."""

        def step(left: Array, own: Arrays, own_sums: Arrays) -> tuple[Any, ...]:
            return (left - 1, *self._step(name, {**sets, name: own}, own_sums, batch))

        start = count, sets[name], sums
        _, own, sums = tensorflow().while_loop(lambda left, *_: left > 0, step, start, parallel_iterations=1)
        return own, sums

    def _loop(self, inputs: Arrays, batches: Arrays, plan: Arrays) -> tuple[Arrays, WeightSets, list[Array]]:
        tf = tensorflow()

        def batch_at(index: Array) -> Arrays:
            return {**under_prefix("fixed", inputs), **{key: tf.gather(rows, index) for key, rows in batches.items()}}

        def goes_on(index: Array, sets: WeightSets, sums: WeightSets, errors: Array) -> Array:
            # Stopping at the first NaN keeps it from spreading to an earlier loss, which would take the blame.
            return (index < inputs["count"]) & tf.is_finite(sum(each["Loss"] for each in sums.values()))

        def update(index: Array, sets: WeightSets, sums: WeightSets, errors: Array) -> tuple[Any, ...]:
            batch, sets, sums = batch_at(index), dict(sets), dict(sums)
            for name in self.losses:
                if f"{name}_steps" in plan:
                    sets[name], sums[name] = self._steps(plan[f"{name}_steps"][index], name, sets, sums[name], batch)
                else:
                    sets[name], sums[name] = self._step(name, sets, sums[name], batch)
            sets = {name: _with_moved_target(arrays, plan["tau"][index]) for name, arrays in sets.items()}
            return index + 1, sets, sums, errors.write(index, sums[reporter][ERRORS]) if reporter else errors

        # One vector is quicker to feed and fetch, but in the loop, joining gradients would take an eighth of the time.
        sets = {name: unflatten_tensor(inputs[f"weights/{name}"], self._like[name]) for name in self.losses}
        # A trace outside the loop, which never runs, tells the shapes of the statistics.
        traced = {name: self._measure(name, sets, batch_at(0)) for name in self.losses}
        sums = {name: {key: tf.zeros(value.shape) for key, value in traced[name].items()} for name in traced}
        reporter = next((name for name in traced if ERRORS in traced[name]), None)
        errors = tf.zeros(())
        if reporter:
            errors = tf.TensorArray(tf.float32, self._size, element_shape=traced[reporter][ERRORS].shape)
        _, sets, sums, errors = tf.while_loop(goes_on, update, (0, sets, sums, errors), parallel_iterations=1)
        vectors = {name: flatten(arrays, TensorFlowOps()) for name, arrays in sets.items()}
        sums = {name: {key: total for key, total in sums[name].items() if key != ERRORS} for name in sums}
        return vectors, sums, [errors.stack()] if reporter else []


def _with_moved_target(arrays: Arrays, tau: Array) -> Arrays:
    """A set, with any target network moved the share `tau` of the way to its weights."""
    target = under_prefix("target", arrays)
    return {**arrays, **{f"target/{k}": (1 - tau) * value + tau * arrays[f"theta/{k}"] for k, value in target.items()}}


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in arrays.items()}
