"""What is logged about a batch of paths."""

from __future__ import annotations

import collections
from typing import Any, Sequence

import numpy as np

from irl_lib.samplers.paths import Path

RECENT_EPISODES = 20


class EpisodeTracker:
    """Joins the pieces into which batches cut episodes, so that only whole episodes are reported."""

    checkpointed = ("_recent", "_lengths")

    def __init__(self) -> None:
        self._open: dict[Any, np.ndarray] = {}
        self._recent: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._lengths: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self.quiet_steps = 0.0
        self._steps: dict[Any, int] = collections.defaultdict(int)

    def start_again(self) -> None:
        """All episodes start anew. At first only short ones can end, so none counts until a long one could have."""
        self.quiet_steps = max(self._lengths, default=0)
        self._steps.clear()

    def update(self, paths: list[Path]) -> dict[str, Any]:
        """The returns and lengths of the episodes that these paths finish. None stands for an empty cell."""
        finished = []
        elapsed: dict[Any, int] = collections.defaultdict(int)
        for path in paths:
            agent, rewards = path.get("agentid"), path["rewards"]
            raw: Any = path.get("raw_rewards", rewards)
            true: Any = path.get("true_rewards", raw)
            before = self._open.pop(agent, np.zeros(4))
            elapsed[agent] += len(rewards)
            self._steps[agent] += len(rewards)
            if path["timesteps"][0] == 0:
                before = np.zeros(4)
            elif path["timesteps"][0] != before[3]:
                continue  # the episode's start was in a batch that was dropped
            totals = before + np.array([true.sum(), raw.sum(), rewards.sum(), len(rewards)])
            if not (path["terminated"] or path["truncated"]):
                self._open[agent] = totals
            elif self._steps[agent] >= self.quiet_steps:
                finished.append((elapsed[agent], totals))
        table = np.array([totals for _, totals in sorted(finished, key=lambda item: item[0])]).reshape(-1, 4)
        self._recent.extend(table[:, 0])
        self._lengths.extend(table[:, 3])
        stats: dict[str, Any] = {"Episodes": len(table)}
        for column, kind in enumerate(("True", "Raw", "Processed")):
            stats.update(_summary(f"{kind}{{}}Return", "Average", table[:, column]))
        stats.update(_summary("Episode{}Length", "Ave", table[:, 3]))
        stats["RecentTrueReturn"] = np.mean(self._recent) if self._recent else None
        return stats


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
