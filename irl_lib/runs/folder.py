"""The files of a run folder."""

from __future__ import annotations

import contextlib
import os
import pathlib
import sys
from typing import Any

import numpy as np

from irl_lib import __version__
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.logger import CsvOutput, Logger, Output, PathLike, TextOutput, naming_a_full_disk
from irl_lib.policies.base import Policy
from irl_lib.runs.files import from_json, read_archive, reading, replacing, to_json, write_archive, writing
from irl_lib.runs.tensorboard import EVENTS_SUFFIX, TensorBoardOutput
from irl_lib.settings import from_file

CONFIG, POLICY, DISCRIMINATOR = "config.json", "policy.npz", "discriminator.npz"
BEST_POLICY, CHECKPOINT, PREVIOUS_CHECKPOINT = "best_policy.npz", "checkpoint.npz", "previous_checkpoint.npz"
PROGRESS, DEBUG_LOG, PLOT, LOCK = "progress.csv", "debug.log", "plot.png", ".lock"


def make_folder(folder: PathLike) -> pathlib.Path:
    """Create the folder if need be, and return its absolute path."""
    path = pathlib.Path(folder).expanduser().resolve()
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
    return path


def claim_numbered(stem: str) -> str:
    """Create the first free folder of stem-1, stem-2, … Runs that start at the same moment each get their own."""
    number = 0
    while True:
        number += 1
        with writing(pathlib.Path(f"{stem}-{number}")), contextlib.suppress(FileExistsError):
            os.makedirs(f"{stem}-{number}")
            return f"{stem}-{number}"


def check_unused(folder: PathLike) -> None:
    """Refuse a folder in which a new run would replace something."""
    for name in (CONFIG, POLICY, PROGRESS, DEBUG_LOG, CHECKPOINT, PREVIOUS_CHECKPOINT):
        if (pathlib.Path(folder).expanduser() / name).exists():
            raise UsageError(f"{folder} already holds a run ({name}). Choose another folder, resume it, or remove it.")


def _remove(folder: PathLike, *names: str) -> None:
    """Remove those of the files that are there."""
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            (pathlib.Path(folder).expanduser() / name).unlink()


def discard_logs(folder: PathLike) -> None:
    """Remove what a run wrote before its first iteration."""
    _remove(folder, CONFIG, DEBUG_LOG, CHECKPOINT, LOCK)


def discard_results(folder: PathLike) -> None:
    """Remove those of an earlier run's files that a new `save` might not replace."""
    _remove(folder, PREVIOUS_CHECKPOINT, BEST_POLICY, DISCRIMINATOR, PLOT)


def stamp(folder: pathlib.Path) -> list[int]:
    """What changes whenever the folder gets a new checkpoint."""
    return [path.stat().st_mtime_ns for path in (folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT) if path.exists()]


def start_logs(folder: pathlib.Path, logger: Logger, keep_text: bool = False) -> list[Output]:
    """Start the folder's three logs afresh, with all that the logger has seen so far. debug.log may go on instead."""
    outputs = [TextOutput(folder / DEBUG_LOG), CsvOutput(folder / PROGRESS), TensorBoardOutput(folder)]
    with writing(folder), naming_a_full_disk():
        if not keep_text:
            (folder / DEBUG_LOG).write_text("".join(f"{line}\n" for line in logger.messages), encoding="utf-8")
        _remove(folder, PROGRESS, *(old.name for old in folder.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}")))
        for row in logger.history:
            for output in outputs[1:] if keep_text else outputs:
                output.write_row(row)
    return outputs


def write_config(folder: pathlib.Path, config: dict[str, Any]) -> None:
    """Write config.json, with the versions of the packages in use."""
    loaded = [name for name in ("numpy", "tensorflow", "gymnasium", "gym", "mujoco") if name in sys.modules]
    versions: dict[str, Any] = {name: getattr(sys.modules[name], "__version__", None) for name in loaded}
    versions.update(irl_lib=__version__, python=sys.version.split()[0])
    with replacing(folder / CONFIG) as file:
        file.write(f"{to_json({**config, 'versions': versions}, indent=2)}\n".encode())


def read_config(run: PathLike) -> dict[str, Any]:
    """Read a run's config.json."""
    with reading(run, CONFIG) as path:
        config = from_json(path.read_text(encoding="utf-8-sig"), path)
        return {**config, "settings": dict(config["settings"])}


def environment_of(
    config: dict[str, Any], env: str | None, env_kwargs: dict[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The id and arguments of a run's environment, unless the user gives others."""
    saved = config.get("env")
    if env is None and not isinstance(saved, str):
        raise UsageError(
            "This run's environment was made by a script and has no id. Name it (--env ID), or pass it to load as env."
        )
    module = "" if env else str(saved).rpartition(":")[0]
    if module and module not in sys.modules:
        raise UsageError(f"This run's environment is '{saved}'. Files never import code, so add: --import {module}")
    inherited = config.get("env_kwargs", {}) if env in (None, saved) else {}
    return env or str(saved), {**inherited, **(env_kwargs or {})}


def write_network(path: pathlib.Path, network: Any) -> None:
    """Write a policy or discriminator: its arrays, and its class name, settings and spaces as JSON."""
    spaces = network.spaces
    header = {
        "class": type(network).__name__,
        "settings": network.get_settings(),
        "spaces": [spaces.observation.description, spaces.action.description, spaces.max_pathlength],
    }
    with replacing(path) as file:
        write_archive(file, header, network.get_state())


def read_network(run: PathLike, name: str, family: Any, network_class: Any = None) -> Any:
    """The inverse of `write_network`. Without `network_class`, it is the imported member of `family` of that name."""
    with reading(run, name) as path:
        header, state = read_archive(path)
        observation, action, max_pathlength = header["spaces"]
        with from_file(header["settings"]):
            network = (network_class or family.subclass_named(header["class"]))(**header["settings"])
            network.setup(Spaces(Space(observation), Space(action), max_pathlength), np.random.default_rng())
        network.set_state(state)
    return network


def load_policy(run: PathLike, policy_class: type[Policy] | None = None, *, best: bool = False) -> Policy:
    """Load a run's last policy, with its observation filter frozen. This does not import TensorFlow.

    A policy class of your own must be imported first, or passed as `policy_class`.
    With `best`, it is the policy of the best periodic evaluation.
    """
    path = pathlib.Path(run).expanduser()
    if best and path.exists() and not (path / BEST_POLICY).exists():
        raise UsageError(f"{run} has no {BEST_POLICY}. Only the folder of a run with eval_every has one.")
    return read_network(run, BEST_POLICY if best else POLICY, Policy, policy_class)
