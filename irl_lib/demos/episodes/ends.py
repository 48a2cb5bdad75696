"""Where the episodes in a block end: what its marks say, read by the conventions that its data bears out."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.motion import Motion, mostly
from irl_lib.demos.readers.fields import FLAGS
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Block
from irl_lib.errors import DemonstrationError

_SHORTEST_LIMIT = 10
_SEARCHED_ROWS = 20_000


def decode_flags(block: Block, steps: int) -> None:
    """Turn codes and row numbers into booleans. `steps` may be one too many, if only observations count them."""
    if "step_type" in block:  # dm_env and TF-Agents: 0 is an episode's first row
        block.labels["episode_starts"] = block.label("step_type")
        block["episode_starts"] = block.pop("step_type") == 0
    for name in [name for name in FLAGS if name in block and block[name].dtype != bool]:
        values = block[name]
        is_per_step = not values.ndim or steps - len(values) in (0, 1)
        is_binary = ((values == 0) | (values == 1)).all()
        if is_binary and (is_per_step or name not in ("episode_ends", "episode_starts")):
            block[name] = values.astype(bool)
        elif is_per_step and name in FLAGS[:4] and np.isin(values, (0, 1, 2)).all():
            # Tensorforce's codes: 1 is a terminal state and 2 a time limit.
            del block[name]
            block.labels.update(dict.fromkeys(FLAGS[:2], block.label(name)))
            block.update(terminated=values == 1, truncated=values == 2)
        else:
            block[name] = _flags_at(values.reshape(-1), steps, name, block.label(name))
    if "not_done" in block:
        block.labels["done"] = block.label("not_done")
        block["done"] = ~block.pop("not_done")


def _flags_at(rows: np.ndarray, steps: int, name: str, label: str) -> np.ndarray:
    wrong = np.flatnonzero((rows % 1 != 0) | (rows < 0) | (rows > steps) | (np.diff(rows, prepend=-1.0) <= 0))
    if len(wrong) or name == "not_done":
        odd = np.flatnonzero((rows != 0) & (rows != 1))
        row = odd[0] if len(odd) and (len(rows) == steps or not len(wrong)) else wrong[0]
        raise DemonstrationError(
            f"'{label}' must be true or false, or rising numbers of rows up to {steps}, but row {row} is {rows[row]}."
        )
    rows = rows.astype(np.int64)
    # An end is the number of an episode's last row, as np.flatnonzero gives it, or of the row after, as np.cumsum does.
    if name != "episode_starts" and (rows[-1] == steps or (name == "episode_ends" and rows[-1] != steps - 1)):
        rows = rows - 1
    flags = np.zeros(steps, bool)
    flags[rows[(rows >= 0) & (rows < steps)]] = True
    return flags


class Ends:
    """The ends in a block. An end is the number of the row that follows an episode's last.

    Attributes:
        marked: the ends that the block marks, which need not include its own.
        keys: the file's keys that mark them.
    """

    def __init__(self, block: Block, steps: int) -> None:
        self._block, self._steps = block, steps
        self._motion: Motion | None = None
        self._flags = {name: block[name] for name in FLAGS[:4] if name in block and block[name].shape == (steps,)}
        marks = {name: ends[ends > 0] for name, ends in self._marks().items()}
        self._names = [name for name, ends in marks.items() if len(ends)]
        self.keys = list(dict.fromkeys(map(block.label, self._names)))
        self.marked = _union(*marks.values())
        # A goal can be reached without a reset, so these two flags alone need not be ends.
        certain = _union(*(ends for name, ends in marks.items() if name not in ("terminated", "done")))
        if len(certain) < len(self.marked) and not block.exact:
            self.marked = _union(certain, self._true_ends(np.setdiff1d(self.marked, certain), certain))

    @property
    def motion(self) -> Motion:
        if self._motion is None:
            observations = self._block["observations"]
            # With a final observation after each episode, the rows do not line up with the steps.
            lines_up = nests.count_rows(observations) <= self._steps + 1
            rows = nests.take(observations, slice(self._steps if lines_up else 1))
            starts = [0, *self.marked[self.marked < self._steps][:200]]
            self._motion = Motion(rows, self._block.get("next_observations"), starts)
        return self._motion

    def _marks(self) -> dict[str, np.ndarray]:
        block, steps = self._block, self._steps
        marks = {name: np.array([steps]) for name in FLAGS[:4] if name in block and block[name].ndim == 0}
        for name, flags in self._flags.items():
            ends = np.flatnonzero(flags) + 1
            # Some recorders go on for a few steps after the goal, with the flag still set.
            marks[name] = ends[ends + np.arange(len(ends))[::-1] < steps] if block.whole else ends
        if "episode_starts" in block and block["episode_starts"].any():
            marks["episode_starts"] = np.append(np.flatnonzero(block["episode_starts"]), steps)
        if "episode_ids" in block:
            marks["episode_ids"] = np.append(_id_changes(block["episode_ids"], block.label("episode_ids")), steps)
        if "timesteps" in block:
            marks["timesteps"] = np.flatnonzero(np.diff(block["timesteps"]) <= 0) + 1
        if "episode_lengths" in block:
            total = sum(block["episode_lengths"].tolist())
            if total != steps:
                label = block.label("episode_lengths")
                raise DemonstrationError(
                    f"the episode lengths in '{label}' add up to {total}, but there are {steps} steps."
                )
            marks["episode_lengths"] = np.cumsum(block["episode_lengths"])
        if "indices" in block:
            if (np.diff(block["indices"]) < 0).any() or (block["indices"] > steps).any():
                raise DemonstrationError(f"'indices' must rise, and stay within the {steps} steps.")
            marks["indices"] = np.append(block["indices"], steps)
        return marks

    def _true_ends(self, flagged: np.ndarray, certain: np.ndarray) -> np.ndarray:
        """Those of the `flagged` ends at which the environment was reset."""
        inner, last = flagged[flagged < self._steps], flagged[flagged == self._steps]
        if not len(inner):
            return flagged
        # D4RL's AntMaze holds its flag until the timeout, and d3rlpy ends episodes at episode_terminals alone.
        terminated = self._flags.get("terminated", np.zeros(self._steps, bool))
        held = np.intersect1d(certain[terminated[certain - 1]] - 1, inner)
        if terminated[held - 1].any() or self._block.label("episode_ends") == "episode_terminals":
            return _union(self.motion.jumps(inner - 1) + 1, last)
        is_set = np.any([self._flags[name] for name in ("terminated", "done") if name in self._flags], axis=0)
        in_run = inner[is_set[inner]]
        others = certain[certain < self._steps]
        if len(in_run) and self._pass_smoothly(in_run, _union(others, np.setdiff1d(inner, in_run))):
            inner = _union(np.setdiff1d(inner, in_run), self.motion.jumps(in_run - 1) + 1)
        # A jump one row off shows a real end whose flag is misplaced.
        has_others = len(certain) or self._block.whole
        if has_others and len(inner) and all(self._pass_smoothly(inner + shift, others) for shift in (0, -1, 1)):
            inner = self.motion.jumps(inner - 1) + 1
        return _union(inner, last)

    def _pass_smoothly(self, ends: np.ndarray, real_ends: np.ndarray) -> bool:
        """Whether the state runs on across `ends`, although it jumps at `real_ends`."""
        return mostly(self.motion.is_smooth(ends - 1)) and not mostly(self.motion.is_smooth(real_ends - 1))

    def has_reset_rows(self, reading: Reading) -> bool:
        """Whether the row after each end only resets, as in gymnasium 1.x, and so holds the final observation."""
        block, rows = self._block, self.marked[self.marked < self._steps]
        if block.exact or not len(rows) or set(self._names) - set(FLAGS[:3]):
            return False
        if any(flags[rows].any() for flags in self._flags.values()) or (
            "rewards" in block and block["rewards"][rows].any()
        ):
            return False
        if "next_observations" in block:
            finals = nests.take(block["next_observations"], rows - 1)
            if not nests.equal_rows(finals, nests.take(block["observations"], rows)).all():
                return False
        inner = rows[rows < self._steps - 1]
        before, after = self.motion.surprise(inner - 1), self.motion.surprise(inner)
        if mostly(self.motion.stands_out(inner)) and not mostly(self.motion.stands_out(inner - 1)):
            return True
        # Where the state shows nothing, rewards that are zero only in these rows still tell.
        if "rewards" not in block or self._steps < 30 or mostly(before > 2 * after):
            return False
        if not block["rewards"][0] or (block["rewards"] == 0).sum() > len(rows) + 0.01 * self._steps:
            return False
        if "next_observations" not in block and "truncated" in block:
            reading.note("the row after each end has no reward, so it is taken for gymnasium's reset and left out.")
        return "next_observations" in block or "truncated" in block

    def unmarked_time_limit(self, spans: list[tuple[int, int]], reading: Reading) -> int | None:
        """The time limit of a block that flags only terminal states, as D4RL's files without `timeouts` do."""
        if (
            self._block.whole
            or not self._flags.keys() & {"terminated", "done"}
            or set(self._names) - {"terminated", "done"}
        ):
            return None
        longest = sorted(spans, key=lambda span: span[0] - span[1])[:50]
        start, end = longest[0]
        if reading.time_limit and end - start > reading.time_limit + 1:
            return None if mostly(self.motion.is_smooth(cuts_at(spans, reading.time_limit) - 1)) else reading.time_limit
        # Without an environment, look for a number of steps after which the state jumps every time.
        rows = np.arange(start, min(end - 3, start + _SEARCHED_ROWS))
        largest = rows[np.argsort(-self.motion.surprise(rows))[:5]] + 1 - start
        limits = {int(steps) // parts for steps in largest for parts in range(1, 201) if steps % parts == 0}
        for limit in sorted(limit for limit in limits if limit >= _SHORTEST_LIMIT):
            cuts = cuts_at(longest, limit, at_most=200)
            cuts = cuts[~np.isin(cuts[:, None] + [1, 2], self.marked).any(axis=1)]  # flags that are merely late
            if len(cuts) >= 3 and mostly(self.motion.stands_out(cuts - 1)):
                return limit
            if len(cuts) and limit % 10 == 0 and len(self.motion.jumps(cuts - 1)) == len(cuts):
                return limit
        return None


def cuts_at(spans: list[tuple[int, int]], limit: int, at_most: int | None = None) -> np.ndarray:
    """The further ends that keep each (start, end) to `limit` steps."""
    cuts = [np.arange(start + limit, end, limit)[:at_most] for start, end in spans if end - start > limit]
    return _union(*cuts)[:at_most]


def _union(*groups: Any) -> np.ndarray:
    return np.unique(np.concatenate(groups)) if groups else np.zeros(0, np.int64)


def _id_changes(ids: np.ndarray, label: str) -> np.ndarray:
    if ids.dtype.kind == "f" and np.isnan(ids).any():
        raise DemonstrationError(f"the episode number in row {np.isnan(ids).argmax()} of '{label}' is NaN.")
    changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
    if len(changes) and len({ids[0], *ids[changes].tolist()}) <= len(changes):
        raise DemonstrationError(f"an episode's rows are not together. Sort the rows by '{label}', then by step.")
    return changes
