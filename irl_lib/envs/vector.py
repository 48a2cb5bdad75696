"""Vector environments of gymnasium, in any autoreset mode, as copies that each run their own episodes."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple, Sequence

import numpy as np

from irl_lib.envs.adapter import episode_limit, has_learned_reward, time_limit, wrappers
from irl_lib.envs.info import SUCCESS_KEYS, TRUE_REWARD, success_so_far
from irl_lib.envs.spaces import Space, spaces_of
from irl_lib.errors import UsageError

# The values of gymnasium's AutoresetMode.
NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"
_MOST_UNSEEN_STEPS = 100


def is_vector(raw: Any) -> bool:
    """Whether this is a vector environment of gymnasium or gym, or follows their interface."""
    names = {base.__name__ for layer in wrappers(raw) for base in type(layer).__mro__}
    if "VecEnv" in names:
        raise UsageError(
            "This is a vector environment of Stable-Baselines. Pass one of gymnasium's, "
            "or a function that makes one environment, and set n_envs."
        )
    return "VectorEnv" in names or {"num_envs", "single_observation_space", "single_action_space"} <= set(dir(raw))


class VectorStep(NamedTuple):
    """One step of all copies. Each array has an entry for each copy."""

    #: Whether the step belongs to an episode. It does not if it only reset the copy, or if the copy is waiting.
    counted: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    #: How many steps each episode has had, this one included.
    timesteps: np.ndarray
    #: For each copy whose episode ends here, its last observation and whether it succeeded.
    endings: dict[int, tuple[Any, bool | None]]
    #: The entries of `info` that were asked for. It is empty if there are none.
    infos: list[dict[str, Any]]


class Vector:
    """Steps a vector environment. `observations` always holds what the copies' next actions must answer.

    An episode may have to end before the environment ends it, at `max_pathlength`. If that copy cannot be reset
    alone, it waits, uncounted, until the environment resets it or no other copy is left running.
    """

    def __init__(self, raw: Any, max_pathlength: int | None = None, owned: bool = True) -> None:
        self.raw, self.width, self._owned = raw, int(raw.num_envs), owned
        inner = getattr(raw, "unwrapped", raw)
        config = getattr(inner, "config", None)
        config = config if isinstance(config, dict) else {}  # EnvPool's settings
        if config.get("batch_size") not in (None, 0, self.width):
            raise UsageError("This EnvPool is asynchronous. Leave out its batch_size, so that all copies step at once.")
        limit = episode_limit(max_pathlength, _time_limit(inner) or config.get("max_episode_steps"))
        self.spaces = spaces_of(_Spaces(raw.single_observation_space, raw.single_action_space), limit)
        self._mode = _autoreset_mode(inner)
        # Wrappers and native vector environments may ignore or refuse gymnasium's reset_mask.
        plain = type(raw).__name__ in ("SyncVectorEnv", "AsyncVectorEnv") and hasattr(raw, "autoreset_mode")
        # Without shared memory, a worker of AsyncVectorEnv still resets at the next step though we have reset it.
        is_async = any(base.__name__ == "AsyncVectorEnv" for base in type(inner).__mro__)
        self._resets_twice = is_async and self._mode == NEXT_STEP and not inner.shared_memory
        self.resets_single_copies = (plain and not self._resets_twice) or self._mode == DISABLED
        self._takes_seed_list = plain
        self.has_learned_reward = _has_learned_reward(inner)
        self._info_keys = (*SUCCESS_KEYS, *([TRUE_REWARD] if self.has_learned_reward else []))

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Start an episode in every copy. An environment that takes only one seed gets the first."""
        seed = None if seeds is None else list(seeds) if self._takes_seed_list else seeds[0]
        if self._resets_twice:
            self._use_up_autoresets()
        result = self.raw.reset() if seed is None else self.raw.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError("A vector environment's reset must return (observations, info), as gymnasium's does.")
        self.observations = result[0]
        self.timesteps = np.zeros(self.width, int)
        self.success: list[bool | None] = [None] * self.width
        self._running = np.ones(self.width, bool)
        self._resetting = np.zeros(self.width, bool)

    def _use_up_autoresets(self) -> None:
        """Take unseen first steps until one ends no episode, after which no copy has a reset pending."""
        actions = self.spaces.action.clip(np.zeros((self.width, self.spaces.action.low.size)))
        for _ in range(_MOST_UNSEEN_STEPS):
            self.raw.reset()
            if not np.any(self.raw.step(actions)[2:4]):
                return
        raise UsageError("Episodes of one step need an AsyncVectorEnv with shared_memory=True, or a SyncVectorEnv.")

    def step(self, actions: np.ndarray, info_keys: Sequence[str] = (), cuts: Any = 0, wanted: Any = True) -> VectorStep:
        """Step every copy, and start the next episode of those that end.

        Args:
            actions: (width, …) values of the action space.
            info_keys: the entries of `info` to return.
            cuts: for each copy, a further length at which its episode ends, with neither flag set. 0 is none.
            wanted: the copies that the caller still listens to.
        """
        self.observations, rewards, terminated, truncated, info = self.raw.step(actions)
        rewards, terminated, truncated = (
            self._column(values, dtype, name)
            for values, dtype, name in (
                (rewards, float, "rewards"),
                (terminated, bool, "terminations"),
                (truncated, bool, "truncations"),
            )
        )
        counted, done = self._running, terminated | truncated
        timesteps = self.timesteps + counted
        terminated = terminated & counted
        truncated = (truncated | (timesteps >= self.spaces.max_pathlength)) & counted & ~terminated
        ended = terminated | truncated | (counted & (timesteps == cuts))
        infos = self._infos(info, (*self._info_keys, *info_keys), done)
        for index in np.flatnonzero(counted).tolist() if infos else ():
            self.success[index] = success_so_far(self.success[index], infos[index])
        endings = {}
        for index in np.flatnonzero(ended).tolist():
            endings[index] = self._last_observation(info, index, done[index]), self.success[index]
            self.success[index] = None
        self.timesteps = np.where(ended, 0, timesteps)
        self._start_episodes(ended, done, wanted)
        return VectorStep(counted, rewards, terminated, truncated, timesteps, endings, infos)

    def _column(self, values: Any, dtype: type, name: str) -> np.ndarray:
        if values is None or np.size(values) != self.width:
            raise UsageError(f"The {name} of {self.width} environments cannot have the shape {np.shape(values)}.")
        return np.asarray(values).astype(dtype).reshape(self.width)

    def _start_episodes(self, ended: np.ndarray, done: np.ndarray, wanted: Any) -> None:
        """`ended` marks the episodes that have ended for us, and `done` those that the environment has ended."""
        restarted = done if self._mode == SAME_STEP else self._resetting
        if self.resets_single_copies:
            if (ended & ~restarted).any():
                self.observations, _ = self.raw.reset(options={"reset_mask": ended & ~restarted})
            return
        self._running = (self._running & ~ended) | restarted
        self._resetting = done & ~restarted
        if np.any(wanted) and not ((self._running | self._resetting) & wanted).any():
            self.reset()

    def _last_observation(self, info: dict[str, Any], index: int, done: bool) -> Any:
        if not (done and self._mode == SAME_STEP):
            return pick(self.spaces.observation, self.observations, index)
        finals = info.get("final_obs", info.get("final_observation"))  # the second before gymnasium 1.0
        if finals is None:
            raise UsageError("A vector environment that resets in the same step must give info['final_obs'].")
        listed = isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype.kind == "O")
        return finals[index] if listed else pick(self.spaces.observation, finals, index)

    def _infos(self, info: dict[str, Any], keys: Sequence[str], done: np.ndarray) -> list[dict[str, Any]]:
        # After a reset in the same step, the step's own info has moved.
        final = info.get("final_info") if self._mode == SAME_STEP else None
        if final is None and not any(key in info for key in keys):
            return []
        infos = [_entries(info, keys, index) for index in range(self.width)]
        if final is not None:
            for index in np.flatnonzero(done).tolist():
                infos[index] = _entries(final, keys, index) if isinstance(final, dict) else final[index]
        return infos

    def close(self) -> None:
        """Close the environment, unless it is the user's own instance."""
        if self._owned and hasattr(self.raw, "close"):
            self.raw.close()


class FirstCopy:
    """A vector environment's first copy as an ordinary environment. The others take the same actions, unseen."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self.observation_space = vector.raw.single_observation_space
        self.action_space = vector.raw.single_action_space
        self._max_episode_steps = vector.spaces.max_pathlength

    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        self.vector.reset(None if seed is None else range(seed, seed + self.vector.width))
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        vector = self.vector
        step = vector.step(vector.spaces.action.clip(np.array([action] * vector.width)))
        observation = step.endings[0][0] if 0 in step.endings else self._observation()
        return observation, step.rewards[0], step.terminated[0], step.truncated[0], step.infos[0] if step.infos else {}

    def _observation(self) -> Any:
        return pick(self.vector.spaces.observation, self.vector.observations, 0)

    def close(self) -> None:
        self.vector.close()


class _Spaces(NamedTuple):
    observation_space: Any
    action_space: Any


def pick(space: Space, batch: Any, index: int) -> Any:
    """A copy of one value out of a batch, which for a Dict or Tuple is a dict or tuple of batches."""
    if not space.parts:
        return np.array(batch[index])
    parts = {key: pick(part, batch[key], index) for key, part in space.parts.items()}
    return parts if space.kind == "Dict" else tuple(parts.values())


def _entries(info: dict[str, Any], keys: Sequence[str], index: int) -> dict[str, Any]:
    """One copy's share of a vector's info, in which `_key` marks the copies that gave `key`."""
    given = [key for key in keys if key in info and (f"_{key}" not in info or info[f"_{key}"][index])]
    return {key: info[key][index] for key in given if np.ndim(info[key])}


def _autoreset_mode(inner: Any) -> str:
    # The attribute comes first, since SyncVectorEnv writes its mode into metadata that its class of task shares.
    mode = getattr(inner, "autoreset_mode", None) or getattr(inner, "metadata", {}).get("autoreset_mode")
    if mode is not None:
        mode = getattr(mode, "value", mode)
        if mode not in (NEXT_STEP, SAME_STEP, DISABLED):
            raise UsageError(f"The autoreset mode {mode!r} is none of {NEXT_STEP}, {SAME_STEP} and {DISABLED}.")
        return str(mode)
    # gym, and gymnasium before 1.0, always reset in the same step.
    packages = {base.__module__.partition(".")[0] for base in type(inner).__mro__} & {"gym", "gymnasium"}
    older = any(sys.modules[name].__version__.startswith("0.") for name in packages)
    return SAME_STEP if older and not hasattr(inner, "all_env_ids") else NEXT_STEP  # EnvPool never did


def _time_limit(inner: Any) -> int | None:
    if getattr(inner, "envs", None):
        return time_limit(inner.envs[0])
    spec = inner.call("spec")[0] if type(inner).__name__ == "AsyncVectorEnv" else getattr(inner, "spec", None)
    return getattr(inner, "max_episode_steps", None) or getattr(spec, "max_episode_steps", None)


def _has_learned_reward(inner: Any) -> bool:
    if getattr(inner, "envs", None):
        return has_learned_reward(inner.envs[0])
    # The copies of an AsyncVectorEnv live in other processes, but their text names their wrappers.
    return type(inner).__name__ == "AsyncVectorEnv" and "<LearnedRewardWrapper" in inner.call("__str__")[0]
