"""Download the demonstration files in demonstrations.csv from their authors' repositories, and check their sums.

python benchmarks/download.py [FOLDER…]      all of them, or only such folders as cs285

They go to $IRL_LIB_DEMOS, by default benchmarks/demos. A file with no path in the list is found by its checksum.
"""

from __future__ import annotations

import csv
import hashlib
import pathlib
import sys
import tarfile
import urllib.request
from typing import Iterator

from common import DEMOS

HOST = "https://github.com"
LIST = pathlib.Path(__file__).with_name("demonstrations.csv")


def candidates(row: dict[str, str], host: str) -> Iterator[bytes]:
    """The content at the row's path, or without one that of every file in the commit."""
    if row["path"]:
        with urllib.request.urlopen(f"{host}/{row['repository']}/raw/{row['commit']}/{row['path']}") as response:
            yield response.read()
        return
    with urllib.request.urlopen(f"{host}/{row['repository']}/archive/{row['commit']}.tar.gz") as response:  # noqa: SIM117
        with tarfile.open(fileobj=response, mode="r|gz") as archive:
            yield from (archive.extractfile(member).read() for member in archive if member.isfile())


def download(row: dict[str, str], folder: pathlib.Path, host: str = HOST) -> None:
    """Write one file of the list, unless it is there. No other file is replaced."""

    def is_right(content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == row["sha256"]

    target = folder / row["file"]
    if target.exists():
        if not is_right(target.read_bytes()):
            raise OSError("another file has that name")
        return
    content = next(filter(is_right, candidates(row, host)), None)
    if content is None:
        raise OSError(f"{row['repository']} has no file with the listed checksum there")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)


def main(folders: list[str]) -> int:
    rows = list(csv.DictReader(LIST.read_text(encoding="utf-8").splitlines()))
    known = {row["file"].partition("/")[0] for row in rows}
    if set(folders) - known:
        sys.exit(f"{__doc__}\nThe folders are {', '.join(sorted(known))}.")
    failures = 0
    for row in rows:
        if not folders or row["file"].partition("/")[0] in folders:
            try:
                download(row, DEMOS)
                print(DEMOS / row["file"])
            except OSError as error:
                failures += 1
                print(f"{row['file']}: {error}", file=sys.stderr)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
