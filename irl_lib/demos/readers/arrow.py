"""Reading Arrow and Parquet files, and the Hugging Face folders in which `imitation` saves a row per episode."""

from __future__ import annotations

import functools
import io
import json
import os
from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.limits import check_size
from irl_lib.demos.readers.fields import FLAGS, find_fields
from irl_lib.demos.readers.tree import Lazy
from irl_lib.errors import DemonstrationError

_PARQUET, _ARROW_FILE, _ARROW_STREAM = SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_ROWS_AT_ONCE = 4096


def is_dataset(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "state.json"))


def data_files(folder: str) -> list[str]:
    with open(os.path.join(folder, "state.json"), "rb") as file:
        return [os.path.join(folder, os.path.basename(entry["filename"])) for entry in json.load(file)["_data_files"]]


class Table(Lazy):
    """The columns of files that continue each other, as Arrow arrays. Unused ones, such as `infos`, are not decoded."""

    def __init__(self, filepaths: list[str]) -> None:
        try:
            import pyarrow
        except ImportError as error:
            raise DemonstrationError("reading it needs pyarrow: pip install 'irl_lib[pyarrow]'") from error
        self._pyarrow = pyarrow
        self._nbytes = 0
        self._files = [self._open(filepath) for filepath in filepaths]
        self.schema = getattr(self._files[0], "schema_arrow", self._files[0].schema)
        super().__init__(self.schema.names, self._column)

    def _open(self, filepath: str) -> Any:
        import pyarrow.parquet

        # From a buffer, a length that passes the file's end is an error and not an allocation.
        with pyarrow.OSFile(filepath) as file:
            data = file.read_buffer()
        start = data[:8].to_pybytes()
        if not start.startswith(_PARQUET):
            return (pyarrow.ipc.open_file if start.startswith(_ARROW_FILE) else pyarrow.ipc.open_stream)(
                data
            ).read_all()
        parquet = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        # Asking for a column's own metadata aborts the process if that is damaged.
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        check_size(sum(max(group.total_byte_size, 4 * group.num_rows) for group in groups), "the table")
        return parquet

    def _column(self, name: str) -> Any:
        chunks = []
        for file in self._files:
            if isinstance(file, self._pyarrow.Table):
                batches = file.select([name]).to_batches()
            else:
                batches = file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False)
            for batch in batches:
                # pyarrow trusts the offsets in a file until it is told to check them.
                batch.validate(full=True)
                self._nbytes += batch.nbytes
                check_size(self._nbytes, "the table")
                chunks.append(batch[name])
        return self._pyarrow.chunked_array(chunks, self.schema.field(name).type).combine_chunks()


def read_files(filepaths: list[str]) -> Any:
    """A list of episodes if each row is one, and otherwise the columns."""
    table = Table(filepaths)
    keys = find_fields(table)
    depths = {name: _depth(table.schema.field(key).type) for name, key in keys.items()}
    # Columns cannot show that a row is an episode if it has one step, or one flag for all. `acts` is imitation's.
    has_series = depths.get("rewards", depths.get("actions", 1)) and not any(map(depths.get, FLAGS))
    if "observations" in keys and has_series and (depths["observations"] > 1 or "acts" in table):
        return [Lazy(table, functools.partial(_cell, table, row)) for row in range(len(table[keys["observations"]]))]
    return Lazy(table, lambda name: to_numpy(table[name]))


def _depth(kind: Any) -> int:
    is_list = hasattr(kind, "value_type") and not hasattr(kind, "index_type")  # which marks a dictionary of labels
    return 1 + _depth(kind.value_type) if is_list else 0


def _cell(table: Table, row: int, name: str) -> Any:
    cell = table[name][row]
    if not cell.is_valid or not _depth(cell.type):
        return cell.as_py()
    return to_numpy(cell.values)


def to_numpy(array: Any) -> Any:
    """An Arrow array as an array, a dict of them for a struct, or a list of them where its rows differ in length."""
    import pyarrow

    if pyarrow.types.is_struct(array.type):
        parts = {field.name: part for field, part in zip(array.type, array.flatten())}
        if set(parts) == {"bytes", "path"}:  # Hugging Face's pictures
            return decode_frames(parts["bytes"].to_pylist())
        return {name: to_numpy(part) for name, part in parts.items()}
    if not _depth(array.type):
        return array.to_numpy(zero_copy_only=False, writable=True)
    lengths = array.value_lengths().fill_null(0).to_numpy(zero_copy_only=False)

    def by_row(values: Any) -> Any:
        if isinstance(values, np.ndarray) and len(set(lengths.tolist())) < 2:
            return values.reshape(len(array), max(lengths, default=0), *values.shape[1:])
        return [values[end - length : end] if length else None for length, end in zip(lengths, np.cumsum(lengths))]

    return nests.map_leaves(by_row, to_numpy(array.flatten()))


def decode_frames(pictures: Any) -> np.ndarray:
    """The bytes of PNG or JPEG files, as one array."""
    from PIL import Image

    if any(picture is None for picture in pictures):
        raise DemonstrationError("its pictures are stored in other files, which are not opened.")
    frames = []
    for picture in pictures:
        frames.append(np.asarray(Image.open(io.BytesIO(bytes(picture)), formats=["PNG", "JPEG"])))
        check_size(len(pictures) * frames[0].nbytes, "the column of pictures")
    return np.stack(frames)
