"""A policy as an ONNX file, for use without this library."""

from __future__ import annotations

import copy
import os
import pathlib
from typing import Any

import numpy as np

from irl_lib import __version__
from irl_lib.envs.spaces import FAR_FROM_ZERO
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.tracing import OPSET, ROWS, Graph, OnnxOps, Traced
from irl_lib.policies.base import Policy
from irl_lib.runs.files import replacing
from irl_lib.runs.folder import load_policy, make_folder

_PRODUCER = "irl_lib"
# The newest file format that goes with the opset, so that older runtimes read it.
_IR_VERSION = 7


def export(run: PathLike | Policy, out: PathLike, *, last: bool = False) -> pathlib.Path:
    """Write a policy as an ONNX file, with its observation filter, its gate and the clipping of its actions.

    The input `observations` is a batch of flat raw observations, (N, size). The output `actions` holds the noiseless
    actions, (N, *shape of the action space). A policy with a memory also takes `memory`, (N, memory_size), which is
    zero at an episode's start, and gives `next_memory`.

    Args:
        run: a run's folder, or a policy.
        out: the file. One that an export did not write is never replaced.
        last: take the run's last policy, not the one that it kept.

    Returns:
        The file's path.
    """
    try:
        import onnx
    except ImportError as error:
        raise UsageError("Exporting needs the package onnx. irl_lib's 'onnx' extra brings it.") from error
    policy = run if isinstance(run, Policy) else load_policy(run, last=last)
    if policy.uses_tensorflow:
        raise UsageError(f"{type(policy).__name__} calls TensorFlow itself. Only a network written with `ops` exports.")
    path = pathlib.Path(out).expanduser()
    if os.path.lexists(path) and not _is_ours(onnx, path):
        raise UsageError(f"{out} already exists, and is no export of ours. Choose another name, or remove it.")
    model = _trace(onnx, policy)
    make_folder(path.parent)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return path


def _is_ours(onnx: Any, path: pathlib.Path) -> bool:
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER
    except (OSError, DecodeError):
        return False


def _trace(onnx: Any, policy: Policy) -> Any:
    graph, space = Graph(onnx), policy.spaces.action
    # As in training, observations that lie too far from zero for float32 stay float64 until they are centred.
    far = policy.ob_rms is not None and np.abs(policy.ob_rms.mean).max() > FAR_FROM_ZERO
    shape = ROWS, policy.spaces.observation.size
    inputs = [Traced(graph, "observations", np.zeros(shape, np.float64 if far else np.float32))]
    memory: Any = np.zeros((ROWS, policy.memory_size), np.float32)
    if policy.memory_size:
        memory = Traced(graph, "memory", memory)
        inputs.append(memory)
    traced: Any = copy.deepcopy(policy)
    traced.evaluate_inputs = lambda given: traced.forward(OnnxOps(), traced.params, given)
    if policy.chooses_options:
        heads = traced.heads
        traced.heads = lambda _, params, rows: heads(OnnxOps(), params, rows)
    with np.errstate(all="ignore"):
        actions, _, next_memory = traced.step(inputs[0], memory, None)
        low, high = np.array([space.low, space.high], np.float32)
        actions = NUMPY.clip(actions.reshape(ROWS, -1).astype(np.float32), low, high)
    actions = actions if space.dtype.kind == "f" else np.rint(actions)
    outputs = {"actions": actions.astype(space.dtype).reshape(ROWS, *space.shape)}
    if policy.memory_size:
        outputs["next_memory"] = next_memory.astype(np.float32)

    def describe(name: str, array: Traced) -> Any:
        return onnx.helper.make_tensor_value_info(name, graph.type_code(array.dtype), ["N", *array.shape[1:]])

    graph.nodes += [onnx.helper.make_node("Identity", [array.name], [name]) for name, array in outputs.items()]
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if node.output[0] in needed:
            needed.update(node.input)
            nodes.append(node)
    constants = [constant for constant in graph.constants if constant.name in needed]
    has_batch_rows = any(constant.dims[:1] == [ROWS] and len(constant.dims) > 1 for constant in constants)
    if has_batch_rows and ROWS not in _widths(policy):
        raise UsageError("The policy makes an array with a row for each observation. Use ops.zeros_like for that.")
    whole = onnx.helper.make_graph(
        nodes[::-1],
        type(policy).__name__,
        [describe(array.name, array) for array in inputs],
        [describe(name, array) for name, array in outputs.items()],
        constants,
    )
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(
        whole, producer_name=_PRODUCER, producer_version=__version__, opset_imports=opsets, ir_version=_IR_VERSION
    )


def _widths(policy: Policy) -> set[int]:
    return {length for array in policy.get_state().values() for length in np.shape(array)}
