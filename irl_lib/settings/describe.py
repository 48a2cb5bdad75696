"""Declarations as text and as a signature, for `help`, editors, the command line and the manual."""

from __future__ import annotations

import functools
import inspect
import textwrap
from typing import Any

from irl_lib.settings.kinds import Setting

_PASSED_ON = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def sentences(setting: Setting) -> str:
    """What a setting does, the words that it may be, what it needs, and its other names."""
    parts = [setting.doc]
    if setting.expected.startswith("one of"):
        parts.append(f"It is {setting.expected}.")
    if setting.needs:
        parts.append(f"It needs {', and '.join(need.text for need in setting.all_needs)}.")
    if setting.also:
        parts.append(f"Also called {' or '.join(setting.also.split())}.")
    return " ".join(filter(None, parts))


def listing(settings: dict[str, Setting], width: int = 100) -> str:
    """For each setting, a line with its type and default, and its sentences below."""
    lines = []
    for name, setting in settings.items():
        lines.append(f"{name}: {setting.annotation} = {setting.default!r}")
        lines += _wrapped(sentences(setting), width)
    return "\n".join(lines)


@functools.lru_cache(maxsize=None)
def _wrapped(text: str, width: int) -> list[str]:
    """Each subclass repeats its bases' settings, and wrapping them anew would slow every import."""
    return textwrap.wrap(text, width, initial_indent="    ", subsequent_indent="    ")


class SignatureWithSettings:
    """A class's `__signature__`: the arguments of its constructor, with the settings in place of `**settings`."""

    def __get__(self, instance: Any, owner: Any) -> inspect.Signature:
        if instance is not None:
            raise AttributeError("__signature__")  # calling an instance takes other arguments
        parameters: dict[str, inspect.Parameter] = {}
        for base in (base for base in owner.__mro__ if "__init__" in vars(base)):
            _, *own = inspect.signature(base.__init__).parameters.values()
            parameters.update(
                {one.name: one for one in own if one.kind not in _PASSED_ON and one.name not in parameters}
            )
            kinds = {one.kind for one in own}
            # A constructor that takes *args passes them on, so the next one names them.
            if inspect.Parameter.VAR_POSITIONAL not in kinds:
                break
        if inspect.Parameter.VAR_KEYWORD in kinds:
            for name, setting in owner.described_settings().items():
                if name.isidentifier() and name not in parameters:
                    parameters[name] = inspect.Parameter(
                        name, inspect.Parameter.KEYWORD_ONLY, default=setting.default, annotation=setting.annotation
                    )
        ordered = sorted(parameters.values(), key=lambda one: (one.kind, one.default is not one.empty))
        return inspect.Signature(ordered)
