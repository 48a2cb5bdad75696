"""Checking loaded episodes against their own data, since a wrong split teaches nothing."""

from __future__ import annotations

import collections
import re

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.motion import Motion, features, mostly, roughness
from irl_lib.demos.episodes.padding import ends_at_rest, repeats_from
from irl_lib.demos.paths import Path, drop_last_successor, episode_length, is_consecutive, take_steps
from irl_lib.demos.readers.fields import FIELDS
from irl_lib.demos.readers.reading import Reading

_CHECKED_STEPS = 200_000
_CHECKED_BYTES = 2**27
_SPLIT = "split_at_jumps (--split-at-jumps)"


def check_split(paths: list[Path], reading: Reading) -> None:
    """Note the signs that `paths` were split in the wrong places. Formats that state their episodes are trusted."""
    doubted = [path for path in paths if path["source"] in reading.marks]
    if not doubted:
        return
    # With an environment, the comparison with it finds the restarts of an unmarked file, if it has quantities to go by.
    leaves = nests.leaves(doubted[0]["observations"])
    is_compared = bool(reading.time_limit) and any(leaf.dtype.kind == "f" and leaf.ndim < 3 for leaf in leaves)
    if not is_compared:
        _check_unmarked(doubted, reading)
    _drop_resets_at_the_end(doubted, reading)
    sample = _sample(doubted)
    rows = _Rows(sample)
    if not _check_one_step_episodes(doubted, reading) and not _check_interleaving(rows, reading):
        _check_jumps(rows, reading, is_compared)
    _check_tails(sample, reading)


def _drop_resets_at_the_end(paths: list[Path], reading: Reading) -> None:
    """Where no later episode in the same arrays shows that a final observation is a reset, the jump to it does."""

    def jumps(path: Path) -> bool:
        tail = take_steps(path, slice(-1000, None))
        motion = Motion(nests.concatenate([tail["observations"], nests.take(tail["next_observations"], [-1])]))
        return bool(len(motion.jumps(np.array([motion.changes - 1]))))

    paths = [path for path in paths if "next_observations" in path and len(path["timesteps"]) > 1]
    if mostly(np.array([is_consecutive(path) and jumps(path) for path in paths[:10]])):
        reading.note(
            "the state jumps to each final observation, as after a reset. That is left out.", paths[0]["source"]
        )
        for path in paths:
            drop_last_successor(path)


def _sample(paths: list[Path]) -> list[Path]:
    """The first steps, of the paths that are shaped like the first."""
    first = paths[0]["observations"]
    room = min(_CHECKED_STEPS, _CHECKED_BYTES // sum(leaf[0].nbytes for leaf in nests.leaves(first)) + 1)
    sample, shape = [], nests.row_shape(first)
    for path in paths:
        if room > 0 and nests.row_shape(path["observations"]) == shape:
            sample.append(take_steps(path, slice(room)) if len(path["timesteps"]) > room else path)
            room -= len(path["timesteps"])
    return sample


class _Rows:
    """Paths laid end to end, with the rows inside them after which the state jumps."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.observations = nests.concatenate([path["observations"] for path in paths])
        self.starts = np.cumsum([0, *(len(path["timesteps"]) for path in paths[:-1])])
        has_next = all("next_observations" in path for path in paths)
        following = nests.concatenate([path["next_observations"] for path in paths]) if has_next else None
        self.motion = Motion(self.observations, following, self.starts)
        is_step = np.diff(np.concatenate([path["timesteps"] for path in paths])) == 1
        is_step[self.starts[1:] - 1] = False
        self.jumps = self.motion.jumps(np.flatnonzero(is_step))

    def place(self, row: int) -> tuple[str, str]:
        """The file of a row, and its episode and step in words."""
        index = int(np.searchsorted(self.starts, row, side="right")) - 1
        source = self.paths[index]["source"]
        episode = sum(path["source"] == source for path in self.paths[:index])
        return source, f"episode {episode}, after step {row - self.starts[index]}"


def _check_unmarked(paths: list[Path], reading: Reading) -> None:
    unmarked = [source for source, keys in reading.marks.items() if keys is None]
    # Numbered files hold an episode each, unless the state jumps inside them.
    kinds = collections.Counter(re.sub(r"[0-9]+", "0", source) for source in reading.marks)
    lengths = collections.defaultdict(list)
    for path in paths:
        lengths[path["source"]].append(len(path["timesteps"]))
    for source in unmarked:
        if kinds[re.sub(r"[0-9]+", "0", source)] > 1:
            continue
        steps = f"{sum(lengths[source]):,} steps count as"
        episodes = "one episode" if len(lengths[source]) == 1 else f"{len(lengths[source])} episodes"
        reading.note(
            f" marks no episode ends, so its {steps} {episodes}. If there are more, give their length "
            f"(episode_length, --episode-length), the key that marks them (--fields done=KEY), or {_SPLIT}.",
            source,
        )


def _check_one_step_episodes(paths: list[Path], reading: Reading) -> bool:
    short = [path for path in paths if episode_length(path) == 1]
    if len(short) < 5 or len(short) < len(paths) / 3 or reading.episode_length == 1:
        return False
    keys = reading.marks[short[0]["source"]]
    advice = f" Does '{keys[0]}' mark ends? If it is false at an end, give --fields not_done={keys[0]}." if keys else ""
    reading.note(f"{len(short):,} of {len(paths):,} episodes have only one step.{advice}", short[0]["source"])
    return True


def _check_interleaving(rows: _Rows, reading: Reading) -> bool:
    """The rows of a vector environment, reshaped to one axis, take turns."""
    values = features(nests.leaves(rows.observations), slice(2000))
    if len(values) < 100 or reading.environments or roughness(values).min() < 0.5:
        return False
    lag = next((lag for lag in range(2, min(65, len(values) // 20)) if roughness(values, lag).min() < 0.25), None)
    # Episodes that are much alike repeat as well.
    if lag is None or (np.diff(rows.starts) == lag).any():
        return False
    reading.note(
        f"each row is like the one {lag} rows before it, and unlike its neighbours. If {lag} environments take turns, "
        f"say so (environments, --environments {lag}).",
        rows.paths[0]["source"],
    )
    return True


def _check_jumps(rows: _Rows, reading: Reading, is_compared: bool) -> None:
    sources = [path["source"] for path in rows.paths]
    ends = rows.starts[1:][[one == other for one, other in zip(sources, sources[1:])]] - 1
    ends = ends[ends < rows.motion.changes - 1]  # so that a row follows the one after each
    keys = reading.marks[rows.place(ends[0])[0]] if len(ends) else None
    without_key = f"--fields {FIELDS.get(keys[0].lower(), 'done')}=" if keys else ""
    for shift in (-1, 1) if keys and not mostly(rows.motion.stands_out(ends)) else ():
        off = rows.motion.stands_out(ends + shift)
        if keys and mostly(off) and (len(ends) > 1 or len(rows.motion.jumps(ends + shift))):
            source, place = rows.place(ends[off][0] + shift)
            late = f"If it is set on an episode's first row, give --fields episode_starts={keys[0]}."
            early = f"To go by the jumps instead, give --split-at-jumps {without_key}"
            reading.note(
                f"the state jumps inside an episode, one row {'before' if shift < 0 else 'after'} each end that "
                f"'{keys[0]}' marks, first in {place}. {late if shift < 0 else early}",
                source,
            )
            return
    smooth = ends[rows.motion.is_smooth(ends)]
    if len(smooth) > max(len(ends) / 2, 1):
        source, place = rows.place(smooth[0])
        advice = f"If '{keys[0]}' marks something else, leave it out: {without_key}" if keys else ""
        reading.note(
            f"the state does not jump at {len(smooth):,} of {len(ends):,} episode ends, first in {place}, so they "
            f"may be no resets. {advice or f'Check the episode length, or give {_SPLIT}.'}",
            source,
        )
    if len(rows.jumps):
        source, place = rows.place(rows.jumps[0])
        if is_compared and reading.marks[source] is None:
            return
        times = "once" if len(rows.jumps) == 1 else f"{len(rows.jumps):,} times, first"
        reading.note(
            f"the state jumps inside an episode {times} in {place}. If these are resets, give {_SPLIT}.", source
        )


def _check_tails(paths: list[Path], reading: Reading) -> None:
    def repeats(path: Path) -> int:
        steps = len(path["timesteps"])
        first = max(repeats_from(path[name]) for name in ("observations", "actions") if name in path)
        return steps - first if first and steps - first >= max(10, steps / 10) else 0

    padded = [
        (path, count) for path in paths if ends_at_rest(path["observations"]) for count in [repeats(path)] if count
    ]
    if padded:
        reading.note(
            f"{len(padded):,} of {len(paths):,} episodes end in identical rows, {padded[0][1]:,} in the first. If that "
            "is padding, name the true lengths (--fields episode_lengths=KEY), or cut them (--max-traj-len).",
            padded[0][0]["source"],
        )
