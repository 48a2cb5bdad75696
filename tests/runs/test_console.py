"""A run outlives its terminal, and stops cleanly whenever it is told to."""

import contextlib
import importlib
import io
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from irl_lib import load
from irl_lib.cli.main import main
from irl_lib.runs import interrupts
from irl_lib.runs.progress import Progress
from irl_lib.workers.process import WorkerProcess
from tests.runs.test_keeping import Idle, idle
from tests.toys import ROOT, Point, python, run_script, small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")

# Without TensorFlow, these programs start in a second.
CHATTY = """
import sys, types
import gymnasium
from irl_lib.algos import TRPO
from irl_lib.runs.tensorboard import TensorBoardOutput
from tests.toys import Point

sys.modules["tensorflow"] = types.SimpleNamespace(compat=types.SimpleNamespace(v1=None))
TensorBoardOutput.write_row = lambda *_: None

class Chatty(Point):
    def step(self, action):
        print("a step", flush=True)
        return super().step(action)

class Quick(TRPO):
    def learn_paths(self, paths):
        print("an update", file=sys.stderr)
        return {}

gymnasium.register("Chatty-v0", "chatty:Chatty")
"""
TRAIN = "train Chatty-v0 --import chatty --algo Quick --workers 1 --out run --set timesteps_per_batch=200 n_envs=2"


def start(folder, shell_words):
    (folder / "chatty.py").write_text(CHATTY)
    command = ["bash", "-o", "pipefail", "-c", f"exec {sys.executable} -m irl_lib {TRAIN} {shell_words}"]
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True, stderr=subprocess.PIPE)


def saved_steps(folder):
    from irl_lib.runs.checkpoint import read_checkpoint, steps_of

    return steps_of(read_checkpoint(folder / "run"))


@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "<&- >&- 2>&-"])
def test_training_goes_on_when_nobody_reads(tmp_path, redirection):
    process = start(tmp_path, f"--steps 2000 {redirection}")
    assert (process.communicate(timeout=300)[1], process.returncode) == (b"", 0)
    assert saved_steps(tmp_path) == 2000


def test_a_dropped_ssh_session_leaves_a_checkpoint_of_the_last_row(tmp_path):
    terminal, its_end = os.openpty()
    name = os.ttyname(its_end)
    process, table = start(tmp_path, f"--steps 1e9 >/dev/null 2>{name}"), tmp_path / "run" / "progress.csv"
    while not table.exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.close(terminal)
    os.close(its_end)
    os.killpg(process.pid, signal.SIGHUP)
    process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGHUP
    assert saved_steps(tmp_path) == 200 * (len(table.read_text().splitlines()) - 1) > 0
    assert "SIGHUP" not in (tmp_path / "run" / "debug.log").read_text()  # the sampler lived


class OnlyWrites:
    def write(self, text):
        pass


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("make", [OnlyWrites, io.StringIO, closed, lambda: None])
def test_learn_takes_any_standard_streams_and_leaves_them_as_they_were(make, monkeypatch):
    model, stream = small_trpo(cls=Idle), make()
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    assert model.learn(400, lambda row: print(row)).iteration == 2
    assert stream is None or (sys.stdout is stream and not vars(stream))


def test_a_log_to_a_pipe_without_a_reader_does_not_end_the_run():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, contextlib.redirect_stdout(pipe):
        model = small_trpo(cls=Idle)
        model.logger.add_text_output(sys.stdout)
        assert model.learn(400, progress=False).iteration == 2


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_a_full_disk_swallowed_is_an_error(tmp_path, capsys):
    idle().save(tmp_path)
    with contextlib.suppress(OSError), open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        status = main(["eval", str(tmp_path), "--episodes", "1", "--json"])
    assert status == 2 and "No space left" in capsys.readouterr().err


FRAGILE = """
import os, signal, time
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.2)
except KeyboardInterrupt:
    raise ImportError("as an extension module does when it is cut short")
"""


def test_ctrl_c_during_an_import_gets_one_line(tmp_path, monkeypatch, capsys):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("irl_lib.cli.seeds.training.run", lambda _: time.sleep(600))
    assert main(["train", "CartPole-v1", "--import", "fragile"]) == 130
    assert capsys.readouterr().err == "irl-lib: interrupted\n"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_run_that_is_itself_part_of_an_import_still_stops(tmp_path, monkeypatch):
    source = """import os, signal, time
from irl_lib.runs.interrupts import Interrupts
with Interrupts(patient=False):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1)
    open(__file__ + ".late", "w").close()
"""
    (tmp_path / "outer.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        importlib.import_module("outer")
    assert not list(tmp_path.glob("*.late"))


def test_the_command_imports_nothing_slow_before_it_handles_ctrl_c():
    assert python("-c", "import sys, irl_lib.cli.main; print('numpy' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_worker_that_is_still_starting_outlives_a_signal(number):
    worker = WorkerProcess(lambda *_: None)
    try:
        os.kill(worker.pid, number)
        process = psutil.Process(worker.pid)
        while process.num_threads() < 3 and worker.fate() is None:  # its channel's threads follow the handlers
            time.sleep(0.02)
        assert worker.fate() is None
    finally:
        worker.end(0)


def test_on_windows_the_reminder_sends_no_signal_since_that_would_end_the_process(monkeypatch):
    monkeypatch.delattr(signal, "pthread_kill")
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("killed"))
    monkeypatch.setattr(interrupts, "_PATIENCE_SECONDS", 0.01)
    finished = False
    with pytest.raises(KeyboardInterrupt), interrupts.Interrupts():
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
        for _ in range(3000):
            time.sleep(0.01)
        finished = True
    assert not finished


def test_ctrl_c_while_the_folder_is_set_up_leaves_it_free(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("irl_lib.runs.folder.start_logs", interrupt)
    assert main(["train", "CartPole-v1", "--out", str(tmp_path)]) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_redraws_one_line_on_a_terminal_and_writes_ten_elsewhere(terminal, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    bar = Progress(1000, " (expert 9)")
    for done in range(5, 1001, 5):
        bar.show(done, {"RecentTrueReturn": 7.0, "SuccessRate": 0.23 if done == 5 else None, "Nearness": 1})
    bar.close()
    shown = capsys.readouterr().err
    assert shown.count("\n") == (1 if terminal else 10)
    assert " 30% [###       ] 300 steps" in shown and "100% [##########] 1,000 steps" in shown
    assert shown.rstrip().endswith("return 7 (expert 9) | success 23%")


def test_a_model_that_knows_when_it_is_finished_needs_no_steps_and_shows_no_percentage(tmp_path, capsys):
    class Knowing(Idle):
        def step_limit(self):
            return 10_000

        def is_finished(self):
            return self.iteration >= 4

        def learn_paths(self, paths):
            return {"Nearness": 0.5}

        def _finish_learning(self):
            self.notes["ended"] = self.iteration

    model = small_trpo(cls=Knowing)
    model.log_to(tmp_path)
    model.learn(callback=lambda row: row["Iteration"] < 2)
    assert load(tmp_path, Point).learn().learn().iteration == 4
    assert load(tmp_path, Point).notes["ended"] == 2
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith("200 steps") and all(line.endswith("nearness 0.50") for line in lines)


def test_a_resumed_run_shows_its_share_of_all_steps(tmp_path, capsys):
    small_trpo("Pendulum-v1", cls=Idle).learn(600, progress=False).save(tmp_path)
    assert main(["resume", str(tmp_path), "--steps", "1000"]) == 0
    assert capsys.readouterr().err.startswith(" 80% [########  ] 800 steps")


def test_tensorflows_lines_go_to_the_debug_log_and_the_users_to_the_terminal(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = """
        from irl_lib.algos import PPO
        from irl_lib.nn import tensorflow
        from irl_lib.nn.graph import GraphFunction

        def printing(params):
            with tensorflow().control_dependencies([tensorflow().print("mine")]):
                return params["x"] + 1

        GraphFunction(printing)({"x": 1.0})
        model = PPO("Pendulum-v1", xla=True, timesteps_per_batch=64, workers=0)
        model.learn(1, progress=False).save("run")
    """
    assert run_script(script, tmp_path).stderr == "mine\n"
    assert ("XLA" if sys.version_info >= (3, 8) else "deprecated") in (tmp_path / "run" / "debug.log").read_text()
