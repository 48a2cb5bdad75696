"""Writing a file whole or not at all, and reading one that may be damaged or too new."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import pathlib
import tokenize
import zipfile
import zlib
from typing import IO, Any, Iterator

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.trust import mark_stored

FORMAT_VERSION = 2

# What zipfile, NumPy and json raise on changed bytes, and what a file with other entries leads to.
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, SyntaxError)
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)
_SCALARS = (float, int, str, type(None))


class DamagedFile(UsageError):
    """A run's file whose content is wrong. One that the system will not read is a plain `UsageError`."""


def second_name(path: pathlib.Path) -> pathlib.Path:
    """Where a run's file goes if a file of the user's has its name."""
    return path.with_name(f"irl_lib.{path.name}")


def located(folder: pathlib.Path, name: str) -> pathlib.Path:
    """The path of a run's file, which has its second name once that exists."""
    second = second_name(folder / name)
    return second if os.path.exists(second) else folder / name


@contextlib.contextmanager
def writing(path: pathlib.Path) -> Iterator[None]:
    """Name the cause of a failed write."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


@contextlib.contextmanager
def replacing(path: pathlib.Path, backup: pathlib.Path | None = None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk. The old one may move to `backup`."""
    draft = path.with_name(f".irl_lib.{path.name}.tmp")
    with writing(path):
        try:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                _sync(file)
            if backup and path.exists():
                path.replace(backup)
            draft.replace(path)
        finally:
            if draft.is_file():
                draft.unlink()


def _sync(file: IO[bytes]) -> None:
    try:
        os.fsync(file.fileno())
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # some mounts cannot be asked to
            raise


@contextlib.contextmanager
def reading(run: PathLike, name: str) -> Iterator[pathlib.Path]:
    """Yield the run's file `name`, or `run` itself if it is a file."""
    path = pathlib.Path(run).expanduser()
    try:
        if not path.exists():
            raise UsageError(f"{run} does not exist.")
        if path.is_dir():
            path = located(path, name)
        if not path.exists():
            raise UsageError(f"{run} is not a finished run: it has no {name}.")
        yield path
    except UsageError:
        raise
    except (*_DAMAGE, *_FORMAT_ERRORS) as error:
        # zipfile reports the system's errors as a bad archive. An invalid argument is a seek to a damaged offset.
        for refusal in (error, error.__context__ if isinstance(error, zipfile.BadZipFile) else None):
            if isinstance(refusal, OSError) and refusal.errno not in (None, errno.EINVAL):
                raise UsageError(f"Cannot read {path}: {refusal.strerror}.") from error
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise DamagedFile(f"{path} is damaged, or is not a run's {name} ({cause}).") from error


def to_json(content: dict[str, Any], indent: int | None = None) -> str:
    """JSON with the format version. A key or value that JSON cannot hold is described in text."""
    return json.dumps(_plain({"format_version": FORMAT_VERSION, **content}, ()), indent=indent)


def _plain(value: Any, within: tuple[int, ...]) -> Any:
    """`within` has the identities of the containers around the value, since one may contain itself."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, _SCALARS):
        return value
    if not isinstance(value, (dict, list, tuple)) or id(value) in within:
        return repr(value)
    within = (*within, id(value))
    if not isinstance(value, dict):
        return [_plain(entry, within) for entry in value]
    return {
        key if isinstance(key, _SCALARS) else str(key): entry if isinstance(entry, _SCALARS) else _plain(entry, within)
        for key, entry in value.items()
    }


def from_json(text: str, path: pathlib.Path) -> dict[str, Any]:
    """The inverse of `to_json`. A newer format is refused."""
    content = json.loads(text, object_hook=mark_stored)
    if content["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {content['format_version']}, and this irl_lib reads up to {FORMAT_VERSION}. "
            "Upgrade irl_lib."
        )
    return content


def write_archive(file: IO[bytes], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """An .npz of the arrays, and of `header` as JSON."""
    # After a failed write, an older NumPy's savez leaves its archive open, which prints a traceback later.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.frombuffer(to_json(header).encode(), np.uint8), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_archive(path: pathlib.Path, header_only: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The inverse of `write_archive`. It never unpickles."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        # NumPy reads as far as an array's shape says, so with a changed shape it would never reach the checksum.
        if archive.zip and archive.zip.testzip():
            raise zipfile.BadZipFile("a checksum is wrong")
        header = from_json(archive["header"].tobytes().decode(), path)
        return header, {name: archive[name] for name in archive.files if name != "header" and not header_only}
