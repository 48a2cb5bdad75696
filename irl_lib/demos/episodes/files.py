"""From the names that a user gives to paths: the files in folders, and those that belong together."""

from __future__ import annotations

import collections
import os
import re
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

from irl_lib.demos.episodes import records
from irl_lib.demos.episodes.layouts import find_paths
from irl_lib.demos.episodes.outline import Outline, outline, suggest_for_array
from irl_lib.demos.limits import MAX_DEPTH, check_depth
from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers import containers, json_text, minari, table
from irl_lib.demos.readers.fields import field_in, listing, natural_order
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block, UnknownLayout
from irl_lib.errors import DemonstrationError

# A folder stands for the first of these kinds that it has, since logs, settings and weights often lie beside the data.
_TEXT = (".dat", ".txt")
_KINDS = (
    (*containers.PICKLES, *containers.BINARY, ".csv", ".tsv"),
    (*containers.OTHER_BINARY, ".zarr.zip", ".pkl.gz", ".pickle.gz", ".pkl.xz", ".pkl.bz2", ".z"),
    (*json_text.SUFFIXES, ".json.gz", ".jsonl.gz"),
    _TEXT,
    (".csv.gz", ".tsv.gz", ".csv.bz2", ".csv.xz", ".csv.zip"),
)
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|notes?|requirements|meta(data)?|info|config|params|args|stats)\.(txt|json)$"
)


def read_paths(names: list[str], reading: Reading) -> list[Path]:
    """The paths of every file, in order."""
    sources = [source for name in names for source in _expand(name, reading)]
    found: dict[str, list[Path]] = {}
    bare: dict[str, Any] = {}
    for source in dict.fromkeys(sources):
        reading.source = source
        with _reading(source), ExitStack() as stack:
            any_header = _role(source)[0] is not None
            tree = containers.open_tree(source, stack, reading, lambda data: table.read(data, reading, any_header))  # noqa: B023
            if records.is_bare(tree):
                bare[source] = tree  # it waits for the files that hold its actions and rewards
            else:
                found[source] = find_paths(tree, reading)
    for source, files in _files_that_belong_together(list(bare)).items():
        reading.source = source
        with _reading(" and ".join(files.values()), source):
            block = reading.choice.read_bare(bare[source])
            block.update({field: bare[name] for field, name in files.items() if field not in block})
            found[source] = find_paths(block, reading)
        if len(files) == 1 and _role(source)[0] is None and not reading.choice.given:
            _note_other_columns(block, reading)
    return [dict(path) for source in sources for path in found.get(source, ())]


def outline_of(name: str) -> tuple[str, Outline]:
    """The first file of observations that `name` stands for, and its outline."""
    source = min(_expand(name, Reading()), key=lambda file: _role(file)[0] not in (None, "observations"))
    with _reading(source), ExitStack() as stack:
        return source, outline(containers.open_tree(source, stack, Reading(), table.read_every_column))


def _note_other_columns(block: Block, reading: Reading) -> None:
    fields = suggest_for_array(block["observations"])
    if fields:
        reading.note(
            "every column is taken for an observation, but the last hold only whole numbers. If they are actions or "
            f"rewards, say so, as in --fields {' '.join(fields)}."
        )


@contextmanager
def _reading(files: str, source: str | None = None) -> Iterator[None]:
    with naming(files):
        try:
            yield
        except UnknownLayout as error:
            error.source = source or files
            raise
        except (DemonstrationError, UserWarning):
            raise
        except RecursionError:
            check_depth(MAX_DEPTH + 1)
        except MemoryError as error:
            raise DemonstrationError("there is not enough memory to load it.") from error
        except (PermissionError, FileNotFoundError) as error:
            raise DemonstrationError(f"cannot open {error.filename or 'it'}: {error.strerror}.") from error
        except Exception as error:
            # zipfile, zlib, h5py, pyarrow and pickle each raise many kinds of error for bad bytes.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:160]
            raise DemonstrationError(f"the file is cut off or damaged ({cause}).") from error


def _expand(name: str, reading: Reading) -> list[str]:
    """The files and dataset folders that a name stands for."""
    location = os.path.expanduser(name)
    with _reading(name):
        if not os.path.exists(location):
            return [minari.locate(name)]
        files = _files_in(location, reading) if os.path.isdir(location) else [location]
        if not files:
            suffixes = ", ".join(suffix for kind in _KINDS for suffix in kind if suffix.count(".") == 1)
            raise DemonstrationError(f"this folder is no dataset, and has no files that end in {suffixes}.")
        return files


def _files_in(folder: str, reading: Reading, look_deeper: bool = True) -> list[str]:
    if containers.is_dataset(folder):
        return [folder]
    names = [name for name in os.listdir(folder) if not (name.startswith(".") or _ABOUT_THE_DATA.match(name.lower()))]
    entries = [os.path.join(folder, name) for name in sorted(names, key=natural_order)]
    folders = [entry for entry in entries if os.path.isdir(entry)]
    kinds = [[entry for entry in entries if entry.lower().endswith(kind) and os.path.isfile(entry)] for kind in _KINDS]
    datasets = [entry for entry in folders if containers.is_dataset(entry)]
    kinds[0] += [entry for entry in datasets if not kinds[0] or os.path.exists(os.path.join(entry, "state.json"))]
    files = set(next(filter(None, kinds), []))
    if any(_role(file)[0] == "observations" for file in files):
        files |= {entry for kind in kinds for entry in kind if _role(entry)[0] in ("actions", "rewards", "done")}
    others = [os.path.basename(entry) for kind in (*kinds, datasets) for entry in kind if entry not in files]
    if others:
        reading.note(
            f"{listing(others)} in this folder are of another kind, and are left out. Name them to use them.", folder
        )
    if files or not look_deeper:
        return sorted(files, key=natural_order)
    # A numbered folder for each episode.
    return [
        file
        for inner in folders
        if re.search(r"[0-9]", os.path.basename(inner))
        for file in _files_in(inner, reading, False)
    ]


def _role(source: str) -> tuple[str | None, tuple[str, ...]]:
    """The field that a file's name gives it, and the rest of its name and place."""
    folder, name = os.path.split(os.path.abspath(source))
    field, words = field_in(os.path.splitext(name)[0])
    return field, (folder, *words)


def _files_that_belong_together(sources: list[str]) -> dict[str, dict[str, str]]:
    """For each bare array of observations, the file that holds each of its fields."""
    roles = {source: _role(source) for source in sources}
    groups = {source: {"observations": source} for source in sources if roles[source][0] in (None, "observations")}
    by_rest = collections.defaultdict(list)
    for source in groups:
        by_rest[roles[source][1]].append(source)
    for source, (field, rest) in roles.items():
        if source in groups:
            continue
        owners = by_rest.get(rest) or list(groups)
        if len(owners) != 1 or field in groups[owners[0]]:
            raise DemonstrationError(
                f"{source}: by its name it holds only {field}. Give the file of observations too, named alike, "
                "as in run1_observations.csv and run1_actions.csv."
            )
        groups[owners[0]][str(field)] = source
    return groups
