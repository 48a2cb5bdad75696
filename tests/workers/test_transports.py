import gc
import os
import signal
import sys
import threading
import time

import psutil
import pytest

from irl_lib import UsageError, WorkerError
from irl_lib.workers.channel import Channel
from irl_lib.workers.tasks import Task
from irl_lib.workers.transports import InlineTransport, ProcessTransport
from tests.toys import QUICK_START, python, run_script
from tests.workers.doer import Doer


def do(action):
    return Task("do", {"action": action})


def gone_within(seconds, pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(alive, pids))


@pytest.fixture
def pair():
    transport = ProcessTransport([Doer(0), Doer(1)], "Sampler")
    transport.call(do(str))
    yield transport
    transport.close()
    assert gone_within(0, transport.pids)


def test_results_come_in_worker_order_whoever_is_first(pair):
    os.kill(pair.pids[0], signal.SIGSTOP)
    pair.submit(do(lambda name: name))
    pair.redeem(pair.enqueue(1, do(str)))  # so the second worker has answered
    os.kill(pair.pids[0], signal.SIGCONT)
    assert pair.collect() == [0, 1]


def test_single_workers_answer_in_the_order_in_which_they_finish(pair, tmp_path):
    def wait_for_the_file(_):
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return "slow"

    pair.submit_to(0, do(wait_for_the_file))
    pair.submit_to(1, do(lambda _: "dropped"))
    pair.submit_to(1, do(lambda _: "quick"))
    assert pair.collect_any() == (1, "quick")
    (tmp_path / "go").touch()
    assert pair.collect_any() == (0, "slow")
    with pytest.raises(RuntimeError, match="Submit a task first"):
        pair.collect_any()

    pair.submit_to(1, do(lambda _: 1 / 0))
    with pytest.raises(WorkerError, match=r"(?s)Sampler 1 failed.*ZeroDivisionError"):
        pair.collect_any()
    # A scheduler signals all processes, and the parent still needs its workers for the checkpoint.
    assert pair.call(do(lambda name: os.kill(os.getpid(), signal.SIGTERM) or name)) == [0, 1]


def test_inline_workers_answer_in_turn():
    transport = InlineTransport([Doer(0), Doer(1)])
    for index in (0, 1, 0):
        transport.submit_to(index, do(str))
    assert [transport.collect_any(), transport.collect_any()] == [(1, "1"), (0, "0")]


def test_an_exception_reaches_the_caller_with_its_traceback_even_from_an_uncollected_task(pair):
    def divide_by_name(name):
        return 1 / name

    pair.submit(do(divide_by_name))
    with pytest.raises(WorkerError, match=r"(?s)Sampler 0 failed.*in divide_by_name.*ZeroDivisionError"):
        pair.call(do(str))
    assert pair.call(do(str)) == ["0", "1"]


def test_an_unknown_code_is_an_error(pair):
    with pytest.raises(WorkerError, match="does not know the task code 'dance'"):
        pair.call(Task("dance"))
    with pytest.raises(ValueError, match="does not know the task code 'dance'"):
        InlineTransport([Doer()]).call(Task("dance"))


def test_a_killed_worker_is_reported_while_another_is_still_busy(pair):
    pair.submit(do(lambda _: signal.pause()))
    os.kill(pair.pids[1], signal.SIGKILL)
    with pytest.raises(WorkerError, match=r"Sampler 1 .* killed by SIGKILL"):
        pair.collect()


def test_a_worker_that_dies_in_mid_send_is_reported(pair):
    def send_half_and_die(_):
        (channel,) = [item for item in gc.get_objects() if type(item) is Channel]
        os.write(channel._connection.fileno(), (1000).to_bytes(4, "big") + b"half")
        os._exit(3)

    with pytest.raises(WorkerError, match="exited with status 3"):
        pair.call(do(send_half_and_die))


def test_after_an_interrupt_the_unread_reply_does_not_answer_the_next_task(pair, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pair, "_read", interrupt)
        pair.call(do(lambda _: "stale"))
    assert pair.call(do(lambda _: "fresh")) == ["fresh", "fresh"]


def test_a_worker_gets_one_blas_thread_unless_the_user_chose(pair, monkeypatch):
    if not any(name.endswith("_THREADS") for name in os.environ):
        assert pair.call(do(lambda _: os.environ["OPENBLAS_NUM_THREADS"])) == ["1", "1"]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    chosen = ProcessTransport([Doer()], "Sampler")
    assert chosen.call(do(lambda _: os.environ["OMP_NUM_THREADS"])) == ["3"]
    pids = chosen.pids
    del chosen
    assert gone_within(0, pids)


def test_what_cannot_be_sent_gets_advice():
    with pytest.raises(UsageError, match="workers=0"):
        ProcessTransport([Doer(threading.Lock())], "Sampler")


STUCK = """
import ctypes, os, threading
from irl_lib.workers.tasks import Task, Worker
from irl_lib.workers.transports import ProcessTransport

class Stuck(Worker):
    def on_hang(self):
        print(os.getpid(), flush=True)
        ctypes.PyDLL(None).pause()

    def on_greet(self):
        return "started"

def make():
    made.append(ProcessTransport([Stuck()], "Sampler"))
    made[0].call(Task("greet"))

made = []
thread = threading.Thread(target=make)
thread.start()
thread.join()
made[0].call(Task("hang"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_worker_outlives_the_thread_that_made_it_but_not_its_parent_even_while_c_code_holds_the_gil():
    with python("-c", STUCK, start=True) as parent:
        worker = int(parent.stdout.readline())
        assert not gone_within(0, [worker])
        parent.kill()
        assert gone_within(60, [worker])


RUN = """
import sys, types
from irl_lib.algos import TRPO
from irl_lib.policies import LinearVF

sys.modules["tensorflow"] = types.SimpleNamespace(compat=types.SimpleNamespace(v1=None))  # it takes seconds

class Idle(TRPO):
    def learn_paths(self, paths):
        return {{}}

def callback(row):
    print("running", flush=True)
    {action}

algo = Idle("CartPole-v1", value_function=LinearVF(), n_envs=2, workers=2, timesteps_per_batch=400)
algo.learn(10**6, callback, progress=False)
"""


@pytest.mark.parametrize("ending", ["normal", "error", "ctrl-c", "parent killed"])
def test_no_process_is_left(ending):
    action = {"normal": "input(); return False", "error": "input(); 1 / 0"}.get(ending, "pass")
    process = python("-c", RUN.format(action=action), start=True)
    assert process.stdout.readline() == "running\n"
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    assert len(family) >= 2
    if ending == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif ending == "parent killed":
        process.kill()
    _, errors = process.communicate("\n", timeout=60)
    assert gone_within(60, family)
    assert errors.count("Traceback") == (ending in ("error", "ctrl-c"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_model_runs_inline_in_a_worker_of_a_multiprocessing_pool(tmp_path):
    source = """
        import multiprocessing
        from irl_lib.algos import TRPO
        from irl_lib.policies import LinearVF

        def train(seed):
            settings = dict(workers=2, learner_process=True, timesteps_per_batch=64)
            return TRPO("CartPole-v1", value_function=LinearVF(), **settings).step()[0]

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(train, [0]))
    """
    assert run_script(source, tmp_path, QUICK_START).stdout == "[1]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_worker_of_a_multiprocessing_pool_runs_graphs_that_its_parent_has_compiled(tmp_path):
    source = """
        import multiprocessing
        import numpy as np
        from irl_lib.nn.graph import GraphFunction

        def square(arrays):
            return arrays["x"] @ arrays["x"]

        def run(size):
            return [int(each({"x": np.ones((size, size))}).sum()) for each in (inherited, GraphFunction(square, True))]

        inherited = GraphFunction(square, xla=True)
        run(2)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map_async(run, [2, 3]).get(300))
    """
    assert run_script(source, tmp_path, QUICK_START).stdout == "[[8, 8], [27, 27]]\n"


def test_workers_start_after_joblib_is_imported(tmp_path):
    pytest.importorskip("joblib")
    script = (
        "import loky, joblib; from tests.toys import sample, small_trpo; print(len(sample(small_trpo(workers=1), 2)))"
    )
    assert python("-c", script, cwd=tmp_path).stdout == "2\n"


def test_what_a_worker_has_dropped_is_finalised_at_its_exit(tmp_path):
    class Diarist:
        def __init__(self, _):
            self.itself = self

        def __del__(self):
            (tmp_path / "notes").write_text("kept")

    transport = ProcessTransport([Doer()], "Doer")
    transport.call(do(lambda name: gc.disable() or bool(Diarist(name))))
    assert not (tmp_path / "notes").exists()
    transport.close()
    assert (tmp_path / "notes").read_text() == "kept"
