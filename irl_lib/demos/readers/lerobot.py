"""Reading LeRobot datasets: Parquet files of steps, with each camera's frames in videos.

Version 2 has files for each episode. Version 3 keeps many episodes in a file, and lists where each one's frames are.
"""

from __future__ import annotations

import functools
import glob
import importlib.util
import json
import os
from contextlib import closing
from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.limits import MAX_BYTES, check_size, count_values
from irl_lib.demos.readers import arrow
from irl_lib.demos.readers.fields import listing, natural_order
from irl_lib.demos.readers.reading import Reading
from irl_lib.demos.readers.tree import Episodes, Lazy
from irl_lib.errors import DemonstrationError


def is_dataset(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "meta", "info.json")) and os.path.isdir(os.path.join(folder, "data"))


def data_files(folder: str, part: str = "data") -> list[str]:
    return sorted(
        glob.glob(os.path.join(glob.escape(folder), part, "**", "*.parquet"), recursive=True), key=natural_order
    )


def read_dataset(folder: str, reading: Reading) -> Episodes:
    """The episodes whose files are there, which may be fewer than `meta` lists."""
    with open(os.path.join(folder, "meta", "info.json"), "rb") as file:
        info = json.load(file)
    if not data_files(folder):
        raise DemonstrationError("this LeRobot dataset has no Parquet files under data/.")
    table = arrow.Table(data_files(folder))
    numbers = arrow.to_numpy(table["episode_index"]).reshape(-1)
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]
    videos = _Videos(folder, info)
    cameras = videos.cameras
    if "observations" not in reading.choice.given and cameras:
        obstacle = videos.obstacle(numbers[starts].tolist(), len(numbers))
        if obstacle:
            reading.note(f"the frames of {listing(cameras)} are left out, since {obstacle}.")
            cameras = []

    def read(start: int, end: int, key: str) -> Any:
        if key in cameras:
            return videos.frames(key, int(numbers[start]), end - start, len(numbers))
        column = arrow.to_numpy(table[key][start:end])
        # The episodes are given, even where a task went on after reaching its goal.
        return np.any(column[-1:]) if key == "next.done" else nests.unwrap(column)

    spans = zip(starts, [*starts[1:], len(numbers)])
    return Episodes(Lazy([*table, *cameras], functools.partial(read, start, end)) for start, end in spans)


class _Videos:
    def __init__(self, folder: str, info: dict[str, Any]) -> None:
        self._folder, self._info = os.path.abspath(folder), info
        self.cameras = [key for key, feature in info["features"].items() if feature["dtype"] == "video"]
        listed = data_files(folder, os.path.join("meta", "episodes")) if self.cameras else []
        self._index = arrow.Table(listed) if listed else None
        self._rows = (
            {number: row for row, number in enumerate(self._index["episode_index"].to_pylist())} if self._index else {}
        )

    def obstacle(self, episodes: list[int], steps: int) -> str:
        """Why the frames cannot be loaded, if so."""
        if not all(os.path.isfile(self._place(key, episode)[0]) for key in self.cameras for episode in episodes):
            return "their videos are missing"
        if not importlib.util.find_spec("imageio_ffmpeg"):
            return "reading videos needs the video extra: pip install 'irl_lib[video]'"
        if sum(self._nbytes(key, steps) for key in self.cameras) > MAX_BYTES:
            return f"they pass the limit of {MAX_BYTES / 2**30:g} GiB. --fields can name fewer cameras"
        return ""

    def _nbytes(self, key: str, steps: int) -> int:
        return steps * count_values(self._info["features"][key]["shape"])

    def _place(self, key: str, episode: int) -> tuple[str, float]:
        """The video that has an episode, and the second at which it starts there."""
        numbers = {"episode_index": episode, "episode_chunk": episode // self._info.get("chunks_size", 1000)}
        if self._index and episode in self._rows:
            for name in ("chunk_index", "file_index", "from_timestamp"):
                numbers[name] = self._index[f"videos/{key}/{name}"][self._rows[episode]].as_py()
        elif "file_index" in self._info["video_path"]:
            raise DemonstrationError(f"meta/episodes does not say where the frames of episode {episode} are.")
        filepath = os.path.normpath(
            os.path.join(self._folder, self._info["video_path"].format(video_key=key, **numbers))
        )
        if not filepath.startswith(self._folder + os.sep):
            raise DemonstrationError("its videos lie outside its folder, and are not opened.")
        return filepath, numbers.get("from_timestamp", 0)

    def frames(self, key: str, episode: int, count: int, steps_in_all: int) -> np.ndarray:
        """An episode's frames as bytes, of shape (count, height, width, 3)."""
        check_size(self._nbytes(key, steps_in_all), f"{key!r}")
        filepath, second = self._place(key, episode)
        name = os.path.relpath(filepath, self._folder)
        if not os.path.isfile(filepath):
            raise DemonstrationError(f"the video {name} is missing.")
        # A tenth of a frame early, so that rounding cannot skip the first.
        with closing(_decode(filepath, max(0.0, second - 0.1 / self._info["fps"]), count)) as stream:
            width, height = next(stream)["size"]
            check_size(steps_in_all * height * width * 3, f"{key!r}")
            frames = [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in stream]
        if len(frames) != count:
            raise DemonstrationError(f"{name} has {len(frames)} frames for the {count} steps of episode {episode}.")
        return np.stack(frames)


def _decode(filepath: str, second: float, count: int) -> Any:
    try:
        import imageio_ffmpeg
    except ImportError as error:
        raise DemonstrationError("reading videos needs the video extra: pip install 'irl_lib[video]'") from error
    # Naming the format keeps ffmpeg from taking the file for a playlist of other files.
    return imageio_ffmpeg.read_frames(
        filepath,
        input_params=["-f", "mp4", "-ss", f"{second:.6f}"],
        output_params=["-frames:v", str(count)],
    )
