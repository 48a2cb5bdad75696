"""`tf.get_variable`, `tf.layers` and Keras layers, as views of a dict of weights.

Weights travel as values, so a real variable would never be trained. Within `weights_from(params)`, asking for one gives
the tensor of that name in `params`.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import threading
import zlib
from typing import Any, Iterator, NamedTuple

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.initial_values import initial_value
from irl_lib.nn.keras_layers import first_value_of, keras_variables_from, possible_names
from irl_lib.nn.ops import Array, Arrays

#: The prefix of the weights that a loss makes.
LOSS = "loss"

_thread = threading.local()


class NewWeights(Exception):
    """A graph asked for weights that it was not given. `weights` has their first values, for each `owner`."""

    def __init__(self, weights: dict[str, Arrays]) -> None:
        super().__init__(weights)
        self.weights = weights


class _Request(NamedTuple):
    shape: list[int]
    initializer: Any
    particles: int | None

    def draw(self, name: str, seed: int) -> np.ndarray:
        seeds = [zlib.crc32(f"{name} {index}".encode(), seed) >> 1 for index in range(self.particles or 1)]
        values = [initial_value(name, self.initializer, self.shape, seed) for seed in seeds]
        return np.stack(values) if self.particles else values[0]


class Trace:
    """One run of a function that builds a graph. A loss may ask for new weights, and with `sizing` a network too."""

    def __init__(self, sizing: bool = False) -> None:
        self.sizing = sizing
        #: The weights that were missing, by owner and name.
        self.requests: dict[str, dict[str, _Request]] = {}
        #: Each Keras variable so far with its weight's name, by its `id`.
        self.keras_names: dict[int, tuple[Any, str]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Make this the thread's trace."""
        outer, _thread.trace = getattr(_thread, "trace", None), self
        try:
            yield
        finally:
            _thread.trace = outer

    def draw(self, seed: int) -> dict[str, Arrays]:
        """The first values of the missing weights. Call this outside the graph."""
        return {
            owner: {name: request.draw(name, seed) for name, request in requests.items()}
            for owner, requests in self.requests.items()
        }


@contextlib.contextmanager
def weights_from(
    params: Arrays, prefix: str = LOSS, owner: str = "", particle: tuple[int, int] | None = None
) -> Iterator[None]:
    """In this block, the variable `name` is the tensor `params["prefix/name"]`, or `params[name]` if it is reused.

    `owner` tells several dicts in one graph apart. With `particle`, an index and a count, each weight has a first axis
    of that count, and a variable is one slice of it.
    """
    tf = tensorflow()
    with contextlib.ExitStack() as stack:
        trace = getattr(_thread, "trace", None) or Trace()  # a graph of the user's own has none
        block = _Block(trace, params, prefix, owner, particle)
        if prefix == LOSS:
            stack.enter_context(_own_collections(params))
        # Each block has a scope of its own, so that unnamed layers count from `dense` again.
        scope = tf.variable_scope(None, "weights", custom_getter=block.get_variable, auxiliary_name_scope=False)
        block.root = f"{stack.enter_context(scope).name}/"
        stack.enter_context(keras_variables_from(block.get_keras_variable))
        yield


@contextlib.contextmanager
def _own_collections(params: Arrays) -> Iterator[None]:
    """Have `tf.trainable_variables` list `params`, and keep out what other losses in this graph have collected."""
    tf = tensorflow()
    keys = tf.GraphKeys.TRAINABLE_VARIABLES, tf.GraphKeys.GLOBAL_VARIABLES, tf.GraphKeys.REGULARIZATION_LOSSES
    collections = [tf.get_collection_ref(key) for key in keys]
    before = [list(collection) for collection in collections]
    # Users choose among variables by their names, and an operation's name allows only some characters.
    with tf.get_default_graph().name_scope(None):
        named = [tf.identity(params[name], re.sub(r"(?a)^[\W_]+|[^\w./]", "", name) or None) for name in params]
    for collection, entries in zip(collections, (named, [], [])):
        collection[:] = entries
    try:
        yield
    finally:
        for collection, entries in zip(collections, before):
            collection[:] = entries


class _Block:
    """Answers the requests for variables in one block of `weights_from`."""

    def __init__(self, trace: Trace, params: Arrays, prefix: str, owner: str, particle: tuple[int, int] | None) -> None:
        self._trace, self._params, self._owner, self._particle = trace, params, owner, particle
        self._prefix, self._is_loss = f"{prefix}/" if prefix else "", prefix == LOSS
        self._keras_names: dict[int, tuple[Any, str]] = {}
        #: The variable scope that the block opened, which is no part of a weight's name.
        self.root = ""

    def get_variable(self, getter: Any, name: str, shape: Any = None, dtype: Any = None, **options: Any) -> Array:
        """TensorFlow's `custom_getter`."""
        tf, reuse = tensorflow(), options.get("reuse")
        name = name[len(self.root) :] if name.startswith(self.root) else name
        key = name if reuse and (name in self._params or self._request(name)) else self._prefix + name
        if reuse is True and key not in self._params and not self._request(key):
            raise UsageError(f"There is no variable '{name}' to reuse. There are: {', '.join(sorted(self._params))}.")
        _check_kind(key, tf.as_dtype(dtype or tf.float32).name, options.get("constraint"))
        value = self._weight(key, shape, options.get("initializer"), options.get("regularizer"))
        return tf.stop_gradient(value) if options.get("trainable") is False else value

    def get_keras_variable(self, variable: Any) -> Array:
        """The tensor for a variable of a Keras layer."""
        if id(variable) not in self._keras_names:
            named = variable, self._keras_name(variable)
            self._keras_names[id(variable)] = self._trace.keras_names[id(variable)] = named
        key = self._keras_names[id(variable)][1]
        _check_kind(key, variable.dtype, variable.constraint)
        value = self._weight(key, variable.shape, first_value_of(variable), variable.regularizer)
        return value if variable.trainable else tensorflow().stop_gradient(value)

    def _keras_name(self, variable: Any) -> str:
        _, earlier = self._trace.keras_names.get(id(variable), (None, ""))
        if self._is_loss and earlier:
            return earlier  # a layer of the network that this loss trains
        if earlier.startswith(f"{LOSS}/"):
            raise UsageError(
                f"A loss uses the network's layer {variable.path} before the network does. Call that first."
            )
        scope = self._prefix + f"{tensorflow().get_variable_scope().name}/"[len(self.root) :]
        taken = {name for _, name in self._keras_names.values()}
        return next(scope + name for name in possible_names(variable) if scope + name not in taken)

    def _request(self, key: str) -> _Request | None:
        return self._trace.requests.get(self._owner, {}).get(key)

    def _weight(self, key: str, shape: Any, initializer: Any, regularizer: Any) -> Array:
        tf = tensorflow()
        shape = None if shape is None else tf.TensorShape(shape).as_list()
        if key not in self._params:
            value = tf.zeros((self._request(key) or self._ask_for(key, shape, initializer)).shape)
        else:
            value = self._params[key] if tf.is_tensor(self._params[key]) else tf.constant(self._params[key])
        # `tf.layers` looks in the same collection, so that each weight is penalised once.
        if not any(value is used for used in tf.global_variables()):
            tf.add_to_collection(tf.GraphKeys.GLOBAL_VARIABLES, value)
            penalty = regularizer(value) if regularizer else None
            if penalty is not None:
                tf.add_to_collection(tf.GraphKeys.REGULARIZATION_LOSSES, penalty)
        if self._particle and key in self._params:
            value = value[self._particle[0]]
        if shape is not None and value.shape.as_list() != shape:
            raise UsageError(
                f"The variable '{key}' has the shape {value.shape}, but is asked for as {tuple(shape)}. "
                "One name is one weight, so give different weights different names or scopes."
            )
        return value

    def _ask_for(self, key: str, shape: list[int] | None, initializer: Any) -> _Request:
        """Note a missing weight. The graph that is being built gets zeros for it, and is then thrown away."""
        if self._is_loss:
            _refuse_undeclared_network()
        elif not self._trace.sizing:
            raise UsageError(f"The network has no weight '{key}'. It must ask for the same variables at every call.")
        if shape is None and initializer is not None and not callable(initializer):
            shape = tensorflow().convert_to_tensor(initializer).shape.as_list()
        if shape is None or None in shape:
            raise UsageError(f"The new variable '{key}' needs a full shape, not {shape}.")
        request = _Request(shape, initializer, self._particle[1] if self._particle else None)
        return self._trace.requests.setdefault(self._owner, {}).setdefault(key, request)


def _check_kind(name: str, dtype: str, constraint: Any) -> None:
    if dtype != "float32":
        raise UsageError(f"The variable '{name}' is {dtype}. Only float32 weights that learn by gradients can be kept.")
    if constraint is not None:
        raise UsageError(f"The variable '{name}' has a constraint, which no learner applies. Clip it where it is used.")


def undeclared_error(network: Any) -> UsageError:
    """For a network that asks for variables, but would be run on NumPy."""
    return UsageError(f"{type(network).__name__} asks for TensorFlow variables, so set uses_tensorflow = True in it.")


def _refuse_undeclared_network() -> None:
    """A network without `uses_tensorflow` has no block of its own, so its variables would pass for the loss's."""
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self") if "ops" in frame.f_code.co_varnames[:2] else None
        if frame.f_code.co_name in getattr(caller, "network_methods", ()):
            raise undeclared_error(caller)
        frame = frame.f_back
