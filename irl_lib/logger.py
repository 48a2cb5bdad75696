"""Messages and rows of metrics, and the files that they go to.

Each model has a `Logger` of its own. This module's functions belong to one more, for scripts. As in the sources, the
files that a script adds to it also get every model's rows and messages, and what it records joins the next such row.
"""

from __future__ import annotations

import contextlib
import csv
import errno
import numbers
import os
import pathlib
import sys
import time
import warnings
from typing import Any, Dict, Iterator, Optional, TextIO, Union

import numpy as np

from irl_lib.errors import UsageError

__all__ = [
    "Logger",
    "add_tabular_output",
    "add_text_output",
    "dump_tabular",
    "log",
    "pop_prefix",
    "prefix",
    "push_prefix",
    "record_tabular",
    "remove_output",
]

Row = Dict[str, Optional[Union[float, str]]]
PathLike = Union[str, "os.PathLike[str]"]


class Output:
    """Somewhere for messages and rows to go."""

    def write_message(self, line: str) -> None:
        """Take a line of text."""

    def write_row(self, row: Row) -> None:
        """Take one iteration's metrics."""

    def close(self) -> None:
        """Release what is open. A later write opens it again."""


class TextOutput(Output):
    """Messages, and each row as a table, appended to a file or written to a stream."""

    def __init__(self, target: PathLike | TextIO) -> None:
        self.target = target

    def write_message(self, line: str) -> None:
        if isinstance(self.target, (str, os.PathLike)):
            with _open(self.target, "a") as file:
                print(line, file=file)
        else:
            print(line, file=self.target, flush=True)

    def write_row(self, row: Row, prefix: str = "") -> None:
        width = max(map(len, row))
        cells = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()}
        lines = [f"{name:<{width}}  {'' if cell is None else cell}" for name, cell in cells.items()]
        self.write_message("\n".join(prefix + line for line in ["-" * width, *lines]))


class CsvOutput(Output):
    """Rows in a CSV file, which the first row replaces. A new column rewrites the header."""

    def __init__(self, path: PathLike) -> None:
        self._path = pathlib.Path(path)
        self._columns: list[str] = []

    def write_row(self, row: Row) -> None:
        new = [name for name in row if name not in self._columns]
        if new:
            self._widen(new)
        with _open(self._path, "a", newline="") as file:
            csv.writer(file).writerow(csv_cell(row.get(name)) for name in self._columns)

    @property
    def target(self) -> pathlib.Path:
        """The file."""
        return self._path

    @property
    def has_rows(self) -> bool:
        """Whether it has written any."""
        return bool(self._columns)

    def move_to(self, path: pathlib.Path) -> None:
        """Go on in a file of another name, with the rows so far."""
        self._path.replace(path)
        self._path = path

    def _widen(self, new: list[str]) -> None:
        draft = self._path.with_name(f"{self._path.name}.tmp")
        with _open(draft, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(csv_cell, self._columns + new))
            if self._columns:
                with _open(self._path, "r", newline="") as old:
                    writer.writerows(cells + [""] * len(new) for cells in list(csv.reader(old))[1:])
        draft.replace(self._path)
        self._columns += new


def _open(path: PathLike, mode: str, newline: str | None = None) -> Any:
    """A message may hold a file's name in bytes that are not UTF-8."""
    return open(path, mode, newline=newline, encoding="utf-8", errors="backslashreplace")


def _with_plain_keys(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """A checkpoint holds the rows as JSON, whose keys cannot be tuples, and in which nothing can contain itself."""
    if id(value) in inside:
        return "..."
    inside = *inside, id(value)
    if isinstance(value, dict):
        return {key if type(key) is int else str(key): _with_plain_keys(value[key], inside) for key in value}
    return [_with_plain_keys(entry, inside) for entry in value] if type(value) in (list, tuple) else value


def csv_cell(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if value is None or isinstance(value, numbers.Number):
        return value
    text = value if isinstance(value, str) else str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


@contextlib.contextmanager
def naming_a_full_disk() -> Iterator[None]:
    """Turn an output's lack of space into a `UsageError`."""
    try:
        yield
    except Exception as error:
        # TensorFlow's writer raises classes of its own, with only the system's words to go by.
        for cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            if cause in str(error):
                raise UsageError(f"Cannot write the logs: {cause}.") from error
        raise


def _write_row(outputs: list[Output], row: Row, prefix: str = "") -> None:
    with naming_a_full_disk():
        for output in outputs:
            if prefix and isinstance(output, TextOutput):
                output.write_row(row, prefix)
            else:
                output.write_row(row)


class Logger:
    """Keeps `messages` and the `history` of rows, and passes each to its outputs."""

    def __init__(self) -> None:
        self.history: list[Row] = []
        self.messages: list[str] = []
        self.outputs: list[Output] = []
        self._row: Row = {}
        self._prefixes: list[str] = []

    def add_text_output(self, target: PathLike | TextIO) -> None:
        """Write messages and tables to a file, or to a stream such as `sys.stdout`."""
        if isinstance(target, (str, os.PathLike)):
            pathlib.Path(target).parent.mkdir(parents=True, exist_ok=True)
        self.outputs.append(TextOutput(target))

    def add_tabular_output(self, path: PathLike) -> None:
        """Write rows to a CSV file."""
        pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
        self.outputs.append(CsvOutput(path))

    def log(self, message: str) -> None:
        """Write a message, behind the time and the prefixes."""
        self.messages.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} | {''.join(self._prefixes)}{message}")
        with naming_a_full_disk():
            for output in self.outputs:
                output.write_message(self.messages[-1])

    def push_prefix(self, text: str) -> None:
        """Put `text` before each message until `pop_prefix`."""
        self._prefixes.append(text)

    def pop_prefix(self) -> None:
        """Drop the last prefix."""
        self._prefixes.pop()

    @contextlib.contextmanager
    def prefix(self, text: str) -> Iterator[None]:
        """A prefix for the length of a `with` block."""
        self.push_prefix(text)
        try:
            yield
        finally:
            self.pop_prefix()

    def record_tabular(self, key: str, value: Any) -> None:
        """Add a value to the current row. A vector gets the columns `key_0`, `key_1`, …; None is an empty cell."""
        if isinstance(value, (list, tuple)) or np.ndim(value) > 0:
            for index, entry in enumerate(value):
                self.record_tabular(f"{key}_{index}", entry)
        else:
            plain = value.item() if isinstance(value, (np.ndarray, np.generic)) else value
            self._record(str(key), _with_plain_keys(plain))

    def _record(self, key: str, value: Any) -> None:
        self._row[key] = value

    def record_all(self, values: dict[str, Any]) -> None:
        """`record_tabular` for each item."""
        for key, value in values.items():
            self.record_tabular(key, value)

    def take_row(self) -> Row:
        """Remove and return what has been recorded since the last row."""
        row, self._row = self._row, {}
        return row

    def dump_tabular(self, with_prefix: bool | None = None) -> Row:
        """End the current row, write it and return it. `with_prefix` puts the prefixes before a table's lines."""
        row = self.take_row()
        if row:
            self.history.append(row)
            _write_row(self.outputs, row, "".join(self._prefixes) if with_prefix else "")
        return row

    def close(self) -> None:
        """Flush and release the outputs."""
        with naming_a_full_disk(), contextlib.ExitStack() as stack:
            for output in self.outputs:
                stack.callback(output.close)


class _Terminal(TextOutput):
    def __init__(self) -> None:
        pass

    def write_message(self, line: str) -> None:
        print(line, file=sys.stdout, flush=True)


class _ScriptLogger(Logger):
    """The logger behind this module's functions."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs.append(_Terminal())
        #: The outputs that get the models' rows and messages.
        self.followers: list[Output] = []
        #: What has been recorded since a model last took it.
        self.untaken: Row = {}
        self._undecided: list[CsvOutput] = []

    def add_text_output(self, target: PathLike | TextIO) -> None:
        """Write messages and tables, also those of every model, to a file or a stream."""
        super().add_text_output(target)
        self.followers.append(self.outputs[-1])

    def add_tabular_output(self, path: PathLike, training: bool | None = None) -> None:
        """Write the script's rows to a CSV file, and with `training` those of every model too.

        None takes the models' rows until the script writes one of its own by a plain `dump_tabular()`. They then move
        to NAME.training.csv, with a warning.
        """
        super().add_tabular_output(path)
        output: Any = self.outputs[-1]
        self.followers += [output] if training or training is None else []
        self._undecided += [output] if training is None else []

    def remove_output(self, target: PathLike | TextIO) -> None:
        """Stop writing to a file or a stream that was added."""

        def is_kept(output: Any) -> bool:
            own = getattr(output, "target", None)
            are_paths = all(isinstance(each, (str, os.PathLike)) for each in (own, target))
            return pathlib.Path(own) != pathlib.Path(target) if are_paths else own is not target  # type: ignore[arg-type]

        self.outputs, self.followers = ([*filter(is_kept, each)] for each in (self.outputs, self.followers))
        self._undecided = [output for output in self._undecided if is_kept(output)]

    def _record(self, key: str, value: Any) -> None:
        self._row[key] = self.untaken[key] = value

    def dump_tabular(self, with_prefix: bool | None = None) -> Row:
        """End the script's row, write it and return it. `with_prefix` puts the prefixes before a table's lines.

        If that is given, as the sources do, the row leaves out what a model's row has taken already.
        """
        if with_prefix is not None:
            self._row, self._undecided = self.untaken, []
        elif self._row:
            self._keep_files_for_the_script()
        self.untaken = {}
        return super().dump_tabular(with_prefix)

    def _keep_files_for_the_script(self) -> None:
        while self._undecided:
            shared = self._undecided.pop()
            path = shared.target
            if not shared.has_rows:
                self.followers.remove(shared)
                continue
            shared.move_to(path.with_name(f"{path.stem}.training{path.suffix}"))
            self.outputs[self.outputs.index(shared)] = CsvOutput(path)
            warnings.warn(
                f"{path} now has the script's own rows, and {shared.target.name} those of the training. "
                "Give add_tabular_output training=True for one file with both, or training=False.",
                stacklevel=3,
            )


class TrainingLogger(Logger):
    """A model's logger, which also serves this module's functions."""

    def log(self, message: str) -> None:
        super().log(message)
        with naming_a_full_disk():
            for output in _default.followers:
                output.write_message(self.messages[-1].replace(" | ", f" | {''.join(_default._prefixes)}", 1))

    def take_row(self) -> Row:
        scripts, _default.untaken = _default.untaken, {}
        return {**scripts, **super().take_row()}

    def dump_tabular(self, with_prefix: bool | None = None) -> Row:
        row = super().dump_tabular(with_prefix)
        _write_row(_default.followers if row else [], row)
        return row


_default = _ScriptLogger()
add_tabular_output = _default.add_tabular_output
add_text_output = _default.add_text_output
dump_tabular = _default.dump_tabular
log = _default.log
pop_prefix = _default.pop_prefix
prefix = _default.prefix
push_prefix = _default.push_prefix
record_tabular = _default.record_tabular
remove_output = _default.remove_output
