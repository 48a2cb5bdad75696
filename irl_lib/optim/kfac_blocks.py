"""Finding the layers in a static graph, and the Kronecker factors of each on one batch."""

from __future__ import annotations

import math
from typing import Any, Iterator, NamedTuple

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import tensorflow
from irl_lib.nn.ops import Array, Arrays

#: Stands between the names of a kernel and its bias in the name of their block.
JOINT = " & "

_NO_GRADIENT = ("StopGradient", "Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_RESHAPES = ("Identity", "ReadVariableOp", "Reshape", "ExpandDims", "Squeeze")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Conv2D")
_SUMS = ("Add", "AddV2", "BiasAdd")
_MOST_TRACED_ENTRIES = 64
_MOST_PATCHES = 8192


class _Use(NamedTuple):
    """A parameter as input `position` of `op`. `entries` says which of its own are where there (−1: none)."""

    op: Any
    position: int
    entries: np.ndarray

    @property
    def other(self) -> Array:
        return self.op.inputs[1 - self.position]

    def columns(self, shape: list[int]) -> tuple[int, int] | None:
        """The range of the input's last axis that is just the parameter, if there is one."""
        if not shape or self.entries.ndim != len(shape):
            return None
        start = int(np.argmax(self.entries.ravel() >= 0))
        whole = np.arange(np.prod(shape)).reshape(shape)
        return (
            (start, start + shape[-1]) if np.array_equal(self.entries[..., start : start + shape[-1]], whole) else None
        )


def kronecker_factors(fisher_loss: Array, params: Arrays, max_factor_size: int | None = None) -> dict[str, Arrays]:
    """{block: {"A": …, "G": …}} as tensors, such that A ⊗ G stands for the block's Fisher matrix.

    `params` holds variables or tensors. A factor is (parts, width, width): those wider than `max_factor_size` keep
    only equal parts along their diagonal. Parameters that the loss does not depend on are left out.
    """
    tf = tensorflow()
    live = _ancestors(fisher_loss)
    shapes = {name: value.shape.as_list() for name, value in params.items()}
    uses = {}
    for name, value in params.items():
        source = value if hasattr(value, "consumers") else value.op.outputs[0]  # a variable
        uses[name] = list(_follow(source, np.arange(np.prod(shapes[name], dtype=int)).reshape(shapes[name]), live))
    known = list(dict.fromkeys(use.op for found in uses.values() for use in found if _is_kernel(use) or _is_row(use)))
    slopes = dict(zip(known, tf.gradients(fisher_loss, [op.outputs[0] for op in known]))) if known else {}
    uses = {name: [use for use in found if slopes.get(use.op, 0) is not None] for name, found in uses.items()}
    free = {name: uses[name] for name in sorted(uses) if uses[name]}

    blocks, samples = {}, []
    for name in [name for name in free if all(_is_kernel(use) and use.columns(shapes[name]) for use in free[name])]:
        found, shape = free.pop(name), shapes[name]
        places = {(use.op, use.columns(shape)) for use in found}
        bias = next((other for other in free if _biased_products(free[other], shapes[other]) == places), None)
        inputs = tf.concat([_layer_inputs(use.op, shape) for use in found], 0)
        if bias is not None:
            del free[bias]
            name, inputs = f"{name}{JOINT}{bias}", tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1)
        parts = [_layer_slopes(use, slopes[use.op], shape) for use in found]
        blocks[name] = inputs, tf.concat(parts, 0)
        samples.append(sum(tf.shape(use.other if len(shape) == 4 else part)[0] for use, part in zip(found, parts)))
    for name, found in free.items():
        if all(_is_row(use) for use in found):
            rows = _sum_rows([_row_gradients(use, slopes[use.op]) for use in found])
        else:
            rows = _traced_row_gradients(fisher_loss, name, params[name], found)
        blocks[name] = tf.ones((1, 1), rows.dtype), rows
    if not blocks:
        raise UsageError("The Fisher loss depends on none of the parameters.")

    # The output layer sees each of the loss's B rows once. A layer that sees more, by its positions or its uses,
    # has its block scaled by their number, and (rows/B)·mean (B·slope)(B·slope)ᵀ is B·Σ slope·slopeᵀ.
    batch = tf.reduce_min(samples or [tf.shape(rows)[0] for _, rows in blocks.values()])
    return {
        name: {
            "A": _gram(inputs, max_factor_size) / tf.cast(tf.shape(inputs)[0], inputs.dtype),
            "G": _gram(rows, max_factor_size) * tf.cast(batch, rows.dtype),
        }
        for name, (inputs, rows) in blocks.items()
    }


def _ancestors(loss: Array) -> set[Any]:
    """The operations that the loss's gradient may pass through."""
    found, waiting = set(), [loss.op]
    while waiting:
        op = waiting.pop()
        if op not in found and op.type not in _NO_GRADIENT:
            found.add(op)
            waiting.extend(tensor.op for tensor in op.inputs)
    return found


def _follow(tensor: Array, entries: np.ndarray, live: set[Any]) -> Iterator[_Use]:
    """The uses of a parameter, behind the operations that only rearrange it."""
    # TensorFlow lists the consumers in no fixed order, and the order of a sum decides its bits.
    for op in sorted(live.intersection(tensor.consumers()), key=lambda op: op.name):
        result = op.outputs[0]
        for position in [position for position, given in enumerate(op.inputs) if given is tensor]:
            if op.type in _RESHAPES and result.shape.is_fully_defined():
                yield from _follow(result, entries.reshape(result.shape.as_list()), live)
            elif op.type == "ConcatV2" and result.shape.is_fully_defined():
                *parts, axis = op.inputs
                indices = [entries if i == position else np.full(x.shape.as_list(), -1) for i, x in enumerate(parts)]
                yield from _follow(result, np.concatenate(indices, int(tensorflow().get_static_value(axis))), live)
            else:
                yield _Use(op, position, entries)


def _channels_last(op: Any) -> bool:
    return op.type not in ("Conv2D", "BiasAdd") or op.get_attr("data_format") == b"NHWC"


def _is_kernel(use: _Use) -> bool:
    op = use.op
    if op.type not in _PRODUCTS or use.position != 1:
        return False
    if op.type == "Conv2D":
        return _channels_last(op) and op.get_attr("padding") != b"EXPLICIT"
    turns = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return use.entries.ndim == 2 and not any(op.get_attr(name) for name in turns)


def _is_row(use: _Use) -> bool:
    """Whether the parameter is added to every row of a batch, or scales it."""
    if use.op.type not in (*_SUMS, "Mul") or use.other.op.type == "Const" or not _channels_last(use.op):
        return False
    shape, own = use.other.shape, use.entries.shape
    return (shape.ndims or 0) > len(own) or (shape.ndims == len(own) > 0 and own[0] == 1 != shape.as_list()[0])


def _biased_products(uses: list[_Use], shape: list[int]) -> set[Any] | None:
    if len(shape) == 1 and all(use.op.type in _SUMS for use in uses):
        return {(use.other.op, use.columns(shape)) for use in uses}
    return None


def _layer_inputs(op: Any, kernel_shape: list[int]) -> Array:
    """The rows that the kernel multiplies. Of many large images, an evenly spread share gives enough patches."""
    tf, inputs = tensorflow(), op.inputs[0]
    if op.type == "Conv2D":
        stride = (tf.size(op.outputs[0]) // kernel_shape[-1] - 1) // _MOST_PATCHES + 1
        strides, rates, padding = (op.get_attr(name) for name in ("strides", "dilations", "padding"))
        inputs = tf.extract_image_patches(inputs[::stride], [1, *kernel_shape[:2], 1], strides, rates, padding)
    return tf.reshape(inputs, (-1, int(np.prod(kernel_shape[:-1]))))


def _layer_slopes(use: _Use, slope: Array, kernel_shape: list[int]) -> Array:
    columns: Any = use.columns(kernel_shape)
    return tensorflow().reshape(slope, (-1, use.entries.shape[-1]))[:, slice(*columns)]


def _row_gradients(use: _Use, slope: Array) -> Array:
    """Each row's part of the parameter's gradient: (rows, entries)."""
    tf, rank = tensorflow(), use.other.shape.ndims
    shape = (1,) * (rank - use.entries.ndim) + use.entries.shape
    spread = [axis for axis in range(1, rank) if shape[axis] == 1]
    rows = tf.reduce_sum(slope * use.other if use.op.type == "Mul" else slope, spread)
    own = np.argsort(use.entries, axis=None)[np.sum(use.entries < 0) :]
    return tf.gather(tf.reshape(rows, (-1, use.entries.size)), own, axis=1)


def _sum_rows(parts: list[Array]) -> Array:
    tf = tensorflow()
    longest = tf.reduce_max([tf.shape(part)[0] for part in parts])
    padded = [tf.pad(part, [[0, longest - tf.shape(part)[0]], [0, 0]]) for part in parts]
    return tf.reshape(tf.add_n(padded), (-1, int(parts[0].shape[1])))


def _traced_row_gradients(loss: Array, name: str, param: Array, uses: list[_Use]) -> Array:
    """`_row_gradients` for any use, at a backward pass per entry: ∇ Σ w_i·loss_i has the slope ∇loss_i in w_i."""
    tf, size = tensorflow(), param.shape.num_elements()
    terms = _averaged_terms(loss)
    if size > _MOST_TRACED_ENTRIES or not terms:
        kinds = ", ".join(sorted({use.op.type for use in uses}))
        raise UsageError(
            f"K-FAC cannot factor '{name}', which the Fisher loss uses in {kinds}. Write a layer as "
            "matmul(x, kernel) + bias or as an NHWC conv2d, unroll any loop, and average the loss over the rows."
        )
    weights = tf.ones(tf.shape(terms[0])[:1], loss.dtype)
    slopes = tf.gradients(loss, terms, stop_gradients=terms, unconnected_gradients="zero")
    weighted = sum(tf.reduce_sum(tf.transpose(x * tf.stop_gradient(y)) * weights) for x, y in zip(terms, slopes))
    in_rows, total = (tf.gradients(value, param)[0] for value in (weighted, loss))
    in_rows, total = (tf.zeros(size, loss.dtype) if x is None else tf.reshape(x, (size,)) for x in (in_rows, total))
    columns = [tf.gradients(entry, weights, unconnected_gradients="zero")[0] for entry in tf.unstack(in_rows)]
    # What the loss adds outside its mean belongs to all rows alike.
    return tf.reshape(tf.stack(columns, 1), (-1, size)) + (total - in_rows) / tf.reduce_sum(weights)


def _averaged_terms(loss: Array) -> list[Array]:
    """The last tensors before the loss that have a row per sample."""
    found, waiting = {}, [loss]
    while waiting:
        tensor = waiting.pop()
        if tensor.shape.ndims:
            found[tensor.name] = tensor
        elif tensor.op.type not in _NO_GRADIENT:
            waiting.extend(given for given in tensor.op.inputs if given.dtype.is_floating)
    lengths = {name: tensor.shape.as_list()[0] or math.inf for name, tensor in found.items()}
    return [tensor for name, tensor in found.items() if lengths[name] == max(lengths.values())]


def _gram(rows: Array, limit: int | None) -> Array:
    tf, size = tensorflow(), int(rows.shape[1])
    parts = math.ceil(size / (limit or size))
    pieces = [rows] if parts == 1 else tf.split(tf.pad(rows, [[0, 0], [0, -size % parts]]), parts, 1)
    return tf.stack([tf.matmul(piece, piece, transpose_a=True) for piece in pieces])
