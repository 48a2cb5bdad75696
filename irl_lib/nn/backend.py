"""The one TensorFlow import. It happens on first use, since it takes seconds and hundreds of megabytes."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import os
import sys
import tempfile
import warnings
from typing import Any, Iterator

from irl_lib.console import open_missing_streams

backend_log = logging.getLogger("irl_lib.tensorflow")


@functools.lru_cache(maxsize=None)
def tensorflow() -> Any:
    """Return `tensorflow.compat.v1`, imported without its start-up messages."""
    # Otherwise all sessions share the threads of whatever ran first, however many they ask for.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"].compat.v1
    # oneDNN doubles the cost of an update on networks this small.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    with warnings.catch_warnings(), _stderr_to_log() if quiet else contextlib.nullcontext():
        warnings.simplefilter("ignore")
        with _without_keras(), collector_paused():
            import tensorflow as tf

    if quiet:
        tf.compat.v1.logging.set_verbosity(logging.ERROR)
    return tf.compat.v1


def has_xla() -> bool:
    """Whether this process may compile. Ask only if it is about to.

    XLA is fragile on TensorFlow 1.15. And its threads do not survive a fork, as into a `multiprocessing.Pool`,
    so the child of a process that has compiled would wait for them for ever.
    """
    return not tensorflow().__version__.startswith("1.") and _first_to_compile() == os.getpid()


@functools.lru_cache(maxsize=None)
def _first_to_compile() -> int:
    return os.getpid()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For a block that makes very many lasting objects, which the garbage collector would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation unsearched. It would also thaw what the user has frozen.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


def _has_keras_3() -> bool:
    if sys.version_info < (3, 9):
        return False
    from importlib import metadata

    try:
        return int(metadata.version("keras").partition(".")[0]) >= 3
    except metadata.PackageNotFoundError:
        return False


@contextlib.contextmanager
def _without_keras() -> Iterator[None]:
    """Keep TensorFlow from loading Keras 3 at once, which is a third of its import. `tf.keras` loads it on first use.

    Every TensorFlow that works with Keras 3 asks for this one module, and goes on if it is missing. The request fails
    before any of Keras has run. With Keras 2 it would fail halfway through, and leave `tf.keras` broken.
    """
    hidden = "keras.src.optimizers"
    if "keras" in sys.modules or not _has_keras_3():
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
    open_missing_streams()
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
