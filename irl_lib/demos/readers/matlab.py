"""Reading MATLAB's .mat files. From version 7.3 they are HDF5, which `hdf5` opens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.limits import check_depth, check_size, count_values
from irl_lib.demos.readers.fields import find_fields
from irl_lib.demos.readers.tree import Lazy


def read(filepath: str) -> Any:
    import scipy.io

    with open(filepath, "rb") as file:
        check_size(sum(count_values(shape) for _, shape, _ in scipy.io.whosmat(file)), "the file")
        variables = scipy.io.loadmat(file, mat_dtype=True)
    return with_steps_first({name: _plain(value, 0) for name, value in variables.items() if not name.startswith("__")})


def _plain(value: Any, depth: int) -> Any:
    """MATLAB makes a matrix of everything: structs and cells become dicts and lists, and vectors lose an axis."""
    check_depth(depth)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.names:
        structs = [{name: _plain(item[name], depth + 1) for name in value.dtype.names} for item in value.flat]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype == object:
        return [_plain(item, depth + 1) for item in value.flat]
    return np.zeros(0) if not value.size else np.squeeze(value) if value.ndim <= 2 else value


def with_steps_first(node: Any) -> Any:
    """MATLAB's users often keep a column for each step. Turn the matrices of which that is true."""
    if isinstance(node, list):
        return [with_steps_first(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    keys = [key for name, key in find_fields(node).items() if name in ("observations", "actions", "rewards")] or node
    shapes: list[Any] = [shape for shape in (getattr(node[key], "shape", ()) for key in keys) if 0 < len(shape) < 3]
    shapes = [shape for shape in shapes if all(shape)]
    steps = max((shape[-1] for shape in shapes), default=0)
    is_turned = all(steps - shape[-1] in (0, 1) and shape[-1] >= shape[0] for shape in shapes) and not any(
        len(nests.leading_shape(node[key])) > 2 for key in keys
    )

    def read(key: str) -> Any:
        value = node[key]
        fits = is_turned and getattr(value, "ndim", 0) == 2 and steps - value.shape[1] in (0, 1)
        return value.T if fits and value.shape[0] < value.shape[1] else with_steps_first(value)

    return Lazy(node, read)
