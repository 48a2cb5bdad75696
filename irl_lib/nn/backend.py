"""The one TensorFlow import. It happens on first use, since it takes seconds and hundreds of megabytes."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
import tempfile
import warnings
from typing import Any, Iterator

backend_log = logging.getLogger("irl_lib.tensorflow")


@functools.lru_cache(maxsize=None)
def tensorflow() -> Any:
    """Return `tensorflow.compat.v1`, imported without its start-up messages."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"].compat.v1
    # oneDNN doubles the cost of an update on networks this small.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with warnings.catch_warnings(), _stderr_to_log() if quiet else contextlib.nullcontext():
        warnings.simplefilter("ignore")
        with _without_keras():
            import tensorflow as tf

    if quiet:
        tf.compat.v1.logging.set_verbosity(logging.ERROR)
    return tf.compat.v1


def has_xla() -> bool:
    """XLA is fragile on TensorFlow 1.15, so only 2.x compiles."""
    return not tensorflow().__version__.startswith("1.")


@contextlib.contextmanager
def _without_keras() -> Iterator[None]:
    """TensorFlow 2 spends a third of its import on Keras, if it can. `tf.keras` still loads when it is first used."""
    hidden = "keras.src.optimizers"
    if "keras" in sys.modules:
        yield
        return
    sys.modules[hidden] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[hidden]


@contextlib.contextmanager
def _stderr_to_log() -> Iterator[None]:
    """Some of TensorFlow's C++ libraries write to descriptor 2 before they read the log level."""
    with tempfile.TemporaryFile() as capture:
        original = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            capture.seek(0)
            for line in capture:
                backend_log.info(line.decode(errors="replace").rstrip())
