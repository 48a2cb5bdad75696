"""Repeating a function's NumPy calls on new inputs, without the Python code that led to them."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.nn.ops import Arrays


class Recording:
    """Gives bit for bit what `function(*inputs)` gives, for inputs of the examples' shapes and types.

    The function returns a dict of arrays. Whatever else it reads, such as weights, counts as constant, and whatever
    it computes from constants alone is computed once. Each call writes into the array that it gave the first time, so
    views need no call at all. For a small network, that leaves about half of the time.
    """

    def __init__(self, function: Callable[..., Arrays], *examples: np.ndarray) -> None:
        self._inputs = [example.copy() for example in examples]
        self._calls: list[Callable[[], Any]] = []
        outputs = function(*(Recorded(self, each) for each in self._inputs))
        self._outputs = {name: _array_of(output) for name, output in outputs.items()}

    def __call__(self, *inputs: np.ndarray) -> Arrays:
        for array, given in zip(self._inputs, inputs):
            array[...] = given
        for call in self._calls:
            call()
        return {name: array.copy() for name, array in self._outputs.items()}

    def note(self, function: Callable[..., Any], arguments: Sequence[Any], takes_out: bool = False) -> Recorded:
        """Make a call, and add it to the recording. `takes_out` says that the function has NumPy's argument `out`."""
        arrays = list(map(_array_of, arguments))
        result = np.asarray(function(*arrays))
        if takes_out:
            self._calls.append(functools.partial(function, *arrays, out=result))
        elif not np.may_share_memory(result, arrays[0]):
            self._calls.append(lambda: np.copyto(result, function(*arrays)))
        return Recorded(self, result)


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that depends on the inputs of a `Recording`. What it lacks cannot be recorded."""

    def __init__(self, recording: Recording, array: np.ndarray) -> None:
        self._recording, self.array = recording, array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        raise TypeError("A recording cannot branch on its inputs.")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A recording cannot turn its inputs into constants.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            return NotImplemented
        if ufunc.signature is None:
            # NumPy is quickest where all operands have the same shape.
            arrays = list(map(_array_of, inputs))
            shape, dtype = np.broadcast(*arrays, 0).shape, np.result_type(*arrays)
            inputs = tuple(each if isinstance(each, Recorded) else np.full(shape, each, dtype) for each in inputs)
        return self._recording.note(ufunc, inputs, takes_out=True)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function is np.where:
            return self._recording.note(function, arguments)
        if function in (np.concatenate, np.stack):
            parts, *rest = arguments
            return self._recording.note(lambda *parts: function(parts, *rest, **keywords), parts)
        return NotImplemented

    def __getitem__(self, index: Any) -> Recorded:
        return self._recording.note(operator.getitem, (self, index))

    def reshape(self, *shape: Any) -> Recorded:
        return self._recording.note(np.ndarray.reshape, (self, *shape))

    def astype(self, dtype: Any) -> Recorded:
        return self._recording.note(np.ndarray.astype, (self, dtype))

    def argmax(self, axis: int) -> Recorded:
        return self._recording.note(np.ndarray.argmax, (self, axis))

    def sum(self, axis: int | None) -> Recorded:
        return self._recording.note(np.add.reduce, (self, axis), takes_out=True)

    def max(self, axis: int | None) -> Recorded:
        return self._recording.note(np.maximum.reduce, (self, axis), takes_out=True)


def _array_of(value: Any) -> Any:
    return value.array if isinstance(value, Recorded) else value
