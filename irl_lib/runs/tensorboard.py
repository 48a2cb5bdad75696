"""Rows of metrics as TensorBoard events."""

from __future__ import annotations

import itertools
import os
import pathlib
import sys
import time
from typing import Any

import numpy as np

from irl_lib.console import printable
from irl_lib.logger import Logger, Output, Row
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Arrays

EVENTS_SUFFIX = ".irl_lib"
_BUCKETS = 30


class TensorBoardOutput(Output):
    """Writes each number against `TotalTimesteps`. It needs TensorFlow, but not the tensorboard package."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._writer: Any = None
        self._waiting: Row | None = None

    def write_row(self, row: Row) -> None:
        if self._waiting is None and "tensorflow" not in sys.modules:
            # A run imports it while its samplers are busy, which saves seconds. So the first row waits for the next.
            self._waiting = dict(row)
            return
        self._write_waiting()
        self._write(row)

    def _write_waiting(self) -> None:
        row, self._waiting = self._waiting, None
        if row is not None:
            self._write(row)

    def _write(self, row: Row) -> None:
        summary = tensorflow().Summary()
        for name, value in row.items():
            if isinstance(value, (int, float)):
                summary.value.add(tag=printable(name), simple_value=value)
        self._add(summary, int(row.get("TotalTimesteps") or 0))

    def write_histograms(self, arrays: Arrays, step: int) -> None:
        """A histogram of each array's finite entries."""
        summary = tensorflow().Summary()
        for name, array in arrays.items():
            values = np.asarray(array, np.float64)[np.isfinite(array)]
            if values.size:
                counts, edges = np.histogram(values, _BUCKETS)
                totals = {"num": values.size, "sum": values.sum(), "sum_squares": values @ values}
                buckets = {"bucket_limit": edges[1:].tolist(), "bucket": counts.tolist()}
                extremes = {"min": values.min(), "max": values.max()}
                summary.value.add(tag=printable(name), histo={**extremes, **totals, **buckets})
        self._add(summary, step)

    def _add(self, summary: Any, step: int) -> None:
        tf, now = tensorflow(), time.time()
        if self._writer is None:
            # TensorBoard reads the files in the order of their names.
            names = (f"events.out.tfevents.{int(now)}.{number:04}{EVENTS_SUFFIX}" for number in itertools.count(1))
            path = next(self._folder / name for name in names if not (self._folder / name).exists())
            # Unlike tf.summary.FileWriter, this writer takes a folder with any name, and needs no graph and no thread.
            self._writer = tf.io.TFRecordWriter(os.fsencode(path))
            self._writer.write(tf.Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        self._writer.write(tf.Event(wall_time=now, step=step, summary=summary).SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._write_waiting()
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()


def write_histograms(logger: Logger, arrays: Arrays, step: int) -> bool:
    """Give histograms to the logger's TensorBoard outputs. Returns whether it has any."""
    outputs = [output for output in logger.outputs if isinstance(output, TensorBoardOutput)]
    for output in outputs:
        output.write_histograms(arrays, step)
    return bool(outputs)
