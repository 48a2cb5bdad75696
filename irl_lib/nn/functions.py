"""Settings whose value may be a TensorFlow function, as in the sources."""

from __future__ import annotations

from typing import Any

from irl_lib.errors import UsageError
from irl_lib.nn.ops import ACTIVATIONS
from irl_lib.settings import Configurable, Setting, choice

_FUNCTION_SETTINGS = ("activation", "classifier_network")


def activation_setting(any_function: bool = False, **about: Any) -> Any:
    """Declare an activation: a name, TensorFlow's function of that name, or with `any_function` any other too."""
    doc = "The hidden layers' activation function, by its name or as a TensorFlow function."
    names = choice(*ACTIVATIONS, doc=doc, **about)

    def accepts(value: Any) -> bool:
        return (any_function and callable(value)) or names.accepts(_name_if_known(value))

    return names._replace(accepts=accepts, convert=_name_if_known)


def _name_if_known(activation: Any) -> Any:
    """A name also runs on NumPy, and a file can hold it."""
    package, name = str(getattr(activation, "__module__", "")).partition(".")[0], getattr(activation, "__name__", "")
    return name if package.startswith(("tensorflow", "keras")) and name in ACTIVATIONS else activation


def function_setting(**about: Any) -> Any:
    """Declare a function that may be None."""
    return Setting(None, "a function, or None", lambda value: value is None or callable(value), lambda f: f, **about)


def functions_from_class(part: Configurable, given: dict[str, Any]) -> dict[str, Any]:
    """The settings without those that only describe a function, as a file does. The class must then have it."""
    described = [name for name in _FUNCTION_SETTINGS if isinstance(given.get(name), str) and "<" in given[name]]
    for name in described:
        if not callable(part.declared_settings()[name].default):
            raise UsageError(
                f"A file cannot hold the function {name}. Assign it to that name in a subclass of "
                f"{type(part).__name__}, and pass the subclass as discriminator_class."
            )
    return {name: value for name, value in given.items() if name not in described}
