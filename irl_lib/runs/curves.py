"""A run's settings and log as arrays, for tables and pictures."""

from __future__ import annotations

import csv
import itertools
import json
from typing import Any, Callable, Iterator, NamedTuple, Sequence, TextIO

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.runs.files import reading, to_json
from irl_lib.runs.folder import PROGRESS, read_config

STEPS, SECONDS = "TotalTimesteps", "ElapsedSeconds"
VERDICTS = ("matched", "short", "unclear")
#: More points than this along a curve do not show in a picture.
MOST_POINTS = 2000
_CHARACTERS_AT_ONCE = 200_000


class Run(NamedTuple):
    """A run's config.json, and the columns of its progress.csv. Cells that hold no number are NaN."""

    config: dict[str, Any]
    columns: dict[str, np.ndarray]

    @classmethod
    def read(cls, folder: PathLike, wanted: Callable[[str], bool] = lambda name: True) -> Run:
        """The run in a folder, with the steps, the seconds and the `wanted` columns."""
        return cls(read_config(folder), _read_columns(folder, wanted))

    @classmethod
    def of(cls, model: Any) -> Run:
        """A model's run so far."""
        if not model.history:
            raise UsageError("This model has not learned yet, so there is nothing to show.")
        names = dict.fromkeys(name for row in model.history for name in row)
        columns = {str(name): _numbers([row.get(name) for row in model.history]) for name in names}
        return cls(json.loads(to_json({**model.get_config(), **model.notes})), columns)

    @property
    def method(self) -> str | None:
        """The name of the imitation method."""
        return self.config.get("method")

    @property
    def expert_return(self) -> float | None:
        """The demonstrations' mean return, if they have rewards."""
        return _finite(self.config.get("expert_return"))

    def result(self, name: str) -> float | None:
        """A number in the `result` that the run stored at its end, if there is one."""
        return _finite(self._stored(name))

    @property
    def verdict(self) -> str | None:
        """One of `VERDICTS`, or None if the run gave none."""
        return self._stored("verdict") if self._stored("verdict") in VERDICTS else None

    def _stored(self, name: str) -> Any:
        result = self.config.get("result")
        return result.get(name) if isinstance(result, dict) else None

    def curve(self, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a value for x and y."""
        if not {x, y} <= self.columns.keys():
            return np.zeros(0), np.zeros(0)
        xs, ys = self.columns[x], self.columns[y]
        if (x, y) == (STEPS, "Nearness"):  # it may be logged some iterations after its policy
            xs = np.fmin(xs, self.columns.get("NearnessTimesteps", xs))
        both = np.isfinite(xs) & np.isfinite(ys)
        return xs[both], ys[both]

    def has(self, name: str) -> bool:
        """Whether any row has a number in this column."""
        return name in self.columns and bool(np.isfinite(self.columns[name] + self.columns[STEPS]).any())


def _finite(value: Any) -> float | None:
    return float(value) if isinstance(value, (int, float)) and np.isfinite(value) else None


def logged_names(folder: PathLike) -> list[str]:
    """The names of all columns of a run's progress.csv."""
    with reading(folder, PROGRESS) as path, open(path, newline="", encoding="utf-8-sig") as file:
        return next(csv.reader(file), [])


def _read_columns(folder: PathLike, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    with reading(folder, PROGRESS) as path, open(path, encoding="utf-8-sig") as file:
        header = next(csv.reader(iter(file.readline, "")), [])
        places = {name: index for index, name in enumerate(header) if name in (STEPS, SECONDS) or wanted(name)}
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in places}
        for cells in _cells(file, len(header)):
            for name, index in places.items():
                pieces[name].append(_numbers(cells[index :: len(header)]))
    if not any(map(len, pieces.get(STEPS, []))):
        raise UsageError(f"{path} has no rows of {STEPS}, separated by commas.")
    return {name: np.concatenate(pieces.pop(name)) for name in places}


def _cells(file: TextIO, width: int) -> Iterator[list[str]]:
    """The cells of some whole rows at a time, row after row. A live run may be in the middle of its last one."""
    for lines in iter(lambda: file.readlines(_CHARACTERS_AT_ONCE), []):
        text = "".join(lines)
        cells = text.replace("\n", ",").split(",")[: -1 if text.endswith("\n") else None]
        if '"' in text or len(cells) != width * len(lines):  # only then is the slower csv module needed
            rows = itertools.islice(csv.reader(itertools.chain(lines, iter(file.readline, ""))), len(lines))
            cells = [cell for row in rows if len(row) >= width for cell in row[:width]]
        yield cells


def _numbers(cells: Sequence[Any]) -> np.ndarray:
    try:
        return np.fromiter(map(float, cells), float, len(cells))
    except (TypeError, ValueError):
        return np.array([np.nan if cell == "" else _number(cell) for cell in cells])


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return np.nan


def thinned(xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """About `MOST_POINTS` points that draw the same line: its ends, and the lowest and highest of each stretch."""
    if len(xs) <= MOST_POINTS:
        return xs, ys
    length = -(-2 * len(xs) // MOST_POINTS)
    stretches = np.pad(ys, (0, -len(ys) % length), "edge").reshape(-1, length)
    starts = np.arange(0, len(ys), length)
    kept = np.unique([0, len(xs) - 1, *(starts + stretches.argmin(axis=1)), *(starts + stretches.argmax(axis=1))])
    return xs[kept], ys[kept]


def mean_and_error(runs: Sequence[Run], x: str, y: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points from where all the runs have begun, and the mean and standard error of y there.

    A run that has ended keeps its last value, so a short one neither cuts the curve nor makes it jump by leaving.
    """
    curves = [curve for curve in (run.curve(x, y) for run in runs) if len(curve[0])]
    if not curves:
        return np.zeros(0), np.zeros(0), np.zeros(0)
    start = max(xs[0] for xs, _ in curves)
    grid = np.unique(np.concatenate([[start], *(thinned(*curve)[0] for curve in curves)]))
    grid = grid[grid >= start]
    values = np.array([np.interp(grid, *curve) for curve in curves])
    return grid, values.mean(axis=0), values.std(axis=0) / np.sqrt(max(len(curves) - 1, 1))
