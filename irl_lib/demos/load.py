"""Loading demonstrations from files, whatever their format."""

from __future__ import annotations

import numbers
import os
from typing import Any, Iterable

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.episodes.doubts import check_split
from irl_lib.demos.paths import Path, naming
from irl_lib.demos.readers.choice import Choice
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.selection import cut, keep_best, pick, pick_columns, positive, resample, thin
from irl_lib.errors import DemonstrationError


def load_expert_rollouts(
    filepath: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    max_traj_len: int | None = -1,
    num_expert_rollouts: int | None = None,
    *,
    episodes: Any = None,
    subsample: int | None = None,
    observation_columns: Any = None,
    episode_length: int | None = None,
    fields: Any = None,
    environments: int | None = None,
    split_at_jumps: bool = False,
    time_limit: int | None = None,
    best: int | None = None,
    demo_rate: float | None = None,
) -> list[Path]:
    """Read demonstrations into a list of paths, one dict for each episode. Loading a file never runs its code.

    Args:
        filepath: a file, a folder or the id of a local Minari dataset, or a list of them.
        max_traj_len: keep only this many steps of each episode; -1 or None keeps all.
        num_expert_rollouts: keep only the first so many episodes; -1 or None keeps all.
        episodes: the episodes to keep, counted from 0 over all files: numbers, a slice, or text such as "0,3:5".
        subsample: keep every n-th step, each with its true next observation.
        observation_columns: the columns to keep, written like `episodes`; ":-1" drops the last.
        episode_length: start a new episode after this many steps, for files that do not mark every end.
        fields: which keys or columns hold what, as a dict or as "NAME=SOURCE" texts: {"observations": ["obs/pos",
            "obs/vel"], "actions": "command"} or "observations=0:2 actions=2". Several sources are joined.
        environments: the rows are the steps of this many environments, side by side or taking turns. 1 says that
            the first of two axes counts episodes. By default the data decides.
        split_at_jumps: also start a new episode wherever the state jumps.
        time_limit: the environment's. A file that flags only terminal states is split there too.
        best: keep only so many episodes, those with the highest return.
        demo_rate: the file has this many rows for each step of the environment, and is resampled to one.

    Warns:
        UserWarning: of what was left out or mended, and of signs that the episodes are split wrongly.

    Raises:
        DemonstrationError: with the file and the cause.
    """
    # The readers bring zipfile and csv with them, which those who only train should not wait for.
    from irl_lib.demos.episodes.files import read_paths

    max_traj_len = positive(max_traj_len, "max_traj_len")
    num_expert_rollouts = positive(num_expert_rollouts, "num_expert_rollouts")
    subsample = positive(subsample, "subsample")
    best = positive(best, "best")
    if demo_rate is not None and not (isinstance(demo_rate, numbers.Real) and 0.01 <= demo_rate <= 1000):
        raise DemonstrationError(f"demo_rate (--demo-rate) must be from 0.01 to 1000, not {demo_rate!r}.")
    names = _names(filepath)
    reading = Reading(
        Choice(fields),
        episode_length=positive(episode_length, "episode_length"),
        time_limit=positive(time_limit, "time_limit"),
        environments=positive(environments, "environments"),
        split_at_jumps=split_at_jumps,
    )
    paths = read_paths(names, reading)
    check_split(paths, reading)
    if episodes is not None:
        with naming(", ".join(names)):
            paths = [paths[index] for index in pick(episodes, len(paths), "episodes")]
    with naming(", ".join(names)):
        paths = (keep_best(paths, best) if best else paths)[:num_expert_rollouts]
        if demo_rate is not None:
            # The mark keeps the comparison with the simulator from looking for another rate.
            paths = [{**(path if demo_rate == 1 else resample(path, demo_rate)), "demo_rate": 1} for path in paths]
    if max_traj_len:
        paths = [cut(path, max_traj_len) for path in paths]
    if subsample and subsample > 1:
        paths = [thin(path, subsample) for path in paths]
    if observation_columns is not None:
        for index, path in enumerate(paths):
            with naming(path["source"]):
                paths[index] = pick_columns(path, observation_columns)
    _check_alike(paths)
    reading.warn()
    return paths


def _names(filepath: Any) -> list[str]:
    given = filepath if isinstance(filepath, Iterable) and not isinstance(filepath, (str, bytes)) else [filepath]
    try:
        names = [os.fsdecode(name) for name in given]
    except TypeError as error:
        raise DemonstrationError(
            "load_expert_rollouts takes file names. For arrays, use rollouts_from_arrays."
        ) from error
    if not names:
        raise DemonstrationError("The list of demonstration files is empty.")
    return names


def _check_alike(paths: list[Path]) -> None:
    def width(path: Path) -> int:
        return sum(np.size(leaf[0]) for leaf in nests.leaves(path["observations"]))

    first, expected = paths[0], width(paths[0])
    for index, path in enumerate(paths):
        if width(path) != expected:
            raise DemonstrationError(
                f"{path['source']}: the observations of episode {index} have shape "
                f"{nests.shape_text(path['observations'])}, but those of episode 0 ({first['source']}) have "
                f"{nests.shape_text(first['observations'])}."
            )
