"""Whole episodes, for measuring a policy."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy


def check_same_spaces(policy: Policy, source: EnvSource) -> None:
    """Refuse an environment that the policy cannot act in."""
    for name in ("observation", "action"):
        ours, theirs = getattr(policy.spaces, name), getattr(source.spaces, name)
        if repr(ours) != repr(theirs):
            raise UsageError(f"The policy has the {name} space {ours}, but the environment has {theirs}.")


def episode_steps(policy: Policy, env: Env, seed: int, deterministic: bool = True) -> Iterator[tuple[float, Arrays]]:
    """Run one episode, and yield each step's reward and the policy's `info`."""
    policy.reset()
    observation, ended = env.reset(seed), False
    while not ended:
        action, info = policy.act(observation, deterministic)
        if not np.isfinite(action).all():
            raise FloatingPointError(f"The policy gave a NaN action for the observation at step {env.timestep}.")
        observation, reward, terminated, truncated = env.step(action)
        ended = terminated or truncated
        yield reward, info


def option_weights(info: Arrays, options: int) -> np.ndarray:
    """Each option's share in one action. It is empty for a policy without options."""
    return np.eye(options)[info["option"]] if "option" in info else info.get("gate_dist", np.zeros(0))


def evaluate_policy(
    policy: Policy, env: Any, episodes: int = 10, seed: int = 0, deterministic: bool = True
) -> dict[str, float]:
    """Run episodes from the seeds `seed`, `seed` + 1, …

    Returns `episodes`, `mean_return`, `std_return` and `mean_length`.
    """
    if episodes < 1 or seed < 0:
        raise UsageError(f"Evaluation needs at least 1 episode and a seed of at least 0, not {episodes} and {seed}.")
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    check_same_spaces(policy, source)
    if not deterministic:
        policy.seed(seed)
    returns, lengths = np.zeros(episodes), np.zeros(episodes)
    with contextlib.closing(source.make()) as made:
        for episode in range(episodes):
            returns[episode] = sum(reward for reward, _ in episode_steps(policy, made, seed + episode, deterministic))
            lengths[episode] = made.timestep
    return {
        "episodes": episodes,
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "mean_length": float(lengths.mean()),
    }
