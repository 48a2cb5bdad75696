"""Episodes that are already paths, as in our own files. Nothing in them needs to be found or split."""

from __future__ import annotations

from typing import Any

import numpy as np

from irl_lib.demos.paths import STEP_FIELDS, Path

_KEYS = {*STEP_FIELDS, "terminated", "truncated", "episode_return", "source", "from_checkpoint"}


def as_complete_paths(episodes: list[Any]) -> list[Path] | None:
    """The paths that `split_block` would give, but sooner, or None if any episode needs it."""
    paths = []
    for episode in episodes:
        if not _is_complete(episode):
            return None
        path = {name: episode[name] for name in STEP_FIELDS if name in episode}
        path.setdefault("timesteps", np.arange(len(path["observations"])))
        paths.append({**path, "terminated": episode["terminated"], "truncated": episode["truncated"]})
    return paths


def _is_complete(episode: Any) -> bool:
    if type(episode) is not dict or not episode.keys() <= _KEYS or "next_observations" not in episode:
        return False
    flags, total = (episode.get("terminated"), episode.get("truncated")), episode.get("episode_return", np.nan)
    if {*map(type, flags)} != {bool} or all(flags) or type(total) is not float or not np.isnan(total):
        return False
    observations = episode.get("observations")
    if type(observations) is not np.ndarray or observations.ndim != 2 or not observations.size:
        return False
    for name in STEP_FIELDS:
        rows = episode.get(name)
        if name in episode and not (type(rows) is np.ndarray and rows.size and _fits(name, rows, observations)):
            return False
    return True


def _fits(name: str, rows: np.ndarray, observations: np.ndarray) -> bool:
    if rows.shape[:1] != observations.shape[:1] or rows.dtype.kind not in "fi":
        return False
    if name == "timesteps":
        return rows.dtype == np.int64 and np.array_equal(rows, np.arange(len(rows)))
    if name == "actions":
        shaped = rows.ndim == 1 or (rows.ndim == 2 and rows.dtype.kind == "f")
    else:
        shaped = rows.ndim == 1 if name == "rewards" else rows.shape == observations.shape
    return shaped and bool(np.isfinite(rows).all())
