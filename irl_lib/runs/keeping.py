"""What a folder already holds, and keeping it: the user's own files stay, and a replaced run moves aside."""

from __future__ import annotations

import pathlib
import re
import shutil
import warnings

from irl_lib.runs import folder as run_folder
from irl_lib.runs.checkpoint import read_checkpoint, steps_of
from irl_lib.runs.files import DamagedFile, located, second_name, writing
from irl_lib.runs.folder import ARCHIVES, CHECKPOINT, CONFIG, DEBUG_LOG, PLOT, PREVIOUS_CHECKPOINT, PROGRESS
from irl_lib.runs.marks import is_ours

# How the logger starts a message and a table.
_LOG_START = re.compile(rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \| |-+\r?\n|$")


def leave_users_files(folder: pathlib.Path) -> None:
    """Where a file of the user's has the name of the settings or of a log, give the run's file its second name."""
    in_a_run = run_folder.has_config(folder) or bool(run_folder.stamp(folder))
    with writing(folder):
        for name in (CONFIG, PROGRESS, DEBUG_LOG):
            path = folder / name
            if located(folder, name) == path and path.exists() and not (in_a_run and _looks_like_ours(path)):
                second_name(path).touch()
                warnings.warn(
                    f"{path} is not a run's, so it stays. The run's is {second_name(path).name}.", stacklevel=3
                )


def _looks_like_ours(path: pathlib.Path) -> bool:
    if path.name == CONFIG:
        return run_folder.has_config(path.parent)
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        line = file.readline(1 << 20)
    return bool(_LOG_START.match(line)) if path.name == DEBUG_LOG else b"TotalTimesteps" in line


def set_aside(folder: pathlib.Path, copy: bool = False) -> pathlib.Path | None:
    """Move or copy the folder's run to a new replaced-N in it, and return that. None if it holds no run.

    Call `leave_users_files` first.
    """
    files = {name: located(folder, name) for name in (*ARCHIVES, CONFIG, PROGRESS, DEBUG_LOG)}
    files.update({path.name: path for path in run_folder.event_files(folder)})
    with writing(folder):
        # An empty file under its second name only keeps the run away from the user's file.
        files = {name: path for name, path in files.items() if path.exists() and path.stat().st_size}
        if not files:
            return None
        picture = run_folder.picture_path(folder)
        files.update({PLOT: picture} if picture.exists() and is_ours(picture) else {})
        for name in () if copy else (run_folder.ANSWERS, run_folder.EXPLOITS):
            files.update({name: folder / name} if any((folder / name).glob("*.npz")) else {})
        aside = pathlib.Path(run_folder.claim_numbered(str(folder / "replaced")))
        for name, path in files.items():
            if copy:
                shutil.copyfile(path, aside / name)
                continue
            path.replace(aside / name)
            if name not in (path.name, PLOT):
                path.touch()
    return aside


def is_ahead_of_its_checkpoint(folder: pathlib.Path) -> bool:
    """Whether the run saved more than its newest whole checkpoint holds, so that going on would replace it."""
    saved = run_folder.saved_steps(folder)
    whole = (folder / CHECKPOINT).exists()
    if saved is None and not whole:
        return True
    try:
        steps = steps_of(read_checkpoint(folder / (CHECKPOINT if whole else PREVIOUS_CHECKPOINT)))
    except DamagedFile:
        return True
    return steps < (saved or 0)
