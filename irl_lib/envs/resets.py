"""Putting a simulator into the state that an observation shows."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

from irl_lib.envs.adapter import Env, wrappers
from irl_lib.envs.spaces import Space

#: The method by which an environment, or a wrapper, offers to be put into the state that an observation shows.
HOOK = "set_observation"

_SIMULATORS = tuple(
    f"{package}.envs.{kind}." for package in ("gymnasium", "gym") for kind in ("mujoco", "classic_control")
)
#: A subclass that defines only these still steps as the simulator does.
_SETUP_METHODS = {"__init__", "__reduce__", "reset", "reset_model", "__dict__", "__weakref__"}
_BOOKKEEPING = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")

_TRIAL_LENGTH = 6
_CHECKED_STEPS = 8
#: Observations are float32, so they equal the simulator's own numbers only to this share of their range.
_ROUNDING = 1e-4
#: A repeated step may miss by this share of the usual change in a step.
_REPEAT_TOLERANCE = 0.02


class Reading(NamedTuple):
    """How one entry of the simulator's state is read from a flat observation.

    It is `scale`·row[`column`] + `offset`, or with a `sine_column` the angle whose cosine and sine the two hold.
    """

    entry: int
    column: int
    scale: float = 1.0
    offset: float = 0.0
    sine_column: int | None = None


class StateSetter:
    """Sets the state of any copy of the environment that `find_state_setter` tried. It can be sent to a worker.

    Without `readings`, it calls the environment's hook. `columns` are those of a flat observation that show the state,
    and `derived` the others that follow from the state and the last action.
    """

    def __init__(self, columns: Sequence[int], readings: Sequence[Reading] | None = None) -> None:
        self.columns, self.derived = np.array(columns, int), np.zeros(0, int)
        self.readings = readings

    def aim(self, env: Env, row: np.ndarray, showing: np.ndarray) -> Any:
        """The state for `put` that shows the flat observation `row`, given that `env` is now `showing` another.

        What an observation leaves out stays as the simulator has it. So does an entry that already reads right,
        since the observation may have clipped it.
        """
        if self.readings is None:
            return row
        state = _simulator_state(env)
        for entry, column, scale, offset, sine_column in self.readings:
            if sine_column is not None:
                state[entry] = np.arctan2(row[sine_column], row[column])
            elif row[column] != showing[column]:
                state[entry] = scale * float(row[column]) + offset
        return state

    def put(self, env: Env, state: Any) -> None:
        """Put `env`, which must be within an episode, into a state from `aim`."""
        simulator = _simulator(env)
        if self.readings is None:
            getattr(_down_to_hook(env)[-1], HOOK)(_unflatten(env.spaces.observation, state))
        elif _is_mujoco(simulator):
            positions = len(simulator.data.qpos)
            simulator.set_state(state[:positions], state[positions:])
        else:
            simulator.state = state.copy()


class _Step(NamedTuple):
    before: np.ndarray
    action: Any
    after: np.ndarray
    state_after: np.ndarray


def find_state_setter(env: Env, actions: np.ndarray, seed: int) -> tuple[StateSetter | None, int]:
    """Find out how `env` can be put into an observed state. Returns the setter or None, and the steps that it took.

    Without a hook, only gymnasium's own MuJoCo and classic control tasks are touched: anything else may be a robot.
    On those it takes some fifty random `actions`, and sees which columns of the observation follow the simulator's
    state. That reading passes if it makes some of those steps happen again in other episodes.
    """
    if _hook_sees_the_same_observations(env, seed):
        return StateSetter(range(env.spaces.observation.size)), 0
    if not _is_known_simulator(_simulator(env)):
        return None, 0
    steps = _random_steps(env, actions, seed)
    rows = np.array([step.after for step in steps], float)
    readings = _match(np.stack([step.state_after for step in steps]), rows)
    columns = {column for each in readings for column in (each.column, each.sine_column) if column is not None}
    setter = StateSetter(sorted(columns), readings)
    if not readings:
        return None, len(steps)
    usual = np.array([abs(step.after - step.before) for step in steps]).mean(axis=0)
    misses = np.array(list(_repeat(env, setter, steps, seed))) / np.where(usual > 0, usual, 1)
    is_drawn_at_reset = (usual == 0) & (np.ptp(rows, axis=0) > 0)
    repeats = (np.median(misses, axis=0) < _REPEAT_TOLERANCE) & ~is_drawn_at_reset
    setter.derived = np.setdiff1d(np.flatnonzero(repeats), setter.columns)
    works = np.median(misses[:, setter.columns].mean(axis=1)) < _REPEAT_TOLERANCE
    return setter if works else None, len(steps) + len(misses)


def _random_steps(env: Env, actions: np.ndarray, seed: int) -> list[_Step]:
    """Short episodes, since some entries, such as a target's place, change only at a reset."""
    flatten, steps, ended = env.spaces.observation.flatten_one, [], True
    for index, action in enumerate(actions):
        if ended or env.timestep >= _TRIAL_LENGTH:
            before = flatten(env.reset(seed + index))
        observation, _, terminated, truncated = env.step(action)
        steps.append(_Step(before, action, flatten(observation), _simulator_state(env)))
        before, ended = steps[-1].after, terminated or truncated
    return steps


def _match(states: np.ndarray, rows: np.ndarray) -> list[Reading]:
    """A reading for each entry of the (N, entries) states that the (N, columns) observations show."""
    # A column may be clipped, so its extreme values say nothing.
    inside = (rows > rows.min(axis=0)) & (rows < rows.max(axis=0))
    counts = np.maximum(inside.sum(axis=0), 1)

    def centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = (values * inside).sum(axis=0) / counts
        return (values - mean) * inside, mean

    columns, column_means = centred(rows)
    readings = []
    for entry, values in enumerate(states.T):
        if not np.ptp(values):
            continue
        entries, entry_means = centred(values[:, None])
        scales = (entries * columns).sum(axis=0) / np.maximum((columns**2).sum(axis=0), 1e-300)
        misses = np.where(counts > _TRIAL_LENGTH, abs(entries - scales * columns).max(axis=0), np.inf) / np.ptp(values)
        cosine, sine = (abs(rows - wave(values)[:, None]).max(axis=0) for wave in (np.cos, np.sin))
        column = int(misses.argmin())
        # The sine of a small angle is nearly the angle itself, so angles are tried first.
        if max(cosine.min(), sine.min()) < 1e-6 and sine.min() < abs(rows - values[:, None]).max(axis=0).min():
            readings.append(Reading(entry, int(cosine.argmin()), sine_column=int(sine.argmin())))
        elif np.allclose(rows[inside[:, column], column], values[inside[:, column]], 1e-6, 0) and misses[column] < 1:
            readings.append(Reading(entry, column))
        elif misses[column] < _ROUNDING:
            offset = entry_means[column] - scales[column] * column_means[column]
            readings.append(Reading(entry, column, float(scales[column]), float(offset)))
    return readings


def _repeat(env: Env, setter: StateSetter, steps: list[_Step], seed: int) -> Iterator[np.ndarray]:
    """Take some of the steps again, and yield how far each misses in each column."""
    flatten = env.spaces.observation.flatten_one
    for index, step in enumerate(steps[1 :: max(len(steps) // _CHECKED_STEPS, 1)]):
        showing = flatten(env.reset(seed + len(steps) + index))
        setter.put(env, setter.aim(env, step.before, showing))
        yield abs(flatten(env.step(step.action)[0]) - step.after)


def _down_to_hook(env: Env) -> list[Any]:
    """The layers from the outside to the first whose class has the hook. Empty if none has."""
    layers = list(wrappers(env.raw))
    return next((layers[: depth + 1] for depth, layer in enumerate(layers) if hasattr(type(layer), HOOK)), [])


def _hook_sees_the_same_observations(env: Env, seed: int) -> bool:
    """Whether there is a hook, with no wrapper around it that changes observations, which it would misread."""
    layers = _down_to_hook(env)
    if not layers:
        return False
    outer = [type(layer) for layer in layers[:-1] if type(layer).__name__ not in _BOOKKEEPING]
    if any(base.__name__ == "ObservationWrapper" for each in outer for base in each.__mro__):
        return False
    if all(each.reset.__qualname__ == "Wrapper.reset" for each in outer):
        return True
    inner, shown = [
        each.spaces.observation.flatten_one(each.reset(seed)) for each in (Env(layers[-1], owned=False), env)
    ]
    return np.array_equal(inner, shown)


def _is_known_simulator(simulator: Any) -> bool:
    """Whether it is one of gymnasium's own tasks, or a subclass that changes only how the task is set up."""
    for base in type(simulator).__mro__:
        if base.__module__.startswith(_SIMULATORS):
            return True
        if any(hasattr(member, "__get__") and name not in _SETUP_METHODS for name, member in vars(base).items()):
            return False
    return False


def _simulator(env: Env) -> Any:
    return getattr(env.raw, "unwrapped", env.raw)


def _is_mujoco(simulator: Any) -> bool:
    return hasattr(simulator, "set_state") and hasattr(getattr(simulator, "data", None), "qvel")


def _simulator_state(env: Env) -> np.ndarray:
    """MuJoCo's positions and velocities, or the vector `state` that classic control tasks keep."""
    simulator = _simulator(env)
    if _is_mujoco(simulator):
        return np.concatenate([simulator.data.qpos, simulator.data.qvel])
    return np.array(simulator.state, float)


def _unflatten(space: Space, row: np.ndarray) -> Any:
    """A flat row as the observation that it was made from."""
    if space.parts:
        pieces = np.split(row, np.cumsum([part.size for part in space.parts.values()])[:-1])
        parts = {key: _unflatten(part, piece) for (key, part), piece in zip(space.parts.items(), pieces)}
        return parts if space.kind == "Dict" else tuple(parts.values())
    if space.categorical:
        row = np.array([piece.argmax() for piece in np.split(row, np.cumsum(space.choices)[:-1])]) + space.low
    return int(row[0]) if space.kind == "Discrete" else row.astype(space.dtype).reshape(space.shape)
