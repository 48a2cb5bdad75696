"""Text that names code, as module:function. People share runs, so what a file names runs only if the user names it."""

from __future__ import annotations

import importlib.util
import re
import shlex
import sys
from typing import Any, Callable

from irl_lib.errors import UsageError

# A maker would import the module whatever follows the colon. Addresses and devices only look alike.
_CODE_NAME = re.compile(r"(?!http://|cuda:\d+$)\s*([\w-][\w.-]*)\s*:")
#: The modules of --import, and each whole module:function that the user has given.
_named: set[str] = set()


class StoredText(str):
    """Text that was read from a file, and may name code."""


def mark_stored(entries: dict[str, Any]) -> dict[str, Any]:
    """An `object_hook` for JSON from a run's files."""
    return {key: StoredText(text) if type(text) is str and ":" in text else text for key, text in entries.items()}


def trust_module(module: str) -> None:
    """Let files name this module's functions, since the user has named it."""
    _named.add(module)


def import_advice(module: str) -> str:
    """The flag that names a module."""
    return f"--import {shlex.quote(module)}"


def function_named(text: str, setting: str) -> Callable[..., Any]:
    """The function that a setting gives as module:function. This never imports."""
    module, _, name = text.partition(":")
    if isinstance(text, StoredText) and not {module, text} & _named:
        raise UsageError(
            f"This run's {setting} is {text!r}, and a file alone never runs code. "
            f"If you trust it, add {import_advice(module)}, or in Python pass it again as {setting}."
        )
    if module not in sys.modules:
        raise UsageError(f"{setting} is {text!r}. Settings never import code, so add: {import_advice(module)}")
    function = getattr(sys.modules[module], name, None)
    if not callable(function):
        raise UsageError(f"{setting} is {text!r}, but {module} has no function {name!r}.")
    _named.add(text)
    return function


def refuse_code_names(value: Any, key: str) -> None:
    """Refuse a stored argument of an environment that names code, which its maker might import and call."""
    if isinstance(value, (dict, list, tuple)):
        for entry in value.items() if isinstance(value, dict) else value:
            refuse_code_names(entry, key)
    match = _CODE_NAME.match(value) if isinstance(value, str) else None
    if match and match[1] not in _named and _is_module(match[1].partition(".")[0]):
        raise UsageError(
            f"This run's env_kwargs give {key!r} as {value!r}, and a file alone never runs code. "
            f"If you trust it, add {import_advice(match[1])}, or give it again in env_kwargs."
        )


def _is_module(name: str) -> bool:
    """Looking for a name without dots imports nothing."""
    return name in sys.modules or importlib.util.find_spec(name) is not None
