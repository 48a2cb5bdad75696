"""Acting with a model of another library, through the `predict` of Stable-Baselines3."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError


class Predictor:
    """Runs a model's `predict(observation, state, episode_start, deterministic)`, and carries its state along.

    Args:
        model: an object for which `accepts` holds.
        spaces: those of the environment in which it acts.
    """

    def __init__(self, model: Any, spaces: Spaces) -> None:
        if not self.accepts(model):
            raise UsageError(
                f"A {type(model).__name__} is no policy: it has no predict(observation, state, episode_start, "
                "deterministic)."
            )
        self.model, self.spaces = model, spaces
        self._state: Any = None
        self._starting = True

    @staticmethod
    def accepts(model: Any) -> bool:
        """Whether `model` has such a `predict`. Keras and scikit-learn use the name for another call."""
        try:
            inspect.signature(model.predict).bind(None, state=None, episode_start=None, deterministic=True)
        except (AttributeError, TypeError):
            return False
        return not isinstance(model, type)

    def is_recurrent(self, observation: Any) -> bool:
        """Whether the model answers `observation` with a state. A new episode starts afterwards."""
        self.act(observation)
        recurrent = self._state is not None
        self.reset()
        return recurrent

    def reset(self) -> None:
        """Start new episodes."""
        self._state, self._starting = None, True

    def act(self, observation: Any, deterministic: bool = True, count: int | None = None) -> tuple[Any, dict[str, Any]]:
        """Like `Policy.act`, with an empty `info`. `count` says that these are so many observations of a vector."""
        starts, space = np.full(count or 1, self._starting), self.spaces.action
        answer = self.model.predict(observation, state=self._state, episode_start=starts, deterministic=deterministic)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise UsageError(f"predict must return (action, state), not a {type(answer).__name__}.")
        actions, self._state, self._starting = np.asarray(answer[0]), answer[1], False
        if actions.size != len(starts) * space.low.size:
            raise UsageError(f"predict gave actions of shape {actions.shape}, but the environment has {space}.")
        if not np.isfinite(actions).all():
            raise FloatingPointError("The policy gave a NaN action for an observation.")
        clipped = space.clip(actions.reshape(len(starts), -1))
        if space.kind != "Box" and (clipped.ravel() != actions.ravel()).any():
            raise UsageError(f"predict gave {actions.tolist()}, which is no action of {space}.")
        return clipped if count else clipped[0], {}
