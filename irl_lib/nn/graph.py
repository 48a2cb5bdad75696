"""Functions of tensors as static graphs that take and return NumPy arrays."""

from __future__ import annotations

import contextlib
import re
import zlib
from typing import Any, Callable, NoReturn

import numpy as np

from irl_lib.errors import UsageError
from irl_lib.nn.backend import has_xla, keep_thread_pools_apart, tensorflow
from irl_lib.nn.keras_layers import finish_keras_layers, has_keras
from irl_lib.nn.native_log import kept_for_the_log
from irl_lib.nn.ops import Arrays
from irl_lib.nn.params import assignment_error, variable_error
from irl_lib.nn.variables import NewWeights, Trace, weights_from
from irl_lib.settings import Setting

#: A graph that is fed more numbers than this, as with images, divides each operation among so many threads. Their
#: number decides the order of sums, so it does not follow the machine's cores.
_LARGE_FEED, _LARGE_FEED_THREADS = 1_000_000, 4

_device = "cpu"


def device_setting(**about: Any) -> Any:
    """Declare a name that `use_device` takes."""
    return Setting(
        "cpu", "cpu, gpu or gpu:N", lambda name: bool(re.fullmatch(r"cpu|gpu(:\d+)?", str(name))), str, **about
    )


def use_device(name: str) -> None:
    """Put the graphs that this process builds from now on on `cpu`, `gpu` or `gpu:N`.

    A learner calls this before each update, so that its value function and its discriminator follow it.
    """
    global _device
    _device = name


class GraphFunction:
    """Runs `build(params, *batches)` in a `tf.Graph` and session of its own.

    Each argument is a dict of arrays, and the result is any nest of tensors. The graph is built at the first call.
    With `xla`, XLA compiles it for that call's shapes. Since every new shape would compile anew, calls with
    other numbers of rows share one plain graph. `params` has fixed shapes. Batches may vary along the first axis,
    and arrays named `…/indices` along all.

    A variable that `build` asks for is a weight in `params`. The first call adds a missing one to that very dict.

    Args:
        takes_weights: turn this off if the first argument is something else, such as an optimiser's state. `build` then
            opens `weights_from` itself, and missing weights raise `NewWeights`.
        on_cpu: ignore `use_device`.
        sizing_seed: lets a network ask for new weights, as a loss always may, and fixes their first values.
        threads: how many operations may run side by side. The result does not depend on it.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        xla: bool = False,
        *,
        takes_weights: bool = True,
        on_cpu: bool = False,
        sizing_seed: int | None = None,
        threads: int = 1,
    ) -> None:
        self._build, self._xla, self._threads = build, xla, threads
        self._takes_weights, self._on_cpu, self._sizing_seed = takes_weights, on_cpu, sizing_seed
        self._graphs: dict[Any, _Graph] = {}
        self._compiled_shapes: Any = None

    def __call__(self, *arguments: Arrays) -> Any:
        try:
            return self._run(arguments)
        except NewWeights as new:
            if not self._takes_weights:
                raise
            arguments[0].update(new.weights[""])
        return self._run(arguments)

    def _run(self, arguments: tuple[Arrays, ...]) -> Any:
        values = [{name: _feedable(argument[name]) for name in sorted(argument)} for argument in arguments]
        exact = tuple(tuple((name, array.shape) for name, array in value.items()) for value in values)
        compiled = self._xla and self._compiled_shapes in (None, exact) and has_xla()
        shapes: Any = exact
        if not compiled:
            shapes = (exact[0], *(tuple((name, _free(name, shape)) for name, shape in batch) for batch in exact[1:]))
        if shapes not in self._graphs:
            self._graphs[shapes] = self._new_graph(values, shapes, compiled)
            self._compiled_shapes = exact if compiled else self._compiled_shapes
        return self._graphs[shapes].run([array for value in values for array in value.values()])

    def _new_graph(self, values: list[Arrays], shapes: Any, compiled: bool) -> _Graph:
        tensorflow()
        keep_thread_pools_apart()
        seed, trace, had_keras = self._sizing_seed, Trace(self._sizing_seed is not None), has_keras()
        try:
            with trace.running(), kept_for_the_log():
                graph = _Graph(
                    self._traced, values, shapes, compiled, "cpu" if self._on_cpu else _device, seed, self._threads
                )
        except Exception:
            if has_keras() == had_keras:
                raise
            # `build` has imported Keras, too late for its layers to find their weights.
            return self._new_graph(values, shapes, compiled)
        finally:
            finish_keras_layers()
        if trace.requests:
            # The weights so far stand for the run's seed, and are the same in every process.
            given = b"".join(array.tobytes() for array in values[0].values())
            raise NewWeights(trace.draw(zlib.crc32(given) if seed is None else seed))
        return graph

    def _traced(self, *arguments: Arrays) -> Any:
        tf = tensorflow()
        try:
            with tf.variable_creator_scope(_refuse_variable), weights_from(arguments[0] if self._takes_weights else {}):
                return tf.nest.map_structure(tf.convert_to_tensor, self._build(*arguments))
        except (RuntimeError, ValueError) as error:
            # How TensorFlow 2 and 1 refuse a variable that was made elsewhere.
            if "capture an EagerTensor" in str(error) or "_ref) must be from the same graph" in str(error):
                raise variable_error() from error
            raise
        except AttributeError as error:
            if "object has no attribute 'assign" in str(error):
                raise assignment_error("a variable") from error
            raise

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
    def __init__(
        self,
        build: Callable[..., Any],
        values: list[Arrays],
        shapes: Any,
        compiled: bool,
        device: str,
        seed: int | None,
        threads: int,
    ) -> None:
        tf = tensorflow()
        graph = tf.Graph()
        graph.seed = seed
        with graph.as_default(), graph.device(None if device == "cpu" else f"/{device}" + ":0" * (device == "gpu")):
            arguments_ph = [
                {name: tf.placeholder(value[name].dtype, shape) for name, shape in named}
                for value, named in zip(values, shapes)
            ]
            if compiled:
                build = tf.function(build, autograph=False, jit_compile=True)
            self._outputs = build(*arguments_ph)
            # A tensor that is fed would come back as the caller's own array.
            self._fetches = [tf.identity(output) for output in tf.nest.flatten(self._outputs)]
        is_large = sum(array.size for value in values for array in value.values()) > _LARGE_FEED
        self._has_run = False
        self.session = _session(graph, device, threads, _LARGE_FEED_THREADS if is_large else 1)
        self._inputs_ph = [placeholder for argument in arguments_ph for placeholder in argument.values()]

    def run(self, arrays: list[np.ndarray]) -> Any:
        # The first run optimises and compiles the graph, and says so.
        with contextlib.nullcontext() if self._has_run else kept_for_the_log():
            results = self.session.run(self._fetches, dict(zip(self._inputs_ph, arrays)))
        self._has_run = True
        return tensorflow().nest.pack_sequence_as(self._outputs, results)


def _session(graph: Any, device: str, side_by_side: int, within: int) -> Any:
    tf = tensorflow()
    # With -1, operations run on the caller's thread. Handing small ones to others costs more than it saves.
    threads = {"intra_op_parallelism_threads": within, "inter_op_parallelism_threads": -1}
    if side_by_side > 1:
        threads.update(inter_op_parallelism_threads=side_by_side, use_per_session_threads=True)
    if device == "cpu":
        config = tf.ConfigProto(**threads, device_count={"GPU": 0})
        # The passes that are left out here delay the first update, and make these graphs no quicker.
        rewriting = config.graph_options.rewrite_options
        rewriting.meta_optimizer_iterations = rewriting.ONE
        rewriting.memory_optimization = rewriting.NO_MEM_OPT
        if hasattr(rewriting, "disable_tfg_optimizer"):
            rewriting.disable_tfg_optimizer = True
        return tf.Session(graph=graph, config=config)
    # Some operations have no GPU kernel, and a small network should not claim all of a GPU's memory.
    config = tf.ConfigProto(**threads, allow_soft_placement=True, gpu_options=tf.GPUOptions(allow_growth=True))
    session = tf.Session(graph=graph, config=config)
    gpus = sum(found.device_type == "GPU" for found in session.list_devices())
    if int(device.partition(":")[2] or 0) >= gpus:
        session.close()
        raise UsageError(f"device is '{device}', but TensorFlow finds {gpus} GPUs. Use device='cpu', or check CUDA.")
    return session
