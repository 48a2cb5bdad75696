"""Whole episodes, for measuring a policy."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, List, Optional, Tuple

import numpy as np

from irl_lib.envs.adapter import Env
from irl_lib.envs.info import TRUE_REWARD, as_number
from irl_lib.envs.predictor import Predictor
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy

#: An episode's return, its length, whether it succeeded, and the option that led in each step.
Outcome = Tuple[float, int, Optional[bool], List[int]]

# From so many episodes on, one forward pass for several environments saves more than making them costs.
_MANY_EPISODES, _EPISODES_PER_COPY, _MOST_COPIES = 32, 8, 16


def check_same_spaces(policy: Policy, source: EnvSource) -> None:
    """Refuse an environment that the policy cannot act in."""
    for name in ("observation", "action"):
        ours, theirs = getattr(policy.spaces, name), getattr(source.spaces, name)
        if repr(ours) != repr(theirs):
            raise UsageError(f"The policy has the {name} space {ours}, but the environment has {theirs}.")


def episode_steps(
    policy: Policy | Predictor, env: Env, seed: int, deterministic: bool = True
) -> Iterator[tuple[float, Arrays]]:
    """Run one episode, and yield the environment's own reward for each step, and the policy's `info`."""
    policy.reset()
    observation, ended = env.reset(seed), False
    while not ended:
        action, info = policy.act(observation, deterministic)
        if not np.isfinite(action).all():
            raise FloatingPointError(f"The policy gave a NaN action for the observation at step {env.timestep}.")
        observation, reward, terminated, truncated = env.step(action)
        ended = terminated or truncated
        yield env.reported(reward), info


def option_weights(info: Arrays, options: int) -> np.ndarray:
    """Each option's share in one action. It is empty for a policy without options."""
    return np.eye(options)[info["option"]] if "option" in info else info.get("gate_dist", np.zeros(0))


def _leading_option(info: Arrays) -> Any:
    """For one action or a batch of them, the option with the most weight. None for a policy without options."""
    return info["gate_dist"].argmax(axis=-1) if "gate_dist" in info else info.get("option")


def _option_use(episodes: Any, options: int) -> dict[str, Any]:
    steps = np.bincount(np.concatenate(episodes), minlength=options)
    firsts = [np.array(each)[np.flatnonzero(np.diff(each, prepend=-1))] for each in episodes]
    stretches = np.bincount(np.concatenate(firsts), minlength=options)
    return {
        "option_shares": (steps / steps.sum()).tolist(),
        "option_durations": (steps / np.maximum(stretches, 1)).tolist(),
    }


def evaluate_policy(
    policy: Any, env: Any, episodes: int = 10, seed: int = 0, deterministic: bool = True
) -> dict[str, Any]:
    """Run episodes from the seeds `seed`, `seed` + 1, …

    Args:
        policy: one of ours, or a model with Stable-Baselines3's `predict`, whose noise `seed` does not fix.
        env: an id, a function that makes an environment, or an instance. A vector environment runs its copies at once.
        deterministic: whether the policy acts without noise.

    Returns `episodes`, `mean_return`, `std_return`, `mean_length`, and, if the environment's `info` has `success`
    or `is_success`, `success_rate`. Behind a `LearnedRewardWrapper`, the returns are the environment's own.
    A policy with options also gets each one's share of the steps in `option_shares`, and in `option_durations` for how
    many steps in a row it leads, on average.
    """
    if episodes < 1 or seed < 0:
        raise UsageError(f"Evaluation needs at least 1 episode and a seed of at least 0, not {episodes} and {seed}.")
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    if isinstance(policy, Policy):
        check_same_spaces(policy, source)
        if not deterministic:
            policy.seed(seed)
    else:
        policy = Predictor(policy, source.spaces)
    run = _vector_episodes if source.is_vector else _episodes
    if deterministic and episodes >= _MANY_EPISODES and source.id and run is _episodes and isinstance(policy, Policy):
        run = _side_by_side
    returns, lengths, successes, options = zip(*run(policy, source, episodes, seed, deterministic))
    reports_success = any(success is not None for success in successes)
    return {
        "episodes": episodes,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "mean_length": float(np.mean(lengths)),
        **({"success_rate": sum(map(bool, successes)) / episodes} if reports_success else {}),
        **(_option_use(options, policy.num_options) if getattr(policy, "has_options", False) else {}),
    }


def _episodes(policy: Any, source: EnvSource, episodes: int, seed: int, deterministic: bool) -> Iterator[Outcome]:
    with contextlib.closing(source.make()) as env:
        for episode in range(episodes):
            rewards, infos = zip(*episode_steps(policy, env, seed + episode, deterministic))
            yield sum(rewards), env.timestep, env.success, list(map(_leading_option, infos))


def _side_by_side(policy: Any, source: EnvSource, episodes: int, seed: int, deterministic: bool) -> Iterator[Outcome]:
    """The same noiseless episodes as `_episodes`, in several copies of the environment at once."""
    spaces, outcomes = source.spaces, {}
    with contextlib.ExitStack() as stack:
        copies = min(episodes // _EPISODES_PER_COPY, _MOST_COPIES)
        envs = [stack.enter_context(contextlib.closing(source.make())) for _ in range(copies)]
        # Each copy's environment, episode, observation and return so far.
        running: list[list[Any]] = [[env, index, env.reset(seed + index), 0] for index, env in enumerate(envs)]
        memory, started = np.zeros((copies, policy.memory_size), np.float32), copies
        options: list[list[int]] = [[] for _ in range(episodes)]
        while running:
            rows = np.array([spaces.observation.flatten_one(observation) for _, _, observation, _ in running])
            actions, info, memory = policy.step(rows, memory, None)
            leading = _leading_option(info)
            if not np.isfinite(actions).all():
                raise FloatingPointError("The policy gave a NaN action for an observation.")
            done = []
            for row, action in enumerate(spaces.action.clip(actions)):
                env, episode, _, total = running[row]
                if leading is not None:
                    options[episode].append(leading[row])
                observation, reward, terminated, truncated = env.step(action)
                running[row][2:] = observation, total + env.reported(reward)
                if terminated or truncated:
                    outcomes[episode] = running[row][3], env.timestep, env.success, options[episode]
                    if started < episodes:
                        running[row][1:], memory[row] = (started, env.reset(seed + started), 0), 0
                        started += 1
                    else:
                        done.append(row)
            if done:
                running = [copy for row, copy in enumerate(running) if row not in done]
                memory = np.delete(memory, done, axis=0)
    return (outcomes[episode] for episode in range(episodes))


def _vector_episodes(
    policy: Any, source: EnvSource, episodes: int, seed: int, deterministic: bool
) -> Iterator[Outcome]:
    """One episode of each copy in each round. Taking the first episodes to end would favour the short ones."""
    rng, width = np.random.default_rng(seed), source.width
    with contextlib.closing(source.make_vector()) as vector:
        for first in range(0, episodes, width):
            vector.reset(range(seed + first, seed + first + width))
            running, totals = first + np.arange(width) < episodes, np.zeros(width)
            memory = np.zeros((width, getattr(policy, "memory_size", 0)), np.float32)
            policy.reset()
            options = []
            while running.any():
                if isinstance(policy, Predictor):
                    actions, _ = policy.act(vector.observations, deterministic, width)
                else:
                    rows = source.spaces.observation.flatten_all(vector.observations, width)
                    noise = None if deterministic else policy.noise(rng, width)
                    actions, info, memory = policy.step(rows, memory, noise)
                    options.append(_leading_option(info))
                if not np.isfinite(actions).all():
                    raise FloatingPointError("The policy gave a NaN action for an observation.")
                step = vector.step(source.spaces.action.clip(actions), wanted=running)
                own = [as_number(info.get(TRUE_REWARD)) for info in step.infos]
                totals += own if source.has_learned_reward else step.rewards
                for index, (_, success) in step.endings.items():
                    if running[index]:
                        running[index] = False
                        led = [each[index] for each in options if each is not None]
                        yield totals[index], step.timesteps[index], success, led
