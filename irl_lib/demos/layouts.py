"""Finding the episodes in what a reader returns: a list of episodes, arrays with a row per episode, or flat arrays."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes import FLAGS, MARKERS, split_block, whole_numbers
from irl_lib.demos.fields import find_fields, natural_order, read_fields, unknown_layout
from irl_lib.demos.limits import check_size
from irl_lib.demos.paths import STEP_FIELDS, Path, naming
from irl_lib.errors import DemonstrationError


def to_paths(data: Any, source: str, episode_length: int | None = None) -> list[Path]:
    """The checked paths in `data`. Its errors leave it to the caller to name the source."""
    paths: list[Path] = []
    nbytes = 0
    for fields, whole in _blocks(data):
        found, marked = split_block(fields, len(paths), episode_length, whole)
        paths += found
        if whole:
            nbytes += sum(array.nbytes for path in found for array in nests.leaves(path["observations"]))
            check_size(nbytes, "the list of episodes")
        if not marked and not episode_length:
            warnings.warn(
                f"{source} marks no episode ends, so its {len(found[0]['timesteps']):,} steps count as one episode. "
                "If there are several, give their length (episode_length, --episode-length).",
                stacklevel=2,
            )
    if not paths:
        raise DemonstrationError("it holds no steps.")
    for path in paths:
        path["source"] = source
    return paths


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
    for path in paths:
        source = str(path.get("source", "demonstrations")) if isinstance(path, Mapping) else "demonstrations"
        with naming(source):
            fields = _episode_fields(path)
            try:
                # Even unused actions show whether the last observation is the final one.
                found, _ = split_block(fields, counts.get(source, 0), None, whole=True)
            except DemonstrationError:
                if need_actions or fields.pop("actions", None) is None:
                    raise
                found, _ = split_block(fields, counts.get(source, 0), None, whole=True)
        counts[source] = counts.get(source, 0) + len(found)
        checked += [{**piece, "source": source} for piece in found]
    if not checked:
        raise DemonstrationError("The demonstrations hold no steps.")
    return checked


def _episode_fields(episode: Any) -> dict[str, Any]:
    if not isinstance(episode, Mapping):
        raise DemonstrationError(
            f"unknown layout: an episode must be a dict with 'observations', not a {type(episode).__name__}."
        )
    return read_fields(episode)


def _blocks(data: Any) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield named arrays over consecutive steps, and whether they are known to be a whole episode."""
    data = nests.unwrap(data)
    if isinstance(data, Mapping) and "observations" not in find_fields(data):
        data = _inside(data)
    if isinstance(data, Mapping):
        fields = read_fields(data)
        episodes = _by_episode(fields)
        if episodes is None:
            yield fields, False
        else:
            yield from ((episode, True) for episode in episodes)
    elif isinstance(data, (list, tuple, Iterator)):
        yield from ((_episode_fields(episode), True) for episode in data)
    else:
        raise DemonstrationError(f"unknown layout: it holds a {type(data).__name__}, not named arrays or episodes.")


def _inside(data: Mapping[Any, Any]) -> Any:
    """The episodes in a mapping that has no observations of its own."""
    keys = sorted(data, key=natural_order)
    wrapper = [key for key in keys if len(keys) == 1 or key in ("paths", "trajectories", "episodes", "data")]
    if wrapper:
        inner = nests.unwrap(data[wrapper[0]])
        if isinstance(inner, list) and inner and isinstance(inner[0], Mapping):
            return inner
        if isinstance(inner, Mapping):
            numbered = str(wrapper[0])[-1:].isdigit()
            return _inside(inner) if "observations" not in find_fields(inner) else [inner] if numbered else inner
    if keys and all(str(key)[-1:].isdigit() for key in keys) and isinstance(nests.unwrap(data[keys[0]]), Mapping):
        return (nests.unwrap(data[key]) for key in keys)
    raise unknown_layout(data)


def _by_episode(fields: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Split arrays whose first axis counts episodes. None if it counts steps."""
    steps = next((len(fields[name]) for name in ("actions", "rewards") if nests.is_sequence(fields.get(name))), None)
    for name in STEP_FIELDS[:2]:
        if name in fields:
            fields[name] = nests.as_nest(fields[name], steps)
    if not _counts_episodes(fields):
        return None
    count = nests.count_rows(fields["observations"])
    check_size(1000 * count, "the number of episodes")
    columns = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
    columns.update({name: fields[name] for name in STEP_FIELDS[:2] if name in fields})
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
                    f"the arrays are of unequal length: {count} episodes of observations, but {found} of {name}."
                )
    lengths = columns.pop("episode_lengths", None)
    episodes = [{name: nests.take(column, index) for name, column in columns.items()} for index in range(count)]
    if lengths is None:
        return episodes
    return [_unpad(episode, length) for episode, length in zip(episodes, whole_numbers(lengths, "lengths").tolist())]


def _counts_episodes(fields: dict[str, Any]) -> bool:
    first = nests.leaves(fields["observations"])[0]
    shapes = {name: nests.leading_shape(value) for name, value in fields.items() if name != "observations"}
    shape = nests.leading_shape(first)
    if len(shape) < 2 or not shape[0]:
        return False
    per_step = [shapes[name] for name in ("rewards", *FLAGS) if name in shapes]
    if any(len(other) > 1 and other[1] > 1 and shape[1] - other[1] in (0, 1) for other in per_step):
        return True
    if isinstance(first, list) and len({len(item) for item in first if nests.is_sequence(item)}) > 1:
        # Rows of unequal width are a mistake if every row has a plain action or reward.
        return len(shape) > 2 or not any(len(shapes.get(name, ())) == 1 for name in ("actions", "rewards"))
    if shapes.get("episode_lengths") == shape[:1]:
        return len(shape) > 2 or whole_numbers(fields["episode_lengths"], "lengths").sum() != shape[0]
    # Beside a list of matrices, these flags are the episodes'. Beside one array, they are the steps'.
    markers = set(MARKERS) - set(FLAGS[:2]) if isinstance(first, list) else MARKERS
    if len(shape) < 3 or any(shapes.get(name) for name in markers):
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


def _unpad(episode: dict[str, Any], length: int) -> dict[str, Any]:
    def rows(name: str) -> int:
        leaf = nests.leaves(episode[name])[0]
        return len(leaf) if nests.is_sequence(leaf) else 0

    room = rows("observations")
    if length > room:
        raise DemonstrationError(f"an episode's length is given as {length}, but it has {room} observations.")
    has_final = any(rows(name) == room - 1 for name in ("actions", "rewards") if name in episode)
    return {
        name: nests.take(value, slice(length + (has_final and name == "observations"))) if rows(name) else value
        for name, value in episode.items()
    }
