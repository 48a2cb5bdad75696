"""The names that a pickle may use. Each maps to a checked stand-in, so nothing is imported and no code of its runs."""

from __future__ import annotations

import collections
import re
from typing import Any

import numpy as np

from irl_lib.demos.limits import check_size, count_values
from irl_lib.errors import DemonstrationError


class _Dtype:
    """NumPy's own `dtype.__setstate__` trusts its input, so that a damaged one could crash the process."""

    def __init__(self, code: str, *_flags: Any) -> None:
        if not re.fullmatch(r"[biufcSUOMm][0-9]{1,6}", code):
            raise DemonstrationError(f"it holds an array of type {code!r:.20}. Only plain arrays are read.")
        self.value = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: Any) -> None:
        if state[1] in ("<", ">"):
            self.value = self.value.newbyteorder(state[1])


class _Array(np.ndarray):
    """An array that takes no more memory than the bytes that the pickle holds for it."""

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        size = count_values(shape)
        if dtype.value.hasobject:
            held = len(data) if type(data) is list else -1
        else:
            data = _bytes(data)
            size, held = size * dtype.value.itemsize, len(data)
        if size != held or min(shape, default=0) < 0:
            raise DemonstrationError(f"an array declares the shape {shape!s:.60}, which its data does not fill.")
        super().__setstate__((1, tuple(shape), dtype.value, bool(fortran), data))  # type: ignore[arg-type]


class _Record(dict):
    """Stands in for a dataclass of the `imitation` library."""

    def __setstate__(self, state: Any) -> None:
        self.update(state.get("_d", state))  # DictObs keeps its arrays in `_d`


class _Step(_Record):
    """Stands in for a user's named tuple, or plain object, that holds one step."""

    def __new__(cls, *values: Any) -> Any:
        return values or super().__new__(cls)


class JoblibArray:
    """Marks the place where the bytes of an array follow."""


def _bytes(data: Any = b"", _encoding: str = "latin1") -> bytes:
    """Python 2's strings, and bytes in protocols 0 to 2, arrive as Latin-1 text."""
    return data.encode("latin1") if isinstance(data, str) else data if type(data) is bytes else bytes(memoryview(data))


def from_buffer(data: Any, dtype: _Dtype, shape: Any, order: str, axis_order: Any = None) -> np.ndarray:
    array = np.frombuffer(data if type(data) is bytearray else bytearray(_bytes(data)), dtype.value)
    if order == "K" and axis_order is not None:
        return array.reshape(shape).transpose(axis_order)
    return array.reshape(shape, order="F" if order == "F" else "C")


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), dtype.value)[0] if dtype.value.itemsize else ""


def item_size(kind: str) -> int:
    return np.dtype(_STORAGES[kind]).itemsize


def storage(kind: str, data: bytes) -> np.ndarray:
    """The values in the bytes of a PyTorch storage."""
    values = np.frombuffer(bytearray(data), _STORAGES[kind])
    # A bfloat16 is the upper half of a float32.
    return (values.astype(np.uint32) << 16).view(np.float32) if kind == "BFloat16" else values


def _tensor(values: np.ndarray | None, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray | None:
    if values is None:  # the storages are not read yet
        return None
    if values.dtype.hasobject or min([offset, *strides]) < 0:
        raise DemonstrationError("a tensor is damaged.")
    size = values.itemsize
    check_size(count_values(shape) * size, "a tensor")
    # This constructor checks that the view lies within the storage.
    return np.ndarray(shape, values.dtype, values.data, offset * size, [stride * size for stride in strides])


_STORAGES = {
    **{"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "<u2", "Bool": "?"},
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"},
}
_NUMPY = {
    "multiarray._reconstruct": lambda *_: _Array((0,), np.int8),
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": from_buffer,
}
_BUILTINS = {
    **{container.__name__: container for container in (list, tuple, dict, set, frozenset)},
    **dict.fromkeys(("bytes", "bytearray"), _bytes),
    **dict.fromkeys(("object", "int", "float")),  # arguments of _reconstructor and defaultdict, never called
}
_IMITATION = ("Trajectory", "TrajectoryWithRew", "TransitionsMinimal", "Transitions", "TransitionsWithRew", "DictObs")
_ALLOWED: dict[str, Any] = {
    # Only ever an argument of _reconstruct. The class itself would allocate whatever it is asked to.
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "_codecs.encode": _bytes,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda items=(), *_: list(items),
    **{
        f"{module}._reconstructor": lambda _kind, _base, state: state or _Record() for module in ("copyreg", "copy_reg")
    },
    **{f"numpy.{core}.{name}": value for core in ("core", "_core") for name, value in _NUMPY.items()},
    **{f"{module}.{name}": value for module in ("builtins", "__builtin__") for name, value in _BUILTINS.items()},
    **{f"imitation.data.types.{name}": _Record for name in _IMITATION},
    "joblib.numpy_pickle.NumpyArrayWrapper": JoblibArray,
    **{f"torch.{kind}Storage": kind for kind in _STORAGES},
    **dict.fromkeys(("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"), _tensor),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.Size": tuple,
    "torch.device": lambda *_: None,
}
_STEPS = ("Transition", "Experience", "Step", "TimeStep")


def find(module: str, name: str) -> Any:
    """The stand-in for a name in a pickle."""
    full_name = f"{module}.{name}"
    if full_name not in _ALLOWED and name not in _STEPS:
        raise DemonstrationError(
            f"the pickle names {full_name!r:.100}, which is not on the allow-list, since loading it could run "
            "code. Save plain lists, dicts and NumPy arrays."
        )
    return _ALLOWED.get(full_name, _Step)
