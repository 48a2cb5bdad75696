"""One interface over gymnasium, gym 0.26 and the older gym API."""

from __future__ import annotations

import inspect
import reprlib
from typing import Any, Callable, Iterator, Mapping

from irl_lib.envs.info import TRUE_REWARD, as_number, as_reward, success_so_far
from irl_lib.envs.spaces import spaces_of
from irl_lib.errors import UsageError

DEFAULT_MAX_PATHLENGTH = 1000


class Env:
    """Wraps an environment of any of the three APIs, and ends its episodes at `max_pathlength` steps.

    Attributes:
        timestep: how many steps the episode has had.
        info: what the last step gave besides.
        success: whether the episode so far counts as a success, or None if the environment has not said.
    """

    def __init__(self, raw: Any, max_pathlength: int | None = None, owned: bool = True) -> None:
        missing = [name for name in ("reset", "step", "observation_space", "action_space") if not hasattr(raw, name)]
        if missing:
            raise UsageError(f"A {type(raw).__name__} is not an environment: it has no {', '.join(missing)}.")
        self.raw = raw
        self.spaces = spaces_of(raw, episode_limit(max_pathlength, time_limit(raw)))
        self.has_learned_reward = has_learned_reward(raw)
        self.timestep = 0
        self.info: dict[str, Any] = {}
        self.success: bool | None = None
        self._owned = owned
        self._reset_takes_seed = _reset_takes_seed(raw)
        self._discrete = self.spaces.action.kind == "Discrete"
        self._limit = self.spaces.max_pathlength
        self._stepped = _past_bookkeeping(raw) if owned else raw

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode and return its first observation."""
        self.timestep, self.success = 0, None
        if seed is not None and self._reset_takes_seed:
            result = self.raw.reset(seed=seed)
        else:
            seeder = _seed_method(self.raw)
            if seeder and seed is not None:
                seeder(seed)
            result = self.raw.reset()
        return result[0] if self._has_info(result) else result

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # The older API's bare observation looks the same if its space is Tuple(anything, Dict).
        parts = self.spaces.observation.parts
        return not (list(parts) == [0, 1] and parts[1].kind == "Dict" and set(result[1]) == set(parts[1].parts))

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return (observation, reward, terminated, truncated). At most one of the flags is set."""
        result = self._stepped.step(int(action) if self._discrete else action)
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            observation, reward, terminated, truncated, info = _from_older_api(result)
        self.timestep += 1
        if isinstance(info, dict):
            self.info = info
            if "success" in info or "is_success" in info:
                self.success = success_so_far(self.success, info)
        reward = float(reward) if isinstance(reward, (float, int)) else as_reward(reward)
        if terminated:
            return observation, reward, True, False
        return observation, reward, False, bool(truncated) or self.timestep >= self._limit

    def reported(self, reward: float) -> float:
        """The last step's `reward` as it is reported: the environment's own, if a learned one stands in for it."""
        return as_number(self.info.get(TRUE_REWARD)) if self.has_learned_reward else reward

    def timed(self, function: Callable[[], Any]) -> Any:
        """Return `function()`, which works on `raw` itself. In a sampler it counts as one step for `step_timeout`."""
        return function()

    def close(self) -> None:
        """Close the environment, unless it is the user's own instance."""
        if self._owned and hasattr(self.raw, "close"):
            self.raw.close()


def _from_older_api(result: Any) -> tuple[Any, Any, bool, bool, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 4:
        raise UsageError(
            "The environment's step must return (observation, reward, terminated, truncated, info), "
            f"not {reprlib.repr(result)}."
        )
    observation, reward, done, info = result
    truncated = done and isinstance(info, Mapping) and info.get("TimeLimit.truncated", False)
    return observation, reward, done and not truncated, truncated, info


def _layers(raw: Any) -> Iterator[Any]:
    """The environment and all that it holds in `env`, from the outside in. That may be a wrapped one or a simulator."""
    while raw is not None:
        yield raw
        raw = getattr(raw, "__dict__", {}).get("env")


def _past_bookkeeping(raw: Any) -> Any:
    """The environment inside the outer wrappers that gymnasium's `make` adds. `Env` does their work in less time."""
    while type(raw).__name__ in ("TimeLimit", "OrderEnforcing") and type(raw).__module__.startswith("gymnasium."):
        raw = raw.env
    return raw


def _is_wrapper(layer: Any) -> bool:
    return any(base.__name__ in ("Wrapper", "VectorWrapper") for base in type(layer).__mro__)


def wrappers(raw: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    for layer in _layers(raw):
        yield layer
        if not _is_wrapper(layer):
            return


def has_learned_reward(raw: Any) -> bool:
    """Whether a `LearnedRewardWrapper` is among the layers."""
    names = {base.__name__ for layer in _layers(raw) for base in type(layer).__mro__}
    return "LearnedRewardWrapper" in names


def time_limit(raw: Any) -> int | None:
    """The length at which the environment ends its episodes, if it says."""
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in _layers(raw)]
    return min((int(limit) for limit in limits if limit), default=None)


def episode_limit(max_pathlength: int | None, own_limit: int | None) -> int:
    """The length at which episodes end, from the user's setting and the environment's own limit."""
    if own_limit and max_pathlength and max_pathlength > own_limit:
        raise UsageError(
            f"max_pathlength is {max_pathlength}, but the environment ends its episodes at {own_limit} steps. "
            f"Raise its own limit: env_kwargs max_episode_steps={max_pathlength}."
        )
    return int(max_pathlength or own_limit or DEFAULT_MAX_PATHLENGTH)


def _seed_method(raw: Any) -> Callable[[int], Any] | None:
    """The older API's `seed`, which not every wrapper passes on."""
    return next((layer.seed for layer in _layers(raw) if callable(getattr(layer, "seed", None))), None)


def _reset_takes_seed(raw: Any) -> bool:
    for layer in _layers(raw):
        if not hasattr(layer, "reset"):
            break
        parameters = inspect.signature(layer.reset).parameters
        names_seed = "seed" in parameters
        # What an environment does with its simulator is its own affair. A wrapper only passes the seed on,
        # unless it is the user's own bridge to the older API.
        library_wrapper = str(getattr(layer.reset, "__module__", "")).partition(".")[0] in ("gym", "gymnasium")
        if names_seed and not (_is_wrapper(layer) and (library_wrapper or hasattr(type(layer), "seed"))):
            return True
        if not (names_seed or any(each.kind is each.VAR_KEYWORD for each in parameters.values())):
            return False
    return names_seed or _seed_method(raw) is None
