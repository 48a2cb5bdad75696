"""Reading pickles without running them: every name that one may use maps to a checked stand-in."""

from __future__ import annotations

import collections
import functools
import io
import pickletools
import re
import sys
from typing import Any, Pattern

import numpy as np

from irl_lib.demos.limits import count_values
from irl_lib.errors import DemonstrationError

if sys.version_info >= (3, 8):
    import pickle
else:
    import pickle5 as pickle


def read(filepath: str) -> Any:
    with open(filepath, "rb") as file:
        objects = load_all(file.read())
    if len(objects) == 1:
        return objects[0]
    # A recorder that appends writes one pickle for each episode or batch of episodes.
    return [episode for item in objects for episode in (item if isinstance(item, list) else [item])]


def load_all(data: bytes) -> list[Any]:
    """The objects pickled one after another in `data`."""
    objects: list[Any] = []
    start = 0
    while not objects or data[start : start + 16].strip():
        end = _sound_until(data, start)
        # If it stops short, unpickling still finds a forbidden name that comes before the damage.
        try:
            objects.append(_Unpickler(io.BytesIO(data[start:end]), encoding="latin1").load())
        except (EOFError, pickle.UnpicklingError) as error:
            raise DemonstrationError("the pickle is cut off or damaged.") from error
        start = end
    return objects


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


def _bytes(data: Any = b"", _encoding: str = "latin1") -> bytes:
    """Python 2's strings, and bytes in protocols 0 to 2, arrive as Latin-1 text."""
    return data.encode("latin1") if isinstance(data, str) else data if type(data) is bytes else bytes(memoryview(data))


def _frombuffer(data: Any, dtype: _Dtype, shape: Any, order: str, axis_order: Any = None) -> np.ndarray:
    array = np.frombuffer(data if type(data) is bytearray else bytearray(_bytes(data)), dtype.value)
    if order == "K" and axis_order is not None:
        return array.reshape(shape).transpose(axis_order)
    return array.reshape(shape, order="F" if order == "F" else "C")


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), dtype.value)[0] if dtype.value.itemsize else ""


_NUMPY = {
    "multiarray._reconstruct": lambda *_: _Array((0,), np.int8),
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _frombuffer,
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
    **{f"{module}._reconstructor": lambda *_: _Record() for module in ("copyreg", "copy_reg")},
    **{f"numpy.{core}.{name}": value for core in ("core", "_core") for name, value in _NUMPY.items()},
    **{f"{module}.{name}": value for module in ("builtins", "__builtin__") for name, value in _BUILTINS.items()},
    **{f"imitation.data.types.{name}": _Record for name in _IMITATION},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name not in _ALLOWED:
            raise DemonstrationError(
                f"the pickle names {full_name!r:.100}, which is not on the allow-list, since loading it could run "
                "code. Save plain lists, dicts and NumPy arrays."
            )
        return _ALLOWED[full_name]


_OPCODES = {ord(opcode.code): opcode for opcode in pickletools.opcodes}
_COUNT_WIDTHS = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# The width of the count of bytes that follows an opcode. 0x95 is FRAME, and Python 3.7 lacks 0x96, BYTEARRAY8.
_COUNTED = {code: _COUNT_WIDTHS[op.arg.n] for code, op in _OPCODES.items() if op.arg and op.arg.n in _COUNT_WIDTHS}
_COUNTED.update({0x95: 8, 0x96: 8})
# EXT1, EXT2 and EXT4 can fetch an object from copyreg's cache without asking find_class.
_NOT_PLAIN = {"STOP", "FRAME", "PUT", "LONG_BINPUT", "EXT1", "EXT2", "EXT4"}


@functools.lru_cache(maxsize=8)
def _plain_opcodes(memo_bits: int) -> Pattern[bytes]:
    """Matches a run of opcodes that cannot ask for much memory."""
    by_argument = collections.defaultdict(list)
    for code, opcode in _OPCODES.items():
        if opcode.name not in _NOT_PLAIN and code not in _COUNTED:
            width = opcode.arg.n if opcode.arg else 0
            lines = 2 if opcode.name in ("GLOBAL", "INST") else 1
            by_argument[b".{%d}" % width if width >= 0 else b"[^\n]*\n" * lines].append(b"\\x%02x" % code)
    choices = [b"[%s]%s" % (b"".join(codes), argument) for argument, codes in by_argument.items()]
    # The unpickler's memo grows to the highest index that it is given.
    index = (2**memo_bits - 1).to_bytes(4, "little").rstrip(b"\0")
    choices.append(b"r.{%d}[\\x00-\\x%02x]\\x00{%d}" % (len(index) - 1, index[-1], 4 - len(index)))
    choices.append(b"p[0-9]{1,%d}\r?\n" % len(str(2**memo_bits)))
    return re.compile(b"(?:%s){0,1000}" % b"|".join(choices), re.DOTALL)


def _sound_until(data: bytes, position: int) -> int:
    """Where the pickle ends, or first declares more than it holds: the unpickler would allocate that unseen.

    pickletools.genops walks the same opcodes, but takes several times as long as the unpickling itself.
    """
    # An entry of the memo takes at least four bytes of the file.
    skip = _plain_opcodes(min(32, max(16, (len(data) // 4).bit_length()))).match
    while True:
        start, position = position, skip(data, position).end()  # type: ignore[union-attr]
        code = data[position] if position < len(data) else None
        if code == ord("."):
            return position + 1
        if code in _COUNTED:
            body = position + 1 + _COUNTED[code]
            end = body + int.from_bytes(data[position + 1 : body], "little")
            if end > len(data):
                return position
            position = body if code == 0x95 else end
        elif position == start:
            return position
