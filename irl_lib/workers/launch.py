"""Telling from the environment variables whether an MPI launcher started this process."""

from __future__ import annotations

import multiprocessing
import os
import stat
import warnings

#: "0" makes each process of a launch run by itself. Ranks set it, so that their children do not pass for ranks.
SWITCH = "IRL_LIB_MPI"


def launch_size() -> int:
    """How many ranks the launch has, of which this process is one. 1 if there is no launch."""
    variables = os.environ
    if variables.get(SWITCH) == "0" or multiprocessing.current_process().name != "MainProcess":
        return 1
    # Open MPI; MPICH, Intel MPI and srun --mpi=pmi2. SLURM_NTASKS says nothing: a plain batch script has it too.
    size = variables.get("OMPI_COMM_WORLD_SIZE") or variables.get("PMI_SIZE")
    if not size and "PMIX_RANK" in variables:
        size = variables.get("SLURM_STEP_NUM_TASKS")
    if not (size and size.isdigit() and int(size) > 1):
        return 1
    by_mpiexec = "OMPI_COMM_WORLD_SIZE" in variables or "MPI_LOCALNRANKS" in variables
    if "SLURM_PTY_PORT" in variables and not by_mpiexec and _typed_into_a_slurm_shell():
        return 1
    if "PMI_FD" in variables and not _is_socket(variables["PMI_FD"]):
        warnings.warn(
            "This process is the child of an MPI rank, without its connection, so it runs by itself. "
            f"Let the launcher start Python directly, or set {SWITCH}=0 if this is what you want.",
            RuntimeWarning,
            stacklevel=2,
        )
        variables[SWITCH] = "0"  # once is enough
        return 1
    return int(size)


def launcher_waits() -> bool:
    """Whether there is time to end an iteration after SIGTERM. Open MPI's launcher kills its ranks within a second."""
    return "OMPI_COMM_WORLD_SIZE" not in os.environ


def _typed_into_a_slurm_shell() -> bool:
    """In `srun --pty bash` the shell is the rank, and all that it starts inherits a rank's variables.

    The tasks of a further `srun` in there have no terminal. A task that is this program, or a script around it, shares
    its process group, whereas an interactive shell makes a new group for each command.
    """
    try:
        with open(f"/proc/{os.environ['SLURM_TASK_PID']}/stat", "rb") as file:
            _, _, group, _, terminal = file.read().rpartition(b")")[2].split()[:5]
    except (KeyError, OSError):
        return True
    return int(terminal) != 0 and int(group) != os.getpgrp()


def _is_socket(descriptor: str) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    except (OSError, ValueError):
        return False
