"""The files of a run folder."""

from __future__ import annotations

import contextlib
import csv
import os
import pathlib
import sys
from typing import Any

import numpy as np

from irl_lib import __version__
from irl_lib.envs.source import EnvSource, id_or_factory
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.envs.stored import check_wrappers, decode
from irl_lib.errors import UsageError
from irl_lib.logger import CsvOutput, Logger, Output, PathLike, TextOutput, naming_a_full_disk
from irl_lib.policies.base import Policy
from irl_lib.runs.files import (
    DamagedFile,
    from_json,
    located,
    read_archive,
    reading,
    replacing,
    second_name,
    to_json,
    write_archive,
    writing,
)
from irl_lib.runs.marks import is_ours
from irl_lib.runs.migration import migrate_config
from irl_lib.runs.tensorboard import EVENTS_SUFFIX, TensorBoardOutput
from irl_lib.settings import from_file
from irl_lib.trust import import_advice, refuse_code_names

CONFIG, POLICY, DISCRIMINATOR = "config.json", "policy.npz", "discriminator.npz"
BEST_POLICY, CHECKPOINT, PREVIOUS_CHECKPOINT = "best_policy.npz", "checkpoint.npz", "previous_checkpoint.npz"
PROGRESS, DEBUG_LOG, PLOT, LOCK = "progress.csv", "debug.log", "plot.png", ".lock"
LAST_POLICY, RANKED_REWARD = "last_policy.npz", "ranked_reward.npz"
CHECKPOINT_DEMOS = "checkpoint_demos.npz"
#: Folders: the answers of `prefer`, and the episodes of agents that have exploited the run's reward.
ANSWERS, EXPLOITS = "answers", "exploits"
_RESULTS = (POLICY, BEST_POLICY, LAST_POLICY, DISCRIMINATOR, RANKED_REWARD)
#: The .npz files that a run may have.
ARCHIVES = (*_RESULTS, CHECKPOINT, PREVIOUS_CHECKPOINT, CHECKPOINT_DEMOS)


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


def has_config(folder: PathLike) -> bool:
    """Whether the folder has a run's config.json, and not another program's."""
    path = located(pathlib.Path(folder).expanduser(), CONFIG)
    try:
        return os.path.isfile(path) and "algo" in read_config(path)["settings"]
    except DamagedFile:
        return False
    except UsageError:  # it may be of a newer format
        return os.access(path, os.R_OK) and b'"irl_lib":' in path.read_bytes()


def check_unused(folder: PathLike) -> None:
    """Refuse a folder that holds a run, or a part of one."""
    path = pathlib.Path(folder).expanduser()
    parts = [name for name in ARCHIVES if name != CHECKPOINT_DEMOS and os.path.exists(path / name)]
    for name in [CONFIG] if has_config(path) else parts:
        raise UsageError(f"{folder} already holds a run ({name}). Choose another folder, resume it, or remove it.")


def _remove(*paths: pathlib.Path) -> None:
    """Remove those of the files that are there."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            path.unlink()


def discard_logs(folder: PathLike) -> None:
    """Remove what a run wrote before its first iteration."""
    path = pathlib.Path(folder).expanduser()
    _remove(
        path / CHECKPOINT, path / CHECKPOINT_DEMOS, *(located(path, name) for name in (CONFIG, DEBUG_LOG, PROGRESS))
    )
    with contextlib.suppress(FileNotFoundError):
        if not (path / LOCK).stat().st_size:  # ours is empty
            _remove(path / LOCK)


def discard_results(folder: PathLike) -> None:
    """Remove a run's networks and its picture."""
    path = pathlib.Path(folder).expanduser()
    _remove(*(path / name for name in _RESULTS))
    discard_picture(path)


def discard_picture(folder: pathlib.Path) -> None:
    """Remove a run's picture, which a new save has outdated."""
    if is_ours(picture_path(folder)):
        _remove(picture_path(folder))


def picture_path(folder: pathlib.Path) -> pathlib.Path:
    """Where a picture goes if the user names no file: plot.png, unless that is somebody else's."""
    path = located(folder, PLOT)
    return second_name(folder / PLOT) if path.exists() and not is_ours(path) else path


def event_files(folder: pathlib.Path) -> list[pathlib.Path]:
    """The run's files for TensorBoard."""
    return list(folder.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"))


def stamp(folder: pathlib.Path) -> list[int]:
    """What changes whenever the folder gets a new checkpoint, also where the file system counts whole seconds."""
    found = [os.stat(folder / name) for name in (CHECKPOINT, PREVIOUS_CHECKPOINT) if os.path.exists(folder / name)]
    return [number for status in found for number in (status.st_mtime_ns, status.st_size)]


def start_logs(folder: pathlib.Path, logger: Logger, keep_text: bool = False) -> list[Output]:
    """Start the folder's three logs afresh, with all that the logger has seen so far. debug.log may go on instead."""
    text, table = located(folder, DEBUG_LOG), located(folder, PROGRESS)
    outputs = [TextOutput(text), CsvOutput(table), TensorBoardOutput(folder)]
    with writing(folder), naming_a_full_disk():
        if not keep_text:
            text.write_text("".join(f"{line}\n" for line in logger.messages), "utf-8", "backslashreplace")
        _remove(table, *event_files(folder))
        if table.name != PROGRESS:
            table.touch()  # or the user's file would pass for the run's until the first row
        for row in logger.history:
            for output in outputs[1:] if keep_text else outputs:
                output.write_row(row)
    return outputs


def read_rows(run: PathLike) -> list[dict[str, str]]:
    """The whole rows of a run's progress.csv, which has at least one."""
    with reading(run, PROGRESS) as path, open(path, newline="", encoding="utf-8-sig") as file:
        # A live run may be in the middle of a row.
        rows = [row for row in csv.DictReader(file) if None not in row.values()]
    if not rows or "TotalTimesteps" not in rows[0]:
        raise UsageError(f"{path} has no rows of TotalTimesteps, separated by commas.")
    return rows


def saved_steps(run: PathLike) -> int | None:
    """The steps at which a run last saved its networks, or None if its config.json does not say."""
    try:
        return read_config(run).get("saved_steps")
    except UsageError:
        return None


def steps_reached(run: PathLike) -> int:
    """The steps in the last row of a run's progress.csv, or 0."""
    try:
        return int(read_rows(run)[-1]["TotalTimesteps"])
    except (ValueError, csv.Error):
        return 0


def write_config(folder: pathlib.Path, config: dict[str, Any]) -> None:
    """Write config.json, with the versions of the packages in use."""
    loaded = [name for name in ("numpy", "tensorflow", "gymnasium", "gym", "mujoco") if name in sys.modules]
    versions: dict[str, Any] = {name: getattr(sys.modules[name], "__version__", None) for name in loaded}
    versions.update(irl_lib=__version__, python=sys.version.split()[0])
    with replacing(located(folder, CONFIG)) as file:
        file.write(f"{to_json({**config, 'versions': versions}, indent=2)}\n".encode())


def read_config(run: PathLike) -> dict[str, Any]:
    """Read a run's config.json."""
    with reading(run, CONFIG) as path:
        config = from_json(path.read_text(encoding="utf-8-sig"), path)
        return migrate_config({**config, "settings": dict(config["settings"])})


def environment_of(
    config: dict[str, Any], env: str | None, env_kwargs: dict[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The id and arguments of a run's environment, unless the user gives others."""
    saved = config.get("env")
    if env is None and config.get("no_environment"):
        raise UsageError("This run was cloned with no environment. Name one: --env ID, or --env module:function.")
    if env is None and not isinstance(saved, str):
        raise UsageError(
            "This run's environment was made by a script and has no id. Name it (--env ID, or --env module:function), "
            "or pass it to load as env."
        )
    module = "" if env else str(saved).rpartition(":")[0]
    if module and module not in sys.modules:
        raise UsageError(
            f"This run's environment is {saved!r}. Files never import code, so add: {import_advice(module)}"
        )
    arguments = {**(_stored_arguments(config) if env in (None, saved) else {}), **(env_kwargs or {})}
    for key in arguments.keys() - (env_kwargs or {}).keys():
        refuse_code_names(arguments[key], key)
    return env or str(saved), arguments


def _stored_arguments(config: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(decode(config.get("env_kwargs", {})))
    except (TypeError, ValueError) as error:
        raise UsageError(f"This run's env_kwargs are damaged: {error}.") from error


def source_of(
    config: dict[str, Any], env: Any = None, env_kwargs: dict[str, Any] | None = None, rewards_matter: bool = False
) -> EnvSource:
    """A run's environment, or the user's in its place, which must have the run's wrappers."""
    if isinstance(env, str) and env != config.get("env"):
        env = id_or_factory(env)
    if env is None or isinstance(env, str):
        env, env_kwargs = environment_of(config, env, env_kwargs)
    limit = config["settings"].get("algo.max_pathlength")
    source = env if isinstance(env, EnvSource) else EnvSource(env, env_kwargs, limit)
    check_wrappers(config, source.wrappers, rewards_matter)
    return source


def network_header(network: Any) -> dict[str, Any]:
    """What a policy or discriminator is made from, beside its arrays: its class's name, settings and spaces."""
    spaces = network.spaces
    return {
        "class": type(network).__name__,
        "settings": network.get_settings(),
        "spaces": [spaces.observation.description, spaces.action.description, spaces.max_pathlength],
    }


def spaces_in(header: dict[str, Any]) -> Spaces:
    """The spaces in a `network_header`."""
    observation, action, max_pathlength = header["spaces"]
    return Spaces(Space(observation), Space(action), max_pathlength)


def network_from(header: dict[str, Any], state: dict[str, Any], family: Any, network_class: Any = None) -> Any:
    """Make a network again. Without `network_class`, it is the imported member of `family` that the header names."""
    with from_file(header["settings"]):
        network = (network_class or family.subclass_named(header["class"]))(**header["settings"])
        network.setup(spaces_in(header), np.random.default_rng())
    network.set_state(state)
    return network


def write_network(path: pathlib.Path, network: Any) -> None:
    """Write a policy or discriminator: its arrays, and its `network_header` as JSON."""
    with replacing(path) as file:
        write_archive(file, network_header(network), network.get_state())


def read_network(run: PathLike, name: str, family: Any, network_class: Any = None) -> Any:
    """The inverse of `write_network`."""
    with reading(run, name) as path:
        return network_from(*read_archive(path), family, network_class)


def load_policy(
    run: PathLike, policy_class: type[Policy] | None = None, *, best: bool = False, last: bool = False, env: Any = None
) -> Policy:
    """Load the policy of a run's folder or .npz file, with its observation filter frozen, and without TensorFlow.

    A policy class of your own must be imported first, or passed as `policy_class`. With `best`, it is the policy of
    the best periodic evaluation. With `last`, it is that of the last iteration, even if the run kept an earlier one.
    With `env`, the environment that it is meant for, it is refused if that lacks a wrapper of the run's.
    """
    path = pathlib.Path(run).expanduser()
    if best and last:
        raise UsageError("Ask for the best policy or for the last, not both.")
    if best and path.exists() and not (path / BEST_POLICY).exists():
        raise UsageError(f"{run} has no {BEST_POLICY}. Only the folder of a run with eval_every has one.")
    if env is not None and has_config(path):
        source_of(read_config(path), env)
    name = BEST_POLICY if best else LAST_POLICY if last and os.path.exists(path / LAST_POLICY) else POLICY
    return read_network(run, name, Policy, policy_class)
