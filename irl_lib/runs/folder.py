"""The files of a run folder."""

from __future__ import annotations

import contextlib
import io
import json
import os
import pathlib
import sys
import zipfile
from typing import Any, Iterator

import numpy as np

from irl_lib import __version__
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.logger import CsvOutput, Logger, Output, PathLike, TextOutput
from irl_lib.policies.base import Policy
from irl_lib.runs.tensorboard import EVENTS_SUFFIX, TensorBoardOutput

FORMAT_VERSION = 1
CONFIG, POLICY, DISCRIMINATOR = "config.json", "policy.npz", "discriminator.npz"
PROGRESS, DEBUG_LOG = "progress.csv", "debug.log"


@contextlib.contextmanager
def _writing(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def make_folder(folder: PathLike) -> pathlib.Path:
    """Create the folder if need be, and return its absolute path."""
    path = pathlib.Path(folder).expanduser().resolve()
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)
    return path


def check_unused(folder: PathLike) -> None:
    """Refuse a folder in which a new run would replace something."""
    for name in (CONFIG, POLICY, PROGRESS, DEBUG_LOG):
        if (pathlib.Path(folder).expanduser() / name).exists():
            raise UsageError(f"{folder} already holds a run ({name}). Choose another folder, or remove it.")


def discard_logs(folder: PathLike) -> None:
    """Remove what a run wrote before its first iteration."""
    for name in (CONFIG, DEBUG_LOG):
        with contextlib.suppress(FileNotFoundError):
            (pathlib.Path(folder).expanduser() / name).unlink()


def start_logs(folder: pathlib.Path, logger: Logger) -> list[Output]:
    """Start the folder's three logs afresh, with all that the logger has seen so far."""
    with _writing(folder):
        (folder / DEBUG_LOG).write_text("".join(f"{line}\n" for line in logger.messages), encoding="utf-8")
        for old in [*folder.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"), *folder.glob(PROGRESS)]:
            old.unlink()
    outputs = [TextOutput(folder / DEBUG_LOG), CsvOutput(folder / PROGRESS), TensorBoardOutput(folder)]
    for row in logger.history:
        for output in outputs:
            output.write_row(row)
    return outputs


def _replace(path: pathlib.Path, content: bytes) -> None:
    """Write a whole file or leave the old one."""
    draft = path.with_name(f"{path.name}.tmp")
    with _writing(path):
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _to_json(content: dict[str, Any]) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else repr(value)

    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, default=plain)


def _from_json(text: str, path: pathlib.Path) -> dict[str, Any]:
    content = json.loads(text)
    if content["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {content['format_version']}, and this irl_lib reads up to {FORMAT_VERSION}. "
            "Upgrade irl_lib."
        )
    return content


@contextlib.contextmanager
def _reading(run: PathLike, name: str) -> Iterator[pathlib.Path]:
    """Yield the run's file `name`, or `run` itself if it is a file."""
    path = pathlib.Path(run).expanduser()
    if not path.exists():
        raise UsageError(f"{run} does not exist.")
    if path.is_dir():
        path /= name
    if not path.exists():
        raise UsageError(f"{run} is not a finished run: it has no {name}.")
    try:
        yield path
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, IndexError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is damaged, or is not a run's {name}: {error!r}.") from error


def write_config(folder: pathlib.Path, config: dict[str, Any]) -> None:
    """Write config.json, with the versions of the packages in use."""
    loaded = [name for name in ("numpy", "tensorflow", "gymnasium", "gym", "mujoco") if name in sys.modules]
    versions: dict[str, Any] = {name: getattr(sys.modules[name], "__version__", None) for name in loaded}
    versions.update(irl_lib=__version__, python=sys.version.split()[0])
    _replace(folder / CONFIG, f"{_to_json({**config, 'versions': versions})}\n".encode())


def read_config(run: PathLike) -> dict[str, Any]:
    """Read a run's config.json."""
    with _reading(run, CONFIG) as path:
        config = _from_json(path.read_text(encoding="utf-8-sig"), path)
        return {**config, "settings": dict(config["settings"])}


def environment_of(
    config: dict[str, Any], env: str | None, env_kwargs: dict[str, Any] | None
) -> tuple[str, dict[str, Any]]:
    """The id and arguments of a run's environment, unless the user gives others."""
    saved = config.get("env")
    if env is None and not isinstance(saved, str):
        raise UsageError("This run's environment was made by a script and has no id. Name it (eval: --env ID).")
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
    buffer = io.BytesIO()
    np.savez(buffer, header=np.frombuffer(_to_json(header).encode(), np.uint8), **network.get_state())
    _replace(path, buffer.getvalue())


def read_network(run: PathLike, name: str, family: Any, network_class: Any = None) -> Any:
    """The inverse of `write_network`. Without `network_class`, it is the imported member of `family` of that name."""
    with _reading(run, name) as path, open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
        state = dict(archive)
        header = _from_json(state.pop("header").tobytes().decode(), path)
        observation, action, max_pathlength = header["spaces"]
        network = (network_class or family.subclass_named(header["class"]))(**header["settings"])
        network.setup(Spaces(Space(observation), Space(action), max_pathlength), np.random.default_rng())
        network.set_state(state)
    return network


def load_policy(run: PathLike, policy_class: type[Policy] | None = None) -> Policy:
    """Load a run's policy, with its observation filter frozen. This does not import TensorFlow.

    A policy class of your own must be imported first, or passed as `policy_class`.
    """
    return read_network(run, POLICY, Policy, policy_class)
