from __future__ import annotations

import gzip
import io
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts

PATH = {"observations": np.arange(12.0).reshape(6, 2), "actions": np.zeros((6, 1)), "rewards": np.ones(6)}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npz", b"", "is empty"),
        ("a.csv", b"\n \n", "is empty"),
        ("a.pkl", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        ("a.pkl", b"\n<!DOCTYPE html><html>", "web page"),
        ("a.pkl.gz", gzip.compress(b"data"), "damaged"),
        ("a.h5", b"\x89HD", "cut off"),
        ("a.json", b'{"obs": [[1, 2]\n', "the JSON is cut off or damaged at line 2"),
        ("a.json", b"[" * 100_000, "nested deeper than the limit of 32 levels"),
        ("a.json", b'{"a":' * 40 + b'{"obs": [[1]]}' + b"}" * 40, "nested deeper than the limit of 32 levels"),
        ("a.json", b'{"obs":' + b"[" * 40 + b"1" + b"]" * 40 + b"}", "nested deeper than the limit of 32 levels"),
        ("a.pkl.gz", gzip.compress(pickle.dumps([PATH]))[:-20], "cut off"),
        ("a-train.tfrecord-00000-of-00001", b"\x10\0\0\0", "RLDS"),
        ("a.demo", b"\x02\x18\x05", "ML-Agents recording is cut off"),
        ("a.txt", b"Dear diary\n", "no known format"),
        ("a.pkl", pickle.dumps([]), "no steps"),
        ("a.pkl", pickle.dumps(3), "unknown layout"),
        ("a.pkl", pickle.dumps([{"x": 1, "y": 2}]), "unknown layout, with the keys 'x', 'y'"),
        ("a.pkl", pickle.dumps([{"obs": ["left.png"]}]), "holds text"),
        ("a.pkl", pickle.dumps([{"obs": [[1, 2], [3]]}]), "row 1 of 'obs' has 1 values, but row 0 has 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, refusal, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_what_is_missing_is_named(tmp_path, refusal, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert "no such file" in refusal(tmp_path / "nothing.npz")
    assert "no such Minari dataset" in refusal("D4RL/pen/human-v2")
    assert "this folder is no dataset" in refusal(tmp_path)


@pytest.mark.parametrize("suffix", ["npz", "pkl", "h5"])
def test_a_cut_off_file_is_called_so(tmp_path, refusal, suffix):
    np.savez(tmp_path / "a.npz", **PATH)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([PATH]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(PATH)
    target = tmp_path / f"a.{suffix}"
    target.write_bytes(target.read_bytes()[:-40])
    assert "cut off" in refusal(target)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("field", PATH)
def test_a_value_that_is_not_finite_is_located_by_episode_and_step(tmp_path, pickled, refusal, field, value, word):
    bad = {**PATH, field: PATH[field].copy()}
    bad[field][4] = value
    assert f"'{field}' holds {word} at episode 1, step 4" in refusal(pickled([PATH, bad]))
    np.savez(tmp_path / "flat.npz", dones=[0, 1, 1, 0, 0, 1], **bad)
    assert f"'{field}' holds {word} at episode 2, step 1" in refusal(tmp_path / "flat.npz")


def test_arrays_of_unequal_length_are_counted(tmp_path, pickled, refusal):
    short = {**PATH, "actions": PATH["actions"][:3]}
    assert "in episode 1, the arrays are of unequal length: observations 6, actions 3" in refusal(
        pickled([PATH, short])
    )
    np.savez(tmp_path / "a.npz", terminals=[0, 0, 1, 0], **PATH)
    assert "unequal length: steps 6, terminals 4" in refusal(tmp_path / "a.npz")


def test_files_of_different_widths_are_not_mixed(pickled):
    files = [pickled([PATH], "a.pkl"), pickled([{"obs": np.eye(3)}], "b.pkl")]
    with pytest.raises(ValueError, match=r"b.pkl.*\(3,\).*a.pkl.*\(2,\)"):
        load_expert_rollouts(files)


@pytest.mark.parametrize(("rows", "cause"), [(10**12, "over the limit of 16 GiB"), (10**9, "its data does not fill")])
def test_an_npz_that_declares_too_much_is_refused(tmp_path, refusal, rows, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (rows,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("obs.npy", header.getvalue())
    assert cause in refusal(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("rows", "cause"), [(10**12, "over the limit of 16 GiB"), (10**9, "over the limit of 2,000 times")]
)
def test_an_hdf5_file_that_declares_too_much_is_refused(tmp_path, refusal, rows, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("observations", (rows,), "f8", chunks=(1000,))
    assert cause in refusal(tmp_path / "a.h5")


def test_an_hdf5_array_of_another_type_is_refused_unread(tmp_path, refusal):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["observations"] = [b"left.png"]
    assert "does not hold plain numbers" in refusal(tmp_path / "a.h5")


def test_an_hdf5_link_to_another_file_is_not_followed(tmp_path, refusal):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.update(PATH)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["observations"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "observations")
    assert "link to another file" in refusal(tmp_path / "a.h5")
