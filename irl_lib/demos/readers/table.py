"""Reading tables of text: CSV, TSV or columns between spaces, with a row for each step."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from irl_lib.demos.episodes import FLAGS
from irl_lib.demos.fields import listing, unknown_layout
from irl_lib.demos.readers import columns
from irl_lib.errors import DemonstrationError

_LINES_TO_FIND_THE_HEADER = 200
_ROWS_AT_ONCE = 20_000
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    first_row: int  # the number of lines before the data


def read(filepath: str, any_header: bool) -> Any:
    """Named arrays if the header names observations, and otherwise one bare array.

    `any_header` says that the file's name tells what it holds, so that the names of its columns need not.
    """
    # Only numbers and our own column names are used, so a title in another encoding does no harm.
    with open(filepath, encoding="utf-8-sig", errors="replace") as file:
        head = list(itertools.islice(file, _LINES_TO_FIND_THE_HEADER))
        layout = _find_layout(head)
        positions = None
        if layout.header and columns.names_observations(layout.header):
            positions, unknown = columns.assign(layout.header)
            if unknown:
                warnings.warn(f"{filepath}: the columns {listing(unknown)} are not understood.", stacklevel=2)
        elif layout.header and not any_header:
            raise unknown_layout(layout.header, "columns")
        arrays = _read_rows(itertools.chain(head[layout.first_row :], file), layout, positions)
    if positions is None:
        return _tidy(arrays["values"], "actions")
    fields = {field: _tidy(array, field) for field, array in arrays.items()}
    if list(fields) == ["observations"] and any_header:
        return fields["observations"]
    _check_steps(fields)
    return fields


def _tidy(array: np.ndarray, field: str) -> np.ndarray:
    """One column of whole numbers holds discrete values."""
    whole = array.dtype.kind == "f" and array.shape[1] == 1 and (abs(array) < 2**31).all() and not (array % 1).any()
    return array.astype(np.int64) if whole and field == "actions" else array


def _check_steps(fields: dict[str, Any]) -> None:
    """A step column shows where episodes start and where rows are missing, unless the rows were reordered."""
    if "timesteps" not in fields:
        return
    falls = np.diff(fields["timesteps"][:, 0]) <= 0
    if "episode_ids" in fields:
        disorder = (falls & (fields["episode_ids"][1:, 0] == fields["episode_ids"][:-1, 0])).any()
    else:
        disorder = falls.sum() > len(falls) // 2 + 1
    if disorder:
        raise DemonstrationError("the step numbers do not rise. Sort the rows by episode, then by step.")


def _split(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _cells(line: str, delimiter: str) -> list[str]:
    cells = [cell.strip() for cell in next(_split([line], delimiter), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numbers_in(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell) or re.match(r"[\[(]+\s*[-+.0-9]", cell)) for cell in cells)


def _delimiter(line: str) -> str:
    words = line.split()
    if "," in line and ";" not in line and not (len(words) > 1 and all(map(_NUMBER.fullmatch, words))):
        return "\t" if "\t" in line.strip() and ",\t" not in line else ","
    return next((delimiter for delimiter in ";\t|" if delimiter in line.strip(" ")), " ")


def _find_layout(head: list[str]) -> _Layout:
    if any("\0" in line for line in head):
        raise DemonstrationError("it is in no known format, nor UTF-8 text. Save a table as CSV in UTF-8.")
    if not any(line.strip() for line in head):
        raise DemonstrationError("the file is empty.")
    if "".join(head).lstrip().startswith(("{", "[{", "[\n")):
        raise DemonstrationError("this is JSON, which is not read. Load it yourself and use rollouts_from_arrays.")
    filled = [(number, line) for number, line in enumerate(head) if line.strip(" \t\n,;")]
    for index, (number, line) in enumerate(filled):
        delimiter = _delimiter(line)
        cells = _cells(line, delimiter)
        if line.startswith("#") or not _numbers_in(cells):
            continue
        above = _cells(filled[index - 1][1].lstrip("# "), delimiter) if index else []
        if columns.names_observations(above) and len(above) >= len(cells) - 1 and not _numbers_in(above):
            return _Layout(delimiter, above, number)
        if 2 * _numbers_in(cells) > len(cells) and (_numbers_in(cells[:1]) or not cells[0] or delimiter != " "):
            return _Layout(delimiter, _header_among(filled[:index], delimiter, len(cells)), number)
    if columns.names_observations(_cells(filled[-1][1], _delimiter(filled[-1][1]))) if filled else True:
        raise DemonstrationError("the table has no rows of numbers.")
    raise DemonstrationError(f"it is in no known format, and no table of numbers: it starts {filled[0][1][:40]!r}.")


def _header_among(lines: list[tuple[int, str]], delimiter: str, width: int) -> list[str] | None:
    """The header among the lines above the first row of numbers. The others are titles."""
    for number, line in reversed(lines):
        cells = _cells(line.lstrip("# "), delimiter)
        if len(cells) > 1 and columns.names_observations(cells) and (delimiter != " " or len(cells) == width):
            if number != lines[-1][0]:
                raise DemonstrationError(f"line {lines[-1][0] + 1} comes after the header, but is no row of numbers.")
            return cells
    cells = _cells(lines[-1][1], delimiter) if lines and not lines[-1][1].startswith("#") else []
    return cells if len(cells) == width else None


def _read_rows(lines: Iterable[str], layout: _Layout, positions: dict[str, list[int]] | None) -> dict[str, np.ndarray]:
    numbers = _Numbers(layout.delimiter)
    pieces: dict[str, list[np.ndarray]] = {}
    for line_numbers, rows in _chunks(lines, layout):
        cells = list(zip(*rows))
        if positions is None:
            _check_commas(cells, layout)
        named = [index for index in range(len(cells)) if not layout.header or layout.header[index]]
        for field, indices in (positions or {"values": named}).items():
            names = [repr(layout.header[index]) if layout.header else str(index + 1) for index in indices]
            parts = [numbers.read(cells[index], field, name, line_numbers) for index, name in zip(indices, names)]
            piece = np.concatenate(parts, axis=1)
            if pieces.setdefault(field, []) and piece.shape[1] != pieces[field][0].shape[1]:
                raise DemonstrationError(f"the lists in column {names[0]} change length at line {line_numbers[0]}.")
            pieces[field].append(piece)
    numbers.check_separators()
    return {field: np.concatenate(pieces.pop(field)) for field in list(pieces)}


def _chunks(lines: Iterable[str], layout: _Layout) -> Iterator[tuple[list[int], list[list[str]]]]:
    """The rows that hold data, with their line numbers, a few at a time since text takes far more room than numbers."""
    reader = _split(lines, layout.delimiter)
    width = len(layout.header or ())
    line_numbers: list[int] = []
    rows: list[list[str]] = []
    for row in reader:
        if len(row) != width or not (row and row[0][:1].isdigit()):
            row = [cell.strip() for cell in row]
            if not any(row) or row[0].startswith("#") or row[:width] == layout.header:
                continue
            width = width or max(index for index, cell in enumerate(row) if cell) + 1
            if len(row) < width or any(row[width:]):
                hint = "Are commas both separators and decimal marks?" if layout.delimiter == "," else ""
                raise DemonstrationError(
                    f"line {layout.first_row + reader.line_num} has {len(row)} values, where the table has {width} "
                    f"columns. {hint if len(row) > width else 'Is it cut off?'}".strip()
                )
        line_numbers.append(layout.first_row + reader.line_num)
        rows.append(row[:width])
        if len(rows) == _ROWS_AT_ONCE:
            yield line_numbers, rows
            line_numbers, rows = [], []
    if rows:
        yield line_numbers, rows


def _check_commas(cells: list[Sequence[str]], layout: _Layout) -> None:
    """With no header to count against, 0,05 could pass for two columns."""
    if layout.delimiter == "," and not layout.header and len(cells) > 1 and "." not in "".join(map("".join, cells)):
        for whole, fraction in zip(*cells[:2]):
            if re.fullmatch(r"0[0-9]+", fraction) or whole == "-0":
                raise DemonstrationError(
                    f"'{whole},{fraction}' may be one number or two. Save the table with decimal points."
                )


class _Numbers:
    """Turns the cells of a table into numbers, and watches that commas and points each mean one thing in it."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._has_point = False
        self._comma = ""  # a cell with one, described
        self._comma_is_decimal = delimiter == ";"

    def read(self, cells: Sequence[str], field: str, name: str, line_numbers: list[int]) -> np.ndarray:
        """One column as an array with a row per cell."""
        if field == "episode_ids":
            ids = np.array([cell.strip() for cell in cells], dtype=object)
            if (ids == "").any():
                raise DemonstrationError(f"line {line_numbers[(ids == '').argmax()]}, column {name} is empty.")
            return ids[:, None]
        text = "\0".join(cells)
        self._has_point = self._has_point or "." in text
        in_lists = cells[0].lstrip().startswith(("[", "("))
        if "," in text and not in_lists:
            row = next(row for row, cell in enumerate(cells) if "," in cell)
            self._comma = self._comma or f"line {line_numbers[row]}, column {name} holds {cells[row]!r:.40}"
            self._comma_is_decimal |= any("," in cell and not _GROUPED.fullmatch(cell.strip()) for cell in cells)
            text = text.replace(",", ".")
        values: list[Any] = text.replace("−", "-").split("\0")
        if field in FLAGS or values[0].strip().lower() in _TRUTH:
            values = [_TRUTH.get(value.strip().lower(), value) for value in values]
        if in_lists:  # pandas writes an array into one cell
            values = [re.findall(r"[^][(),\s]+", value) for value in values]
            if field in FLAGS:
                values = [[_TRUTH.get(item.lower(), item) for item in value] for value in values]
        if len(values) != len(cells):
            raise DemonstrationError(f"column {name} holds bytes that are not text, so the file is damaged.")
        for row in range(len(values) if in_lists else 0):
            if len(values[row]) != len(values[0]):
                raise _bad_cell(line_numbers[row], name, cells[row], f"a list of {len(values[0])} numbers")
        try:
            return np.array(values, dtype=np.float64).reshape(len(cells), -1)
        except ValueError as error:
            row = next(row for row, value in enumerate(values) if not _is_numeric(value))
            wanted = "true, false, 1 or 0" if field in FLAGS else "a plain number"
            raise _bad_cell(line_numbers[row], name, cells[row], wanted) from error

    def check_separators(self) -> None:
        if self._comma and (self._has_point or not self._comma_is_decimal):
            raise DemonstrationError(
                f"{self._comma}, and its comma may mark decimals or thousands. "
                "Save the table with one decimal mark and no thousands separator."
            )


def _is_numeric(value: Any) -> bool:
    try:
        np.array(value, dtype=np.float64)
    except ValueError:
        return False
    return True


def _bad_cell(line: int, name: str, cell: str, wanted: str) -> DemonstrationError:
    found = f"holds {cell!r:.40}" if cell.strip() else "is empty"
    return DemonstrationError(f"line {line}, column {name} {found}, where {wanted} is needed.")
