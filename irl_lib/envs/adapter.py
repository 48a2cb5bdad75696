"""One interface over gymnasium, gym 0.26 and the older gym API."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Iterator

import numpy as np

from irl_lib.envs.spaces import spaces_of
from irl_lib.errors import UsageError

DEFAULT_MAX_PATHLENGTH = 1000


class Env:
    """Wraps an environment of any of the three APIs, and ends its episodes at `max_pathlength` steps."""

    def __init__(self, raw: Any, max_pathlength: int | None = None, owned: bool = True) -> None:
        _check(raw)
        self.raw = raw
        limit = _time_limit(raw)
        if limit and max_pathlength and max_pathlength > limit:
            raise UsageError(
                f"max_pathlength is {max_pathlength}, but the environment ends its episodes at {limit} steps. "
                f"Raise its own limit: env_kwargs max_episode_steps={max_pathlength}."
            )
        self.spaces = spaces_of(raw, max_pathlength or limit or DEFAULT_MAX_PATHLENGTH)
        self.timestep = 0
        self._owned = owned
        self._reset_takes_seed = _reset_takes_seed(raw)
        self._discrete = self.spaces.action.kind == "Discrete"

    def reset(self, seed: int | None = None) -> Any:
        """Start an episode and return its first observation."""
        self.timestep = 0
        if seed is not None and self._reset_takes_seed:
            result = self.raw.reset(seed=seed)
        else:
            if seed is not None and hasattr(self.raw, "seed"):
                self.raw.seed(seed)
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
        result = self.raw.step(int(action) if self._discrete else action)
        if len(result) == 5:
            observation, reward, terminated, truncated, _ = result
        else:
            observation, reward, done, info = result
            truncated = done and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        self.timestep += 1
        reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        if terminated:
            return observation, reward, True, False
        return observation, reward, False, bool(truncated) or self.timestep >= self.spaces.max_pathlength

    def timed(self, function: Callable[[], Any]) -> Any:
        """Return `function()`, which works on `raw` itself. In a sampler it counts as one step for `step_timeout`."""
        return function()

    def close(self) -> None:
        """Close the environment, unless it is the user's own instance."""
        if self._owned and hasattr(self.raw, "close"):
            self.raw.close()


def _layers(raw: Any) -> Iterator[Any]:
    while raw is not None:
        yield raw
        raw = getattr(raw, "__dict__", {}).get("env")


def _check(raw: Any) -> None:
    if any(base.__name__ in ("VectorEnv", "VecEnv") for layer in _layers(raw) for base in type(layer).__mro__):
        raise UsageError(
            "This is a vector environment. Pass an id or a function that makes one environment, and set n_envs."
        )
    missing = [name for name in ("reset", "step", "observation_space", "action_space") if not hasattr(raw, name)]
    if missing:
        raise UsageError(f"A {type(raw).__name__} is not an environment: it has no {', '.join(missing)}.")


def _time_limit(raw: Any) -> int | None:
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in _layers(raw)]
    return min((int(limit) for limit in limits if limit), default=None)


def _reset_takes_seed(raw: Any) -> bool:
    # A wrapper's reset(**kwargs) says nothing of the environment inside it.
    signatures = [inspect.signature(layer.reset).parameters for layer in _layers(raw) if hasattr(layer, "reset")]
    return all(
        "seed" in names or any(name.kind is name.VAR_KEYWORD for name in names.values()) for names in signatures
    ) and ("seed" in signatures[-1] or not hasattr(raw, "seed"))
