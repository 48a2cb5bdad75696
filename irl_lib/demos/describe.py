"""A summary of demonstrations, as plain data."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.paths import Path, episode_length, episode_return, mean_return


def describe(paths: list[Path]) -> dict[str, Any]:
    """Counts, shapes and returns of loaded paths. What they do not hold is None."""
    lengths = [episode_length(path) for path in paths]
    returns = [value for value in map(episode_return, paths) if value is not None]
    with_actions = [path for path in paths if "actions" in path]
    return {
        "episodes": len(paths),
        "steps": sum(len(path["timesteps"]) for path in paths),
        "observation_shape": nests.row_shape(paths[0]["observations"]),
        "action_shape": nests.row_shape(with_actions[0]["actions"]) if with_actions else None,
        "mean_return": mean_return(paths),
        "min_return": min(returns, default=None),
        "median_return": float(np.median(returns)) if returns else None,
        "max_return": max(returns, default=None),
        "min_length": min(lengths),
        "max_length": max(lengths),
        "terminated": sum(path["terminated"] for path in paths),
        "truncated": sum(path["truncated"] for path in paths),
        "with_actions": len(with_actions),
        "with_final_observation": sum("next_observations" in path for path in paths),
        "files": list(dict.fromkeys(path["source"] for path in paths)),
    }


def spread_text(paths: list[Path]) -> str:
    """The range of lengths and returns, for the start of a run."""
    summary = describe(paths)
    lengths = " to ".join(f"{length:,}" for length in sorted({summary["min_length"], summary["max_length"]}))
    text = f"Demonstrations: {summary['episodes']:,} of {lengths} steps"
    if summary["mean_return"] is None:
        return f"{text}."
    return f"{text}, with a mean return of {returns_text(summary)}."


def returns_text(summary: dict[str, Any]) -> str:
    spread = (
        f" (from {summary['min_return']:.6g} to {summary['max_return']:.6g}, median {summary['median_return']:.6g})"
    )
    return f"{summary['mean_return']:.6g}{spread * (summary['min_return'] < summary['max_return'])}"
