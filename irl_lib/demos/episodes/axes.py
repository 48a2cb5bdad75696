"""What the first axes of a block count: steps, episodes and steps, or steps and environments."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.motion import features, roughness
from irl_lib.demos.limits import check_size
from irl_lib.demos.readers.fields import FLAGS, MARKERS, OBSERVATIONS
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block
from irl_lib.errors import DemonstrationError

#: Fewer rows than this cannot show that they follow each other in time.
MIN_STEPS = 10
_SAMPLE = 300
_TOTALS = ("episode_lengths", "episode_returns")


def split_axes(block: Block, reading: Reading) -> list[Block]:
    """Blocks that each have a row for each step, with their observations as nests."""
    _nest_observations(block, reading)
    if block.exact:
        return [block]
    shapes = {name: nests.shape_of(_first_leaf(block, name)) for name in block}
    shape = shapes["observations"]
    if block.whole and shapes.get("episode_lengths") == ():
        (length,) = nests.whole_numbers(block.pop("episode_lengths"), block.label("episode_lengths")).tolist()
        return [_unpad(block, length)]
    count = reading.environments or 1
    if count > 1:
        # With two axes alone, a row may be one observation that happens to be as wide as there are environments.
        guide = shapes.get("rewards", shape if len(shape) > 2 else shapes.get("actions", ()))
        return _by_environment(block, count, interleaved=not shape[1:2] == guide[1:2] == (count,))
    per_step = [shapes[name] for name in ("rewards", *FLAGS) if name in shapes]
    has_two_axes = len(shape) > 1 and any(
        len(other) > 1 and other[1] > 1 and shape[1] - other[1] in (0, 1) for other in per_step
    )
    if not has_two_axes and (block.whole or not _counts_episodes(block, shapes)):
        return [block]
    if not reading.environments and _is_by_environment(block, shapes, reading):
        return _by_environment(block, shape[1], interleaved=False)
    return _by_episode(block)


def _first_leaf(block: Block, name: str) -> Any:
    """For observations, the part with the fewest axes, since a vector tells more than a frame does."""
    parts = nests.leaves(block[name]) if name in OBSERVATIONS else [block[name]]
    return parts[0] if len(parts) == 1 else min(parts, key=lambda part: len(nests.leading_shape(part)))


def _nest_observations(block: Block, reading: Reading) -> None:
    if nests.is_text(block.get("actions")) and not block.exact:
        reading.note(f"'{block.label('actions')}' is text, and is left out.")
        del block["actions"]
    guide: Any = next((nests.unwrap(block[name]) for name in ("rewards", "actions") if name in block), None)
    steps = len(guide) if nests.is_sequence(guide) else None
    for name in OBSERVATIONS:
        if name in block:
            value = nests.unwrap(block[name])
            if steps and _are_episodes_of_rows(value, guide):
                value = [list(episode) for episode in value]
            nest = nests.as_nest(value, steps)
            block[name] = _without_text(nest, block.label(name), reading) if isinstance(nest, (dict, tuple)) else nest


def _are_episodes_of_rows(value: Any, guide: Any) -> bool:
    """Tuples that are each as long as an episode's rewards or actions are not the values of a Tuple space."""
    return (
        isinstance(value, (list, tuple))
        and len(value) == len(guide)
        and all(
            isinstance(rows, tuple) and nests.is_sequence(steps) and len(rows) - len(steps) in (0, 1)
            for rows, steps in zip(value, guide)
        )
        and len({nests.leading_shape(row) for row in value[0]}) == 1
    )


def _without_text(nest: Any, label: str, reading: Reading) -> Any:
    kept = {}
    for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
        if all(nests.is_text(leaf) or nests.first_item(leaf) is None for leaf in nests.leaves(part)):
            if not label.startswith("next"):
                reading.note(f"'{label}/{key}' holds text or nothing, and is left out.")
        else:
            kept[key] = _without_text(part, f"{label}/{key}", reading) if isinstance(part, (dict, tuple)) else part
    if not kept:
        raise DemonstrationError(f"'{label}' must hold numbers, but holds text.")
    return type(nest)(kept) if isinstance(nest, dict) else tuple(kept.values())


def _counts_episodes(block: Block, shapes: dict[str, tuple[int, ...]]) -> bool:
    """Without rewards or flags that have two axes, whether the observations have two before those of one step."""
    first, shape = _first_leaf(block, "observations"), shapes["observations"]
    if len(shape) < 2 or not shape[0]:
        return False
    if isinstance(first, list) and len({len(item) for item in first if nests.is_sequence(item)}) > 1:
        # Rows of unequal width are a mistake if every row has a plain action or reward.
        return len(shape) > 2 or not any(len(shapes.get(name, ())) == 1 for name in ("actions", "rewards"))
    if shapes.get("episode_lengths") == shape[:1]:
        lengths = nests.whole_numbers(block["episode_lengths"], block.label("episode_lengths"))
        return len(shape) > 2 or lengths.sum() != shape[0]
    # Beside a list of matrices, these flags are the episodes'. Beside one array, they are the steps'.
    markers = set(MARKERS) - set(FLAGS[:2]) if isinstance(first, list) else MARKERS
    if len(shape) < 3 or any(shapes.get(name) and shapes[name][:2] != shape[:2] for name in markers):
        return False
    if shapes.get("episode_returns") == shape[:1]:
        return True
    if shape[1] == 1:  # the steps of a vector environment that holds one
        return False
    others = [shapes[name] for name in ("actions", "rewards") if name in shapes]
    if others:
        return all(len(other) > 1 and shape[1] - other[1] in (0, 1) for other in others)
    # Observations alone: three axes are episodes of vectors, unless they are the bytes of images.
    is_bytes = getattr(first[0], "dtype", None) == np.uint8
    return len(shape) == 5 or (len(shape) == 3 and not is_bytes)


def smooth_axis(observations: Any) -> int | None:
    """Which of the first two axes the observations change gradually along. None if it is both or neither."""
    leaves = [leaf[:_SAMPLE] for leaf in nests.leaves(observations) if not nests.is_text(leaf)]
    if isinstance(leaves[0], list) and len(set(map(nests.leading_shape, leaves[0]))) > 1:
        return 1
    # Frames are judged by their first rows, so that few are copied.
    arrays = [
        nests.as_numbers(leaf[: _SAMPLE if len(nests.leading_shape(leaf)) < 4 else 30], "observations")
        for leaf in leaves
    ]
    values = features(arrays, np.s_[: min(map(len, arrays)), :_SAMPLE], axes=2)
    down, across = roughness(values), roughness(values.swapaxes(0, 1))
    # Episodes may drift from one to the next too, but environments differ by more than a step.
    step, gap = (abs(np.diff(values, axis=axis)).sum(axis=(0, 1)) for axis in (0, 1))
    votes = (
        ((down < 0.5) & (across > 0.7) & ((step < gap) | (values.shape[1] == 1))).sum(),
        ((across < 0.5) & (down > 0.7)).sum(),
    )
    # Velocities are rough along either axis, so one slow column decides, unless it could be slow by chance.
    needed = 1 if values[..., 0].size >= 200 else values.shape[2] / 3
    for axis in (0, 1):
        if votes[axis] >= needed and votes[axis] > 2 * votes[1 - axis] and values.shape[axis] >= MIN_STEPS:
            return axis
    return None


def _is_by_environment(block: Block, shapes: dict[str, tuple[int, ...]], reading: Reading) -> bool:
    """Whether the axes are (steps, environments), as a vector environment fills them, and not (episodes, steps)."""
    first, (rows, across) = _first_leaf(block, "observations"), shapes["observations"][:2]
    if any(shapes.get(name) == (rows,) for name in _TOTALS):
        return False
    if isinstance(first, list) and len({len(item) if nests.is_sequence(item) else -1 for item in first}) > 1:
        return False
    # The final observations lie at the end of the axis that counts steps.
    for other in (shapes[name][:2] for name in ("actions", "rewards") if name in shapes):
        if other != (rows, across):
            return other == (rows - 1, across)
    axis = smooth_axis(block["observations"])
    if axis is not None:
        return axis == 0
    flags = {name: _grid(block, name) for name in FLAGS[:5] if shapes.get(name, ())[:2] == (rows, across)}
    starts = flags.pop("episode_starts", None)
    if starts is not None and starts[0].all() != starts[:, 0].all():
        return bool(starts[0].all())
    ends = np.any([np.zeros((rows, across), bool), *flags.values()], axis=0)
    if ends[:, -1].all() or (ends.sum(axis=1) == 1).all():
        return False
    if ends[:, 0].any() or (ends[:, :-1] > ends[:, 1:]).any():  # some flag is not at the end of its row
        return rows > across or bool(ends[-1].all())
    if rows >= MIN_STEPS * across and not ends.any():
        reading.note(
            f"'{block.label('observations')}' is read as {rows:,} episodes of {across} steps. If it is {rows:,} steps "
            f"of {across} environments, say so (environments, --environments {across}); if not, give 1."
        )
    return False


def _grid(block: Block, name: str) -> Any:
    flags = nests.as_numbers(block[name], block.label(name))
    return flags.reshape(*flags.shape[:2], -1).any(axis=2)


def _by_environment(block: Block, count: int, interleaved: bool) -> list[Block]:
    """A block for each environment. `interleaved` rows take turns, as after a reshape to one axis."""

    def share(array: np.ndarray, name: str, index: int) -> np.ndarray:
        if interleaved and array.ndim and len(array) % count:
            raise DemonstrationError(
                f"'{block.label(name)}' has shape {array.shape}, which fits no {count} environments."
            )
        if interleaved and array.ndim:
            return array[index::count]
        # A flag with one axis is the same for every environment.
        return array[:, index] if array.shape[1:2] == (count,) else array

    arrays = {
        name: nests.map_leaves(
            lambda leaf, name=name: nests.as_numbers(leaf, block.label(name)), _as_parts(name, value)
        )
        for name, value in block.items()
        if name not in _TOTALS
    }
    return [
        block.like(
            {
                name: nests.map_leaves(lambda leaf, name=name, index=index: share(leaf, name, index), nest)
                for name, nest in arrays.items()
            },
            whole=False,
        )
        for index in range(count)
    ]


def _as_parts(name: str, value: Any) -> Any:
    """Only observations have tuples of parts. Any other tuple holds rows."""
    return list(value) if isinstance(value, tuple) and name not in OBSERVATIONS else value


def _by_episode(block: Block) -> list[Block]:
    count = nests.count_rows(block["observations"])
    check_size(1000 * count, "the number of episodes")
    columns = {name: _as_parts(name, value) for name, value in block.items()}
    for name in FLAGS[:3]:
        if name in columns and not nests.is_sequence(columns[name]):
            columns[name] = [columns[name]] * count
    if nests.leading_shape(columns.get("episode_returns"))[:1] != (count,):
        columns.pop("episode_returns", None)
    for name, column in columns.items():
        for leaf in nests.leaves(column):
            found = len(leaf) if nests.is_sequence(leaf) else "no"
            if found != count:
                raise DemonstrationError(
                    f"the arrays are of unequal length: {count} episodes of {block.label('observations')}, "
                    f"but {found} of {block.label(name)}."
                )
    lengths = columns.pop("episode_lengths", None)
    episodes = [
        block.like({name: nests.take(column, index) for name, column in columns.items()}, whole=True)
        for index in range(count)
    ]
    if lengths is None:
        return episodes
    return list(map(_unpad, episodes, nests.whole_numbers(lengths, block.label("episode_lengths")).tolist()))


def _unpad(episode: Block, length: int) -> Block:
    columns = {name: _as_parts(name, value) for name, value in episode.items()}

    def rows(name: str) -> int:
        leaf = nests.leaves(columns[name])[0]
        return len(leaf) if nests.is_sequence(leaf) else 0

    room = rows("observations")
    if length > room:
        raise DemonstrationError(f"an episode's length is given as {length}, but it has {room} observations.")
    has_final = any(rows(name) == room - 1 for name in ("actions", "rewards") if name in columns)
    stops = {name: length + (has_final and name == "observations") for name in columns if rows(name)}
    return episode.like(
        {**columns, **{name: nests.take(columns[name], slice(stop)) for name, stop in stops.items()}}, exact=True
    )
