"""The base of every class that takes settings as keywords."""

from __future__ import annotations

import contextlib
import contextvars
import difflib
import inspect
import textwrap
from typing import TYPE_CHECKING, Any, ClassVar, Iterable, Iterator

from irl_lib.errors import UsageError
from irl_lib.settings.describe import SignatureWithSettings, listing
from irl_lib.settings.kinds import Setting

_stored: contextvars.ContextVar[tuple[tuple[str, Any], ...]] = contextvars.ContextVar("stored", default=())
_HEADING = "\n\nSettings:\n"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt `name` of some `kind`, with the nearest of the `known` ones."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return UsageError(f"Unknown {kind} '{name}'." + (f" Did you mean '{nearest[0]}'?" if nearest else ""))


@contextlib.contextmanager
def from_file(settings: dict[str, Any]) -> Iterator[None]:
    """Objects made in this block never refuse these values as unused, since the user did not choose them.

    They come from a preset, or from a file, which may hold an earlier version's defaults.
    """
    values = [(key.rpartition(".")[2], value) for key, value in settings.items()]
    token = _stored.set((*_stored.get(), *values))
    try:
        yield
    finally:
        _stored.reset(token)


class Configurable:
    """Takes its settings as keywords, checks them, and keeps them as attributes.

    A subclass adds a setting with an annotated class attribute, and changes a default by assigning to its name.
    """

    #: Other names for settings, beside those that their declarations give as `also`.
    aliases: ClassVar[dict[str, str]] = {}
    __signature__ = SignatureWithSettings()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        described = cls.described_settings()
        if described:
            text = inspect.cleandoc(cls.__doc__ or f"A subclass of {cls.__mro__[1].__name__}.").partition(_HEADING)[0]
            cls.__doc__ = text + _HEADING + textwrap.indent(listing(described), "    ")

    def __init__(self, **settings: Any) -> None:
        declared, aliases = self.declared_settings(), self.all_aliases()
        for alias in [name for name in settings if name in aliases]:
            if aliases[alias] in settings:
                raise UsageError(f"{alias} is another name for {aliases[alias]}. Give only one.")
            settings[aliases[alias]] = settings.pop(alias)
        for name in settings:
            if name not in declared:
                raise unknown_name(f"{type(self).__name__} setting", name, declared)
        settings = {**self.implied_defaults(settings), **settings}
        for name, setting in declared.items():
            setattr(self, name, setting.check(name, settings.get(name, setting.default)))
        self._chosen_settings = [
            name
            for name in settings
            if declared[name].needs
            and getattr(self, name) != declared[name].default
            and (name, settings[name]) not in _stored.get()
        ]
        self.refuse_unused(at_once=True)

    @classmethod
    def declared_settings(cls) -> dict[str, Setting]:
        """Every setting of this class, by name."""
        declared: dict[str, Setting] = {}
        for base in reversed(cls.__mro__):
            annotations = vars(base).get("__annotations__") or getattr(base, "__annotations__", {})
            for name, value in vars(base).items():
                annotation = getattr(annotations.get(name), "__name__", str(annotations.get(name, "Any")))
                if isinstance(value, Setting):
                    declared[name] = value._replace(annotation=annotation)
                elif name in declared:
                    declared[name] = declared[name]._replace(default=value)
                elif name in annotations and name[0] != "_" and "ClassVar" not in str(annotations[name]):
                    declared[name] = Setting(
                        value, "anything", lambda _: True, lambda same: same, annotation=annotation
                    )
        return declared

    @classmethod
    def described_settings(cls) -> dict[str, Setting]:
        """The settings that the signature and the docstring show. A class that makes its own parts adds theirs."""
        return cls.declared_settings()

    @classmethod
    def implied_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Defaults that follow from the settings that were `given`, and replace the declared ones."""
        return {}

    @classmethod
    def all_aliases(cls) -> dict[str, str]:
        """For each other name of a setting, its usual one."""
        declared = cls.declared_settings()
        aliases = {alias: name for name, setting in declared.items() for alias in setting.also.split()}
        return {alias: name for alias, name in {**aliases, **cls.aliases}.items() if alias not in declared}

    @classmethod
    def family(cls) -> list[Any]:
        """This class and all its imported subclasses, each after its parent."""
        members = [cls]
        for member in members:
            members.extend(member.__subclasses__())
        return members

    @classmethod
    def subclass_named(cls, name: str) -> Any:
        """This class or an already imported subclass. Files name classes, but never make us import them."""
        named = {member.__name__: member for member in cls.family()}
        if name not in named:
            raise UsageError(
                f"No {cls.__name__} class is called '{name}'. If it is your own, import it first (--import MODULE). "
                f"Known: {', '.join(sorted(named))}."
            )
        return named[name]

    def change_setting(self, name: str, value: Any) -> None:
        """Check a new value and take it."""
        setattr(self, name, self.declared_settings()[name].check(name, value))

    def refuse_unused(self, at_once: bool = False) -> None:
        """Refuse a value that the user chose for a setting whose `needs` are not met, since it would be ignored.

        With `at_once`, only the needs that look at other settings are checked.
        """
        declared = self.declared_settings()
        for name in getattr(self, "_chosen_settings", ()):
            for need in declared[name].all_needs:
                if (need.at_once or not at_once) and not need.is_met(self):
                    raise UsageError(f"{name} needs {need.text}.")

    def refuse_changed(self, names: Iterable[str], needs: str) -> None:
        """Refuse other values than the defaults for these settings, saying that they need `needs`."""
        for name in names:
            value = getattr(self, name)
            if value != self.declared_settings()[name].default and (name, value) not in _stored.get():
                raise UsageError(f"{name} needs {needs}.")

    def get_settings(self) -> dict[str, Any]:
        """The current value of every setting."""
        return {name: getattr(self, name) for name in self.declared_settings()}


def argument(*, default: Any = ..., kw_only: bool = True, init: bool = True) -> Any:
    """Tell type checkers of a `Part`'s constructor argument that is no setting. Use it under `if TYPE_CHECKING`."""


if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(argument,))
    class Part(Configurable):
        """A `Configurable` whose settings editors and type checkers offer as keywords, as they do for a dataclass."""

else:
    Part = Configurable
