"""Functions of tensors as static graphs that take and return NumPy arrays."""

from __future__ import annotations

from typing import Any, Callable, NoReturn

import numpy as np

from irl_lib.nn.backend import has_xla, tensorflow
from irl_lib.nn.ops import Arrays
from irl_lib.nn.params import variable_error


class GraphFunction:
    """Runs `build(params, *batches)` in a `tf.Graph` and session of its own.

    Each argument is a dict of arrays, and the result is any nest of tensors. The graph is built at the first call.
    With `xla`, XLA compiles it for that call's shapes. Since every new shape would compile anew, calls with
    other numbers of rows share one plain graph. `params` has fixed shapes. Batches may vary along the first axis,
    and arrays named `…/indices` along all.
    """

    def __init__(self, build: Callable[..., Any], xla: bool = False) -> None:
        self._build = build
        self._xla = xla
        self._graphs: dict[Any, _Graph] = {}
        self._compiled_shapes: Any = None

    def __call__(self, *arguments: Arrays) -> Any:
        values = [{name: _feedable(argument[name]) for name in sorted(argument)} for argument in arguments]
        shapes = tuple(tuple((name, array.shape) for name, array in value.items()) for value in values)
        if self._xla and self._compiled_shapes is None and has_xla():
            self._compiled_shapes = shapes
        compiled = shapes == self._compiled_shapes
        if not compiled:
            shapes = (shapes[0], *(tuple((name, _free(name, shape)) for name, shape in batch) for batch in shapes[1:]))
        if shapes not in self._graphs:
            self._graphs[shapes] = _Graph(self._build, values, shapes, compiled)
        return self._graphs[shapes].run([array for value in values for array in value.values()])

    def close(self) -> None:
        """Free the graphs. The next call builds afresh."""
        for graph in self._graphs.values():
            graph.session.close()
        self._graphs, self._compiled_shapes = {}, None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_graphs": {}, "_compiled_shapes": None}


def _free(name: str, shape: tuple[int, ...]) -> tuple[int | None, ...]:
    return tuple(None if axis == 0 or name.endswith("/indices") else length for axis, length in enumerate(shape))


def _feedable(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return np.asarray(array, np.int32 if array.dtype.kind in "iu" else np.float32, order="C")


def _refuse_variable(*_: Any, **__: Any) -> NoReturn:
    raise variable_error()


class _Graph:
    def __init__(self, build: Callable[..., Any], values: list[Arrays], shapes: Any, compiled: bool) -> None:
        tf = tensorflow()

        def build_without_variables(*arguments: Arrays) -> Any:
            try:
                with tf.variable_creator_scope(_refuse_variable):
                    return tf.nest.map_structure(tf.convert_to_tensor, build(*arguments))
            except (RuntimeError, ValueError) as error:
                # How TensorFlow 2 and 1 refuse a variable that was made elsewhere.
                if "capture an EagerTensor" in str(error) or "_ref) must be from the same graph" in str(error):
                    raise variable_error() from error
                raise

        graph = tf.Graph()
        with graph.as_default():
            arguments_ph = [
                {name: tf.placeholder(value[name].dtype, shape) for name, shape in named}
                for value, named in zip(values, shapes)
            ]
            if compiled:
                build_without_variables = tf.function(build_without_variables, autograph=False, jit_compile=True)
            self._outputs = build_without_variables(*arguments_ph)
        # One thread keeps sums in one order, and leaves the other cores to the samplers.
        config = tf.ConfigProto(
            intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1, device_count={"GPU": 0}
        )
        self.session = tf.Session(graph=graph, config=config)
        self._inputs_ph = [placeholder for argument in arguments_ph for placeholder in argument.values()]

    def run(self, arrays: list[np.ndarray]) -> Any:
        return self.session.run(self._outputs, dict(zip(self._inputs_ph, arrays)))
