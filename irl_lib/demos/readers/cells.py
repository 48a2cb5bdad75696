"""Numbers in the cells of a table, as people and spreadsheets write them."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Sequence

import numpy as np

from irl_lib.demos.readers.fields import FLAGS
from irl_lib.demos.readers.reading import Reading
from irl_lib.errors import DemonstrationError

_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# A point that cannot stand between thousands, as in 0.125, 1.25 or 1234.500.
_DECIMAL_POINT = re.compile(r"\.(?![0-9]{3}(?![0-9eE]))|(?<![0-9])0?\.|[0-9]{4}\.")
_ONE_NUMBER = re.compile(r"[-+−]?([0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?|[0-9]{1,3}([., ][0-9]{3})+([.,][0-9]+)?)")
_PAIR = re.compile(r"(?!-0,)-?[0-9]+,(0|[1-9][0-9]?)")
_BRACKETED = re.compile(r"\(\s*([0-9.]+|[0-9]+,[0-9]+)\s*\)")
_NUMPY_WORDS = re.compile(r"np\.\w+|array|dtype=\w+")


class Numbers:
    """Turns the cells of a table into numbers, and watches that commas and points each mean one thing in it."""

    def __init__(self, delimiter: str) -> None:
        #: The columns that may hold a list in each cell, even without brackets.
        self.vectors: set[str] = set()
        self._delimiter = delimiter
        self._lists: set[str] | None = None
        self._has_point = False  # one that is sure to be a decimal point
        self._point = self._comma = ""  # a cell with one, described
        self._comma_is_decimal = delimiter == ";"
        self._points_come_and_go = False

    def has_decimal_point(self, text: str) -> bool:
        """Whether `text`, or any before it, shows that points mark decimals."""
        self._has_point = self._has_point or bool(_DECIMAL_POINT.search(text))
        return self._has_point

    def find_lists(self, columns: dict[str, Sequence[str]], reading: Reading) -> None:
        """Decide from the first rows which columns hold lists without brackets, such as "0,0" or "0.5 1.5"."""
        if self._lists is not None:
            return
        texts = {name: [cell.strip() for cell in cells] for name, cells in columns.items() if not _has_lists(cells, "")}
        self._lists = {
            name
            for name in self.vectors & texts.keys()
            if all(re.search(r"[0-9][, ]", cell) for cell in texts[name])
            and not all(map(_ONE_NUMBER.fullmatch, texts[name]))
        }
        pairs = {name for name in self.vectors & texts.keys() if all(map(_PAIR.fullmatch, texts[name]))}
        others = "".join("".join(cells) for name, cells in texts.items() if name not in pairs | self._lists)
        if not pairs or self._comma_is_decimal or "," in others:
            return
        if self._lists or "." in others:
            self._lists |= pairs
        elif self._delimiter == ",":
            # Nothing else in the table tells, but a spreadsheet would write 0,0 as 0.
            are_lists = any(cell.endswith("0") for name in pairs for cell in texts[name])
            self._lists |= pairs if are_lists else set()
            name, meaning = min(pairs), "two numbers" if are_lists else "one number"
            reading.note(
                f"column {name} holds {texts[name][0]!r}, which is read as {meaning}. "
                "To leave no doubt, write lists in brackets and decimals with points."
            )

    def read(self, cells: Sequence[str], field: str, name: str, line_numbers: list[int]) -> np.ndarray:
        """One column as an array with a row per cell."""
        if field == "episode_ids":
            known = {cell: _identifier(cell.strip()) for cell in set(cells)}
            ids = np.array([known[cell] for cell in cells], dtype=object)
            if (ids == "").any():
                raise DemonstrationError(f"line {line_numbers[(ids == '').argmax()]}, column {name} is empty.")
            return ids[:, None]
        in_lists = name in (self._lists or ()) or _has_lists(cells, self._delimiter)
        if not in_lists and self._has_point:
            with contextlib.suppress(ValueError):  # numbers as a program writes them
                return np.fromiter(map(float, cells), np.float64, len(cells))[:, None]
        if not in_lists:  # accountants' negative numbers
            cells = [
                f"-{cell.strip()[1:-1].strip()}" if "(" in cell and _BRACKETED.fullmatch(cell.strip()) else cell
                for cell in cells
            ]
        text = "\0".join(cells)
        if "." in text and not self.has_decimal_point(text) and not in_lists:
            row = next(row for row, cell in enumerate(cells) if "." in cell)
            self._point = self._point or f"line {line_numbers[row]}, column {name} holds {cells[row]!r:.40}"
            self._points_come_and_go |= not all("." in cell for cell in cells)
        if "," in text and not in_lists:
            row = next(row for row, cell in enumerate(cells) if "," in cell)
            self._comma = self._comma or f"line {line_numbers[row]}, column {name} holds {cells[row]!r:.40}"
            self._comma_is_decimal |= any("," in cell and not _GROUPED.fullmatch(cell.strip()) for cell in cells)
            text = text.replace(",", ".")
        values: list[Any] = text.replace("−", "-").split("\0")
        if field in FLAGS or values[0].strip().lower() in _TRUTH:
            values = [_TRUTH.get(value.strip().lower(), value) for value in values]
        if in_lists:  # pandas writes an array into one cell
            if "..." in text:
                raise DemonstrationError(
                    f"column {name} holds '...': NumPy shortened its arrays when they were written, so values are "
                    "missing. Write them with .tolist(), or save an .npz."
                )
            values = [re.findall(r"[^][(),\s]+", _NUMPY_WORDS.sub("", value)) for value in values]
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
            wanted += (
                ", with no thousands separator,"
                if _ONE_NUMBER.fullmatch(cells[row].replace("\xa0", " ")) and cells[row].strip()
                else ""
            )
            raise _bad_cell(line_numbers[row], name, cells[row], wanted) from error

    def check_separators(self) -> None:
        if self._comma and (self._has_point or self._point or not self._comma_is_decimal):
            raise DemonstrationError(
                f"{self._comma}, and its comma may mark decimals or thousands. "
                "Save the table with one decimal mark and no thousands separator."
            )
        # Where semicolons part the cells, points usually part the thousands. Fixed decimals would give every cell one.
        is_doubtful = self._delimiter == ";" or (self._delimiter == "\t" and self._points_come_and_go)
        if self._point and is_doubtful and not self._has_point:
            raise DemonstrationError(
                f"{self._point}, which is ambiguous: its point may mark decimals or thousands. "
                "Save the table with no thousands separator, or with commas between its cells."
            )


def _has_lists(cells: Sequence[str], delimiter: str) -> bool:
    """Whether the cells are lists in brackets. (0.5) is one negative number, and so is (0,5) between semicolons."""
    first = cells[0].strip()
    if not first.startswith("("):
        return first.startswith(("[", "array("))
    if not _BRACKETED.fullmatch(first):
        return True
    return "," in first and delimiter != ";" and all(cell.lstrip().startswith("(") for cell in cells)


def _identifier(cell: str) -> float | str:
    return float(cell) if _is_numeric(cell) and cell.lower() != "nan" else cell


def _is_numeric(value: Any) -> bool:
    try:
        np.array(value, dtype=np.float64)
    except ValueError:
        return False
    return True


def _bad_cell(line: int, name: str, cell: str, wanted: str) -> DemonstrationError:
    found = f"holds {cell!r:.40}" if cell.strip() else "is empty"
    return DemonstrationError(f"line {line}, column {name} {found}, where {wanted} is needed.")
