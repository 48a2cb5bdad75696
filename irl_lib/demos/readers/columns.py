"""What the names in a table's header mean."""

from __future__ import annotations

import re
from typing import Container

from irl_lib.demos.readers.fields import FIELDS
from irl_lib.errors import DemonstrationError

VECTORS = ("observations", "next_observations", "actions")
_SHORT = {"o": "observations", "s": "observations", "a": "actions", "r": "rewards"}
_COUNTERS = {
    **dict.fromkeys(("ep", "traj", "trajectory", "traj_id", "trajectory_id", "episode_number"), "episode_ids"),
    **dict.fromkeys(("episode_num", "episode_no", "episode_idx", "ep_id"), "episode_ids"),
    **dict.fromkeys(("step", "timestep", "time_step"), "timesteps"),
    "is_done": "done",
}
_PER_EPISODE = ("episode_lengths", "episode_length", "episode_returns", "indices")
_EXACT = {**{name: field for name, field in FIELDS.items() if field not in _PER_EPISODE}, **_SHORT, **_COUNTERS}
_STEMS = sorted((name for name, field in _EXACT.items() if field in VECTORS), key=len, reverse=True)
# Row numbers and clocks, which nobody expects to be learned from.
_BOOKKEEPING = re.compile(r"|t|time|time_s|timestamp|index|unnamed_[0-9]+|(frame|task)_index")


def _plain(name: str) -> str:
    """'Obs [0]', 'obs.0' and 'OBS_0' are one name."""
    return "_".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _meaning(name: str) -> tuple[str, str, str] | None:
    """(field, stem, rest) for a column such as obs_3 or action_left."""
    plain = _plain(name)
    if plain in _EXACT:
        return _EXACT[plain], plain, ""
    for stem in _STEMS:
        rest = plain[len(stem) + 1 :]
        if plain.startswith(f"{stem}_") and (len(stem) > 2 or rest.isdigit()):
            if _EXACT[stem] == "observations" and "next" in rest.split("_"):
                return "next_observations", stem, rest
            return _EXACT[stem], stem, rest
    # As in "Reward (points)".
    bare = re.sub(r"\s*\(.*\)\s*$", "", name)
    return _meaning(bare) if bare != name else None


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(_plain(name)))


def names_observations(header: list[str]) -> bool:
    return any((_meaning(name) or ("",))[0] == "observations" for name in header)


def assign(header: list[str], chosen: Container[str] = ()) -> tuple[dict[str, list[int]], list[str]]:
    """The positions of each field's columns, and the names that were not understood.

    Fields for which the user has `chosen` columns are left out.
    """
    found: dict[str, list[tuple[str, str, int]]] = {}
    unknown = []
    for position, name in enumerate(header):
        meaning = _meaning(name)
        if meaning and meaning[0] in chosen:
            continue
        if meaning:
            found.setdefault(meaning[0], []).append((meaning[1], meaning[2], position))
        elif not is_bookkeeping(name):
            unknown.append(name)
    positions = {}
    for field, columns in found.items():
        if any(rest.isdigit() for _, rest, _ in columns) or any(not rest for _, rest, _ in columns):
            # Beside action or action_0, a column such as action_prob is something else.
            unknown += [header[position] for _, rest, position in columns if field == "actions" and rest[-1:].isalpha()]
            columns = [column for column in columns if field != "actions" or not column[1][-1:].isalpha()]
        if len({column[:2] for column in columns}) < len(columns) or (field not in VECTORS and len(columns) > 1):
            names = ", ".join(repr(header[position]) for _, _, position in columns[:8])
            raise DemonstrationError(f"more than one column has the same meaning, among {names}. Keep one.")
        if len({stem for stem, _, _ in columns}) == 1 and all(rest.isdigit() for _, rest, _ in columns):
            columns.sort(key=lambda column: int(column[1]))
        positions[field] = [position for _, _, position in columns]
    return positions, unknown
