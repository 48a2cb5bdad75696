"""Reading tables of text: CSV, TSV or columns between spaces, with a row for each step."""

from __future__ import annotations

import csv
import itertools
import re
from contextlib import contextmanager
from typing import Any, Callable, Iterable, Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.readers import columns
from irl_lib.demos.readers.cells import Numbers
from irl_lib.demos.readers.choice import Choice, Source
from irl_lib.demos.readers.fields import FLAGS, listing
from irl_lib.demos.readers.json_text import text_of
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block, Columns, UnknownLayout
from irl_lib.errors import DemonstrationError

_LONGEST_SUM = 2**20  # the rows of a spreadsheet
_LINES_AT_ONCE = 500
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_LIST = re.compile(r"[\[(]+\s*(np\.|[-+.0-9])|array\(|-?[0-9.]+(,\s*|\s+)[-0-9.eE,\s]+$")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?", re.IGNORECASE)
# A spreadsheet's #DIV/0!, #N/A and #### are damaged cells.
_COMMENT = re.compile(r"\s*#(?!#{2}|[A-Z][A-Z/0-9]+[!?]|N/A|NV\b)")


_Row = Tuple[int, List[str]]  # the number of its line, and its cells


class _Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_row: int  # the number of lines before the data


def read(data: bytes, reading: Reading, any_header: bool) -> Any:
    """A block if the header or `fields` names observations, and otherwise one bare array.

    `any_header` says that the file's name tells what it holds, so that the names of its columns need not.
    """
    with _open(data, reading.choice) as (layout, rows):
        header = layout.header or []
        is_named = columns.names_observations(header) or (reading.choice.given and not _is_numbering(header))
        if header and is_named:
            sources = _assign(header, reading)
        elif header and not any_header and not _is_numbering(header):
            raise UnknownLayout(
                f"unknown layout, with the columns {listing(header)}. Name the observations with 'obs_' in front, as "
                "in 'obs_0' or 'obs_angle', or say which they are: --fields observations=NAME,NAME."
            )
        else:
            sources = {"values": [Source((at,)) for at in range(layout.width) if not header or header[at]]}
        arrays, names = _read_rows(rows, layout, sources, reading)
    if "values" in arrays:
        return nests.as_discrete(arrays["values"])
    if list(arrays) == ["observations"] and any_header and not reading.choice.given:
        return arrays["observations"]
    if "actions" in arrays:
        arrays["actions"] = nests.as_discrete(arrays["actions"])
    _drop_total(arrays, reading)
    _check_steps(arrays)
    spans = {field: dict.fromkeys(header[parts[at].keys[0]] for at in (0, -1)) for field, parts in sources.items()}
    block = Block(arrays, {field: "' to '".join(span) for field, span in spans.items()})
    block.names = names
    return block


def read_every_column(data: bytes) -> Any:
    """The table for its outline: columns by name, or one bare array."""
    with _open(data, Choice()) as (layout, rows):
        line_numbers, cells = _columns_of_cells(list(rows), layout, Reading())
    table = Columns()
    for name, column in zip(layout.header or range(layout.width), cells):
        try:
            values = Numbers(layout.delimiter).read(column, "done" if name == "done" else "", "", line_numbers)
            table[name] = values[:, 0] if values.shape[1] == 1 else values
        except DemonstrationError:
            table[name] = np.array(column)
    return table if layout.header else np.column_stack(list(table.values()))


@contextmanager
def _open(data: bytes, choice: Choice) -> Iterator[tuple[_Layout, Iterator[_Row]]]:
    """The layout, and the rows from the first with data on."""

    def is_header(cells: list[str]) -> bool:
        return columns.names_observations(cells) or (
            "observations" in choice.given and choice.observes(dict.fromkeys(cells))
        )

    # A cell may hold a whole frame. The limit belongs to the process, so it is put back.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        lines = text_of(data)
        head = list(itertools.islice(lines, _LINES_AT_ONCE))
        layout = _find_layout(head, is_header)
        reader = _split(itertools.chain(head[layout.first_row :], lines), layout.delimiter)
        yield layout, ((layout.first_row + reader.line_num, row) for row in reader)
    finally:
        csv.field_size_limit(limit)


def _assign(header: list[str], reading: Reading) -> dict[str, list[Source]]:
    """For each field, the positions of its columns."""
    # A repeated name is kept apart by spaces, so that positions stay true.
    positions = Columns((name if header.index(name) == at else name + " " * at, at) for at, name in enumerate(header))
    chosen = {
        field: [Source((positions[source.keys[0]],), source.columns) for source in sources]
        for field, sources in reading.choice.chosen(positions).items()
    }
    taken = {source.keys[0] for sources in chosen.values() for source in sources}
    skipped = {*chosen, "next_observations"} if "observations" in chosen else set(chosen)
    known, unknown = columns.assign(["" if at in taken else name for at, name in enumerate(header)], skipped)
    if unknown and "observations" not in chosen:
        reading.note(f"the columns {listing(unknown)} are not understood. To use them, name them with --fields.")
    sources = {**{field: [Source((at,)) for at in places] for field, places in known.items()}, **chosen}
    if "observations" not in sources:
        raise reading.choice.unknown_layout(positions)
    return {field: parts for field, parts in sources.items() if parts}


def _drop_total(arrays: dict[str, np.ndarray], reading: Reading) -> None:
    """A last row of sums may have any label, or none."""
    values = np.hstack([arrays[name][-_LONGEST_SUM:] for name in ("observations", "rewards") if name in arrays])
    ids = arrays.get("episode_ids", np.zeros((1, 1)))[:, 0]
    is_labelled = isinstance(ids[-1], str) and len(ids) > 2 and not any(isinstance(one, str) for one in ids[:-1])
    is_sum = values.size >= 10 and values[-1].all() and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-6)
    if is_labelled or (is_sum and len(values) > 3):
        reading.note("the last row looks like totals, and is left out.")
        arrays.update({field: array[:-1] for field, array in arrays.items()})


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
    return sum(bool(_NUMBER.fullmatch(cell) or _LIST.match(cell)) for cell in cells)


def _delimiter(line: str) -> str:
    line = re.sub(r'"[^"]*("|$)', "0", line)  # what is quoted is one cell
    words = line.split()
    if "," in line and ";" not in line and not (len(words) > 1 and all(map(_NUMBER.fullmatch, words))):
        return "\t" if "\t" in line.strip() and ",\t" not in line else ","
    return next((delimiter for delimiter in ";\t|" if delimiter in line.strip(" ")), " ")


def _find_layout(head: list[str], is_header: Callable[[list[str]], bool]) -> _Layout:
    if any("\0" in line for line in head):
        raise DemonstrationError("it is in no known format, and it is not text.")
    if not any(line.strip() for line in head):
        raise DemonstrationError("the file is empty.")
    filled = [(number, line) for number, line in enumerate(head) if line.strip(" \t\n,;")]
    for index, (number, line) in enumerate(filled):
        delimiter = _delimiter(line)
        cells = _cells(line, delimiter)
        if _COMMENT.match(line) or not _numbers_in(cells):
            continue
        if _is_numbering(cells) and any("." in later for _, later in filled[index + 1 :]):
            return _Layout(delimiter, cells, len(cells), number + 1)
        above = _cells(filled[index - 1][1].lstrip("# "), delimiter) if index else []
        if is_header(above) and len(above) >= len(cells) - 1 and not _numbers_in(above):
            return _Layout(delimiter, above, len(above), number)
        if 2 * _numbers_in(cells) > len(cells) and (_numbers_in(cells[:1]) or not cells[0] or delimiter != " "):
            header = _header_among(filled[:index], delimiter, len(cells), is_header)
            return _Layout(delimiter, header, len(header or cells), number)
    if not filled or columns.names_observations(_cells(filled[-1][1], _delimiter(filled[-1][1]))):
        raise DemonstrationError("the table has no rows of numbers.")
    raise DemonstrationError(f"it is in no known format, and no table of numbers: it starts {filled[0][1][:40]!r}.")


def _is_numbering(cells: list[str]) -> bool:
    """pandas heads the columns of a bare array 0, 1, 2, after an empty cell for its index."""
    numbers = cells if cells and cells[0] else cells[1:]
    return len(cells) > 1 and numbers == [str(index) for index in range(len(numbers))]


def _header_among(
    lines: list[tuple[int, str]], delimiter: str, width: int, is_header: Callable[[list[str]], bool]
) -> list[str] | None:
    """The header among the lines above the first row of numbers. The others are titles."""
    for number, line in reversed(lines):
        cells = _cells(line.lstrip("# "), delimiter)
        if len(cells) > 1 and is_header(cells) and (delimiter != " " or len(cells) == width):
            if number != lines[-1][0]:
                raise DemonstrationError(f"line {lines[-1][0] + 1} comes after the header, but is no row of numbers.")
            return cells
    cells = _cells(lines[-1][1], delimiter) if lines and not _COMMENT.match(lines[-1][1]) else []
    if len(cells) == width and _numbers_in(cells):
        raise DemonstrationError(f"line {lines[-1][0] + 1} mixes numbers and text, so it is neither header nor row.")
    return cells if len(cells) == width else None


def _read_rows(
    rows: Iterator[_Row], layout: _Layout, wanted: dict[str, list[Source]], reading: Reading
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """Each field's array, and the name of each of its columns. Text takes much room, so it is read in batches."""
    numbers = Numbers(layout.delimiter)
    header = layout.header or range(1, layout.width + 1)
    names = list(map(repr, header))
    positions = {field: [source.keys[0] for source in sources] for field, sources in wanted.items()}
    # Only a field with one column can have a list in each cell without brackets around it.
    numbers.vectors = {names[at[0]] for field, at in positions.items() if field in columns.VECTORS and len(at) == 1}
    pieces: dict[str, list[np.ndarray]] = {field: [] for field in wanted}
    column_names = {}
    for batch in iter(lambda: list(itertools.islice(rows, _LINES_AT_ONCE)), []):
        line_numbers, cells = _columns_of_cells(batch, layout, reading)
        if not line_numbers:
            continue
        _check_commas(cells, layout)
        _mark_idle_rows(cells, positions)
        numbers.find_lists({names[at]: cells[at] for indices in positions.values() for at in indices}, reading)
        for field, places in positions.items():
            parts = [
                source.pick(numbers.read(cells[at], field, names[at], line_numbers))
                for source, at in zip(wanted[field], places)
            ]
            column_names[field] = [str(header[at]) for at, part in zip(places, parts) for _ in range(part.shape[1])]
            pieces[field].append(np.hstack(parts))
            if pieces[field][-1].shape[1] != pieces[field][0].shape[1]:
                raise DemonstrationError(f"the lists in column {names[places[0]]} change at line {line_numbers[0]}.")
    numbers.check_separators()
    return {field: np.concatenate(pieces.pop(field)) for field in wanted}, column_names


def _mark_idle_rows(cells: list[Any], positions: dict[str, list[int]]) -> None:
    """An episode's first or last row may have only an observation. pandas writes the NaN in it as empty cells."""
    own = [at for field in ("actions", "rewards") for at in positions.get(field, ())]
    if own and "" in cells[own[0]]:
        idle = [not any(row) for row in zip(*(cells[at] for at in own))]
        for at in own + [at for field in FLAGS for at in positions.get(field, ())]:
            cells[at] = [cell or ("nan" if is_idle else "") for cell, is_idle in zip(cells[at], idle)]


def _columns_of_cells(batch: list[_Row], layout: _Layout, reading: Reading) -> tuple[list[int], list[Any]]:
    """The numbers of the lines that hold data, and their cells by column."""
    width = layout.width
    line_numbers, rows = [], []
    for number, row in batch:
        if len(row) != width or not row[0].lstrip("-")[:1].isdigit():
            row = [cell.strip() for cell in row]
            if not any(row) or _COMMENT.match(row[0]) or row[:width] == layout.header:
                continue
            if _TOTAL.fullmatch(next(filter(None, row))):
                reading.note("its rows of totals or means are left out.")
                continue
            if len(row) < width or any(row[width:]):
                hint = " Are commas both separators and decimal marks?" if layout.delimiter == "," else ""
                raise DemonstrationError(
                    f"line {number} has {len(row)} values, where the table has {width} columns."
                    f"{hint if len(row) > width else ' Is it cut off?'}"
                )
        line_numbers.append(number)
        rows.append(row)
    return line_numbers, list(zip(*rows))[:width]


def _check_commas(cells: Sequence[Sequence[str]], layout: _Layout) -> None:
    """With no header to count against, 0,05 could pass for two columns."""
    if layout.delimiter == "," and not layout.header and len(cells) > 1 and "." not in "".join(map("".join, cells)):
        for whole, fraction in zip(*cells[:2]):
            if re.fullmatch(r"0[0-9]+", fraction) or whole == "-0":
                raise DemonstrationError(
                    f"'{whole},{fraction}' may be one number or two. Save the table with decimal points."
                )
