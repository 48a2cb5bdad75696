"""The containers with a structure of their own: LeRobot, zarr and ML-Agents."""

from __future__ import annotations

import io
import json
import shutil
import struct
import sys

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from tests.demos import containers as c

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CAMERA = "observation.images.top"
STATES = np.random.default_rng(0).random((12, 3), np.float32)
FRAMES = np.broadcast_to(np.arange(10, 250, 20, dtype=np.uint8)[:, None, None, None], (12, 32, 48, 3))
SPANS = [slice(0, 5), slice(5, 9), slice(9, 12)]


def write_video(target, frames):
    ffmpeg = pytest.importorskip("imageio_ffmpeg", reason="needs the video extra")
    target.parent.mkdir(parents=True, exist_ok=True)
    writer = ffmpeg.write_frames(str(target), (48, 32), fps=30, quality=10)
    writer.send(None)
    for frame in frames:
        writer.send(frame.tobytes())
    writer.close()


def write_lerobot(folder, version, camera="video"):
    numbers = np.repeat([0, 1, 2], [5, 4, 3])
    columns = {"observation.state": STATES, "action": -STATES, "episode_index": numbers, "next.reward": STATES[:, 0]}
    if camera == "image":
        columns[CAMERA] = np.array([{"bytes": png(frame), "path": "frame.png"} for frame in FRAMES])
    (folder / "data/chunk-000").mkdir(parents=True)
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    info = {"fps": 30, "chunks_size": 1000, "features": {CAMERA: {"dtype": camera, "shape": [32, 48, 3]}}}
    if version == 2:
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for index, span in enumerate(SPANS):
            c.as_parquet(
                folder / f"data/chunk-000/episode_{index:06d}.parquet",
                {key: rows[span] for key, rows in columns.items()},
            )
            write_video(folder / f"videos/chunk-000/{CAMERA}/episode_{index:06d}.mp4", FRAMES[span])
    else:
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        c.as_parquet(folder / "data/chunk-000/file-000.parquet", columns)
        places = {"chunk_index": [0, 0, 0], "file_index": [0, 0, 1], "from_timestamp": [0, 5 / 30, 0]}
        listed = {"episode_index": [0, 1, 2], **{f"videos/{CAMERA}/{key}": rows for key, rows in places.items()}}
        c.as_parquet(folder / "meta/episodes/chunk-000/file-000.parquet", listed)
        write_video(folder / f"videos/{CAMERA}/chunk-000/file-000.mp4", FRAMES[:9])
        write_video(folder / f"videos/{CAMERA}/chunk-000/file-001.mp4", FRAMES[9:])
    (folder / "meta/info.json").write_text(json.dumps(info))


def png(frame):
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(np.array(frame)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(("version", "camera"), [(2, "video"), (3, "video"), (3, "image")])
def test_each_lerobot_episode_gets_its_own_frames_as_bytes(tmp_path, version, camera):
    write_lerobot(tmp_path, version, camera)
    paths = load_expert_rollouts(tmp_path)
    assert len(paths) == 3
    for path, span in zip(paths, SPANS):
        np.testing.assert_equal([path["observations"]["state"], -path["actions"]], [STATES[span]] * 2)
        np.testing.assert_equal(path["rewards"], STATES[span, 0])
        assert path["observations"]["images.top"].dtype == np.uint8
        np.testing.assert_allclose(path["observations"]["images.top"].astype(int), FRAMES[span], atol=3)


def test_lerobot_loads_its_states_where_frames_cannot_be_had(tmp_path, monkeypatch, refusal):
    write_lerobot(tmp_path, 3)
    assert load_expert_rollouts(tmp_path, fields="observations=observation.state,action")[0]["observations"].shape == (
        5,
        6,
    )
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.warns(UserWarning, match="needs the video extra"):
        assert load_expert_rollouts(tmp_path)[0]["observations"].shape == (5, 3)
    shutil.rmtree(tmp_path / "videos")
    assert "file-000.mp4 is missing" in refusal(tmp_path, fields=f"observations={CAMERA}")


@pytest.mark.parametrize("inner", [".", "a.zarr"])
def test_zarr_loads_from_a_zip_file(tmp_path, inner):
    c.as_zarr(tmp_path / "a.zarr", {"data": {"state": STATES}, "meta": {"episode_ends": np.array([5, 9, 12])}})
    packed = shutil.make_archive(
        str(tmp_path / "b.zarr"), "zip", tmp_path / "a.zarr" if inner == "." else tmp_path, inner
    )
    np.testing.assert_equal(
        [path["observations"] for path in load_expert_rollouts(packed)], [STATES[span] for span in SPANS]
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"compressor": {"id": "pickle"}}, "'pickle'"), ({"shape": [10**9]}, "over the limit")],
)
def test_a_zarr_array_that_would_unpickle_or_is_too_large_is_refused(tmp_path, refusal, changes, cause):
    pytest.importorskip("zarr", reason="needs the zarr extra")
    array = {
        "shape": [2],
        "chunks": [2],
        "dtype": "<f8",
        "compressor": None,
        "filters": None,
        "fill_value": 0,
        "order": "C",
    }
    (tmp_path / "obs").mkdir()
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    (tmp_path / "obs/.zarray").write_text(json.dumps({**array, "zarr_format": 2, **changes}))
    assert cause in refusal(tmp_path)


def test_a_missing_extra_is_named(tmp_path, refusal, monkeypatch):
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "pip install 'irl_lib[zarr]'" in refusal(tmp_path)


def test_an_rlds_folder_is_named_with_the_way_to_convert_it(tmp_path, refusal):
    (tmp_path / "toy-train.tfrecord-00000-of-00001").write_bytes(b"\0" * 16)
    (tmp_path / "features.json").write_text("{}")
    assert "RLDS" in refusal(tmp_path) and "tensorflow_datasets" in refusal(tmp_path)


def test_an_ml_agents_reward_belongs_to_the_action_before_it(tmp_path):
    def sized(data):
        return bytes([len(data)]) + data

    def field(number, data):
        return bytes([8 * number + 2]) + sized(data)

    def record(step):
        sensor = field(1, b"\3") + field(4, field(1, STATES[step].tobytes()))
        info = b"\x3d" + struct.pack("<f", step) + b"\x40\1" * (step == 2) + field(13, sensor)
        return sized(field(1, info) + field(2, field(7, bytes([step]))))

    (tmp_path / "a.demo").write_bytes(sized(b"\x18\5").ljust(33, b"\0") + sized(b"") + b"".join(map(record, range(5))))
    paths = load_expert_rollouts(tmp_path / "a.demo")
    found = [(path["actions"].tolist(), path["rewards"].tolist(), path["terminated"]) for path in paths]
    assert found == [([0, 1], [1, 2], True), ([3], [4], False)]
    np.testing.assert_equal(paths[0]["next_observations"], STATES[1:3])
