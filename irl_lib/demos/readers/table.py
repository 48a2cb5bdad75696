"""Reading tables of text: CSV, TSV or columns between spaces, with a row for each step."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from typing import Any, Iterable, Iterator, NamedTuple, Sequence

import numpy as np

from irl_lib.demos.fields import listing, unknown_layout
from irl_lib.demos.readers import columns
from irl_lib.demos.readers.cells import Numbers
from irl_lib.errors import DemonstrationError

_LINES_TO_FIND_THE_HEADER = 200
_LINES_AT_ONCE = 500
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
# A spreadsheet's #DIV/0!, #N/A and #### are damaged cells.
_COMMENT = re.compile(r"\s*#(?!#{2}|[A-Z][A-Z/0-9]+[!?]|N/A|NV\b)")


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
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
        elif layout.header and not any_header and not _is_numbering(layout.header):
            raise unknown_layout(layout.header, "columns", "with 'obs_' in front, as in 'obs_0' or 'obs_angle'")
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
        if _COMMENT.match(line) or not _numbers_in(cells):
            continue
        if _is_numbering(cells) and any("." in later for _, later in filled[index + 1 :]):
            return _Layout(delimiter, cells, len(cells), number + 1)
        above = _cells(filled[index - 1][1].lstrip("# "), delimiter) if index else []
        if columns.names_observations(above) and len(above) >= len(cells) - 1 and not _numbers_in(above):
            return _Layout(delimiter, above, len(above), number)
        if 2 * _numbers_in(cells) > len(cells) and (_numbers_in(cells[:1]) or not cells[0] or delimiter != " "):
            header = _header_among(filled[:index], delimiter, len(cells))
            return _Layout(delimiter, header, len(header or cells), number)
    if not filled or columns.names_observations(_cells(filled[-1][1], _delimiter(filled[-1][1]))):
        raise DemonstrationError("the table has no rows of numbers.")
    raise DemonstrationError(f"it is in no known format, and no table of numbers: it starts {filled[0][1][:40]!r}.")


def _is_numbering(cells: list[str]) -> bool:
    """pandas heads the columns of a bare array 0, 1, 2, after an empty cell for its index."""
    numbers = cells if cells[0] else cells[1:]
    return len(cells) > 1 and numbers == [str(index) for index in range(len(numbers))]


def _header_among(lines: list[tuple[int, str]], delimiter: str, width: int) -> list[str] | None:
    """The header among the lines above the first row of numbers. The others are titles."""
    for number, line in reversed(lines):
        cells = _cells(line.lstrip("# "), delimiter)
        if len(cells) > 1 and columns.names_observations(cells) and (delimiter != " " or len(cells) == width):
            if number != lines[-1][0]:
                raise DemonstrationError(f"line {lines[-1][0] + 1} comes after the header, but is no row of numbers.")
            return cells
    cells = _cells(lines[-1][1], delimiter) if lines and not _COMMENT.match(lines[-1][1]) else []
    if len(cells) == width and _numbers_in(cells):
        raise DemonstrationError(f"line {lines[-1][0] + 1} mixes numbers and text, so it is neither header nor row.")
    return cells if len(cells) == width else None


def _read_rows(lines: Iterator[str], layout: _Layout, positions: dict[str, list[int]] | None) -> dict[str, np.ndarray]:
    numbers = Numbers(layout.delimiter)
    named = [index for index in range(layout.width) if not layout.header or layout.header[index]]
    wanted = positions or {"values": named}
    names = [repr(name) for name in layout.header or range(1, layout.width + 1)]
    pieces: dict[str, list[np.ndarray]] = {field: [] for field in wanted}
    for first_line, chunk in _chunks(lines, layout.first_row + 1):
        plain = _plain_rows(chunk, layout)
        if plain is not None:
            numbers.has_point = True
            arrays = {field: plain[:, indices] for field, indices in wanted.items()}
        else:
            line_numbers, cells = _columns_of_cells(chunk, first_line, layout)
            if not line_numbers:
                continue
            _check_commas(cells, layout)
            arrays = {
                field: np.hstack([numbers.read(cells[index], field, names[index], line_numbers) for index in indices])
                for field, indices in wanted.items()
            }
        for field, array in arrays.items():
            if pieces[field] and array.shape[1] != pieces[field][0].shape[1]:
                raise DemonstrationError(f"the lists in column {names[wanted[field][0]]} change at line {first_line}.")
            pieces[field].append(array)
    numbers.check_separators()
    return {field: np.concatenate(pieces.pop(field)) for field in wanted}


def _chunks(lines: Iterator[str], number: int) -> Iterator[tuple[int, list[str]]]:
    """Lines a few at a time, since text takes far more room than numbers, with the number of the first."""
    while True:
        chunk = list(itertools.islice(lines, _LINES_AT_ONCE))
        if not chunk:
            return
        # NumPy wraps a long array over several lines of one quoted cell.
        in_quotes = "".join(chunk).count('"') % 2
        while in_quotes and chunk[-1]:
            chunk.append(next(lines, ""))
            in_quotes ^= chunk[-1].count('"') % 2
        yield number, chunk
        number += len(chunk)


def _plain_rows(lines: list[str], layout: _Layout) -> np.ndarray | None:
    """Lines as a program writes them, read several times faster than cell by cell. None for any others."""
    text = "".join(lines).replace("True", "1").replace("False", "0")
    if "." not in text or text.translate(str.maketrans("", "", f"0123456789.+-eE \n{layout.delimiter}")):
        return None
    try:
        rows = np.loadtxt(text.splitlines(), delimiter=layout.delimiter.strip(" ") or None, comments=None, ndmin=2)
    except ValueError:
        return None
    return rows if rows.shape[1] == layout.width else None


def _columns_of_cells(lines: list[str], first_line: int, layout: _Layout) -> tuple[list[int], list[Any]]:
    """The numbers of the lines that hold data, and their cells by column."""
    reader = _split(lines, layout.delimiter)
    width = layout.width
    line_numbers, rows = [], []
    for row in reader:
        number = first_line + reader.line_num - 1
        if len(row) != width or not row[0].lstrip("-")[:1].isdigit():
            row = [cell.strip() for cell in row]
            if not any(row) or _COMMENT.match(row[0]) or row[:width] == layout.header:
                continue
            if len(row) < width or any(row[width:]):
                hint = " Are commas both separators and decimal marks?" if layout.delimiter == "," else ""
                raise DemonstrationError(
                    f"line {number} has {len(row)} values, where the table has {width} columns."
                    f"{hint if len(row) > width else ' Is it cut off?'}"
                )
        line_numbers.append(number)
        rows.append(row[:width])
    return line_numbers, list(zip(*rows))


def _check_commas(cells: Sequence[Sequence[str]], layout: _Layout) -> None:
    """With no header to count against, 0,05 could pass for two columns."""
    if layout.delimiter == "," and not layout.header and len(cells) > 1 and "." not in "".join(map("".join, cells)):
        for whole, fraction in zip(*cells[:2]):
            if re.fullmatch(r"0[0-9]+", fraction) or whole == "-0":
                raise DemonstrationError(
                    f"'{whole},{fraction}' may be one number or two. Save the table with decimal points."
                )
