"""Which keys or columns hold what: the user's `fields` first, and the known names for the rest."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.readers import columns
from irl_lib.demos.readers.fields import FIELDS, OBSERVATIONS, SHARED, field_in, find_fields, listing, natural_order
from irl_lib.demos.readers.tree import Block, Columns, UnknownLayout
from irl_lib.demos.selection import pick
from irl_lib.errors import DemonstrationError

_POSITIONS = r"[-0-9: ,]+"
_JOINABLE = (*OBSERVATIONS, "actions")
_NAMES = "observations, next_observations, actions, rewards, terminated, truncated, done, episode_starts, episode_ids"


class Source(NamedTuple):
    """The keys that lead to an array, and which columns of it are meant, if not all."""

    keys: tuple[Any, ...]
    columns: str = ""

    @property
    def label(self) -> str:
        return "/".join(map(str, self.keys)) + (f"[{self.columns}]" if self.columns else "")

    def pick(self, value: Any) -> Any:
        return pick_last_axis(value, self.columns, self.label) if self.columns else value

    def read(self, node: Any) -> Any:
        for key in self.keys:
            node = _opened(node)[key]
        return self.pick(node)


class Choice:
    """The `fields` argument of `load_expert_rollouts`, parsed."""

    def __init__(self, fields: Any = None) -> None:
        #: For each field that the user named, what holds it. An empty list means that nothing does.
        self.given: dict[str, list[str]] = {}
        for name, value in _pairs(fields):
            field = "episodes" if name == "episodes" else FIELDS.get(name.lower())
            if field is None:
                raise DemonstrationError(f"fields (--fields) has no name {name!r}. The usual names are {_NAMES}.")
            self.given.setdefault(field, []).extend(_as_texts(value))
        #: The key under which the episodes are, if the user said.
        self.root = "".join(self.given.pop("episodes", []))
        if self.given.get("observations") == []:
            raise DemonstrationError("fields (--fields) cannot leave out the observations.")
        self.by_position = any(_is_positions(text) for texts in self.given.values() for text in texts)

    def observes(self, node: Mapping[Any, Any]) -> bool:
        """Whether `node` has observations of its own."""
        if "observations" in self.given:
            return all(resolve(node, text) for text in self.given["observations"])
        return "observations" in find_fields(node) or bool(_dotted(node, "observations"))

    def chosen(self, node: Mapping[Any, Any]) -> dict[str, list[Source]]:
        """The sources of the fields that the user named."""
        found: dict[str, list[Source]] = {field: [] for field in self.given}
        for field, texts in self.given.items():
            for text in texts:
                sources = resolve(node, text)
                if not sources:
                    raise UnknownLayout(f"fields (--fields) names {text!r}, but the keys are {listing(node)}.")
                found[field] += sources
            if len(found[field]) > 1 and field not in _JOINABLE:
                raise DemonstrationError(f"only observations and actions can join several keys, not {field}.")
        return found

    def locate(self, node: Mapping[Any, Any]) -> dict[str, list[Source]]:
        """The sources of every field that `node` holds."""
        chosen = self.chosen(node)
        taken = {source.keys for sources in chosen.values() for source in sources if not source.columns}
        known = _known(node, [key for key in node if (key,) not in taken], set(chosen))
        if "observations" in chosen:
            known = {
                **_known_nearby(node, chosen["observations"][0].keys[:-1]),
                **{k: v for k, v in known.items() if v},
            }
            # The next observations must be made of the same parts.
            known["next_observations"] = _successors(node, chosen["observations"])
        found = {field: sources for field, sources in {**known, **chosen}.items() if sources}
        if "observations" not in found:
            raise self.unknown_layout(node)
        return found

    def read(self, node: Mapping[Any, Any]) -> Block:
        """The arrays of `node` under our names. The others, such as `infos`, are never read."""
        block = Block({}, {})
        for field, sources in self.locate(node).items():
            values = [source.read(node) for source in sources]
            if len(values) > 1 or values[0] is not None:
                block[field] = values[0] if len(values) == 1 else nests.Joined(zip(_part_names(sources), values))
                block.labels[field] = ",".join(source.label for source in sources)[:60]
        if "observations" not in block:
            raise self.unknown_layout(node)
        return block

    def read_bare(self, rows: Any) -> Block:
        """The fields of an array that has no names. Its observations are the columns that nothing else takes."""
        named = [text for texts in self.given.values() for text in texts if not _is_positions(text)]
        if named:
            raise UnknownLayout(
                f"fields (--fields) names {named[0]!r}, but this is one array. Name columns, as in 0:2."
            )
        texts = {field: ",".join(texts) for field, texts in self.given.items() if texts}
        if not texts:
            return Block({"observations": rows}, {})
        if "observations" not in texts:
            width = nests.leading_shape(rows)[-1]
            rest = set(range(width)) - set(pick(",".join(texts.values()), width, "columns", strict=True))
            texts["observations"] = ",".join(map(str, sorted(rest))) or ":0"
        block = Block({field: pick_last_axis(rows, text, field) for field, text in texts.items()}, {})
        if isinstance(block.get("actions"), np.ndarray):
            block["actions"] = nests.as_discrete(block["actions"])
        return block

    def unknown_layout(self, node: Mapping[Any, Any]) -> UnknownLayout:
        if "observations" in self.given:
            texts = self.given["observations"]
            missing = next((text for text in texts if not resolve(node, text)), texts[0])
            return UnknownLayout(f"fields (--fields) names {missing!r}, which is not in or under {listing(node)}.")
        return UnknownLayout(
            f"unknown layout, with the keys {listing(node)}. Say which hold what, as in --fields observations=KEY "
            "actions=KEY; 'irl-lib inspect' shows them all."
        )


def _pairs(fields: Any) -> list[tuple[str, Any]]:
    if isinstance(fields, Mapping):
        return [(str(name), value) for name, value in fields.items()]
    items = fields.split() if isinstance(fields, str) else fields or []
    for item in items if isinstance(items, (list, tuple)) else [items]:
        if not isinstance(item, str) or "=" not in item:
            raise DemonstrationError(f"fields (--fields) takes NAME=SOURCE, as in observations=0:2, not {item!r}.")
    return [(name.strip(), value) for name, _, value in (item.partition("=") for item in items)]


def _as_texts(value: Any) -> list[str]:
    if isinstance(value, (list, tuple, range)):
        return [text for item in value for text in ([item] if isinstance(item, str) else _as_texts(item))]
    if isinstance(value, slice):
        return [":".join("" if end is None else str(end) for end in (value.start, value.stop, value.step))]
    # Commas and plus signs part the sources, except between brackets.
    parts = re.findall(r"(?:\[[^]]*\]|[^,+])+", "" if value is None else str(value))
    return [part.strip() for part in parts if part.strip()]


def _is_positions(text: str) -> bool:
    return bool(re.fullmatch(_POSITIONS, text))


def _opened(value: Any) -> Any:
    """A list of dicts as a dict of lists, so that a key reaches into each."""
    value = nests.unwrap(value)
    return nests.as_nest(value) if isinstance(value, list) and isinstance(nests.first_item(value), Mapping) else value


def resolve(node: Any, text: str) -> list[Source]:
    """What a key, a path such as obs/pos, a pattern such as joint_*, or positions name. Empty if nothing."""
    if not isinstance(node, Mapping):
        return []
    if _is_positions(text):
        keys = list(node)
        return (
            [Source((keys[at],)) for at in pick(text, len(keys), "columns", strict=True)]
            if isinstance(node, Columns)
            else []
        )
    if text in node:
        return [Source((text,))]
    with_columns = re.fullmatch(rf"(.+)\[({_POSITIONS})\]", text)
    if with_columns:
        return [Source(source.keys, with_columns[2]) for source in resolve(node, with_columns[1])]
    for separator in re.finditer(r"[/.]", text):
        head, rest = text[: separator.start()], text[separator.end() :]
        key = int(head) if isinstance(node, Columns) and head.isdigit() else head
        inner = resolve(_opened(node[key]), rest) if key in node else []
        if inner or not head:
            return [Source((key, *source.keys), source.columns) for source in inner] or resolve(node, rest)
    matches = [key for key in node if "*" in text and fnmatch.fnmatchcase(str(key), text)]
    return [Source((key,)) for key in sorted(matches, key=natural_order)]


def pick_last_axis(value: Any, choice: str, name: str) -> Any:
    value = nests.unwrap(value)
    if isinstance(value, (list, tuple)) and len(nests.leading_shape(value)) > 2:
        return [pick_last_axis(episode, choice, name) for episode in value]
    array = nests.as_numbers(value, name)
    array = array.reshape(-1, 1) if array.ndim < 2 else array
    return array[..., pick(choice, array.shape[-1], "columns", strict=True)]


def _dotted(keys: Any, field: str) -> list[Source]:
    """Keys such as LeRobot's observation.state, which are the parts of one field."""
    heads = {key: re.split(r"[./]", key, maxsplit=1) for key in keys if isinstance(key, str)}
    return [Source((key,)) for key, parts in heads.items() if parts[1:] and FIELDS.get(parts[0].lower()) == field]


def _known(node: Mapping[Any, Any], keys: list[Any], chosen: set[str]) -> dict[str, list[Source]]:
    found = {field: [Source((key,))] for field, key in find_fields(keys).items()}
    names = [key for key in keys if isinstance(key, str)]
    if "observations" in found and len(found) == len(names):
        return found
    found.update({field: _dotted(names, field) for field in _JOINABLE if field not in found})
    if not (found.get("observations") or "observations" in chosen):
        # The names of a table's columns, such as obs_0 and s, in another container.
        positions, _ = columns.assign(names, chosen)
        found = {field: [Source((names[at],)) for at in places] for field, places in positions.items()}
        parts = found.get("observations", [])
        # Beside each other, obs_raw and obs_scaled are more likely two versions than two parts.
        if len(parts) > 1 and any(len(nests.shape_of(part.read(node))) > 1 for part in parts):
            return {}
        found = found if parts else {**found, **_affixed(node, names)}
    elif not found.get("actions"):
        numbered = [key for key in names if re.fullmatch(r"act(ion)?s?_?[0-9]+", key)]
        found["actions"] = [Source((key,)) for key in sorted(numbered, key=natural_order)]
    return found


def _affixed(node: Mapping[Any, Any], names: list[str]) -> dict[str, list[Source]]:
    """Keys such as expert_observations and expert_actions, unless another prefix has observations too."""
    groups: dict[tuple[str, ...], dict[str, list[Source]]] = {}
    for name in names:
        field, rest = field_in(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
        if field and not re.search(r"[0-9]", name):
            groups.setdefault(rest, {})[field] = [Source((name,))]
    found = [group for group in groups.values() if "observations" in group]
    is_clear = len(found) == 1 and len(nests.shape_of(found[0]["observations"][0].read(node))) > (len(found[0]) == 1)
    return found[0] if is_clear else {}


def _known_nearby(node: Mapping[Any, Any], group: tuple[Any, ...]) -> dict[str, list[Source]]:
    """The fields beside observations that were named by a path such as data/state, and in `meta`."""
    found = {}
    for keys in (group, ("meta",)) if group and str(group[0]).lower() not in FIELDS else ():
        home = Source(keys).read(node) if keys[0] in node else None
        for field, key in find_fields(home if isinstance(home, Mapping) else ()).items():
            if keys is group or field in SHARED:
                found[field] = [Source((*keys, key))]
    return found


def _successors(node: Mapping[Any, Any], sources: list[Source]) -> list[Source]:
    """next_obs/pos for obs/pos, if every part has such a twin."""
    following = find_fields(node).get("next_observations")
    twins = []
    for source in sources:
        head = str(source.keys[0])
        key = following if FIELDS.get(head.lower()) == "observations" and f"next_{head}" not in node else f"next_{head}"
        if key != f"next_{head}" and head != find_fields(node).get("observations"):
            return []
        twins += resolve(node, Source((key, *source.keys[1:]), source.columns).label) if key else []
    return twins if len(twins) == len(sources) else []


def _part_names(sources: list[Source]) -> list[str]:
    """Short names for the parts, in case they stay apart as the keys of a Dict observation."""
    short = [re.sub(r"^(next_)?obs\w*[./]", "", str(source.keys[-1])) for source in sources]
    return short if len(set(short)) == len(short) else [f"{index}_{name}" for index, name in enumerate(short)]
