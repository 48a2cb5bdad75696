"""Lists with a record for each step, as dicts or as tuples, turned into columns."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Sequence

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes import axes
from irl_lib.demos.episodes.padding import without_idle_rows
from irl_lib.demos.readers.fields import FLAGS
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block, Columns, Lazy, UnknownLayout
from irl_lib.errors import DemonstrationError

_SAMPLE = 200
_LONGEST_TUPLE = 8


def as_columns(records: Sequence[Mapping[Any, Any]]) -> Lazy:
    """A list for each key, with None where a record lacks it."""
    return Lazy(itertools.chain.from_iterable(records), lambda key: [record.get(key) for record in records])


def are_steps(records: Sequence[Mapping[Any, Any]], reading: Reading) -> bool:
    """Whether each of these dicts is a step, and not an episode."""
    try:
        sample = reading.choice.read(as_columns(records[:_SAMPLE]))
    except DemonstrationError:
        return False
    values = {name: [item for item in _first_part(column) if item is not None] for name, column in sample.items()}
    shapes: dict[str, Any] = {name: {nests.shape_of(item) for item in items} for name, items in values.items() if items}
    if "observations" not in shapes or len(shapes["observations"]) > 1:
        return False
    observation, action, reward = (max(shapes.get(name, [None])) for name in ("observations", "actions", "rewards"))
    if () in (observation, action):
        return True

    def spans_the_rows(shape: Any) -> bool:
        return bool(shape) and observation[0] - shape[0] in (0, 1)

    item = nests.first_item(nests.leaves(nests.as_nest(values["observations"][:1]))[0])
    dtype = np.asarray(item).dtype
    series = [max(shapes[name]) for name in ("rewards", *FLAGS) if name in shapes]
    if len(observation) == 1 and not any(spans_the_rows(shape) and shape[0] > 1 for shape in series):
        # A vector of one step, or the discrete observations of an episode.
        could_be_episode = reward != () and (action is None or spans_the_rows(action))
        return not could_be_episode or (len(records) > observation[0] and (dtype.kind == "f" or () in series))
    is_frame = len(observation) > 2 or dtype == np.uint8
    if action is not None and len(action) == 1 and not spans_the_rows(action):
        return is_frame or reward == ()
    if action is None and is_frame and (reward == () or (dtype == np.uint8 and observation[2:] in [(1,), (3,), (4,)])):
        return True
    # What is left looks like episodes of equal length, as do the steps of a vector environment.
    if reading.environments:
        return reading.environments == observation[0] > 1
    return len(records) >= axes.MIN_STEPS and axes.smooth_axis(nests.as_nest(values["observations"])) == 0


def _first_part(column: Any) -> list[Any]:
    """The value in each record, of the part with the fewest axes if there are several."""
    if isinstance(column, nests.Joined):
        return min(map(_first_part, column.values()), key=lambda items: len(nests.shape_of(items[0])))
    return (
        [{"": nests.take(column, row)} for row in range(nests.count_rows(column))]
        if isinstance(column, dict)
        else column
    )


def is_record(value: Any) -> bool:
    """Whether this is a tuple such as (state, action, reward), and not a row of numbers or a list of rows."""
    if not isinstance(value, (list, tuple)) or not 2 <= len(value) <= _LONGEST_TUPLE:
        return False
    parts = [part for part in value if part is not None]
    shapes = [nests.leading_shape(part) for part in parts]
    if all(isinstance(part, Mapping) or (shape and _holds_records(part)) for part, shape in zip(parts, shapes)):
        return False
    if any(isinstance(part, (Mapping, str)) for part in parts):
        return not all(isinstance(part, str) for part in parts)
    if not any(shapes):
        return len({isinstance(part, (bool, np.bool_)) for part in parts}) == 2
    unlike = len({shape[1:] if len(shape) > 1 else (shape,) for shape in shapes}) > 1
    return unlike or (isinstance(value, tuple) and len(value) <= 3)


def _holds_records(value: Any) -> bool:
    value = nests.unwrap(value)
    if not isinstance(value, (list, tuple)) or not value:
        return False
    return is_record(value) or isinstance(value[0], Mapping) or _holds_records(value[0])


def is_bare(value: Any) -> bool:
    """Whether this is numbers with no names: an array, or lists of rows or of arrays."""
    if not nests.leading_shape(value) or _holds_records(value):
        return False
    item = nests.first_item(value)
    return isinstance(item, (int, float, np.number, np.bool_, np.ndarray)) and not nests.is_text(item)


def transpose(records: Sequence[Any]) -> Columns:
    for number, record in enumerate(records):
        if not nests.is_sequence(record) or len(record) != len(records[0]):
            raise DemonstrationError(f"record {number} does not have the {len(records[0])} values that record 0 has.")
    return Columns(enumerate(map(list, zip(*records))))


def read_places(places: Columns, reading: Reading) -> Block:
    """The fields of tuples: the observation, then the action and the reward, with the rest told by their values."""
    if reading.choice.given:
        return reading.choice.read(places)
    columns = {place: column for place, column in places.items() if not _is_extra(place, column, reading)}
    sample = {
        place: list(column[:_SAMPLE]) if nests.is_sequence(column) else [column] for place, column in columns.items()
    }
    if _are_episodes([items[0] for items in sample.values()]):
        sample = {place: list(items[0]) for place, items in sample.items()}
    names = {0: "observations"}
    for place in list(sample)[1:]:
        name = _meaning(sample[place], sample[0], list(names.values()))
        if name is None:
            raise UnknownLayout(
                f"unknown layout: tuples whose value {place} is not understood. Say which place holds what, as in "
                "--fields observations=0 actions=1."
            )
        names[place] = name
    if "truncated" in names.values():
        names = {place: "terminated" if name == "done" else name for place, name in names.items()}
    return Block({name: columns[place] for place, name in names.items()}, {})


def _is_extra(place: int, column: Any, reading: Reading) -> bool:
    if place and nests.is_text(column):
        reading.note(f"value {place} of each tuple is text, and is left out.")
        return True
    # Past the places that a next observation takes, a dict is the environment's info.
    return place > 1 and isinstance(nests.first_item(column), Mapping) and not nests.first_item(column)


def _are_episodes(record: list[Any]) -> bool:
    shapes = [nests.shape_of(part) for part in record]
    return all(shapes) and len(shapes[0]) > 1 and all(shapes[0][0] - shape[0] in (0, 1) for shape in shapes)


def _meaning(items: list[Any], observations: list[Any], taken: list[str]) -> str | None:
    first = next((item for item in items if item is not None), None)
    if isinstance(first, Mapping):
        is_alike = isinstance(observations[0], Mapping) and first.keys() == observations[0].keys()
        return "next_observations" if is_alike else "infos"
    shape = nests.leading_shape(first)
    if "next_observations" not in taken and shape == nests.leading_shape(observations[0]):
        follows = [np.array_equal(item, later) for item, later in zip(items, observations[1:])]
        if (shape and "actions" in taken) or (len(follows) > 1 and np.mean(follows) > 0.7):
            return "next_observations"
    if "actions" not in taken:
        return "actions"
    if shape not in ((), (1,)):
        return None
    if "rewards" not in taken and np.asarray(first).dtype != bool:
        return "rewards"
    is_flag = all(item is None or item in (0, 1) for item in items)
    return next((name for name in ("done", "truncated") if is_flag and name not in taken), None)


def fill_gaps(block: Block) -> Block:
    """Make sense of the values that some records lack."""
    block.pop("infos", None)
    gaps = {
        name: np.array([item is None for item in column])
        for name, column in block.items()
        if isinstance(column, list) and any(item is None for item in column)
    }
    for name, missing in gaps.items():
        if name in FLAGS:
            block[name] = [False if item is None else item for item in block[name]]
        elif name != "observations" and (missing.all() or name == "next_observations"):
            # PyTorch's DQN tutorial stores None as the state after an end.
            if not missing.all() and "actions" not in gaps:
                block.setdefault("episode_ends", missing)
            del block[name]
    if "actions" in gaps and "actions" in block and "observations" not in gaps:
        block = without_idle_rows(block, gaps["actions"])
    for name in gaps:
        number = next((number for number, item in enumerate(block.get(name, ())) if item is None), None)
        if number is not None:
            raise DemonstrationError(f"record {number} has no '{block.label(name)}', which the others have.")
    return block
