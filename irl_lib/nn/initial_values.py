"""A variable's first value as an array, from whatever TensorFlow or Keras takes as an initializer."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow


def initial_value(name: str, initializer: Any, shape: list[int], seed: int) -> np.ndarray:
    """Run the initializer in a graph of its own. `seed` fixes its draws, unless it has a seed itself."""
    tf = tensorflow()
    if initializer is None or callable(initializer):
        with tf.Graph().as_default():
            tf.set_random_seed(seed)
            value = _evaluate(tf.convert_to_tensor(_seeded(initializer, seed)(shape, dtype="float32")))
    elif tf.is_tensor(initializer):
        value = initializer.numpy() if hasattr(initializer, "numpy") else tf.get_static_value(initializer)
        if value is None and initializer.graph.seed is None:
            raise UsageError(f"'{name}' starts from a tensor that no seed fixes. Give it an initializer or an array.")
        value = _evaluate(initializer) if value is None else value
    else:
        value = initializer
    if list(np.shape(value)) != shape:
        raise UsageError(f"'{name}' has the shape {tuple(shape)}, but its initializer gives {np.shape(value)}.")
    return np.array(value, np.float32)


def _seeded(initializer: Any, seed: int) -> Any:
    initializer = initializer or tensorflow().glorot_uniform_initializer  # as in `tf.get_variable`
    initializer = initializer() if isinstance(initializer, type) else initializer
    # An initializer of Keras has drawn a seed of its own, and ignores the graph's.
    config = initializer.get_config() if type(initializer).__module__.startswith("keras.") else {}
    return initializer.from_config({**config, "seed": seed}) if config.get("seed", 0) is None else initializer


def _evaluate(tensor: Any) -> np.ndarray:
    tf = tensorflow()
    with tf.Session(graph=tensor.graph, config=tf.ConfigProto(device_count={"GPU": 0})) as session:
        return session.run(tensor)
