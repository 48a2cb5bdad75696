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
    it computes from constants alone is computed once. For a small network, that leaves half of the time.
    """

    def __init__(self, function: Callable[..., Arrays], *examples: np.ndarray) -> None:
        #: The inputs, the constants, and a place for the result of each call.
        self._values: list[Any] = [None] * len(examples)
        self._calls: list[tuple[int, Callable[..., Any], Callable[[list[Any]], Any]]] = []
        outputs = function(*(Recorded(self, place, example) for place, example in enumerate(examples)))
        self._outputs = {name: self._place_of(output) for name, output in outputs.items()}

    def __call__(self, *inputs: np.ndarray) -> Arrays:
        values = self._values.copy()
        values[: len(inputs)] = inputs
        for place, function, arguments in self._calls:
            values[place] = function(*arguments(values))
        return {name: values[place] for name, place in self._outputs.items()}

    def note(self, function: Callable[..., Any], arguments: Sequence[Any], **keywords: Any) -> Recorded:
        """Make a call on the examples, and add it to the recording."""
        function = functools.partial(function, **keywords) if keywords else function
        first, *others = map(self._place_of, arguments)
        # For a single place, `itemgetter` would give no sequence.
        pick = operator.itemgetter(first, *others) if others else operator.itemgetter(slice(first, first + 1))
        place = self._place_of(None)
        self._calls.append((place, function, pick))
        return Recorded(self, place, function(*map(_example_of, arguments)))

    def _place_of(self, value: Any) -> int:
        if isinstance(value, Recorded):
            return value.place
        self._values.append(value)
        return len(self._values) - 1


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that depends on the inputs of a `Recording`. What it lacks cannot be recorded."""

    def __init__(self, recording: Recording, place: int, example: np.ndarray) -> None:
        self._recording, self.place, self.example = recording, place, example
        self.shape, self.dtype, self.ndim = example.shape, example.dtype, example.ndim

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> bool:
        raise TypeError("A recording cannot branch on its inputs.")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A recording cannot turn its inputs into constants.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords:
            return NotImplemented
        if ufunc.signature is None:
            # NumPy is quickest where all operands have the same shape.
            examples = list(map(_example_of, inputs))
            shape, dtype = np.broadcast(*examples, 0).shape, np.result_type(*examples)
            inputs = tuple(each if isinstance(each, Recorded) else np.full(shape, each, dtype) for each in inputs)
        return self._recording.note(ufunc, inputs)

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

    def sum(self, axis: int | None, keepdims: bool = False) -> Recorded:
        return self._recording.note(np.add.reduce, (self, axis), keepdims=keepdims)

    def max(self, axis: int | None, keepdims: bool = False) -> Recorded:
        return self._recording.note(np.maximum.reduce, (self, axis), keepdims=keepdims)


def _example_of(value: Any) -> Any:
    return value.example if isinstance(value, Recorded) else value
