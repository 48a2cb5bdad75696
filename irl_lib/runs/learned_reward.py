"""A run's reward, for use without the run. Nothing here imports TensorFlow."""

from __future__ import annotations

import copy
import pathlib
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import gymnasium
import numpy as np

from irl_lib.discriminators.base import Discriminator, row_names
from irl_lib.envs.spaces import Space
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.nn.ops import Arrays
from irl_lib.runs.folder import DISCRIMINATOR, has_config, read_config, read_network

_ROWS_AT_ONCE = 50_000


class OptionRewards(NamedTuple):
    """Each option's own reward and its weight in the gate: (options,) each, or (N, options) for a batch."""

    rewards: np.ndarray
    weights: np.ndarray


class LearnedReward:
    """Scores transitions as the environment gives them: one, or a batch along a first axis.

    Leave out what the reward does not look at. A batch of Dict or Tuple observations is a list of them, or one
    dict or tuple of arrays. `log_odds` and `gamma` are the run's, for the value of an episode's end.
    """

    def __init__(self, discriminator: Discriminator, log_odds: float | None = None, gamma: float = 0.99) -> None:
        if not hasattr(discriminator, "spaces"):
            raise UsageError("The discriminator has no sizes yet. Take it from a model, or use load_reward.")
        self.discriminator, self.spaces = discriminator, discriminator.spaces
        self._log_odds, self._gamma = log_odds, gamma

    def __call__(self, observation: Any, action: Any = None, next_observation: Any = None) -> Any:
        """The reward: a float, or (N,) for a batch."""
        return self._apply(self.discriminator.get_learned_reward, observation, action, next_observation)

    def options(self, observation: Any, action: Any = None, next_observation: Any = None) -> OptionRewards:
        """OptionGAN's options. The whole reward comes from their mixed logit, so it is not their weighted mean."""

        def both(**rows: Any) -> np.ndarray:
            return np.stack(self.discriminator.get_options(**rows), axis=-1)

        return OptionRewards(*np.moveaxis(self._apply(both, observation, action, next_observation), -1, 0))

    def uncertainty(self, observation: Any, action: Any = None, next_observation: Any = None) -> Any:
        """The standard deviation of the rewards of Bayesian GAIL's particles."""
        return self._apply(self.discriminator.get_uncertainty, observation, action, next_observation)

    def ending(self, observation: Any, action: Any = None, next_observation: Any = None) -> Any:
        """What the transition earns besides if it terminates its episode. Mostly 0, unless the expert finishes."""

        def value(**rows: Any) -> np.ndarray:
            wanted = {name: rows.get(name) for name in row_names(self.discriminator)}
            return self.discriminator.get_ending_reward(self._log_odds, self._gamma, **wanted)

        return self._apply(value, observation, action, next_observation)

    def wrap(self, env: Any, ending: bool = True) -> LearnedRewardWrapper:
        """`env` with this reward in place of its own."""
        return LearnedRewardWrapper(env, self, ending)

    def _apply(self, score: Callable[..., np.ndarray], observation: Any, action: Any, next_observation: Any) -> Any:
        rows: Arrays = {}
        rows["observations"], single = _rows(self.spaces.observation, observation, "observation")
        count = len(rows["observations"])
        if next_observation is not None:
            rows["next_observations"], _ = _rows(self.spaces.observation, next_observation, "next_observation")
        if action is not None:
            rows["actions"] = _actions(self.spaces.action, action, count)
        if any(len(values) != count for values in rows.values()):
            raise UsageError(f"There are {count} observations, but {len(rows['next_observations'])} next ones.")
        parts = [
            score(**{name: values[start : start + _ROWS_AT_ONCE] for name, values in rows.items()})
            for start in range(0, count, _ROWS_AT_ONCE)
        ]
        scores = np.concatenate(parts).astype(np.float64)
        return scores if not single else scores[0] if scores.ndim > 1 else float(scores[0])


def _batch(space: Space, values: Any) -> tuple[Any, bool]:
    """The form that `space.flatten` takes, and whether `values` was a single one."""
    if not space.parts:
        array = np.asarray(values, np.float64)
        if space.shape not in (array.shape, array.shape[1:]):
            raise ValueError(f"the shape is {array.shape}")
        if space.kind != "Box" and (array % 1).any():
            raise ValueError("it takes whole numbers")
        return (array[None], True) if array.shape == space.shape else (array, False)
    if isinstance(values, list):
        return _batch(space, space.stack(values))[0], False
    if not isinstance(values, (Mapping, tuple)) or len(values) != len(space.parts):
        raise ValueError("the parts differ")
    parts = {key: _batch(part, values[key]) for key, part in space.parts.items()}
    return {key: batch for key, (batch, _) in parts.items()}, all(single for _, single in parts.values())


def _rows(space: Space, values: Any, name: str) -> tuple[np.ndarray, bool]:
    try:
        batch, single = _batch(space, values)
        rows = space.flatten(batch)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise UsageError(f"{name} is neither one value of {space} nor a batch of them: {error}.") from error
    if not (len(rows) and np.isfinite(rows).all()):
        raise UsageError(f"{name} is empty, or holds NaN or infinite values.")
    return rows, single


def _actions(space: Space, values: Any, count: int) -> np.ndarray:
    try:
        if count > 1 and len(values) != count:
            raise ValueError("the first axis differs")
        actions = np.reshape(np.asarray(values, np.float64), (count, *space.shape))
    except (ValueError, TypeError) as error:
        raise UsageError(f"action must hold one value of {space} for each of the {count} observations.") from error
    _rows(space, actions, "action")
    return space.clip(actions)


class LearnedRewardWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Replaces an environment's reward by `reward`, a `LearnedReward` or a run's folder.

    The environment's own goes to `info["true_reward"]`. With `ending`, a terminal step also earns `reward.ending`,
    without which a positive reward would pay for never finishing.
    """

    def __init__(self, env: Any, reward: LearnedReward | PathLike, ending: bool = True) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(f"Wrap one environment of gymnasium, as gymnasium.make gives, not a {type(env).__name__}.")
        gymnasium.utils.RecordConstructorArgs.__init__(self, reward=reward, ending=ending)
        gymnasium.Wrapper.__init__(self, env)
        self.learned_reward = reward if isinstance(reward, LearnedReward) else load_reward(reward)
        for name in ("observation", "action"):
            ours, theirs = getattr(self.learned_reward.spaces, name), Space.of(getattr(env, f"{name}_space"))
            if repr(ours) != repr(theirs):
                raise UsageError(f"The reward has the {name} space {ours}, but the environment has {theirs}.")
        self._ending = ending
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        # A copy, since an environment may change its array in place.
        self._observation = copy.deepcopy(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("Call reset on the wrapper before step.")
        observation, true_reward, terminated, truncated, info = self.env.step(action)
        transition, self._observation = (self._observation, action, observation), copy.deepcopy(observation)
        reward = self.learned_reward(*transition)
        if terminated and self._ending:
            reward += self.learned_reward.ending(*transition)
        # A vector environment gives all its entries the type of the first, which must not be an int.
        return observation, reward, terminated, truncated, {**info, "true_reward": float(true_reward)}


def load_reward(run: PathLike, discriminator_class: type[Discriminator] | None = None) -> LearnedReward:
    """Load the reward that a run has learned. This does not import TensorFlow.

    A discriminator class of your own must be imported first, or passed as `discriminator_class`.
    """
    path = pathlib.Path(run).expanduser()
    # The value of an ending is in config.json, also where `run` names the discriminator's own file.
    folder = path.parent if path.name == DISCRIMINATOR else path
    config = read_config(folder) if has_config(folder) else {"settings": {}}
    if config["settings"] and "discriminator" not in config["settings"]:
        raise UsageError(f"{run} has learned no reward. Only the adversarial methods and curiosity do.")
    discriminator = read_network(run, DISCRIMINATOR, Discriminator, discriminator_class)
    return LearnedReward(discriminator, config.get("absorbing_log_odds"), config["settings"].get("algo.gamma", 0.99))
