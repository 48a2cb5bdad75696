"""Writers that put a tree of dicts, lists, tuples and arrays into each container."""

from __future__ import annotations

import collections
import gzip
import io
import json
import pickle
import sys
import types
import zipfile
from unittest import mock

import h5py
import numpy as np
import pytest


def map_arrays(function, tree):
    if isinstance(tree, dict):
        return {key: map_arrays(function, part) for key, part in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(map_arrays(function, part) for part in tree)
    return function(tree) if isinstance(tree, (np.ndarray, np.generic)) else tree


def plain(tree):
    return map_arrays(lambda array: array.tolist(), tree)


def objects(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def by_path(tree, path=""):
    """The leaves for a container of groups, in which a list of anything but rows becomes numbered keys."""
    if isinstance(tree, (list, tuple)) and (isinstance(tree[0], (dict, list, tuple)) or np.ndim(tree[0])):
        tree = {f"item_{index}": part for index, part in enumerate(tree)}
    if not isinstance(tree, dict):
        return {path: np.asarray(tree)}
    return {
        key: leaf for name, part in tree.items() for key, leaf in by_path(part, f"{path}/{name}".lstrip("/")).items()
    }


def as_pickle(target, tree):
    target.write_bytes(pickle.dumps(tree))


def as_joblib(target, tree, compress=0):
    pytest.importorskip("joblib").dump(tree, target, compress=compress)


def as_packed_joblib(target, tree):
    as_joblib(target, tree, compress=3)


def _torch_pickle(tree):
    """The pickle that torch.save writes, and its storages. Made-up modules stand in for PyTorch."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    kinds = {"float64": "Double", "float32": "Float", "int64": "Long", "uint8": "Byte", "bool": "Bool"}
    for name in kinds.values():
        setattr(torch, f"{name}Storage", type(f"{name}Storage", (), {"__module__": "torch"}))
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    storages = {}

    class Tensor:
        def __init__(self, array):
            self.array = array

        def __reduce__(self):
            # A view that starts at the second value of its storage and is laid out by columns.
            values = np.append(self.array.flat[0], self.array.ravel("F"))
            strides = tuple(np.cumprod([1, *self.array.shape[:-1]]).tolist())
            return utils._rebuild_tensor_v2, (values, 1, self.array.shape, strides, False, collections.OrderedDict())

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            storages[str(len(storages))] = value
            return (
                "storage",
                getattr(torch, f"{kinds[value.dtype.name]}Storage"),
                str(len(storages) - 1),
                "cpu",
                value.size,
            )

    file = io.BytesIO()
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        Pickler(file, 2).dump(map_arrays(lambda array: Tensor(array) if array.ndim else array.item(), tree))
    return file.getvalue(), storages


def as_torch(target, tree):
    data, storages = _torch_pickle(tree)
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("demos/data.pkl", data)
        for key, values in storages.items():
            archive.writestr(f"demos/data/{key}", values.tobytes())


def as_old_torch(target, tree):
    data, storages = _torch_pickle(tree)
    headers = b"".join(pickle.dumps(header, 2) for header in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    tensors = b"".join(values.size.to_bytes(8, "little") + values.tobytes() for values in storages.values())
    target.write_bytes(headers + data + pickle.dumps(list(storages), 2) + tensors)


def as_json(target, tree):
    target.write_text(json.dumps(plain(tree), indent=1))


def as_json_lines(target, tree):
    lines = [json.dumps(item) + "\n" for item in (plain(tree) if isinstance(tree, list) else [plain(tree)])]
    target.write_bytes(gzip.compress("".join(lines).encode()))


def as_npz(target, tree):
    named = tree if isinstance(tree, dict) else {"trajectories": tree}
    with target.open("wb") as file:
        np.savez(
            file, **{key: objects(part) if isinstance(part, (list, tuple)) else part for key, part in named.items()}
        )


def as_hdf5(target, tree):
    with h5py.File(target, "w") as file:
        for path, leaf in by_path(tree).items():
            file[path] = leaf.astype("S") if leaf.dtype.kind == "U" else leaf


def as_zarr(target, tree):
    zarr = pytest.importorskip("zarr", reason="needs the zarr extra")
    root = zarr.open_group(str(target), mode="w")
    for path, leaf in by_path(tree).items():
        if leaf.dtype.kind != "U":
            root[path] = np.atleast_1d(leaf)


def as_matlab(target, tree):
    import scipy.io

    def cells(part):
        if isinstance(part, dict):
            return {key: cells(value) for key, value in part.items()}
        is_nested = isinstance(part, (list, tuple)) and any(
            np.ndim(item) or isinstance(item, dict) for item in part[:1]
        )
        return objects([cells(item) for item in part]) if is_nested else part

    with target.open("wb") as file:
        scipy.io.savemat(file, cells(tree if isinstance(tree, dict) else {"demos": tree}))


def as_parquet(target, tree):
    pyarrow = pytest.importorskip("pyarrow", reason="needs the pyarrow extra")
    table = pyarrow.table(plain(tree)) if isinstance(tree, dict) else pyarrow.Table.from_pylist(plain(tree))
    pytest.importorskip("pyarrow.parquet").write_table(table, target)


def as_csv(target, tree):
    rows = plain(tree) if isinstance(tree, list) else [dict(zip(tree, row)) for row in zip(*plain(tree).values())]
    lines = [list(rows[0]), *([f'"{cell}"' for cell in row.values()] for row in rows)]
    target.write_text("".join(",".join(line) + "\n" for line in lines))
