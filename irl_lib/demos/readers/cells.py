"""Numbers in the cells of a table, as people and spreadsheets write them."""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np

from irl_lib.demos.episodes import FLAGS
from irl_lib.errors import DemonstrationError

_GROUPED = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Numbers:
    """Turns the cells of a table into numbers, and watches that commas and points each mean one thing in it."""

    def __init__(self, delimiter: str) -> None:
        self.has_point = False
        self._comma = ""  # a cell with one, described
        self._comma_is_decimal = delimiter == ";"

    def read(self, cells: Sequence[str], field: str, name: str, line_numbers: list[int]) -> np.ndarray:
        """One column as an array with a row per cell."""
        if field == "episode_ids":
            ids = np.array([_identifier(cell.strip()) for cell in cells], dtype=object)
            if (ids == "").any():
                raise DemonstrationError(f"line {line_numbers[(ids == '').argmax()]}, column {name} is empty.")
            return ids[:, None]
        text = "\0".join(cells)
        self.has_point = self.has_point or "." in text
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
        if self._comma and (self.has_point or not self._comma_is_decimal):
            raise DemonstrationError(
                f"{self._comma}, and its comma may mark decimals or thousands. "
                "Save the table with one decimal mark and no thousands separator."
            )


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
