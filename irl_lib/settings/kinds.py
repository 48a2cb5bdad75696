"""The kinds of setting, and the conditions under which a setting has an effect.

Each function that declares a setting also takes `doc`, `needs` and `also`, which `Setting` describes.
"""

from __future__ import annotations

import math
import numbers
from typing import Any, Callable, NamedTuple

from irl_lib.errors import UsageError

#: Limits on sizes. Far beyond them a run would fill the memory, or seem to hang, before it could say why.
MOST_ENVS, MOST_OPTIONS, MOST_BATCH_ROWS, MOST_POOL_ROWS = 10_000, 1000, 10_000_000, 1_000_000_000
MOST_WIDTH, MOST_WEIGHTS = 100_000, 100_000_000


class Need(NamedTuple):
    """What a setting depends on: `text` completes "x needs …", and `is_met` tests the object that has the setting.

    A need with `at_once` looks at other settings alone, so it is checked as soon as they are given. The others are
    checked when the object has its environment and its parts.
    """

    text: str
    is_met: Callable[[Any], Any]
    at_once: bool = False


def when(**values: Any) -> Need:
    """The need that other settings have these values, as in `when(optimizer="adam")`."""
    text = " and ".join(f"{name}={value!r}" for name, value in values.items())
    return Need(text, lambda part: all(getattr(part, name) == values[name] for name in values), at_once=True)


def above_zero(name: str) -> Need:
    """The need that another setting is neither 0 nor None."""
    return Need(f"{name} above 0", lambda part: getattr(part, name), at_once=True)


class Setting(NamedTuple):
    """One declaration.

    Attributes:
        default: the value if none is given.
        expected, accepts, convert: the valid values in words and as a test, and how one becomes plain Python.
        doc: one sentence on what it does.
        needs: one `Need` or a list. Without them, any value but the default is refused, since it would be ignored.
        also: other names for it, separated by spaces.
        annotation: its type, which is taken from the class.
    """

    default: Any
    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any]
    doc: str = ""
    needs: Any = ()
    also: str = ""
    annotation: str = "Any"

    @property
    def all_needs(self) -> list[Need]:
        """`needs` as a list."""
        return [self.needs] if isinstance(self.needs, Need) else list(self.needs)

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as a plain Python value, or refuse it."""
        if not self.accepts(value):
            raise UsageError(f"{name} must be {self.expected}, not {value!r}.")
        return None if value is None else self.convert(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_whole(value: Any, least: int, most: float) -> bool:
    return _is_number(value) and value == int(value) and least <= value <= most


def number(default: float | None, low: float = 0, high: float = math.inf, **about: Any) -> Any:
    """Declare a real number from `low` to `high`."""
    expected = f"a number from {low} to {high}" if high < math.inf else f"a number of at least {low}"
    return Setting(default, expected, lambda value: _is_number(value) and low <= value <= high, float, **about)


def positive(default: float | None, **about: Any) -> Any:
    """Declare a real number above zero."""
    return Setting(default, "a number above 0", lambda value: _is_number(value) and value > 0, float, **about)


def count(default: int | None, least: int = 1, most: float = math.inf, **about: Any) -> Any:
    """Declare a whole number from `least` to `most`."""
    expected = f"a whole number of at least {least}" + (f" and at most {most:,}" if most < math.inf else "")
    return Setting(default, expected, lambda value: _is_whole(value, least, most), int, **about)


def flag(default: bool, **about: Any) -> Any:
    """Declare a switch that is true or false."""
    return Setting(default, "true or false", lambda value: isinstance(value, int) and value in (0, 1), bool, **about)


def choice(default: str, *others: str, **about: Any) -> Any:
    """Declare one of several words. The first is the default."""
    words = (default, *others)
    expected = f"one of {', '.join(words)}"
    return Setting(default, expected, lambda value: isinstance(value, str) and value in words, str, **about)


def sizes(*default: int, **about: Any) -> Any:
    """Declare the widths of hidden layers. One number is one layer."""

    def as_list(value: Any) -> list[Any]:
        return list(value) if isinstance(value, (list, tuple)) else [value]

    def accepts(value: Any) -> bool:
        widths = as_list(value)
        if not all(_is_whole(width, 1, MOST_WIDTH) for width in widths):
            return False
        return sum(int(left) * int(right) for left, right in zip(widths, widths[1:])) <= MOST_WEIGHTS

    expected = f"a list of layer widths such as [64, 64], up to {MOST_WIDTH:,} wide and {MOST_WEIGHTS:,} weights in all"
    return Setting(default, expected, accepts, lambda value: tuple(int(width) for width in as_list(value)), **about)


def counts(**about: Any) -> Any:
    """Declare a list of whole numbers from 0 up, which is None unless it is given."""

    def accepts(value: Any) -> bool:
        return isinstance(value, (list, tuple, range)) and all(_is_whole(each, 0, math.inf) for each in value)

    return Setting(None, "a list of numbers such as [0, 1, 2]", accepts, lambda value: tuple(map(int, value)), **about)


def names(**about: Any) -> Any:
    """Declare a list of names, which is empty unless it is given. One name is a list of one."""

    def as_tuple(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, (list, tuple)) else (value,)

    def accepts(value: Any) -> bool:
        return all(isinstance(name, str) for name in as_tuple(value))

    return Setting((), "a name or a list of names", accepts, as_tuple, **about)


def some_of(*words: str, least: int = 1, **about: Any) -> Any:
    """Declare a list of at least `least` of these words. The default is all of them."""
    listed = names(**about)

    def accepts(value: Any) -> bool:
        return (
            listed.accepts(value) and len(listed.convert(value)) >= least and set(listed.convert(value)) <= set(words)
        )

    return listed._replace(default=words, expected=f"a list of some of {', '.join(words)}", accepts=accepts)


def optional(setting: Setting) -> Any:
    """The same setting, which may also be None."""
    return setting._replace(
        expected=f"{setting.expected}, or None", accepts=lambda value: value is None or setting.accepts(value)
    )


def unset(setting: Setting) -> Any:
    """The same setting, which is None unless it is given. This is for a `flag` or a `choice`."""
    return optional(setting)._replace(default=None)
