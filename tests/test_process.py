"""The library leaves its user's process alone."""

import threading

import pytest
import threadpoolctl

from irl_lib.workers import threads
from tests.toys import python, run_script


@pytest.fixture
def plain_environment(monkeypatch):
    for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "TF_OVERRIDE_GLOBAL_THREADPOOL", *threads._VARIABLES):
        monkeypatch.delenv(name, raising=False)


def test_a_script_that_trains_finds_its_process_as_it_was(tmp_path, plain_environment):
    source = """
        import gc, os, signal, sys
        import gymnasium, scipy.linalg, threadpoolctl

        def state():
            # TensorFlow's own import sets some variables, none of them ours.
            ours = "TF_CPP_MIN_LOG_LEVEL TF_ENABLE_ONEDNN_OPTS TF_OVERRIDE_GLOBAL_THREADPOOL OMP_NUM_THREADS".split()
            blas = [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
            handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            return [os.environ.get(name) for name in ours], blas, handlers, gc.isenabled(), sys.stdout.write

        before, gc.freeze = state(), None
        from irl_lib.algos import TRPO
        with TRPO("CartPole-v1", timesteps_per_batch=64, workers=0) as model:
            model.log_to("run")
            model.learn(64, progress=False)
        assert state() == before, (state(), before)
        import tensorflow as tf
        assert not tf.compat.v1.get_default_graph().get_operations()
        assert tf.executing_eagerly() == (tf.__version__[0] == "2")
        assert tf.keras.layers.Dense(3).units == 3
    """
    run_script(source, tmp_path)


@pytest.mark.parametrize(("arguments", "expected"), [("", "0 1"), ("['eval']", "None 1")])
def test_only_the_command_itself_sets_variables_and_the_users_stay(plain_environment, monkeypatch, arguments, expected):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    shown = "print(os.environ.get('TF_ENABLE_ONEDNN_OPTS'), os.environ['TF_CPP_MIN_LOG_LEVEL'])"
    result = python("-c", f"import os; from irl_lib.cli.main import main; main({arguments}); {shown}")
    assert result.stdout.strip() == expected


def test_the_limit_on_blas_does_not_outlast_two_overlapping_threads(plain_environment):
    def limits():
        return {each["num_threads"] for each in threads._controller().info() if each["user_api"] == "blas"}

    entered, leave = threading.Event(), threading.Event()

    def other():
        with threads.one_blas_thread():
            entered.set()
            leave.wait(10)

    thread = threading.Thread(target=other)
    with threadpoolctl.threadpool_limits(2, "blas"):
        with threads.one_blas_thread():
            thread.start()
            entered.wait(10)
            assert limits() == {1}
        leave.set()
        thread.join()
        assert limits() == {2}
