"""What `irl_lib.nn.variables` needs to know of Keras 3. Nothing here imports Keras, or acts unless the user has."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from typing import Any, Callable, ContextManager, Iterator

from irl_lib.nn.params import assignment_error


def has_keras() -> bool:
    """Whether Keras 3 has been imported."""
    return hasattr(sys.modules.get("keras"), "StatelessScope")


def keras_variables_from(get: Callable[[Any], Any]) -> ContextManager[Any]:
    """In this block, the value of a Keras variable is `get(variable)`, and a new one holds none of its own."""
    if not has_keras():
        return contextlib.nullcontext()
    scope = sys.modules["keras"].StatelessScope(initialize_variables=False)
    scope.get_current_value, scope.add_update = get, _refuse_update
    return scope


def _refuse_update(update: Any) -> None:
    raise assignment_error(update[0].path)


def finish_keras_layers() -> None:
    """Give the variables that were made in a graph values of their own, without which Keras cannot copy a layer."""
    if has_keras():
        with sys.modules["keras"].StatelessScope():
            pass


def first_value_of(variable: Any) -> Any:
    """A Keras variable's initializer, or the `tf.Variable` that holds its value if its layer was built earlier."""
    return variable._initializer if variable._value is None else variable._value


def possible_names(variable: Any) -> Iterator[str]:
    """`dense/kernel`, `dense_1/kernel` and so on, for the kernel of a layer that Keras has called `dense_17`.

    Keras counts unnamed layers over the whole process, so its numbers differ between the learner and a sampler.
    """
    layer = ["keras", *variable.path.split("/")][-2]
    stem, own = re.sub(r"_\d+$", "", layer), re.sub(r"^variable_\d+$", "variable", variable.name)
    kinds = [sys.modules["keras"].Layer]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    if stem.replace("_", "") in {kind.__name__.lower().replace("_", "") for kind in kinds}:
        layer = stem
    return (f"{layer}_{number}/{own}" if number else f"{layer}/{own}" for number in itertools.count())
