"""The one TensorFlow import. It happens on first use, since it takes seconds and hundreds of megabytes."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
import warnings
from typing import Any, Iterator

from irl_lib.nn.native_log import kept_for_the_log
from irl_lib.process import OWN_THREADS, collector_paused, owns_process


@functools.lru_cache(maxsize=None)
def tensorflow() -> Any:
    """Return `tensorflow.compat.v1`. The import's messages go to debug.log."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"].compat.v1
    with warnings.catch_warnings(), kept_for_the_log(everything=True):
        warnings.simplefilter("ignore")
        with _without_keras(), collector_paused():
            import tensorflow as tf

    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        tf.compat.v1.logging.set_verbosity(logging.ERROR)
    return tf.compat.v1


@functools.lru_cache(maxsize=None)
def keep_thread_pools_apart() -> None:
    """Call before the first graph. Otherwise the user's own sessions would be left with the one thread of ours."""
    if OWN_THREADS not in os.environ:
        tf = tensorflow()
        os.environ[OWN_THREADS] = "1"
        try:
            config = tf.ConfigProto(
                intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1, device_count={"GPU": 0}
            )
            with kept_for_the_log():
                tf.Session(graph=tf.Graph(), config=config).close()
        finally:
            os.environ.pop(OWN_THREADS, None)


def has_xla() -> bool:
    """Whether this process may compile. Ask only if it is about to.

    XLA is fragile on TensorFlow 1.15. And its threads do not survive a fork, as into a `multiprocessing.Pool`,
    so the child of a process that has compiled would wait for them for ever.
    """
    return not tensorflow().__version__.startswith("1.") and _first_to_compile() == os.getpid()


@functools.lru_cache(maxsize=None)
def _first_to_compile() -> int:
    return os.getpid()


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
    if not owns_process() or "keras" in sys.modules or not _has_keras_3():
        yield
        return
    sys.modules[hidden] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[hidden]
