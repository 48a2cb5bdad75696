"""Keyword settings that are declared once, checked at once, and can be written to config.json."""

from __future__ import annotations

import contextlib
import contextvars
import difflib
import math
import numbers
from typing import Any, Callable, ClassVar, Iterable, Iterator, NamedTuple

from irl_lib.errors import UsageError

_stored: contextvars.ContextVar[tuple[tuple[str, Any], ...]] = contextvars.ContextVar("stored", default=())


class Setting(NamedTuple):
    """A default, and which other values are valid."""

    default: Any
    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any]

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as a plain Python value, or refuse it."""
        if not self.accepts(value):
            raise UsageError(f"{name} must be {self.expected}, not {value!r}.")
        return None if value is None else self.convert(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_whole(value: Any, least: int) -> bool:
    return _is_number(value) and value == int(value) and value >= least


def number(default: float | None, low: float = 0, high: float = math.inf) -> Any:
    """A real number in [low, high]."""
    expected = f"a number from {low} to {high}" if high < math.inf else f"a number of at least {low}"
    return Setting(default, expected, lambda value: _is_number(value) and low <= value <= high, float)


def positive(default: float | None) -> Any:
    """A real number above zero."""
    return Setting(default, "a number above 0", lambda value: _is_number(value) and value > 0, float)


def count(default: int | None, least: int = 1) -> Any:
    """A whole number."""
    return Setting(default, f"a whole number of at least {least}", lambda value: _is_whole(value, least), int)


def flag(default: bool) -> Any:
    """True or false."""
    return Setting(default, "true or false", lambda value: isinstance(value, int) and value in (0, 1), bool)


def choice(default: str, *others: str) -> Any:
    """One of several words."""
    words = (default, *others)
    return Setting(default, f"one of {', '.join(words)}", lambda value: isinstance(value, str) and value in words, str)


def sizes(*default: int) -> Any:
    """The widths of hidden layers. One number is one layer."""

    def as_list(value: Any) -> list[Any]:
        return list(value) if isinstance(value, (list, tuple)) else [value]

    return Setting(
        default,
        "a list of layer widths such as [64, 64]",
        lambda value: all(_is_whole(width, 1) for width in as_list(value)),
        lambda value: tuple(int(width) for width in as_list(value)),
    )


def optional(setting: Setting) -> Any:
    """The same, or None."""
    return setting._replace(
        expected=f"{setting.expected}, or None", accepts=lambda value: value is None or setting.accepts(value)
    )


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest right one."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return UsageError(f"Unknown {kind} '{name}'." + (f" Did you mean '{nearest[0]}'?" if nearest else ""))


@contextlib.contextmanager
def from_file(settings: dict[str, Any]) -> Iterator[None]:
    """Within this block these values are never refused as unused: they may be an earlier version's defaults."""
    token = _stored.set(tuple((key.rpartition(".")[2], value) for key, value in settings.items()))
    try:
        yield
    finally:
        _stored.reset(token)


class Configurable:
    """Takes its settings as keywords, and keeps them as attributes.

    A subclass adds a setting with an annotated class attribute, and changes a default by assigning to its name.
    """

    #: Other names for settings, where a source calls one differently.
    aliases: ClassVar[dict[str, str]] = {}

    def __init__(self, **settings: Any) -> None:
        declared = self.declared_settings()
        for alias in self.aliases.keys() & settings.keys():
            if self.aliases[alias] in settings:
                raise UsageError(f"{alias} is another name for {self.aliases[alias]}. Give only one.")
            settings[self.aliases[alias]] = settings.pop(alias)
        for name in settings:
            if name not in declared:
                raise unknown_name(f"{type(self).__name__} setting", name, declared)
        for name, setting in declared.items():
            setattr(self, name, setting.check(name, settings.get(name, setting.default)))

    @classmethod
    def declared_settings(cls) -> dict[str, Setting]:
        """Every setting of this class, by name."""
        declared: dict[str, Setting] = {}
        for base in reversed(cls.__mro__):
            annotations = getattr(base, "__annotations__", {})
            for name, value in vars(base).items():
                if isinstance(value, Setting):
                    declared[name] = value
                elif name in declared:
                    declared[name] = declared[name]._replace(default=value)
                elif name in annotations and name[0] != "_" and "ClassVar" not in str(annotations[name]):
                    declared[name] = Setting(value, "anything", lambda _: True, lambda same: same)
        return declared

    @classmethod
    def subclass_named(cls, name: str) -> Any:
        """This class or an already imported subclass. Files name classes, but never make us import them."""
        family = [cls]
        for member in family:
            family.extend(member.__subclasses__())
        named = {member.__name__: member for member in family}
        if name not in named:
            raise UsageError(
                f"No {cls.__name__} class is called '{name}'. If it is your own, import it first (--import MODULE). "
                f"Known: {', '.join(sorted(named))}."
            )
        return named[name]

    def change_setting(self, name: str, value: Any) -> None:
        """Check a new value and take it."""
        setattr(self, name, self.declared_settings()[name].check(name, value))

    def refuse_changed(self, names: Iterable[str], needs: str) -> None:
        """Refuse other values than the defaults, for settings that would be ignored without what they need."""
        for name in names:
            value = getattr(self, name)
            if value != self.declared_settings()[name].default and (name, value) not in _stored.get():
                raise UsageError(f"{name} needs {needs}.")

    def get_settings(self) -> dict[str, Any]:
        """The current value of every setting."""
        return {name: getattr(self, name) for name in self.declared_settings()}
