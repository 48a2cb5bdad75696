"""A run's reward, for use without the run. Nothing here imports TensorFlow."""

from __future__ import annotations

import copy
import hashlib
import pathlib
import shlex
import warnings
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import gymnasium
import numpy as np

from irl_lib.demos.checking.features import Features
from irl_lib.discriminators.base import Discriminator, absorbed_steps, row_names
from irl_lib.envs.spaces import Space
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.nn.ops import Arrays
from irl_lib.runs import folder as run_folder
from irl_lib.runs.files import read_archive, reading
from irl_lib.runs.folder import DISCRIMINATOR, RANKED_REWARD

_ROWS_AT_ONCE = 50_000
#: Files that were copied together get times of writing that are at most this far apart.
_COPYING_SECONDS = 2


class OptionRewards(NamedTuple):
    """Each option's own reward and its weight in the gate: (options,) each, or (N, options) for a batch."""

    rewards: np.ndarray
    weights: np.ndarray


class LearnedReward:
    """Scores transitions as the environment gives them: one, or a batch along a first axis.

    Leave out what the reward does not look at. A batch of Dict or Tuple observations is a list of them, or one
    dict or tuple of arrays.

    Args:
        discriminator: the network.
        log_odds: where the expert finishes early, how much likelier it is to have finished than the run's learner.
        gamma: the discount with which the steps after an episode's end are summed.
        floor: where the expert does not finish early, what each of those steps earns. It is at most 0.
        features: the part of the observation that the network sees, if that is not all of it.
    """

    def __init__(
        self,
        discriminator: Discriminator,
        log_odds: float | None = None,
        gamma: float = 0.99,
        floor: float = 0.0,
        features: Features | None = None,
    ) -> None:
        if not hasattr(discriminator, "spaces"):
            raise UsageError("The discriminator has no sizes yet. Take it from a model, or use load_reward.")
        self.discriminator, self.features = discriminator, features or Features(None, discriminator.spaces)
        self.spaces = self.features.env_spaces
        self.log_odds, self.gamma, self.floor = log_odds, gamma, floor
        #: The folder that it was loaded from or saved in, if any.
        self.run: pathlib.Path | None = None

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
        """What the transition earns besides if it terminates its episode.

        It is high where the expert finishes like that. Elsewhere it is 0, or less if the reward can be negative.
        """
        return self._apply(self._ending, observation, action, next_observation)

    def _ending(self, **rows: Any) -> np.ndarray:
        wanted = {name: rows.get(name) for name in row_names(self.discriminator)}
        own = self.discriminator.get_ending_reward(self.log_odds, self.gamma, **wanted)
        return own + absorbed_steps(self.gamma, self.spaces.max_pathlength) * self.floor

    def score_rows(self, rows: Arrays) -> np.ndarray:
        """The reward, (N,), of flat rows of features by the names `observations`, `actions` and `next_observations`."""
        return _in_parts(self.discriminator.get_learned_reward, rows)

    def score_paths(self, paths: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """The reward of each step of a learner's paths, end to end, and each path's `ending`, or 0 if it has none."""
        names = row_names(self.discriminator)
        rows = self.features.of_rows({name: np.concatenate([path[name] for path in paths]) for name in names})
        ended = np.array([path["terminated"] for path in paths], bool)
        last, endings = np.cumsum([len(path["observations"]) for path in paths])[ended] - 1, np.zeros(len(paths))
        if ended.any():
            endings[ended] = self._ending(**{name: values[last] for name, values in rows.items()})
        return self.score_rows(rows), endings

    def returns(self, paths: list[dict[str, Any]], horizon: int) -> np.ndarray:
        """Each episode's sum of rewards. The steps from a termination to the `horizon` count at the ending's worth."""
        reward = copy.copy(self)
        reward.gamma = reward.gamma or 1.0  # without a future, an ending would be worth nothing
        rewards, endings = reward.score_paths(paths)
        lengths = np.array([len(path["observations"]) for path in paths])
        after_the_end = np.maximum(horizon - lengths, 0) * endings / absorbed_steps(reward.gamma, horizon)
        return np.add.reduceat(rewards, np.cumsum(lengths) - lengths) + after_the_end

    def check_spaces(self, observation: Space, action: Space) -> None:
        """Refuse an environment with other spaces than the reward's."""
        for name, theirs in (("observation", observation), ("action", action)):
            ours = getattr(self.spaces, name)
            if repr(ours) != repr(theirs):
                raise UsageError(f"The reward has the {name} space {ours}, but the environment has {theirs}.")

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
        scores = _in_parts(score, self.features.of_rows(rows))
        return scores if not single else scores[0] if scores.ndim > 1 else float(scores[0])


def _in_parts(score: Callable[..., np.ndarray], rows: Arrays) -> np.ndarray:
    if len(rows["observations"]) <= _ROWS_AT_ONCE:
        return np.array(score(**rows), np.float64)
    parts = [
        score(**{name: values[start : start + _ROWS_AT_ONCE] for name, values in rows.items()})
        for start in range(0, len(rows["observations"]), _ROWS_AT_ONCE)
    ]
    return np.concatenate(parts).astype(np.float64)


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
        if space.kind == "Box" and type(values) is np.ndarray and (values.shape, values.dtype) == (space.shape, "f"):
            rows, single = values.reshape(1, -1).copy(), True  # as a wrapped environment gives it at each step
        else:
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
        self.learned_reward.check_spaces(Space.of(env.observation_space), Space.of(env.action_space))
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


def load_reward(
    run: PathLike,
    discriminator_class: type[Discriminator] | None = None,
    *,
    ranked: bool = False,
    demo_features: Any = None,
) -> LearnedReward:
    """Load the reward that a run has learned. This does not import TensorFlow.

    Args:
        run: a run's folder, or the reward's file in it.
        discriminator_class: your own class, unless it is already imported.
        ranked: load what `fit_reward` has saved, and not the discriminator.
        demo_features: the run's setting of that name again, if it was a function.
    """
    path = pathlib.Path(run).expanduser()
    # The worth of an ending is in config.json, also where `run` names the reward's own file.
    folder = path.parent if path.name in (DISCRIMINATOR, RANKED_REWARD) else path
    config = config_of(folder)
    settings, ranked = config["settings"], ranked or path.name == RANKED_REWARD
    if path.is_dir() and ranked and not (path / RANKED_REWARD).exists():
        raise UsageError(
            f"{run} has no ranked reward yet. Fit one with fit_reward, or: irl-lib reward {shlex.quote(str(run))}"
        )
    if not ranked and "discriminator" not in settings and (folder / RANKED_REWARD).exists():
        raise UsageError(f"{run} has no discriminator, only a ranked reward. Load that with ranked=True.")
    if not ranked and settings and "discriminator" not in settings:
        raise UsageError(
            f"{run} has learned no reward. Only the adversarial methods and curiosity do. "
            "For any imitation run, fit_reward (irl-lib reward) fits one."
        )
    name = RANKED_REWARD if ranked else DISCRIMINATOR
    network = run_folder.read_network(run, name, Discriminator, discriminator_class)
    if ranked and path.is_dir() and is_stale(network, path):
        warnings.warn(f"{run} has trained on since its ranked reward was fitted. fit_reward renews it.", stacklevel=2)
    ending = {} if ranked else {"log_odds": config.get("absorbing_log_odds"), "floor": config.get("absorbing_floor", 0)}
    features = run_features(folder, demo_features)
    reward = LearnedReward(network, gamma=settings.get("algo.gamma", 0.99), features=features, **ending)
    reward.run = folder.resolve()
    return reward


def policy_digest(folder: pathlib.Path) -> str:
    """What tells a run's policy from any other, wherever the folder is copied."""
    with reading(folder, run_folder.POLICY) as path:
        arrays = read_archive(path)[1]
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


def is_stale(network: Any, folder: pathlib.Path) -> bool:
    """Whether the folder's ranked reward, `network`, was fitted to another policy than the one that is now there."""
    policy = folder / run_folder.POLICY
    if network.ranked_by_user or not policy.exists():
        return False
    if "policy" in network.recipe:
        return network.recipe["policy"] != policy_digest(folder)
    # Version 0.1.0 stored no digest.
    return policy.stat().st_mtime > (folder / RANKED_REWARD).stat().st_mtime + _COPYING_SECONDS


def config_of(folder: pathlib.Path) -> dict[str, Any]:
    """A run's config.json, or one without settings if the folder holds only a reward."""
    return run_folder.read_config(folder) if run_folder.has_config(folder) else {"settings": {}}


def run_features(folder: pathlib.Path, given: Any = None) -> Features | None:
    """What a run's rewards see, or None for the whole state. `given` stands in for a function."""
    settings = config_of(folder)["settings"]
    saved = settings.get("trainer.demo_features")
    holds_state = saved is None
    if holds_state:
        if given is not None:
            raise UsageError(f"{folder} was not trained with demo_features, so its reward takes whole observations.")
        saved = settings.get("trainer.state_columns")
        if not saved:
            return None
    with reading(folder, run_folder.POLICY) as path:
        spaces = run_folder.spaces_in(read_archive(path)[0])
    return Features(saved if given is None else given, spaces, holds_state)
