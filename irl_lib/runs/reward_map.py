"""A reward drawn over two entries of the observation, or over the grid of a discrete task."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from irl_lib.demos.checking.features import Features
from irl_lib.discriminators.base import row_names
from irl_lib.envs.spaces import Space
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.runs.figures import figure_of, plain_text
from irl_lib.runs.learned_reward import LearnedReward
from irl_lib.runs.saved_run import SavedRun
from irl_lib.samplers.graded import LEVELS

_CELLS, _MARGIN, _NEIGHBOURS = 60, 0.3, 5
_MOST_ROWS, _MOST_CELLS, _NUMBERS_AT_ONCE = 3000, 10_000, 5_000_000


class Entry(NamedTuple):
    """One number of an observation. In a flat row it is a column, or if it has `choices` that many one-hot ones."""

    name: str
    column: int
    choices: int = 0
    first: int = 0

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Its value in each flat row."""
        if not self.choices:
            return rows[:, self.column]
        return self.first + rows[:, self.column : self.column + self.choices].argmax(axis=1)

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Give it these values in the flat rows."""
        if self.choices:
            rows[:, self.column : self.column + self.choices] = values[:, None] == self.first + np.arange(self.choices)
        else:
            rows[:, self.column] = values


def entries_of(features: Features) -> list[Entry]:
    """The entries of what a reward sees, in the order of their columns."""
    names, entries = features.names(), []

    def add(space: Space, column: int) -> None:
        for part in space.parts.values():
            add(part, column)
            column += part.size
        if space.categorical:
            stem = names[column].rpartition("[")[0] or names[column]
            for index, choices in enumerate(space.choices):
                name = f"{stem}[{index}]" if len(space.choices) > 1 else stem
                entries.append(Entry(name, column + sum(space.choices[:index]), choices, int(space.low[index])))
        elif not space.parts:
            entries.extend(Entry(names[each], each) for each in range(column, column + space.size))

    add(features.spaces.observation, 0)
    return entries


def moved(rows: Arrays, entry: Entry, values: np.ndarray) -> Arrays:
    """Transitions in whose state the entry has these values. In the next state it moves along."""
    rows = {name: each.astype(np.float64) if "observations" in name else each for name, each in rows.items()}
    before = entry.read(rows["observations"]).copy()
    entry.write(rows["observations"], values)
    if "next_observations" in rows:
        after = entry.read(rows["next_observations"])
        after = np.where(values == before, after, values) if entry.choices else after + values - before
        entry.write(rows["next_observations"], after)
    return rows


def chosen_entries(features: Features, columns: tuple[int, ...]) -> list[Entry]:
    """The two entries with these numbers. A discrete task needs none: it has its grid, or its first two."""
    entries = entries_of(features)
    if len(entries) == 1 and columns:
        raise UsageError("The observation is a single number, so give --map without columns.")
    if not columns and (len(entries) <= 2 or all(entry.choices for entry in entries)):
        chosen = entries[:2]
    elif len(set(columns)) == len(columns) == 2 and all(0 <= column < len(entries) for column in columns):
        chosen = [entries[column] for column in columns]
    else:
        raise UsageError(f"--map takes two different columns from 0 to {len(entries) - 1}, such as 0,1.")
    if np.prod([entry.choices or _CELLS for entry in chosen], dtype=float) > _MOST_CELLS:
        raise UsageError(f"A map has at most {_MOST_CELLS:,} cells, and these discrete states need more.")
    return chosen


class RewardMap:
    """The reward at each point of a grid. All else in a transition is taken from the 5 nearest demonstrated ones.

    A run without demonstrations takes its policy's episodes.

    Attributes:
        ticks: the grid's values of each entry.
        rewards: the reward, with an axis for each entry.
    """

    def __init__(self, reward: LearnedReward, saved: SavedRun, entries: list[Entry], seed: int = 0) -> None:
        reward.check_spaces(*saved.source.spaces[:2])
        self._entries, self._title = entries, saved.source.id or "The environment"
        self._whose, rows = _known_rows(reward, saved, np.random.default_rng(seed))
        self._known = [entry.read(rows["observations"]) for entry in entries]
        self.ticks = [_ticks(entry, values) for entry, values in zip(entries, self._known)]
        points = [axis.ravel() for axis in np.meshgrid(*self.ticks, indexing="ij")]
        parts = -(-len(points[0]) * (_MOST_ROWS + _NEIGHBOURS * rows["observations"].shape[1]) // _NUMBERS_AT_ONCE)
        chunks = np.array_split(np.arange(len(points[0])), min(parts, len(points[0])))
        rewards = [self._rewards_at([axis[chunk] for axis in points], rows, reward) for chunk in chunks]
        self.rewards = np.concatenate(rewards).reshape([len(ticks) for ticks in self.ticks])
        self._shape = _grid_shape(saved, entries[0].choices) if len(entries) == 1 and entries[0].choices else None

    def _rewards_at(self, points: list[np.ndarray], rows: Arrays, reward: LearnedReward) -> np.ndarray:
        distances: Any = sum(
            ((values[:, None] - known) / (np.ptp(ticks) or 1)) ** 2
            for values, known, ticks in zip(points, self._known, self.ticks)
        )
        count = min(_NEIGHBOURS, distances.shape[1])
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count].ravel()
        rows = {name: values[nearest] for name, values in rows.items()}
        for entry, values in zip(self._entries, points):
            rows = moved(rows, entry, np.repeat(values, count))
        return reward.score_rows(rows).reshape(-1, count).mean(axis=1)

    def figure(self) -> Any:
        """A matplotlib figure of the reward, with the demonstrated states on top."""
        return figure_of([self._draw], self._title)

    def _draw(self, axes: Any) -> None:
        names = [plain_text(entry.name) for entry in self._entries]
        if self._shape:
            cells = np.append(self.rewards, np.full(np.prod(self._shape) - len(self.rewards), np.nan))
            image = axes.imshow(cells.reshape(self._shape))
            places = np.divmod(self._known[0] - self._entries[0].first, self._shape[1])[::-1]
            names = ["column", "row"]
        elif len(names) == 1:
            axes.plot(self.ticks[0], self.rewards)
            axes.plot(self._known[0], np.interp(self._known[0], self.ticks[0], self.rewards), "k.", markersize=2)
            axes.set(title=f"Reward; dots are {self._whose}", xlabel=names[0])
            return
        else:
            image, places = axes.pcolormesh(*self.ticks, self.rewards.T, shading="nearest"), tuple(self._known)
        sizes: Any = 2
        if all(entry.choices for entry in self._entries):
            visited, visits = np.unique(places, axis=1, return_counts=True)
            places, sizes = tuple(visited), 4 + 60 * visits / visits.max()
            axes.locator_params(integer=True)
        axes.scatter(*places, s=sizes, c="white", edgecolors="black", linewidths=0.2)
        axes.figure.colorbar(image, cax=axes.inset_axes([1.03, 0, 0.04, 1]))
        axes.set(title=f"Reward; dots are {self._whose}", xlabel=names[0], ylabel=names[1])


def _known_rows(reward: LearnedReward, saved: SavedRun, rng: np.random.Generator) -> tuple[str, Arrays]:
    names, experts = row_names(reward.discriminator), saved.experts() if saved.imitates else []
    if experts:
        whose, rows = "the demonstrations", saved.transitions(experts, reward.discriminator)._asdict()
    else:
        (paths,) = saved.graded(LEVELS[:1], _MOST_ROWS, rng)
        rows = reward.features.of_rows({name: np.concatenate([path[name] for path in paths]) for name in names})
        whose = "the policy's states"
    kept = rng.permutation(len(rows["observations"]))[:_MOST_ROWS]
    return whose, {name: rows[name][kept] for name in names}


def _ticks(entry: Entry, known: np.ndarray) -> np.ndarray:
    if entry.choices:
        return entry.first + np.arange(entry.choices)
    margin = _MARGIN * (float(np.ptp(known)) or 1)
    return np.linspace(float(known.min()) - margin, float(known.max()) + margin, _CELLS)


def _grid_shape(saved: SavedRun, states: int) -> tuple[int, int]:
    """The rows and columns that the environment states, as FrozenLake and CliffWalking do, or else a square."""
    with contextlib.closing(saved.source.make()) as env:
        inner = getattr(env.raw, "unwrapped", env.raw)
        for shape in ((getattr(inner, "nrow", 0), getattr(inner, "ncol", 0)), getattr(inner, "shape", None)):
            if isinstance(shape, tuple) and len(shape) == 2 and shape[0] * shape[1] == states:
                return int(shape[0]), int(shape[1])
    across = int(np.ceil(np.sqrt(states)))
    return -(-states // across), across
