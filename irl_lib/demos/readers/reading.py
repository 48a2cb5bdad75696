"""What the user said about the files of one load, and what reading them has to tell the user."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

from irl_lib.demos.readers.choice import Choice


@dataclass
class Reading:
    """The options are those of `load_expert_rollouts`."""

    choice: Choice = field(default_factory=Choice)
    episode_length: int | None = None
    time_limit: int | None = None
    environments: int | None = None
    split_at_jumps: bool = False
    #: The file that is being read.
    source: str = ""
    #: For each file whose split is to be checked, the keys that marked its ends; None if nothing did.
    marks: dict[str, list[str] | None] = field(default_factory=dict)
    _notes: dict[str, dict[str, None]] = field(default_factory=dict)

    def note(self, text: str, source: str | None = None) -> None:
        """Remember a warning about a file, by default the one that is being read."""
        self._notes.setdefault(text, {})[source or self.source] = None

    def warn(self) -> None:
        """Give each warning once, however many episodes and files it is about."""
        for text, (first, *others) in self._notes.items():
            files = f"{first} and {len(others):,} more" if others else first
            warnings.warn(f"{files}{'' if text.startswith(' ') else ': '}{text}", stacklevel=3)
