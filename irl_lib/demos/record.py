"""Recording demonstrations from any function of an observation, or any model with `predict`."""

from __future__ import annotations

import copy
import math
from typing import Any, Callable

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.layouts import to_paths
from irl_lib.demos.paths import Path, naming
from irl_lib.envs.adapter import Env
from irl_lib.envs.predictor import Predictor
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Space, as_rows
from irl_lib.errors import DemonstrationError, UsageError


def record_rollouts(
    env: Any,
    act: Any,
    episodes: int,
    seed: int | None = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    max_pathlength: int | None = None,
    on_reset: Callable[[], Any] = lambda: None,
    deterministic: bool = True,
) -> list[Path]:
    """Run `act` for whole episodes and return their paths.

    Args:
        env: an id, a factory or an instance.
        act: a policy, a model with Stable-Baselines3's `predict`, or a function from an observation to an action.
            The action is clipped to the action space, then taken and stored.
        seed: for the first reset.
        max_pathlength: where to cut an episode; by default the environment's time limit, or 1000 if it has none.
        on_reset: called before each episode, for a function that has a memory.
        deterministic: whether a policy or a model acts without noise.
    """
    if not isinstance(episodes, (int, np.integer)) or episodes < 1:
        raise UsageError(f"episodes must be a whole number from 1 up, not {episodes!r}.")
    predicts = Predictor.accepts(act)
    if not (predicts or callable(act)):
        raise UsageError("act must be a function, a policy, or a model with Stable-Baselines3's predict.")
    if not (predicts or deterministic):
        raise UsageError("deterministic=False is for a policy or a model. A function adds its own noise.")
    if not isinstance(env, EnvSource):
        env = EnvSource(env, env_kwargs, max_pathlength)
    elif env_kwargs or max_pathlength:
        raise UsageError("An EnvSource already has its env_kwargs and max_pathlength.")
    source = f"recording of {env.id or 'an environment'}"
    predictor = Predictor(act, env.spaces) if predicts else None
    choose = (lambda observation: predictor.act(observation, deterministic)[0]) if predictor else act
    running = env.make()
    recorded = []
    try:
        for index in range(episodes):
            on_reset()
            if predictor:
                predictor.reset()
            recorded.append(_episode(running, choose, None if index else seed, index))
    finally:
        running.close()
    with naming(source):
        return to_paths(recorded, source)


def _episode(env: Env, act: Callable[[Any], Any], seed: int | None, index: int) -> dict[str, Any]:
    observation, space = env.reset(seed), env.spaces.observation
    space.flatten_one(observation)  # refuses what is no observation
    # Copies, since an environment or a policy may change an array in place.
    observations = [copy.deepcopy(observation)]
    actions: list[np.ndarray] = []
    rewards: list[float] = []
    terminated = truncated = False
    while not (terminated or truncated):
        action = act(observation)
        if not _is_ready(action, env.spaces.action):
            action = _checked(action, env.spaces.action, f"episode {index}, step {len(rewards)}")
        actions.append(action.copy())
        observation, reward, terminated, truncated = env.step(action)
        space.flatten_one(observation)
        observations.append(observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation))
        rewards.append(reward)
    return {
        "observations": nests.map_leaves(_single_precision, space.stack(observations)),
        "actions": np.array(actions),
        "rewards": np.array(rewards),
        "terminated": bool(terminated),
        "truncated": bool(truncated),
    }


def _is_ready(action: Any, space: Space) -> bool:
    """Whether it is a value of the space as it stands, as a policy's vector of actions is."""
    if type(action) is not np.ndarray or action.dtype != space.dtype or action.shape != space.shape or action.ndim != 1:
        return False
    entries = zip(space.low.tolist(), action.tolist(), space.high.tolist())
    return all(low <= value <= high and math.isfinite(value) for low, value, high in entries)


def _checked(action: Any, space: Space, where: str) -> np.ndarray:
    if isinstance(action, tuple) and len(action) == 2 and (action[1] is None or isinstance(action[1], dict)):
        raise DemonstrationError("act returned a pair. Return only the action, or pass the policy itself.")
    with naming(f"act at {where}"):
        values = nests.as_numbers(action, "the action")
        if values.size != space.low.size:
            raise DemonstrationError(f"the action has shape {values.shape}, but {space} needs {space.shape}.")
        if not np.isfinite(values).all() or (space.kind != "Box" and (values % 1).any()):
            raise DemonstrationError(f"{values.tolist()} is no action of {space}.")
    return space.clip(values[None])[0]


def _single_precision(array: np.ndarray) -> np.ndarray:
    """Networks see float32, and it halves the file. Values that it would lose stay as they are."""
    return as_rows(array) if array.dtype == np.float64 else array
