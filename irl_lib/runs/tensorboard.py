"""Rows of metrics as TensorBoard events."""

from __future__ import annotations

import pathlib
from typing import Any

import numpy as np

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
        self._files = 0

    def write_row(self, row: Row) -> None:
        summary = tensorflow().Summary()
        for name, value in row.items():
            if isinstance(value, (int, float)):
                summary.value.add(tag=name, simple_value=value)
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
                summary.value.add(tag=name, histo={"min": values.min(), "max": values.max(), **totals, **buckets})
        self._add(summary, step)

    def _add(self, summary: Any, step: int) -> None:
        tf = tensorflow()
        if self._writer is None:
            # File names count whole seconds, so a writer that opens again could replace its own file.
            self._files += 1
            with tf.Graph().as_default():  # the writer refuses eager mode
                self._writer = tf.summary.FileWriter(
                    str(self._folder), max_queue=1000, flush_secs=5, filename_suffix=f".{self._files}{EVENTS_SUFFIX}"
                )
        self._writer.add_summary(summary, step)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()


def write_histograms(logger: Logger, arrays: Arrays, step: int) -> bool:
    """Give histograms to the logger's TensorBoard outputs. Returns whether it has any."""
    outputs = [output for output in logger.outputs if isinstance(output, TensorBoardOutput)]
    for output in outputs:
        output.write_histograms(arrays, step)
    return bool(outputs)
