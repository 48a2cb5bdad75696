"""What every reader returns: a tree of mappings, lists and tuples, with arrays and single values as its leaves."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping

from irl_lib.errors import DemonstrationError


class UnknownLayout(DemonstrationError):
    """A sound file in which no episodes were found. `source` is the file, once that is known."""

    source = ""


class Lazy(Mapping[Any, Any]):
    """A mapping whose values are read when first asked for, so that unused entries such as `infos` never are."""

    def __init__(self, keys: Iterable[Any], read: Callable[[Any], Any]) -> None:
        self._keys = dict.fromkeys(keys)
        self._read = read
        self._values: dict[Any, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        if key not in self._values:
            self._values[key] = self._read(key)
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Any:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class Columns(dict):
    """The columns of a table or the places in a tuple, which `fields` may name by position."""


class Episodes:
    """Mappings that a format states to be one episode each, so that nothing about their ends is guessed."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = items


class Block(dict):
    """Arrays over consecutive steps, under our names for them.

    Attributes:
        labels: for messages, the file's own key for each name.
        names: for observations that were joined from parts, the part that each column came from.
        whole: the block is known to stop where an episode does.
        exact: its rows and ends are to be taken as they are.
    """

    def __init__(self, arrays: Any, labels: dict[str, str], whole: bool = False, exact: bool = False) -> None:
        super().__init__(arrays)
        self.labels, self.whole, self.exact = labels, whole, exact
        self.names: dict[str, list[str]] = {}

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    def like(self, arrays: Any, **changes: bool) -> Block:
        """Other arrays from the same place in the file."""
        block = Block(arrays, dict(self.labels), **{"whole": self.whole, "exact": self.exact, **changes})
        block.names = dict(self.names)
        return block
