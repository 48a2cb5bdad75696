"""Fitting paths to an environment's spaces, through the same transform that the learner's steps take."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.checking.parts import in_order_of
from irl_lib.demos.episodes.layouts import check_paths
from irl_lib.demos.paths import Path, episode_length, mean_return, naming, successors
from irl_lib.envs.spaces import Space, Spaces, row_dtype_for
from irl_lib.errors import DemonstrationError

# Simulators overshoot their stated bounds a little, so only this share of the range beyond them counts as far.
_FAR = 0.1


class Transitions(NamedTuple):
    """The expert's steps as rows, then facts about each episode. Observations that are only images are bytes."""

    observations: np.ndarray
    next_observations: np.ndarray | None
    actions: np.ndarray | None
    episode_lengths: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    mean_return: float | None
    warnings: list[str]
    #: For each row, the number of its episode.
    episodes: np.ndarray | None = None


def to_transitions(paths: Any, spaces: Spaces, *, need_actions: bool, need_next: bool) -> Transitions:
    """Check `paths` against `spaces` and join them. With `need_next`, rows with no known successor are left out."""
    paths = in_order_of(spaces.observation, check_paths(paths, need_actions))
    by_source: dict[str, list[int]] = {}
    for index, path in enumerate(paths):
        by_source.setdefault(path["source"], []).append(index)
    fitted: dict[int, Path] = {}
    notes: list[str] = []
    for source, indices in by_source.items():
        with naming(source):
            group = [_fit(paths[index], spaces, need_actions, need_next) for index in indices]
        fitted.update(zip(indices, group))
        notes += [f"{source}: {note}" for note in _doubts(group, spaces)]

    steps = [_paired(fitted[index]) if need_next else fitted[index] for index in range(len(paths))]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([path[name] for path in steps])

    observations = joined("observations")
    if not len(observations):
        raise DemonstrationError(
            f"{', '.join(by_source)}: this method needs pairs of consecutive observations, and there are none."
        )
    return Transitions(
        observations=observations,
        next_observations=joined("next_observations") if need_next else None,
        actions=spaces.action.clip(joined("actions")) if need_actions else None,
        episode_lengths=np.array([episode_length(path) for path in paths]),
        terminated=np.array([path["terminated"] for path in paths]),
        truncated=np.array([path["truncated"] for path in paths]),
        mean_return=mean_return([_within(path, spaces.max_pathlength) for path in paths]),
        warnings=notes,
        episodes=np.repeat(np.arange(len(steps)), [len(path["observations"]) for path in steps]),
    )


def _within(path: Path, limit: int) -> Path:
    """The path with the rewards of its first `limit` steps alone, since a learner's episode ends there."""
    kept = path["timesteps"] < path["timesteps"][0] + limit
    if "rewards" not in path or kept.all():
        return path
    return {name: path[name][kept] for name in ("rewards", "timesteps")}


def _fit(path: Path, spaces: Spaces, need_actions: bool, need_next: bool) -> Path:
    fitted = {
        "timesteps": path["timesteps"],
        "observations": flat_observations(path["observations"], spaces.observation),
    }
    if need_next and "next_observations" in path:
        fitted["next_observations"] = flat_observations(path["next_observations"], spaces.observation)
    if need_actions:
        if "actions" not in path:
            raise DemonstrationError(
                "it has no actions, which bc, warm_start, airl and inputs=state_action need. "
                "By default, gail and optiongan learn from states alone."
            )
        fitted["actions"] = values_in(path["actions"], spaces.action, "actions")
    return fitted


def _paired(path: Path) -> Path:
    if "next_observations" in path:
        return path
    rows, following = successors(path)
    return {**{name: column[rows] for name, column in path.items()}, "next_observations": following}


def flat_observations(observations: Any, space: Space) -> np.ndarray:
    """A column of observations as the rows that networks see."""
    with np.errstate(over="ignore"):
        rows = space.flatten(_in_space(observations, space, "observations"))
    if not np.isfinite(rows).all():
        raise DemonstrationError("the observations hold values too large for float32.")
    # Frames stay bytes, unless they have been scaled or blurred.
    frames = rows.astype(np.uint8) if row_dtype_for(space) is np.uint8 else None
    return frames if frames is not None and np.array_equal(frames, rows) else rows


def _in_space(column: Any, space: Space, name: str) -> Any:
    """`column` in the form that `space.flatten` takes."""
    if not space.parts:
        values = values_in(column, space, name)
        if space.categorical and ((values < space.low) | (values > space.high)).any():
            raise DemonstrationError(f"the {name} run from {values.min():g} to {values.max():g}, outside {space}.")
        return values
    if isinstance(column, np.ndarray):
        column = _split_row(column, space, name)
    parts = dict(enumerate(column)) if isinstance(column, tuple) else column
    if set(parts) != set(space.parts):
        raise _mismatch(column, space, name)
    return {key: _in_space(parts[key], part, f"{name}[{key!r}]") for key, part in space.parts.items()}


def _raw_size(space: Space) -> int:
    return sum(map(_raw_size, space.parts.values())) if space.parts else space.low.size


def _split_row(rows: np.ndarray, space: Space, name: str) -> dict[Any, np.ndarray]:
    """The parts of flat rows, whose discrete entries are either all one-hot or all plain numbers."""
    rows = rows[:, None] if rows.ndim == 1 else rows
    for widths in ([part.size for part in space.parts.values()], [_raw_size(part) for part in space.parts.values()]):
        if rows.shape[1:] == (sum(widths),):
            return dict(zip(space.parts, np.split(rows, np.cumsum(widths[:-1], dtype=int), axis=1)))
    raise _mismatch(rows, space, name)


def values_in(column: Any, space: Space, name: str = "actions") -> np.ndarray:
    """Flat rows of the values of a leaf space, with one-hot rows decoded. They may lie outside its bounds."""
    if not isinstance(column, np.ndarray):
        raise _mismatch(column, space, name)
    shape = _squeezed(column.shape[1:])
    if shape in (_squeezed(space.shape), _squeezed((space.low.size,))):
        rows = column.reshape(len(column), space.low.size)
        if space.kind != "Box" and rows.dtype.kind == "f" and (rows % 1).any():
            raise DemonstrationError(f"the {name} hold {rows[rows % 1 != 0][0]:g}, but {space} takes whole numbers.")
        return rows
    if space.categorical and shape == (space.size,):
        groups = np.split(column.reshape(len(column), space.size), np.cumsum(space.choices[:-1], dtype=int), axis=1)
        if all(((group == 0) | (group == 1)).all() and (group.sum(axis=1) == 1).all() for group in groups):
            return np.stack([group.argmax(axis=1) for group in groups], axis=1) + space.low
        raise DemonstrationError(
            f"the {name} have shape {column.shape[1:]} and are not one-hot, but {space} has shape {space.shape}."
        )
    raise _mismatch(column, space, name)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _mismatch(column: Any, space: Space, name: str) -> DemonstrationError:
    wanted = f"are {space}" if space.parts else f"have shape {space.shape}"
    wanted += f", from {space}" if space.categorical else ""
    width = column[0].size if name == "observations" and isinstance(column, np.ndarray) else space.size
    advice = ""
    if width < space.size:
        frames = f"the environment stacks {space.size // width} frames, stack the file's too. If "
        advice = f" If {frames * (space.size % width == 0)}they are a part of its state, name that with demo_features."
    elif width > space.size:
        frames = f" If they are {width // space.size} stacked frames, keep the last, or stack the environment's too."
        advice = frames * (width % space.size == 0)
        advice += " To drop columns, use observation_columns (--observation-columns)." * (column.ndim == 2)
    return DemonstrationError(
        f"the {name} have shape {nests.shape_text(column)}, but the environment's {wanted}.{advice}"
    )


def flat_bounds(space: Space) -> np.ndarray:
    """The low and high bound of each column of a flat row."""
    if space.parts:
        return np.concatenate([flat_bounds(part) for part in space.parts.values()], axis=1)
    return np.array([np.zeros(space.size), np.ones(space.size)] if space.categorical else [space.low, space.high])


def _doubts(paths: list[Path], spaces: Spaces) -> list[str]:
    """Signs that paths of the right shape were made in another environment, or were changed afterwards."""
    notes = []
    rows = np.concatenate([path["observations"] for path in paths])
    low, high = flat_bounds(spaces.observation)
    with np.errstate(over="ignore", invalid="ignore"):
        # Environments write "unbounded" both as infinity and as the largest float32.
        margin = _FAR * np.where(high - low < 1e30, high - low, np.maximum(1.0, np.minimum(abs(low), abs(high))))
        least, most = rows.min(axis=0), rows.max(axis=0)
        far = np.flatnonzero((least < low - margin) | (most > high + margin))
    if len(far):
        column = far[0]
        notes.append(
            f"observations lie far outside the observation space in {len(far)} of {len(low)} columns: column {column} "
            f"runs from {least[column]:.3g} to {most[column]:.3g}, and its bounds are {low[column]:.3g} and "
            f"{high[column]:.3g}. Were they already normalised?"
        )
    elif _is_standardised(rows):
        notes.append("every observation column has mean 0 and deviation 1. Were they already normalised?")
    if "actions" in paths[0]:
        actions = np.concatenate([path["actions"] for path in paths])
        # A float64 action at a float32 bound is not outside it.
        outside = ~np.isclose(actions, np.clip(actions, spaces.action.low, spaces.action.high), rtol=1e-6, atol=0)
        if outside.any():
            notes.append(
                f"{100 * outside.mean():.3g}% of the action values lie outside the action space {spaces.action} "
                f"(they run from {actions.min():.3g} to {actions.max():.3g}) and are clipped to it."
            )
    return notes


def _is_standardised(rows: np.ndarray) -> bool:
    """The only sign of normalised data where the space has no bounds."""
    if len(rows) < 100 or (abs(rows.mean(axis=0, dtype=np.float64)) > 0.01).any():
        return False
    deviations = rows.std(axis=0, dtype=np.float64)
    varying = deviations[deviations > 0]
    return len(varying) > 1 and bool((abs(varying - 1) < 0.01).all())
