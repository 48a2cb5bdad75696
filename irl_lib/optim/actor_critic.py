"""Many alternating updates of a critic and a policy, with their target networks, in one call."""

from __future__ import annotations

from typing import Any, Dict

import numpy as np

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.graph import GraphFunction
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flatten, gradients, under_prefix, unflatten, unflatten_tensor, with_prefix
from irl_lib.nn.variables import NewWeights, weights_from
from irl_lib.optim.adam import Loss, adam_step

#: Arrays for each of the two networks.
Pair = Dict[str, Arrays]

_ROLES = ("qf", "policy")


class ActorCriticAdam:
    """Each update is an Adam step on `qf_loss`, any number on `policy_loss`, and a move of both targets.

    The critic's batch gains the target networks as `target_qf/…` and `target_policy/…`, and the policy's gains the
    critic as `qf/…`. The critic's statistics include `errors`, one for each row.
    Calls are padded to `size` updates, so that XLA compiles once. `compile=False` makes one call for each update.
    """

    checkpointed = ("state",)

    def __init__(self, qf_loss: Loss, policy_loss: Loss, size: int, compile: bool = True, xla: bool = False) -> None:
        self._losses = {"qf": qf_loss, "policy": policy_loss}
        self._size = size if compile else 1
        self._function = GraphFunction(self._loop, xla and compile, takes_weights=False)
        #: For `qf` and `policy`: Adam's `m/…`, `v/…` and `t`, and the weights `target/…`.
        self.state: Pair = {}

    def run(self, params: Pair, batches: Arrays, plan: Arrays, constants: Arrays) -> tuple[Pair, np.ndarray, Pair]:
        """Update `params["qf"]` and `params["policy"]` on (updates, batch size, …) arrays.

        `plan` gives each update its number of `policy_steps` and the share `tau` by which the targets then move.
        `constants` holds `qf_learning_rate`, `policy_learning_rate`, `gradient_clip`, and more for the batches.
        Returns the new parameters, the (updates, batch size) errors, and the sums of each network's statistics.
        A network's parameters gain any variable that its loss asks for.
        """
        try:
            return self._run(params, batches, plan, constants)
        except NewWeights as new:
            params = {role: {**params[role], **new.weights.get(role, {})} for role in params}
        return self._run(params, batches, plan, constants)

    def _run(self, params: Pair, batches: Arrays, plan: Arrays, constants: Arrays) -> tuple[Pair, np.ndarray, Pair]:
        self._like = {role: self._start(role, params[role]) for role in _ROLES}
        vectors = {role: flatten(net) for role, net in self._like.items()}
        updates, errors = len(plan["tau"]), []
        totals: Pair = {role: {} for role in _ROLES}
        for start in range(0, updates, self._size):
            count = min(self._size, updates - start)
            parts = ({name: self._padded(rows[start:]) for name, rows in each.items()} for each in (batches, plan))
            inputs = {**vectors, **with_prefix("fixed", constants), "count": count}
            vectors, sums, found = self._function(inputs, *parts)
            for role in _ROLES:
                if not (np.isfinite(sums[role].pop("Loss")) and np.isfinite(vectors[role]).all()):
                    culprit = self._losses[role].__qualname__
                    raise FloatingPointError(f"{culprit} or its gradient is NaN or infinite, so it was rejected.")
                totals[role] = {name: totals[role].get(name, 0.0) + value for name, value in sums[role].items()}
            errors.append(found[:count])
        nets = {role: unflatten(vectors[role], self._like[role]) for role in _ROLES}
        self.state = {role: {k: v for k, v in nets[role].items() if not k.startswith("theta/")} for role in _ROLES}
        return {role: under_prefix("theta", nets[role]) for role in _ROLES}, np.concatenate(errors), totals

    def close(self) -> None:
        """Free the graph."""
        self._function.close()

    def _start(self, role: str, params: Arrays) -> Arrays:
        state = self.state.get(role, {})
        # A new network, or one whose options or gate have changed, starts afresh.
        if _shapes(under_prefix("target", state)) != _shapes(params):
            zeros = {f"{moment}/{name}": 0 * value for moment in "mv" for name, value in params.items()}
            state = {**zeros, "t": np.zeros((), np.float32), **with_prefix("target", params)}
        return {**state, **with_prefix("theta", params)}

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        missing = self._size - len(rows)
        return rows[: self._size] if missing <= 0 else np.concatenate([rows, np.repeat(rows[-1:], missing, axis=0)])

    def _measure(self, role: str, nets: Pair, batch: Arrays) -> Arrays:
        """A network's `Loss` and statistics."""
        tf = tensorflow()
        others = {"qf": ("qf", "theta")} if role == "policy" else {f"target_{r}": (r, "target") for r in _ROLES}
        for prefix, (other, kind) in others.items():
            batch = {**batch, **with_prefix(prefix, under_prefix(kind, nets[other]))}
        params = under_prefix("theta", nets[role])
        with weights_from(params, owner=role):
            loss, stats = self._losses[role](params, batch)
        return {name: tf.cast(value, tf.float32) for name, value in {**stats, "Loss": loss}.items()}

    def _step(self, role: str, nets: Pair, sums: Arrays, batch: Arrays) -> tuple[Arrays, Arrays, Array]:
        """One network and the sums of its statistics after one step, and the errors if it is the critic."""
        stats, old, limit = self._measure(role, nets, batch), nets[role], batch["gradient_clip"]
        new = {**old, "t": old["t"] + 1}
        for name, gradient in gradients(stats["Loss"], under_prefix("theta", old)).items():
            # The second term keeps the clip from hiding a gradient that is not finite.
            gradient = tensorflow().clip_by_value(gradient, -limit, limit) + 0 * gradient
            state = {"t": old["t"], **{kind: old[f"{kind}/{name}"] for kind in ("theta", "m", "v")}}
            state = adam_step(state, gradient, batch[f"{role}_learning_rate"])
            new.update({f"{kind}/{name}": state[kind] for kind in ("theta", "m", "v")})
        return new, {name: total + stats[name] for name, total in sums.items()}, stats.get("errors")

    def _loop(self, inputs: Arrays, batches: Arrays, plan: Arrays) -> tuple[Arrays, Pair, Array]:
        tf = tensorflow()

        def batch_at(index: Array) -> Arrays:
            return {**under_prefix("fixed", inputs), **{name: tf.gather(rows, index) for name, rows in batches.items()}}

        def goes_on(index: Array, nets: Pair, sums: Pair, errors: Array) -> Array:
            # Stopping at the first NaN keeps it from spreading to the other network, which would take the blame.
            return (index < inputs["count"]) & tf.is_finite(sums["qf"]["Loss"] + sums["policy"]["Loss"])

        def update(index: Array, nets: Pair, sums: Pair, errors: Array) -> tuple[Array, Pair, Pair, Array]:
            batch, tau = batch_at(index), plan["tau"][index]
            qf, qf_sums, found = self._step("qf", nets, sums["qf"], batch)

            def policy_step(left: Array, policy: Arrays, policy_sums: Arrays) -> tuple[Any, ...]:
                return (left - 1, *self._step("policy", {"qf": qf, "policy": policy}, policy_sums, batch)[:2])

            start = plan["policy_steps"][index], nets["policy"], sums["policy"]
            _, policy, policy_sums = tf.while_loop(lambda left, *_: left > 0, policy_step, start, parallel_iterations=1)
            nets = {"qf": _follow(qf, tau), "policy": _follow(policy, tau)}
            return index + 1, nets, {"qf": qf_sums, "policy": policy_sums}, errors.write(index, found)

        # One vector is quicker to feed and fetch, but in the loop, joining gradients would take an eighth of the time.
        nets = {role: unflatten_tensor(inputs[role], self._like[role]) for role in _ROLES}
        # A trace outside the loop, which never runs, tells the shapes of the statistics.
        traced = {role: self._measure(role, nets, batch_at(0)) for role in _ROLES}
        errors = tf.TensorArray(tf.float32, self._size, element_shape=traced["qf"].pop("errors").shape)
        sums = {role: {name: tf.zeros(value.shape) for name, value in traced[role].items()} for role in _ROLES}
        _, nets, sums, errors = tf.while_loop(goes_on, update, (0, nets, sums, errors), parallel_iterations=1)
        return {role: flatten(net, TensorFlowOps()) for role, net in nets.items()}, sums, errors.stack()


def _follow(net: Arrays, tau: Array) -> Arrays:
    """The network, with its target moved the share `tau` of the way to its weights."""
    targets = under_prefix("target", net)
    return {**net, **{f"target/{k}": (1 - tau) * value + tau * net[f"theta/{k}"] for k, value in targets.items()}}


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in arrays.items()}
