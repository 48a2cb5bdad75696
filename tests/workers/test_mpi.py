import importlib.util
import json
import multiprocessing
import os
import pathlib
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

import irl_lib
from irl_lib.workers.launch import launch_size
from tests.toys import ROOT, python, small_imitator, small_trpo

# The launcher of the mpich wheel, unless the variable names another, such as Open MPI's.
MPIEXEC = pathlib.Path(os.environ.get("IRL_LIB_MPIEXEC") or pathlib.Path(sys.executable).with_name("mpiexec"))
needs_mpi = pytest.mark.skipif(not (MPIEXEC.exists() and importlib.util.find_spec("mpi4py")), reason="needs mpich")


@pytest.fixture
def launch(tmp_path):
    jobs = []

    def start(ranks, *arguments):
        options = dict(cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}, text=True, stdin=subprocess.DEVNULL)
        command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(textwrap.dedent, arguments)]
        jobs.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


def finish(job):
    output, errors = job.communicate(timeout=300)
    return job.returncode, output, errors


MODULE = """
import os
from irl_lib.workers import mpi
mpi.join()  # the other ranks stop here, before the class exists
from tests.toys import Point

class Marking(Point):
    def step(self, action):
        rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
        open(f"{os.environ['MARK']}-{rank}", "w").close()
        return super().step(action)
"""

SCRIPT = """
import json, os, subprocess, sys, time
from marking import Marking
import psutil
from irl_lib import UsageError
from tests.toys import small_imitator, small_trpo

os.mkdir("once")
os.environ["MARK"] = "once/rank"
with small_trpo(Marking, workers=None) as first, small_imitator(workers=2, seed=1) as second:
    for model in (first, second, first, second):
        model.step()
    ranks = psutil.Process().parent().children()
    before = [sum(rank.cpu_times()[:2]) for rank in ranks]
    time.sleep(1)
    busy = [sum(rank.cpu_times()[:2]) - seconds for rank, seconds in zip(ranks, before)]
try:
    small_trpo(workers=3, n_envs=3)
except UsageError as error:
    refusal = str(error)
third = small_trpo(workers=1)
third.step()
child = "from irl_lib.workers import mpi; mpi.join(); print(mpi.sampler_ranks())"
child = subprocess.run([sys.executable, "-c", child], close_fds=False, capture_output=True, text=True).stdout
weights = [model.algo.get_param_values().tolist() for model in (first, second)]
print(json.dumps(dict(weights=weights, busy=busy, refusal=refusal, child=child)))
"""


@needs_mpi
def test_a_script_that_joins_runs_once_and_gets_the_weights_of_local_processes(launch, tmp_path):
    (tmp_path / "marking.py").write_text(MODULE)
    status, output, errors = finish(launch(3, "-c", SCRIPT))
    assert status == 0, errors
    report = json.loads(output)
    for weights, model in zip(report["weights"], [small_trpo(workers=2), small_imitator(workers=2, seed=1)]):
        with model:
            model.step()
            model.step()
        np.testing.assert_array_equal(weights, model.algo.get_param_values())
    assert sorted(os.listdir(tmp_path / "once")) == ["rank-1", "rank-2"]
    assert len(report["busy"]) == 3 and max(report["busy"]) < 0.3
    assert "3 workers need 4 MPI ranks" in report["refusal"]
    assert "Only 1 of the 2 MPI ranks" in errors
    assert report["child"] == "0\n"


@needs_mpi
def test_every_rank_gets_past_the_import_and_only_rank_0_past_the_first_model(launch):
    source = """
        import sys
        from tests.toys import sample, small_trpo
        sys.stdout.write(f"joined={'mpi4py' in sys.modules} ")
        with small_trpo(workers=None) as model:
            sample(model, 10)
            sys.stdout.write(f"{type(model.samplers.transport).__name__} ")
    """
    status, output, errors = finish(launch(2, "-c", source))
    assert (status, sorted(output.split())) == (0, ["MpiTransport", "joined=False", "joined=False"]), errors


@needs_mpi
def test_sigterm_to_mpiexec_leaves_a_whole_checkpoint_of_the_last_row(launch, tmp_path):
    settings = ["timesteps_per_batch=200", "n_envs=2", "value_function=LinearVF"]
    job = launch(2, "-m", "irl_lib", "imitate", "CartPole-v1", "--out", "run", "--set", *settings)
    table = tmp_path / "run" / "progress.csv"
    while not table.exists():
        assert job.poll() is None, finish(job)
        time.sleep(0.05)
    family = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(signal.SIGTERM)
    status, _, errors = finish(job)
    # Open MPI's launcher has its own status, and may kill rank 0 before it has saved.
    waits = "Open MPI" not in subprocess.check_output([MPIEXEC, "--version"], text=True)
    assert status == (128 + signal.SIGTERM if waits else 1) and "Traceback" not in errors
    assert not psutil.wait_procs(family, 5)[1]
    with irl_lib.load(tmp_path / "run") as model:
        assert model.algo.iteration == len(table.read_text().splitlines()) - 1 > 0 or not waits


FAULT = """
import ctypes, os, signal, sys, time
from irl_lib.workers import mpi
from irl_lib.workers.tasks import Task, Worker
mpi.join()

class Doer(Worker):
    def on_work(self):
        {on_rank}

transport = mpi.MpiTransport([Doer()], "Sampler")
transport.submit(Task("work"))
{on_zero}
"""
HANG = "self.promise(0.1, 'too slow'); ctypes.PyDLL(None).sleep(600)"
COLLECT = "transport.collect()"
FAULTS = {
    "a rank raises": ("1 / 0", COLLECT, 1, r"MPI rank 1\) failed.*in on_work.*ZeroDivisionError"),
    "a rank exits": ("sys.exit(4)", COLLECT, 1, r"MPI rank 1\) failed.*in on_work.*SystemExit: 4"),
    "a rank crashes": ("os.kill(os.getpid(), signal.SIGSEGV)", COLLECT, None, "Segmentation fault.*in on_work"),
    "a rank hangs": (HANG, COLLECT, 1, r"MPI rank 1\) is stuck: too slow.*by force"),
    "rank 0 raises while another is busy": ("time.sleep(600)", "{}['key']", 1, r"KeyError: 'key'\s*$"),
    "rank 0 exits": ("pass", "sys.exit(7)", 7, "^$"),
}


@needs_mpi
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_any_rank_ends_all_with_its_cause(launch, fault):
    on_rank, on_zero, expected, message = FAULTS[fault]
    status, _, errors = finish(launch(2, "-c", FAULT.format(on_rank=on_rank, on_zero=on_zero)))
    assert status == expected if expected else status != 0
    assert re.search(message, errors, re.DOTALL), errors


@needs_mpi
def test_the_others_do_not_wait_for_good_for_a_rank_that_never_comes(launch):
    source = """
        import os
        if "1" in (os.environ.get("PMI_RANK"), os.environ.get("OMPI_COMM_WORLD_RANK")):
            from irl_lib.workers import mpi
            mpi._ARRIVAL_SECONDS = 1
            mpi.join()
    """
    _, _, errors = finish(launch(2, "-c", source))
    assert "wait_until_every_rank_has_joined" in errors


@needs_mpi
def test_a_mistake_on_the_command_line_is_reported_once(launch):
    status, _, errors = finish(launch(2, "-m", "irl_lib", "train", "--no-such-flag"))
    assert status == 2 and len(errors.splitlines()) == 1


def test_a_launch_without_a_fitting_mpi4py_is_an_error_and_no_other_run_imports_it(tmp_path, monkeypatch):
    (tmp_path / "mpi4py.py").write_text("print('imported'); raise ImportError('absent')")
    plain = python("-c", "from tests.toys import small_trpo; small_trpo()", cwd=tmp_path)
    assert (plain.returncode, plain.stdout) == (0, "")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    launched = python("-m", "irl_lib", "train", "CartPole-v1", cwd=tmp_path)
    assert launched.returncode == 2 and "'mpi' extra" in launched.stderr
    assert not (tmp_path / "runs").exists()
    if importlib.util.find_spec("mpi4py"):
        assert "different MPI libraries" in python("-m", "irl_lib", "--version").stderr


@pytest.mark.parametrize(
    "variables, size",
    [
        ("OMPI_COMM_WORLD_SIZE=4", 4),
        ("PMI_SIZE=3 PMI_RANK=1", 3),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=8", 8),
        ("SLURM_NTASKS=8 SLURM_PROCID=0", 1),
        ("SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=8", 1),
        ("SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", 1),
        ("SLURM_NTASKS=8 PMI_SIZE=1", 1),
        ("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1", 1),
        ("PMI_SIZE=8 SLURM_PTY_PORT=1 MPI_LOCALNRANKS=8", 8),
        ("OMPI_COMM_WORLD_SIZE=4 SLURM_PTY_PORT=1", 4),
        ("PMI_SIZE=3 IRL_LIB_MPI=0", 1),
    ],
)
def test_only_a_launcher_of_several_ranks_counts(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert launch_size() == size


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize(("terminal", "job_control", "size"), [(True, "-m", 1), (True, "+m", 2), (False, "-m", 2)])
def test_a_command_in_sruns_interactive_shell_is_no_rank_but_one_in_its_script_is(terminal, job_control, size):
    ours, theirs = os.openpty()
    program = "from irl_lib.workers.launch import launch_size; print(launch_size())"
    script = f"""
        {f"exec 2<>{os.ttyname(theirs)}" if terminal else ""}
        export SLURM_TASK_PID=$$ SLURM_PTY_PORT=1 PMI_SIZE=2
        set {job_control}
        '{sys.executable}' -c '{program}' & wait
    """
    result = subprocess.run(["bash", "-c", script], cwd=ROOT, start_new_session=True, stdout=subprocess.PIPE)
    os.close(ours)
    os.close(theirs)
    assert int(result.stdout) == size


def test_children_of_a_rank_are_not_ranks(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs, monkeypatch.context() as patch:
        monkeypatch.setattr(os, "environ", {"PMI_SIZE": "3", "PMI_FD": str(ours.fileno())})
        assert launch_size() == 3
        patch.setattr(multiprocessing.current_process(), "name", "ForkProcess-1")
        assert launch_size() == 1
    with pytest.warns(RuntimeWarning, match="child of an MPI rank"):
        assert launch_size() == 1
