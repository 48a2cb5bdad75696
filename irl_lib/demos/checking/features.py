"""The part of the state that demonstrations cover, where they do not cover all of it."""

from __future__ import annotations

import re
from typing import Any, Callable

import numpy as np

from irl_lib.demos.checking.parts import in_order_of
from irl_lib.demos.checking.transitions import Transitions, to_transitions
from irl_lib.demos.paths import Path
from irl_lib.demos.selection import pick
from irl_lib.envs.spaces import Space, Spaces, as_rows
from irl_lib.errors import DemonstrationError, UsageError
from irl_lib.settings import Setting
from irl_lib.trust import function_named

_STATES = {"observations", "next_observations"}
_FUNCTION_NAME = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


def features_setting(**about: Any) -> Any:
    """Declare a setting that takes what `Features` does."""

    def accepts(value: Any) -> bool:
        return value is None or callable(value) or isinstance(value, (str, int, slice, list, tuple, range, np.ndarray))

    def plain(value: Any) -> Any:
        if isinstance(value, slice):
            return ":".join("" if end is None else str(end) for end in (value.start, value.stop, value.step))
        return np.array(value, object).tolist() if isinstance(value, (list, tuple, range, np.ndarray)) else value

    return Setting(None, "columns such as '0:5,8', keys, a function, or None", accepts, plain, **about)


class Features:
    """Maps flat observations, (N, size), to the values that the demonstrations hold, (N, features).

    Args:
        choice: None for the whole observation; columns, as numbers or as text such as "0:5,8"; keys of a Dict
            observation; or a function of that shape, which may be named as "module:function" once it is imported.
        spaces: the environment's.
        holds_state: whether the columns that are left out follow from these, so that no velocity is missing.

    Attributes:
        whole: whether the features are the whole observation.
        columns: the observation's column for each feature, or None if a function computes them.
        spaces: the environment's spaces, with the features in place of the observation.
        env_spaces: the environment's spaces as they are.
    """

    def __init__(self, choice: Any, spaces: Spaces, holds_state: bool = False) -> None:
        self.choice, self.whole, self.env_spaces = choice, choice is None, spaces
        self.holds_state, self._function = holds_state or self.whole, _function(choice)
        self.columns: list[int] | None = None
        observation = spaces.observation
        if self.whole:
            self.columns = list(range(observation.size))
        elif self._function:
            with np.errstate(all="ignore"):
                observation = _box(self._call(np.ones((2, observation.size), np.float32)).shape[1])
        else:
            observation, self.columns = _part(choice, observation)
        self.spaces = spaces._replace(observation=observation)

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        if self.whole:
            return observations
        if not self._function:
            return observations[:, self.columns]
        values = self._call(observations)
        if not np.isfinite(values).all():
            raise UsageError("The function in demo_features gave a NaN or infinite value.")
        return values

    def _call(self, observations: np.ndarray) -> np.ndarray:
        assert self._function
        wanted = f"demo_features must map a batch of flat observations, here {observations.shape}, to a row for each"
        try:
            # A copy, so that a function that works in place leaves the policy's rows alone.
            values = as_rows(self._function(observations.copy()))
        except (IndexError, TypeError, ValueError) as error:
            raise UsageError(f"{wanted}, but it raised {type(error).__name__}: {error}") from error
        if values.shape[:1] != (len(observations),) or not values.size:
            raise UsageError(f"{wanted}, but it gave the shape {values.shape}.")
        return values.reshape(len(observations), -1)

    def of_rows(self, rows: dict[str, Any]) -> dict[str, Any]:
        """The arrays of transitions by name, with features in place of `observations` and `next_observations`."""
        return {name: self(values) if name in _STATES else values for name, values in rows.items()}

    def select(self, paths: list[Path]) -> list[Path]:
        """Checked demonstrations that hold the features. If they hold whole observations, those are mapped."""
        if self.whole:
            return in_order_of(self.spaces.observation, paths)
        try:
            to_transitions(paths, self.spaces, need_actions=False, need_next=False)
        except DemonstrationError as error:
            try:
                paths = in_order_of(self.env_spaces.observation, paths)
                return [
                    {**path, **{name: self._of_path(path, name) for name in _STATES & path.keys()}} for path in paths
                ]
            except DemonstrationError:
                found = str(error).replace("the environment's", "those that demo_features names")
                raise DemonstrationError(found) from error
        return in_order_of(self.spaces.observation, paths)

    def _of_path(self, path: Path, name: str) -> np.ndarray:
        states = {"observations": path[name]}
        return self(to_transitions([states], self.env_spaces, need_actions=False, need_next=False).observations)

    def transitions(self, paths: list[Path], *, need_actions: bool, need_next: bool) -> Transitions:
        """`to_transitions` of what `select` gives."""
        return to_transitions(self.select(paths), self.spaces, need_actions=need_actions, need_next=need_next)

    def names(self) -> list[str]:
        """What to call each feature in a table or a picture."""
        if self.columns is None:
            return [f"feature {index}" for index in range(self.spaces.observation.size)]
        names = _column_names(self.env_spaces.observation, "observation")
        return [names[column] for column in self.columns]


def _box(size: int) -> Space:
    return Space({"kind": "Box", "shape": [size], "dtype": "float32", "low": "-inf", "high": "inf"})


def _function(choice: Any) -> Callable[[np.ndarray], Any] | None:
    if not isinstance(choice, str):
        return choice if callable(choice) else None
    if choice.startswith(("<", "functools.")):  # what config.json has in a function's place
        raise UsageError("A file cannot hold this run's demo_features, which is a function. Pass it again in Python.")
    return function_named(choice, "demo_features") if _FUNCTION_NAME.fullmatch(choice) else None


def _part(choice: Any, space: Space) -> tuple[Space, list[int]]:
    """The space of the chosen keys or columns, and their columns in a flat row."""
    keys = [key.strip() for key in choice.split(",")] if isinstance(choice, str) else choice
    named = isinstance(keys, (list, tuple)) and any(isinstance(key, str) and key[:1].isalpha() for key in keys)
    if space.kind == "Dict" and named:
        for key in keys:
            if key not in space.parts or keys.count(key) > 1:
                raise UsageError(f"demo_features names '{key}', but may name each of {list(space.parts)} once.")
        ends = dict(zip(space.parts, np.cumsum([part.size for part in space.parts.values()])))
        columns = [column for key in keys for column in range(ends[key] - space.parts[key].size, ends[key])]
        return Space({"kind": "Dict", "parts": [[key, space.parts[key].description] for key in keys]}), columns
    try:
        columns = pick(choice, space.size, "observation columns")
    except DemonstrationError as error:
        raise UsageError(f"demo_features: {error}") from error
    return _box(len(columns)), columns


def _column_names(space: Space, name: str) -> list[str]:
    if space.parts:
        labels = {key: key if space.kind == "Dict" else f"{name} {key}" for key in space.parts}
        return [column for key, part in space.parts.items() for column in _column_names(part, labels[key])]
    return [name] if space.size == 1 else [f"{name}[{index}]" for index in range(space.size)]
