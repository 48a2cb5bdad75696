"""Sums over paths: returns and advantages."""

from __future__ import annotations

from typing import Any, Dict, Iterable

import numpy as np

from irl_lib.envs.spaces import Spaces, as_rows
from irl_lib.errors import UsageError
from irl_lib.policies.value import ValueFunction

Path = Dict[str, Any]


def concatenate(paths: Iterable[Path], key: str) -> np.ndarray:
    """One field of all paths, end to end."""
    return np.concatenate([path[key] for path in paths])


def reported_rewards(path: Path) -> np.ndarray:
    """The environment's own rewards, also where a discriminator or a `LearnedRewardWrapper` has replaced them."""
    return next(path[key] for key in ("reported_rewards", "true_rewards", "raw_rewards", "rewards") if key in path)


def complete_paths(paths: list[Path], spaces: Spaces) -> list[Path]:
    """Add what the research code's paths lack, in place. Such a path is one whole episode.

    What followed its last observation is unknown, so that observation stands in for it.
    Its `terminated` is also true at the time limit, which is a truncation here.
    """
    for number, path in enumerate(paths):
        missing = [name for name in ("observations", "actions") if name not in path]
        if missing or not len(path["observations"]):
            raise UsageError(f"Path {number} has no {' and no '.join(missing or ['steps'])}.")
        steps = len(path["observations"])
        for name in ("actions", "rewards", "raw_rewards"):
            if name in path:
                path[name] = np.asarray(path[name])
        if "next_observations" not in path:
            rows = path["observations"]
            if not (isinstance(rows, np.ndarray) and rows.shape[1:] == (spaces.observation.size,)):
                rows = np.array([spaces.observation.flatten_one(value) for value in rows])
            path["observations"] = rows = as_rows(rows) if rows.dtype == np.float64 else rows
            path["next_observations"] = np.concatenate([rows[1:], rows[-1:]])
        path.setdefault("timesteps", np.arange(steps))
        if "truncated" not in path:
            path["terminated"] = bool(path.get("terminated")) and bool(
                path["timesteps"][-1] + 1 < spaces.max_pathlength
            )
            path["truncated"] = not path["terminated"]
    return paths


def split(values: np.ndarray, paths: list[Path]) -> list[np.ndarray]:
    """The inverse of `concatenate`."""
    ends = np.cumsum([len(path["observations"]) for path in paths]).tolist()
    return [values[start:end] for start, end in zip([0, *ends], ends)]


def discount(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """y_t = x_t + factor_t·y_{t+1}. A factor of 0 ends a path."""
    total, sums = 0.0, []
    for value, factor in zip(values[::-1].tolist(), factors[::-1].tolist()):
        total = value + factor * total
        sums.append(total)
    return np.array(sums[::-1])


def add_advantages(paths: list[Path], value_function: ValueFunction, gamma: float, lam: float) -> None:
    """`add_estimates`, with the paths' rewards and the function's values."""
    timesteps = concatenate(paths, "timesteps")
    baseline = value_function.predict({"observations": concatenate(paths, "observations"), "timesteps": timesteps})
    after = {
        "observations": np.array([path["next_observations"][-1] for path in paths]),
        "timesteps": np.array([path["timesteps"][-1] + 1 for path in paths]),
    }
    add_estimates(paths, concatenate(paths, "rewards"), baseline, value_function.predict(after), gamma, lam)


def add_estimates(
    paths: list[Path], rewards: np.ndarray, baseline: np.ndarray, bootstrap: np.ndarray, gamma: float, lam: float
) -> None:
    """Give each path `baseline`, `returns`, `lambda_returns` and `advantage`, the last not yet standardised.

    δ_t = r_t + γV(s_{t+1}) − V(s_t), with V = 0 after a termination only. The advantage is δ discounted by γλ.
    `rewards` and `baseline` have a row per step, and `bootstrap` is V after each path's last step.
    """
    last = np.cumsum([len(path["rewards"]) for path in paths]) - 1
    bootstrap = np.where([path["terminated"] for path in paths], 0, bootstrap)
    next_values, goes_on = np.roll(baseline, -1), np.ones(len(rewards))
    next_values[last], goes_on[last] = bootstrap, 0
    advantage = discount(rewards + gamma * next_values - baseline, gamma * lam * goes_on)
    returns = discount(rewards + gamma * next_values * (1 - goes_on), gamma * goes_on)
    fields = {"baseline": baseline, "returns": returns, "lambda_returns": advantage + baseline, "advantage": advantage}
    for name, values in fields.items():
        for path, part in zip(paths, split(values, paths)):
            path[name] = part
