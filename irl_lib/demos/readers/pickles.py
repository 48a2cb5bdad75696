"""Reading pickles without running them, and the files of torch.save and joblib.dump without importing either."""

from __future__ import annotations

import collections
import functools
import io
import pickletools
import re
import sys
import zipfile
from typing import Any, ClassVar, Pattern

import numpy as np

from irl_lib.demos.limits import count_values
from irl_lib.demos.readers import stand_ins
from irl_lib.errors import DemonstrationError

if sys.version_info >= (3, 8):
    import pickle
else:
    import pickle5 as pickle


def read(data: bytes) -> Any:
    """What `pickle.dump`, `joblib.dump` or the older `torch.save` wrote."""
    if _is_old_torch(data):
        return _read_old_torch(data)
    # A recorder that appends writes one pickle for each step, episode or batch of episodes.
    objects = load_all(data, _load_joblib if b"joblib.numpy_pickle" in data else _load)
    return objects[0] if len(objects) == 1 else objects


def load_all(data: bytes, load: Any = None) -> list[Any]:
    """The objects pickled one after another in `data`."""
    objects: list[Any] = []
    start = 0
    while not objects or data[start : start + 16].strip():
        value, start = (load or _load)(data, start)
        objects.append(value)
    return objects


def _load(data: bytes, start: int, find_storage: Any = None) -> tuple[Any, int]:
    """The pickle at `start`, and where it ends."""
    end = _sound_until(data, start)
    unpickler = _Unpickler(io.BytesIO(data[start:end]), encoding="latin1")
    unpickler.find_storage = find_storage
    # If it stops short, unpickling still finds a forbidden name that comes before the damage.
    try:
        return unpickler.load(), end
    except (EOFError, pickle.UnpicklingError) as error:
        raise DemonstrationError("the pickle is cut off or damaged.") from error


def _load_joblib(data: bytes, start: int) -> tuple[Any, int]:
    unpickler = _JoblibUnpickler(data)
    unpickler.file.seek(start)
    return unpickler.load(), unpickler.file.tell()


def read_torch(archive: zipfile.ZipFile, name: str) -> Any:
    """What `torch.save` wrote: the pickle `name`, and beside it a file for the storage of each tensor."""
    folder = name.rpartition("/")[0]
    storages: dict[str, np.ndarray] = {}

    def find_storage(kind: str, key: str) -> np.ndarray:
        if key not in storages:
            storages[key] = stand_ins.storage(kind, archive.read(f"{folder}/data/{key}"))
        return storages[key]

    return _load(archive.read(name), 0, find_storage)[0]


def _is_old_torch(data: bytes) -> bool:
    return b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19" in data[:32]


def _read_old_torch(data: bytes) -> Any:
    """Before PyTorch 1.6: three pickles of headers, the object, its storages' keys, and then the storages."""
    start = 0
    for _ in range(3):
        _, start = _load(data, start)
    # A first pass learns the type of each storage, which gives its size.
    kinds: dict[str, str] = {}
    _, position = _load(data, start, lambda kind, key: kinds.update({key: kind}))
    keys, position = _load(data, position)
    storages = {}
    for key in keys:
        size = int.from_bytes(data[position : position + 8], "little") * stand_ins.item_size(kinds[key])
        position += 8 + size
        if position > len(data):
            raise DemonstrationError("the file is cut off: it ends inside a tensor.")
        storages[key] = stand_ins.storage(kinds[key], data[position - size : position])
    return _load(data, start, lambda _, key: storages[key])[0]


def _find_class(module: str, name: str) -> Any:
    # A tensor that went through plain pickle.dump holds its storage as a file of torch.save.
    return _read_old_torch if (module, name) == ("torch.storage", "_load_from_bytes") else stand_ins.find(module, name)


class _Unpickler(pickle.Unpickler):
    find_storage: Any = None

    def find_class(self, module: str, name: str) -> Any:
        return _find_class(module, name)

    def persistent_load(self, identity: Any) -> Any:
        if self.find_storage is None:
            raise pickle.UnpicklingError("only torch.save refers to data outside the pickle")
        return self.find_storage(*identity[1:3])


class _JoblibUnpickler(pickle._Unpickler):
    """joblib puts each array's bytes between the opcodes, so only the unpickler written in Python can read them.

    That one takes no more memory than the file's bytes, once the opcodes below are taken out or replaced.
    """

    dispatch: ClassVar[Any] = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code not in b"\x82\x83\x84"
    }
    stack: list[Any]
    read: Any

    def __init__(self, data: bytes) -> None:
        self._data, self.file = data, io.BytesIO(data)
        super().__init__(self.file, encoding="latin1")

    def find_class(self, module: str, name: str) -> Any:
        return _find_class(module, name)

    def _load_bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def _load_build(self) -> None:
        if not isinstance(self.stack[-2], stand_ins.JoblibArray):
            return pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]
        state = self.stack.pop()
        if state["dtype"].value.hasobject:
            self.stack[-1], end = _load(self._data, self.file.tell())
            self.file.seek(end)
            return None
        if state.get("numpy_array_alignment_bytes") is not None:
            self.file.read(self.file.read(1)[0])
        data = self.file.read(count_values(state["shape"]) * state["dtype"].value.itemsize)
        self.stack[-1] = stand_ins.from_buffer(data, state["dtype"], state["shape"], state["order"])
        return None

    dispatch.update({pickle.BUILD[0]: _load_build, pickle.BYTEARRAY8[0]: _load_bytearray})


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
