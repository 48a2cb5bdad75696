"""What is logged about a batch of paths."""

from __future__ import annotations

import collections
import warnings
from typing import Any, Sequence

import numpy as np

from irl_lib.samplers.paths import Path, reported_rewards

RECENT_EPISODES = 20


class EpisodeTracker:
    """Joins the pieces into which batches cut episodes, so that only whole episodes are reported."""

    checkpointed = ("_recent", "_lengths", "_reports_success")

    def __init__(self) -> None:
        self._open: dict[Any, np.ndarray] = {}
        self._recent: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._lengths: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._reports_success = False
        self._checked_keys: set[str] = set()
        self.quiet_steps = 0.0
        self._steps: dict[Any, int] = collections.defaultdict(int)

    def start_again(self) -> None:
        """All episodes start anew. At first only short ones can end, so none counts until a long one could have."""
        self.quiet_steps = max(self._lengths, default=0)
        self._steps.clear()

    def update(self, paths: list[Path]) -> dict[str, Any]:
        """The returns, lengths and successes of the episodes that these paths finish. None stands for an empty cell."""
        finished, last_paths = [], []
        elapsed: dict[Any, int] = collections.defaultdict(int)
        for path in paths:
            agent, rewards = path.get("agentid"), path["rewards"]
            raw: Any = path.get("raw_rewards", rewards)
            before = self._open.pop(agent, np.zeros(4))
            elapsed[agent] += len(rewards)
            self._steps[agent] += len(rewards)
            if path["timesteps"][0] == 0:
                before = np.zeros(4)
            elif path["timesteps"][0] != before[3]:
                continue  # the episode's start was in a batch that was dropped
            totals = before + np.array([reported_rewards(path).sum(), raw.sum(), rewards.sum(), len(rewards)])
            if not (path["terminated"] or path["truncated"]):
                self._open[agent] = totals
            elif self._steps[agent] >= self.quiet_steps:
                finished.append((elapsed[agent], totals))
                last_paths.append(path)
        table = np.array([totals for _, totals in sorted(finished, key=lambda item: item[0])]).reshape(-1, 4)
        self._recent.extend(table[:, 0])
        self._lengths.extend(table[:, 3])
        stats: dict[str, Any] = {"Episodes": len(table)}
        for column, kind in enumerate(("True", "Raw", "Processed")):
            stats.update(_summary(f"{kind}{{}}Return", "Average", table[:, column]))
        stats.update(_summary("Episode{}Length", "Ave", table[:, 3]))
        stats["RecentTrueReturn"] = np.mean(self._recent) if self._recent else None
        # Some environments mention success only when they have it, so from then on silence is a failure.
        self._reports_success = self._reports_success or any("success" in path for path in paths)
        if self._reports_success:
            stats["SuccessRate"] = _mean(np.array([path.get("success", False) for path in last_paths], float))
        for key in paths[0].get("env_info", ()) if paths else ():
            values = np.concatenate([path["env_info"][key] for path in paths])
            stats[f"Info/{key}/Mean"] = _mean(values)
            stats[f"Info/{key}/Final"] = _mean(np.array([path["env_info"][key][-1] for path in last_paths]))
            if key not in self._checked_keys and (last_paths or not np.isnan(values).all()):
                self._checked_keys.add(key)
                if np.isnan(values).all():
                    message = f"log_info names {key!r}, but the environment's info has had no such number so far."
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
        return stats


def _mean(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if there are none."""
    given = values[~np.isnan(values)]
    return float(given.mean()) if len(given) else None


def _summary(pattern: str, mean_name: str, values: np.ndarray) -> dict[str, Any]:
    measures: dict[str, Any] = {mean_name: np.mean, "Std": np.std, "Max": np.max, "Min": np.min}
    return {pattern.format(name): measure(values) if len(values) else None for name, measure in measures.items()}


def batch_statistics(paths: Sequence[Path]) -> dict[str, Any]:
    """Means of per-path sums of baseline and advantage, and the gate's weights."""
    if not paths:
        return {}
    stats = {
        f"{name.capitalize()}Average": np.mean([path[name].sum() for path in paths])
        for name in ("baseline", "advantage")
        if name in paths[0]
    }
    if "gate_dist" in paths[0].get("info", {}):
        gates = [path["info"]["gate_dist"] for path in paths]
        rows, starts = np.concatenate(gates), np.cumsum([0] + [len(gate) for gate in gates[:-1]])
        stats["MeanGateDist"] = rows.mean(axis=0)
        stats["MinGateDist"] = np.minimum.reduceat(rows, starts).mean(axis=0)
        stats["MaxGateDist"] = np.maximum.reduceat(rows, starts).mean(axis=0)
        stats["TopGateWeight"] = rows.max(axis=1).mean()
    return stats
