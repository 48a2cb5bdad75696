import compileall
import os
import pathlib
import signal

import pytest
import threadpoolctl

# A shell starts background jobs with Ctrl-C ignored, and nohup ignores hang-ups.
# The tests of interrupts and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# As the command sets them: TensorFlow is then quick and quiet, and rounds here as it does in a worker.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_configure(config):
    # Where Python is told to write no bytecode, each worker process would compile the library anew.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(str(pathlib.Path(__file__).parent.parent / "irl_lib"), quiet=2)


def pytest_collection_finish():
    # Idle BLAS threads spin, and would take the core on which other tests run.
    threadpoolctl.threadpool_limits(1, "blas")


@pytest.fixture
def no_pictures(monkeypatch):
    """The picture at a run's end takes longer than a small run."""
    monkeypatch.setattr("irl_lib.algos.core.model.plot", lambda _: None)


@pytest.fixture
def no_xla(monkeypatch):
    """Compiling takes longer than a small run. The tests of the optimisers show that it changes nothing."""
    monkeypatch.setattr("irl_lib.nn.graph.has_xla", lambda: False)


@pytest.fixture
def quick_defaults(monkeypatch, no_pictures, no_xla):
    """Small batches and no worker processes, for scripts whose settings a test cannot choose."""
    from irl_lib.algos import A3C, OnPolicyAlgorithm
    from irl_lib.algos.rl.off_policy_epoch import OffPolicyEpochs

    monkeypatch.setattr("irl_lib.samplers.pool.usable_cores", lambda: 0)
    for owner, defaults in [
        (OnPolicyAlgorithm, dict(timesteps_per_batch=400, window_length=2)),
        (A3C, dict(timesteps_per_batch=400)),
        (OffPolicyEpochs, dict(epoch_length=100, min_pool_size=80)),
    ]:
        for name, default in defaults.items():
            monkeypatch.setattr(owner, name, vars(owner)[name]._replace(default=default))
