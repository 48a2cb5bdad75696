"""Reading Arrow and Parquet files, and the Hugging Face folders in which `imitation` saves a row per episode."""

from __future__ import annotations

import json
import os
from typing import Any, Iterator

import numpy as np

from irl_lib.demos.fields import find_fields, unknown_layout
from irl_lib.demos.limits import check_size
from irl_lib.errors import DemonstrationError

_PARQUET, _ARROW_FILE, _ARROW_STREAM = SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


def is_dataset(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "state.json"))


def data_files(folder: str) -> list[str]:
    with open(os.path.join(folder, "state.json"), "rb") as file:
        return [os.path.join(folder, os.path.basename(entry["filename"])) for entry in json.load(file)["_data_files"]]


def read_dataset(folder: str) -> Any:
    return read_files(data_files(folder))


def read_files(filepaths: list[str]) -> Any:
    """Episodes if each row is one, and otherwise flat arrays."""
    table = read_table(filepaths)
    keys = find_fields(table.column_names)
    depths = {name: _depth(table.schema.field(key).type) for name, key in keys.items()}
    # A row per episode makes lists of the rewards, and lists of lists of the observations. `acts` is imitation's.
    if depths.get("rewards", depths["observations"] > 1 or ("acts" in table.column_names and depths["actions"])):
        return _episodes(table)
    return {key: to_numpy(table[key].combine_chunks()) for key in table.column_names}


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if hasattr(kind, "value_type") else 0


def _episodes(table: Any) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches():
        for row in range(batch.num_rows):
            cells = {key: batch[key][row] for key in table.column_names}
            yield {
                key: to_numpy(cell.values) if _depth(cell.type) else cell.as_py()
                for key, cell in cells.items()
                if cell.is_valid
            }


def read_table(filepaths: list[str]) -> Any:
    """The files' known columns as one table. The others, such as `infos`, are never decoded."""
    try:
        import pyarrow
    except ImportError as error:
        raise DemonstrationError("reading it needs pyarrow: pip install pyarrow") from error
    table = pyarrow.concat_tables([_read_file(filepath) for filepath in filepaths])
    # pyarrow trusts the offsets in a file until it is told to check them.
    table.validate(full=True)
    return table


def _read_file(filepath: str) -> Any:
    import pyarrow

    with open(filepath, "rb") as file:
        start = file.read(8)
    if start.startswith(_PARQUET):
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(filepath) as parquet:
            # Asking for a column's own metadata aborts the process if that is damaged.
            groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
            check_size(sum(max(group.total_byte_size, 4 * group.num_rows) for group in groups), "the table")
            return parquet.read(_known(parquet.schema_arrow.names), use_threads=False)
    with pyarrow.OSFile(filepath) as file:
        # From a buffer, a length that passes the file's end is an error and not an allocation.
        data = file.read_buffer()
    table = (pyarrow.ipc.open_file if start.startswith(_ARROW_FILE) else pyarrow.ipc.open_stream)(data).read_all()
    return table.select(_known(table.column_names))


def _known(names: list[str]) -> list[str]:
    keys = find_fields(names)
    if "observations" not in keys:
        raise unknown_layout(names, "columns")
    return list(keys.values())


def to_numpy(array: Any) -> Any:
    """An Arrow array of numbers, even lists of them or structs, as an array or a dict of arrays."""
    import pyarrow

    if pyarrow.types.is_struct(array.type):
        return {field.name: to_numpy(part) for field, part in zip(array.type, array.flatten())}
    if not _depth(array.type):
        return array.to_numpy(zero_copy_only=False, writable=True)
    values = to_numpy(array.flatten())
    width = len(values) // max(len(array), 1)
    if array.null_count or np.any(array.value_lengths().to_numpy(zero_copy_only=False) != width):
        raise DemonstrationError("the rows of a column differ in shape.")
    return values.reshape(len(array), width, *values.shape[1:])
