"""A summary of demonstrations, as plain data."""

from __future__ import annotations

from typing import Any

from irl_lib.demos import nests
from irl_lib.demos.paths import Path, episode_length, mean_return


def describe(paths: list[Path]) -> dict[str, Any]:
    """Counts, shapes and returns of loaded paths. What they do not hold is None."""
    lengths = [episode_length(path) for path in paths]
    with_actions = [path for path in paths if "actions" in path]
    return {
        "episodes": len(paths),
        "steps": sum(len(path["timesteps"]) for path in paths),
        "observation_shape": nests.row_shape(paths[0]["observations"]),
        "action_shape": nests.row_shape(with_actions[0]["actions"]) if with_actions else None,
        "mean_return": mean_return(paths),
        "min_length": min(lengths),
        "max_length": max(lengths),
        "terminated": sum(path["terminated"] for path in paths),
        "truncated": sum(path["truncated"] for path in paths),
        "with_actions": len(with_actions),
        "with_final_observation": sum("next_observations" in path for path in paths),
        "files": list(dict.fromkeys(path["source"] for path in paths)),
    }
