"""A third back end for networks: NumPy code runs on `Traced` arrays, and each operation becomes an ONNX node."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Array, Ops

#: The rows of the traced batch. A first axis of this length is the batch's, so it is a width that no layer has.
ROWS = 211
OPSET = 13

_UFUNCS = dict(
    add="Add", subtract="Sub", multiply="Mul", divide="Div", true_divide="Div", power="Pow", matmul="MatMul",
    negative="Neg", absolute="Abs", tanh="Tanh", exp="Exp", log="Log", sqrt="Sqrt", sin="Sin", cos="Cos", rint="Round",
    maximum="Max", minimum="Min", greater="Greater", less="Less", greater_equal="GreaterOrEqual",
    less_equal="LessOrEqual", equal="Equal",
)  # fmt: skip


def _unsupported(what: str) -> UsageError:
    return UsageError(f"The policy uses {what}, which has no export. Write it with arithmetic, `@`, slices and `ops`.")


class Graph:
    """The ONNX nodes and constants that a trace has made so far."""

    def __init__(self, onnx: Any) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def name_of(self, value: Any, dtype: Any = None) -> str:
        """The name of a traced array, or of a new constant, as `dtype` if one is given."""
        if isinstance(value, Traced):
            return value.name if dtype is None or value.dtype == dtype else value.astype(dtype).name
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, kind: str, inputs: Sequence[str], result: Any, **attributes: Any) -> Traced:
        """Add a node. `result` is what it gives for the traced batch."""
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, inputs, [name], **attributes))
        return Traced(self, name, np.asarray(result))

    def type_code(self, dtype: Any) -> int:
        """ONNX's number for a NumPy type."""
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Traced) else x


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """An array in a `Graph`. It also holds its value for the traced batch, which gives its shape and type."""

    def __init__(self, graph: Graph, name: str, value: np.ndarray) -> None:
        self.graph, self.name, self.value = graph, name, value
        self.shape, self.dtype, self.ndim = value.shape, value.dtype, value.ndim

    def __len__(self) -> int:
        return len(self.value)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise _unsupported("a conversion to a NumPy array")

    def __bool__(self) -> bool:
        raise _unsupported("an `if` on an array")

    def _then(self, kind: str, result: Any, *whole_numbers: Any, **attributes: Any) -> Traced:
        inputs = [self.name, *(self.graph.name_of(each, np.int64) for each in whole_numbers)]
        return self.graph.node(kind, inputs, result, **attributes)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        keywords.pop("out", None)  # `x += y` binds the name to the result
        if method == "__call__" and ufunc is np.logaddexp:
            return np.maximum(*inputs) + np.log(1 + np.exp(-abs(inputs[0] - inputs[1])))
        if method == "__call__" and ufunc is np.expm1:
            return np.exp(inputs[0]) - 1
        if method != "__call__" or keywords or ufunc.__name__ not in _UFUNCS:
            raise _unsupported(f"numpy.{ufunc.__name__}")
        values = [_value(each) for each in inputs]
        result = ufunc(*values)
        dtype = np.result_type(*values) if result.dtype == bool else result.dtype
        return self.graph.node(_UFUNCS[ufunc.__name__], [self.graph.name_of(each, dtype) for each in inputs], result)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        own = getattr(self, f"_{function.__name__}", None)
        if own:
            return own(*arguments, **keywords)
        if function.__name__ not in ("reshape", "sum", "mean", "max", "amax", "argmax", "transpose"):
            raise _unsupported(f"numpy.{function.__name__}")
        return getattr(self, function.__name__.replace("amax", "max"))(*arguments[1:], **keywords)

    def _concatenate(self, parts: Sequence[Any], axis: int = 0) -> Traced:
        result = np.concatenate([_value(part) for part in parts], axis)
        return self.graph.node("Concat", [self.graph.name_of(part, result.dtype) for part in parts], result, axis=axis)

    def _hstack(self, parts: Sequence[Any]) -> Traced:
        return self._concatenate(parts, 1)

    def _stack(self, parts: Sequence[Traced], axis: int = 0) -> Traced:
        return self._concatenate(
            [part._then("Unsqueeze", np.expand_dims(part.value, axis), [axis]) for part in parts], axis
        )

    def _where(self, condition: Any, first: Any, second: Any) -> Traced:
        result = np.where(*map(_value, (condition, first, second)))
        names = [self.graph.name_of(condition, bool), *(self.graph.name_of(x, result.dtype) for x in (first, second))]
        return self.graph.node("Where", names, result)

    def _clip(self, x: Any, low: Any, high: Any) -> Any:
        return NUMPY.clip(x, low, high)

    def _moveaxis(self, _: Any, source: Any, destination: Any) -> Traced:
        # Each axis of this empty array is as long as its own number.
        return self.transpose(np.moveaxis(np.empty(range(self.ndim)), source, destination).shape)

    def transpose(self, *axes: Any) -> Traced:
        order = [int(axis) for axis in np.ravel(axes)]
        return self._then("Transpose", self.value.transpose(order), perm=order)

    def astype(self, dtype: Any, **_: Any) -> Traced:
        return self._then("Cast", self.value.astype(dtype), to=self.graph.type_code(dtype))

    def reshape(self, *shape: Any) -> Traced:
        result = self.value.reshape(*shape)
        return self._then("Reshape", result, [-1, *result.shape[1:]])

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Traced:
        axes = [] if axis is None else [[axis]]
        return self._then("ReduceSum", self.value.sum(axis=axis, keepdims=keepdims), *axes, keepdims=int(keepdims))

    def _reduce(self, kind: str, result: Any, axis: int | None, keepdims: bool) -> Traced:
        return self._then(kind, result, keepdims=int(keepdims), **({} if axis is None else {"axes": [axis]}))

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Traced:
        return self._reduce("ReduceMean", self.value.mean(axis=axis, keepdims=keepdims), axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Traced:
        return self._reduce("ReduceMax", self.value.max(axis=axis, keepdims=keepdims), axis, keepdims)

    def argmax(self, axis: int) -> Traced:
        return self._then("ArgMax", self.value.argmax(axis=axis), axis=axis, keepdims=0)

    def __getitem__(self, index: Any) -> Traced:
        entries = list(index) if isinstance(index, tuple) else [index]
        if any(isinstance(entry, Traced) for entry in entries):
            raise _unsupported("an index that it computes")
        skipped = self.ndim - sum(entry is not None and entry is not ... for entry in entries)
        x, axis = self, 0
        for entry in entries:
            if entry is ...:
                axis += skipped
            elif entry is None:
                x, axis = x._then("Unsqueeze", np.expand_dims(x.value, axis), [axis]), axis + 1
            elif isinstance(entry, slice) and entry == slice(None):
                axis += 1
            else:
                chosen = np.arange(x.shape[axis])[entry]
                x, axis = x._then("Gather", x.value.take(chosen, axis), chosen, axis=axis), axis + np.ndim(chosen)
        return x


class OnnxOps(Ops):
    """The operations on traced arrays. All but these two are NumPy's own code."""

    def zeros_like(self, x: Array) -> Array:
        if not isinstance(x, Traced):
            return super().zeros_like(x)
        shape = x._then("Shape", x.shape)
        return shape._then("ConstantOfShape", np.zeros(x.shape, np.float32)).astype(x.dtype)

    def conv2d(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        images = x.astype(np.float32).transpose(0, 3, 1, 2)
        result = super().conv2d(x.value, kernel, stride).astype(np.float32).transpose(0, 3, 1, 2)
        weights = x.graph.name_of(kernel.transpose(3, 2, 0, 1), np.float32)
        outputs = x.graph.node("Conv", [images.name, weights], result, auto_pad="SAME_UPPER", strides=[stride] * 2)
        return outputs.transpose(0, 2, 3, 1)
