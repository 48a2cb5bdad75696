"""Finding the episodes in a reader's tree, whatever container it came from."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any, Iterable, Iterator, Sequence

from irl_lib.demos import nests
from irl_lib.demos.episodes import records
from irl_lib.demos.episodes.axes import split_axes
from irl_lib.demos.episodes.blocks import split_block
from irl_lib.demos.episodes.complete import as_complete_paths
from irl_lib.demos.episodes.padding import drop_blank_episodes
from irl_lib.demos.limits import LimitError, check_depth, check_size
from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers.choice import resolve
from irl_lib.demos.readers.fields import (
    EPISODE_WORDS,
    FIELDS,
    SHARED,
    field_in,
    find_fields,
    listing,
    natural_order,
    without_number,
)
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block, Columns, Episodes, Lazy, UnknownLayout
from irl_lib.errors import DemonstrationError

_WRAPPERS = ("paths", "trajectories", "episodes", "data", "steps")


def find_paths(tree: Any, reading: Reading) -> list[Path]:
    """The checked paths in `tree`. Its errors leave it to the caller to name the source."""
    if reading.choice.root:
        sources = resolve(tree, reading.choice.root)
        if len(sources) != 1:
            raise UnknownLayout(f"fields (--fields) puts the episodes under {reading.choice.root!r}, which is no key.")
        tree = sources[0].read(tree)
    if isinstance(tree, Episodes) and isinstance(tree.items, list) and not reading.choice.given:
        complete = as_complete_paths(tree.items)
        if complete:
            return [{**path, "source": reading.source} for path in complete]
    paths: list[Path] = []
    nbytes = 0
    for found in _blocks(tree, reading, whole=False, depth=0):
        for block in split_axes(found, reading):
            pieces = split_block(block, len(paths), reading)
            paths += pieces
            nbytes += sum(array.nbytes for path in pieces for array in nests.leaves(path["observations"]))
            check_size(nbytes, "the list of episodes")
    if not paths:
        raise DemonstrationError("it holds no steps.")
    if reading.source in reading.marks:
        drop_blank_episodes(paths, reading)
    for path in paths:
        path["source"] = reading.source
    return paths


def to_paths(episodes: Iterable[Any], source: str) -> list[Path]:
    """The checked paths of dicts that are known to be one episode each."""
    return find_paths(Episodes(episodes), Reading(source=source))


def check_paths(paths: Any, need_actions: bool = True) -> list[Path]:
    """Check paths that a user may have built by hand. Actions that are bad and not needed are left out."""
    if isinstance(paths, Mapping):
        paths = [paths]
    if isinstance(paths, (str, bytes)) or not isinstance(paths, Iterable):
        raise DemonstrationError(
            f"Demonstrations must be a list of paths, not a {type(paths).__name__}. load_expert_rollouts reads files."
        )
    checked: list[Path] = []
    counts: dict[str, int] = {}
    reading = Reading()
    for path in paths:
        source = str(path.get("source", "demonstrations")) if isinstance(path, Mapping) else "demonstrations"
        reading.source = source
        with naming(source):
            found = as_complete_paths([path]) or _split_path(path, counts.get(source, 0), reading, need_actions)
        counts[source] = counts.get(source, 0) + len(found)
        checked += [{**piece, "source": source} for piece in found]
    if not checked:
        raise DemonstrationError("The demonstrations hold no steps.")
    reading.warn()
    return checked


def _split_path(path: Any, number: int, reading: Reading, need_actions: bool) -> list[Path]:
    (block,) = split_axes(_exact_block(path, reading), reading)
    try:
        # Even unused actions show whether the last observation is the final one.
        return split_block(block, number, reading)
    except DemonstrationError:
        if need_actions or block.pop("actions", None) is None:
            raise
        return split_block(block, number, reading)


def _exact_block(episode: Any, reading: Reading) -> Block:
    if not isinstance(episode, Mapping):
        raise DemonstrationError(
            f"unknown layout: an episode must be a dict with 'observations', not a {type(episode).__name__}."
        )
    block = reading.choice.read(episode)
    block.whole = block.exact = True
    block.names = dict(episode.get("column_names", {}))
    return block


def _blocks(node: Any, reading: Reading, whole: bool, depth: int) -> Iterator[Block]:
    """Yield the named arrays in `node`. `whole` says that it is one of several episodes."""
    check_depth(depth)
    node = nests.unwrap(node)
    if isinstance(node, Episodes):
        yield from (_exact_block(episode, reading) for episode in node.items)
        return
    block = _own_block(node, reading)
    if block is not None:
        block.whole = whole
        yield block
    elif isinstance(node, Mapping):
        yield from _blocks(_inside(node, reading, depth), reading, whole, depth + 1)
    elif isinstance(node, (list, tuple)):
        for item in node:
            yield from _blocks(item, reading, True, depth + 1)
    else:
        what = "text" if nests.is_text(node) else f"a {type(node).__name__}"
        raise UnknownLayout(f"unknown layout: it holds {what}, not named arrays or episodes.")


def _own_block(node: Any, reading: Reading) -> Block | None:
    """The arrays of a node that holds steps itself. None for one that holds episodes, or nothing."""
    if isinstance(node, Block):
        return node
    if isinstance(node, Mapping):
        if not reading.choice.observes(node):
            return None
        block = reading.choice.read(node)
        # Beside the episodes, a key such as `state` may be a summary.
        is_summary = (
            isinstance(block["observations"], (str, int, float)) or getattr(block["observations"], "ndim", 1) == 0
        )
        return (
            None
            if is_summary and any(key in _WRAPPERS or _is_episode_key(key) for key in node)
            else _rows_from_keys(block)
        )
    if records.is_bare(node):
        return reading.choice.read_bare(list(node) if isinstance(node, tuple) else node)
    if not isinstance(node, (list, tuple)) or not node:
        return None
    if records.is_record(node):
        return records.fill_gaps(records.read_places(Columns(enumerate(node)), reading))
    if records.is_record(node[0]):
        return records.fill_gaps(records.read_places(records.transpose(node), reading))
    if not all(isinstance(item, Mapping) for item in node):
        return None
    steps = _without_headers(node, reading)
    if not records.are_steps(steps, reading):
        return None
    if len(steps) < len(node):
        reading.note("the first or last record has no observation, and is left out.")
    return records.fill_gaps(reading.choice.read(records.as_columns(steps)))


def _without_headers(items: Sequence[Any], reading: Reading) -> Sequence[Any]:
    """A log may open with its settings and close with a summary."""
    if len(items) < 3 or not reading.choice.observes(items[1]):
        return items
    return items[not reading.choice.observes(items[0]) : len(items) - (not reading.choice.observes(items[-1]))]


def _rows_from_keys(block: Block) -> Block:
    """Fields that are each a mapping from the same numbers, of episodes or of rows, become lists."""
    guide = next(block[name] for name in ("rewards", "actions", "done", "observations") if name in block)
    # The keys of a Dict observation may have numbers too.
    could_be_parts = guide is block["observations"] and not isinstance(guide, nests.Joined)
    guide = next(iter(guide.values())) if isinstance(guide, nests.Joined) else guide
    if not isinstance(guide, Mapping) or not all(map(_number_in, guide)):
        return block
    if could_be_parts and not all(_is_episode_key(key) and not str(key).isdigit() for key in guide):
        return block
    keys = sorted(guide, key=natural_order)

    def listed(value: Any) -> Any:
        if isinstance(value, nests.Joined):
            return nests.Joined({name: listed(part) for name, part in value.items()})
        return [value[key] for key in keys] if isinstance(value, Mapping) and set(value) == set(keys) else value

    return block.like({name: listed(value) for name, value in block.items()})


def _number_in(key: Any) -> bool:
    return bool(re.search(r"[0-9]", str(key)))


def _inside(node: Mapping[Any, Any], reading: Reading, depth: int) -> Any:
    """What holds the steps in a mapping that has no observations of its own."""
    if "columns" in node and "data" in node and nests.is_text(node["columns"]):  # a table's header and its rows
        rows = nests.unwrap(node["data"])
        return Columns(zip(map(str, node["columns"]), records.transpose(rows).values()))
    groups = _numbered_groups(node, reading)
    if groups:
        return groups
    holders = [key for key in sorted(node, key=natural_order) if _holds_steps(node, key, reading, depth, set())]
    stems = {_stem(key) for key in holders if _number_in(key)}
    wrappers = [key for key in holders if key in _WRAPPERS] or holders
    if stems and wrappers is holders:
        # Summary keys stand beside these. A numbered key that holds no steps is a mistake, and will be named.
        return [node[key] for key in sorted(node, key=natural_order) if _stem(key) in stems]
    if len(wrappers) > 1 and wrappers is holders:
        raise UnknownLayout(
            f"several keys hold steps: {listing(holders)}. "
            f"Choose one, as in --fields episodes={shlex.quote(str(holders[0]))}."
        )
    if wrappers:
        inner = nests.unwrap(node[wrappers[0]])
        beside = find_fields(node).get("actions")
        if beside not in (None, wrappers[0]) and "actions" not in reading.choice.given:
            reading.note(f"'{beside}' lies outside '{wrappers[0]}', where the observations are, and is left out.")
        has_steps = isinstance(inner, Mapping) and reading.choice.observes(inner)
        return _with_shared_keys(inner, node) if has_steps else inner
    if "observations" in reading.choice.given:
        raise reading.choice.unknown_layout(node)
    # Last, since looser names such as obs_0 and state_dim also fit summary keys.
    return _rows_from_keys(reading.choice.read(node))


def _stem(key: Any) -> str:
    # Times and hashes number episodes too.
    return re.sub(r"[-0-9a-f]{8,}|[0-9]+", "0", str(key))


def _holds_steps(node: Mapping[Any, Any], key: Any, reading: Reading, depth: int, seen: set[int]) -> bool:
    try:
        value = node[key]
    except LimitError:
        raise
    except DemonstrationError:
        # An entry that cannot be read matters only if it is likely to hold the steps.
        if len(node) == 1 or key in _WRAPPERS or _is_episode_key(key):
            raise
        return False
    if records.is_bare(value):
        is_alone = sum(not nests.is_text(node[other]) for other in node) == 1 if len(node) < 4 else False
        is_named = _is_episode_key(key) or (reading.choice.by_position and (is_alone or key in _WRAPPERS))
        return is_named and len(nests.leading_shape(value)) > 1
    while True:
        check_depth(depth)
        value = nests.unwrap(value)
        if isinstance(value, Mapping):
            break
        if not isinstance(value, (list, tuple)) or not value or nests.is_text(value):
            return False
        if records.is_record(value):
            return any(map(nests.is_sequence, value)) and (depth > 0 or nests.is_sequence(value[0]))
        value, depth = value[len(value) // 2], depth + 1
    if id(value) in seen:
        return False
    seen.add(id(value))
    if reading.choice.observes(value) or _numbered_groups(value, reading):
        return True
    return any(_holds_steps(value, inner, reading, depth + 1, seen) for inner in value)


def _is_episode_key(key: Any) -> bool:
    words = set(re.findall(r"[a-z]+", str(key).lower()))
    return _number_in(key) and words <= EPISODE_WORDS


def _numbered_groups(node: Mapping[Any, Any], reading: Reading) -> list[Lazy]:
    """The episodes of keys such as observations_0 and episode_0/actions, each under its keys without the number."""
    groups: dict[int, dict[str, Any]] = {}
    for key in node:
        number, name = without_number(key)
        if number is not None:
            groups.setdefault(number, {})[name] = key
    episodes = [Lazy(keys, lambda name, keys=keys: node[keys[name]]) for _, keys in sorted(groups.items())]  # type: ignore[misc]
    episodes = [episode for episode in episodes if any(field_in(name)[0] or reading.choice.given for name in episode)]
    first = next((episode for episode in episodes if reading.choice.observes(episode)), None)
    if first is None:
        return []
    # Single columns such as obs_0 and obs_1 are the parts of one observation, unless the rewards are numbered too.
    block = reading.choice.read(first)
    if "actions" not in block and "actions" in find_fields(node):  # so the numbers count cameras or agents
        return []
    has_rows = len(nests.shape_of(block["observations"])) > 1 or "rewards" in block
    if not has_rows and len({nests.shape_of(episode[name]) for episode in episodes for name in episode}) == 1:
        return []
    return [episode for episode in episodes if episode.keys() & first.keys()]


def _with_shared_keys(inner: Mapping[Any, Any], outer: Mapping[Any, Any]) -> Lazy:
    """`inner`, with what describes its arrays from beside it."""
    # With these two, `fields` may spell out data/action and meta/episode_ends.
    homes = {key: outer for key in ("data", "meta") if key in outer}
    for home in (outer, outer.get("meta")):
        if isinstance(home, Mapping):
            homes.update({key: home for key in home if FIELDS.get(str(key).lower()) in SHARED})
    homes.update(dict.fromkeys(inner, inner))
    return Lazy(homes, lambda key: homes[key][key])
