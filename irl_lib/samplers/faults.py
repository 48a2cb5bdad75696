"""Finding NaNs and slow steps where they arise."""

from __future__ import annotations

import math
import time
from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.errors import UsageError, WorkerError
from irl_lib.samplers.paths import Path

_RENEW_SECONDS = 0.25


def all_finite(values: np.ndarray) -> bool:
    """`np.isfinite(values).all()`, but quicker on the small arrays of one step."""
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def first_bad_row(values: np.ndarray) -> int:
    """The first row that holds a NaN or an infinity."""
    return int(np.argwhere(~np.isfinite(values))[0, 0])


def bad_observation(who: str, timestep: int) -> UsageError:
    """The error for a NaN in an observation."""
    when = f"at step {timestep} of an episode" if timestep else "at a reset"
    return UsageError(f"{who} gave a NaN or infinite observation {when}.")


def checked_row(env: Env, observation: Any) -> np.ndarray:
    """An observation that `env` has just given, as a flat row. NaN is refused, as it is in a batch."""
    row = env.spaces.observation.flatten_one(observation)
    if not all_finite(row):
        raise bad_observation("The environment", env.timestep)
    return row


def check_rewards(paths: Sequence[Path], iteration: int) -> None:
    """Refuse to learn from a NaN or infinite reward. Samplers cannot, since imitation ignores the environment's."""
    for path in paths:
        rewards = np.asarray(path["rewards"])
        if not all_finite(rewards):
            row, where = first_bad_row(rewards), ""
            if "agentid" in path and "timesteps" in path:
                where = f" in environment {path['agentid']} at step {path['timesteps'][row] + 1} of an episode"
            raise UsageError(f"A reward in iteration {iteration} is NaN or infinite: {rewards[row]}{where}.")


class StepTimer:
    """Holds each step and reset to `timeout` seconds.

    A slow call is caught when it returns. One that never returns, perhaps in C code where no signal handler or thread
    of ours can run, is caught by the transport: the timer keeps promising to be heard from again.
    """

    def __init__(self, timeout: float | None, agent_ids: Sequence[int], promise: Callable[..., None]) -> None:
        self._timeout = timeout or math.inf
        self._promise = promise
        self._promised = -math.inf
        which = f"{agent_ids[0]}" if len(agent_ids) == 1 else f"{agent_ids[0]} to {agent_ids[-1]}"
        self._complaint = f"a step or reset (environment {which}) has not returned within step_timeout={timeout} s."

    def watch(self, env: Env, agent_id: int) -> Any:
        """The environment, with its calls timed if there is a timeout."""
        return _TimedEnv(env, agent_id, self) if self._timeout < math.inf else env

    def run(self, call: Callable[[Any], Any], argument: Any, agent_id: int, step: int) -> Any:
        """Make one call. Step 0 is the reset."""
        if self._timeout == math.inf:
            return call(argument)
        start = time.monotonic()
        if start - self._promised > _RENEW_SECONDS:
            self._promise(self._timeout + _RENEW_SECONDS, self._complaint)
            self._promised = start = time.monotonic()
        result = call(argument)
        seconds = time.monotonic() - start
        if seconds > self._timeout:
            self._promised = -math.inf
            what = f"step {step} of an episode" if step else "a reset"
            raise WorkerError(
                f"Environment {agent_id} took {seconds:.3g} s for {what}: step_timeout={self._timeout} s."
            )
        return result

    def rest(self) -> None:
        """Say that no call is coming for now."""
        if self._promised > -math.inf:
            self._promise(None)
            self._promised = -math.inf


class _TimedEnv:
    def __init__(self, env: Env, agent_id: int, timer: StepTimer) -> None:
        self._env, self._agent_id, self._timer = env, agent_id, timer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int | None = None) -> Any:
        return self._timer.run(self._env.reset, seed, self._agent_id, 0)

    def timed(self, function: Callable[[], Any]) -> Any:
        return self._timer.run(lambda _: function(), None, self._agent_id, self._env.timestep + 1)

    def step(self, action: Any) -> Any:
        return self._timer.run(self._env.step, action, self._agent_id, self._env.timestep + 1)
