"""Rows of metrics as TensorBoard events."""

from __future__ import annotations

import pathlib
from typing import Any

from irl_lib.logger import Output, Row
from irl_lib.nn.backend import tensorflow

EVENTS_SUFFIX = ".irl_lib"


class TensorBoardOutput(Output):
    """Writes each number against `TotalTimesteps`. It needs TensorFlow, but not the tensorboard package."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._writer: Any = None
        self._files = 0

    def write_row(self, row: Row) -> None:
        tf = tensorflow()
        if self._writer is None:
            # File names count whole seconds, so a writer that opens again could replace its own file.
            self._files += 1
            with tf.Graph().as_default():  # the writer refuses eager mode
                self._writer = tf.summary.FileWriter(
                    str(self._folder), max_queue=1000, flush_secs=5, filename_suffix=f".{self._files}{EVENTS_SUFFIX}"
                )
        summary = tf.Summary()
        for name, value in row.items():
            if isinstance(value, (int, float)):
                summary.value.add(tag=name, simple_value=value)
        self._writer.add_summary(summary, int(row.get("TotalTimesteps") or 0))

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
