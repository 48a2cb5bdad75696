"""Messages and rows of metrics, and the files that they go to.

Each model has a `Logger` of its own. This module's functions belong to one more, for scripts.
"""

from __future__ import annotations

import contextlib
import csv
import errno
import os
import pathlib
import sys
import time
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
        self._target = target

    def write_message(self, line: str) -> None:
        if isinstance(self._target, (str, os.PathLike)):
            with open(self._target, "a", encoding="utf-8") as file:
                print(line, file=file)
        else:
            print(line, file=self._target, flush=True)

    def write_row(self, row: Row) -> None:
        width = max(map(len, row))
        cells = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()}
        lines = [f"{name:<{width}}  {'' if cell is None else cell}" for name, cell in cells.items()]
        self.write_message("\n".join(["-" * width, *lines]))


class CsvOutput(Output):
    """Rows in a CSV file, which the first row replaces. A new column rewrites the header."""

    def __init__(self, path: PathLike) -> None:
        self._path = pathlib.Path(path)
        self._columns: list[str] = []

    def write_row(self, row: Row) -> None:
        new = [name for name in row if name not in self._columns]
        if new:
            self._widen(new)
        with open(self._path, "a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(_cell(row.get(name)) for name in self._columns)

    def _widen(self, new: list[str]) -> None:
        draft = self._path.with_name(f"{self._path.name}.tmp")
        with open(draft, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(map(_cell, self._columns + new))
            if self._columns:
                with open(self._path, newline="", encoding="utf-8") as old:
                    writer.writerows(cells + [""] * len(new) for cells in list(csv.reader(old))[1:])
        draft.replace(self._path)
        self._columns += new


def _cell(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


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
            self._row[key] = value.item() if isinstance(value, (np.ndarray, np.generic)) else value

    def record_all(self, values: dict[str, Any]) -> None:
        """`record_tabular` for each item."""
        for key, value in values.items():
            self.record_tabular(key, value)

    def take_row(self) -> Row:
        """Remove and return what has been recorded since the last row."""
        row, self._row = self._row, {}
        return row

    def dump_tabular(self) -> Row:
        """End the current row, write it and return it."""
        row = self.take_row()
        if row:
            self.history.append(row)
            with naming_a_full_disk():
                for output in self.outputs:
                    output.write_row(row)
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


_default = Logger()
_default.outputs.append(_Terminal())
add_tabular_output = _default.add_tabular_output
add_text_output = _default.add_text_output
dump_tabular = _default.dump_tabular
log = _default.log
pop_prefix = _default.pop_prefix
prefix = _default.prefix
push_prefix = _default.push_prefix
record_tabular = _default.record_tabular
