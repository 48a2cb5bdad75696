"""Writing a file whole or not at all, and reading one that may be damaged or too new."""

from __future__ import annotations

import contextlib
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

FORMAT_VERSION = 1

# What zipfile, NumPy and json raise on changed bytes, and what a file with other entries leads to.
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, SyntaxError)
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


class DamagedFile(UsageError):
    """A run's file that cannot be read."""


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
    draft = path.with_name(f"{path.name}.tmp")
    with writing(path):
        try:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if backup and path.exists():
                path.replace(backup)
            draft.replace(path)
        finally:
            if draft.is_file():
                draft.unlink()


@contextlib.contextmanager
def reading(run: PathLike, name: str) -> Iterator[pathlib.Path]:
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
    except (*_DAMAGE, *_FORMAT_ERRORS) as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise DamagedFile(f"{path} is damaged, or is not a run's {name} ({cause}).") from error


def to_json(content: dict[str, Any], indent: int | None = None) -> str:
    """JSON with the format version. What JSON cannot hold is described."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else repr(value)

    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, default=plain)


def from_json(text: str, path: pathlib.Path) -> dict[str, Any]:
    """The inverse of `to_json`. A newer format is refused."""
    content = json.loads(text)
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


def read_archive(path: pathlib.Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The inverse of `write_archive`. It never unpickles."""
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        # NumPy reads as far as an array's shape says, so with a changed shape it would never reach the checksum.
        if archive.zip and archive.zip.testzip():
            raise zipfile.BadZipFile("a checksum is wrong")
        header = from_json(archive["header"].tobytes().decode(), path)
        return header, {name: archive[name] for name in archive.files if name != "header"}
