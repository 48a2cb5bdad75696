from __future__ import annotations

import collections
import os
import pickle
import sys

import numpy as np
import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.demos.readers.pickles import load_all
from tests.demos import containers


class MakesFolder:
    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return os.mkdir, (self.name,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_arrays_and_plain_containers_survive_every_protocol(protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid.transpose(1, 0, 2), grid[:, ::2], grid.astype(">i4"), np.zeros((0, 3)), np.array(2)]
    others = [np.float32(1.5), np.bool_(True), np.array(["ab"]), np.array([None, 1]), b"\xff", {1}, "é", 2**80]
    data = collections.OrderedDict(arrays=arrays, others=collections.defaultdict(list, a=others))
    np.testing.assert_equal(load_all(pickle.dumps(data, protocol))[0], data)


def test_a_python_2_pickle_loads(tmp_path):
    (tmp_path / "old").write_bytes(
        b"(lp0\n(dp1\nS'observations'\np2\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(I2\nI1\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
        b"S'\\x00\\x00\\x80?\\x00\\x00\\x00\\xc0'\ntbsa."
    )
    assert load_expert_rollouts(tmp_path / "old")[0]["observations"].tolist() == [[1.0], [-2.0]]


def test_episodes_that_were_appended_to_one_file_all_load(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"".join(pickle.dumps({"obs": np.ones((steps, 2))}) for steps in (2, 3, 4)))
    assert [len(path["observations"]) for path in load_expert_rollouts(tmp_path / "a.pkl")] == [2, 3, 4]


def test_a_pickle_or_an_object_array_never_calls_what_it_names(tmp_path, pickled, refusal):
    payload = MakesFolder(str(tmp_path / "made"))
    np.savez(tmp_path / "a.npz", obs=np.array([payload]))
    np.save(tmp_path / "a.npy", np.array([payload]))
    for filepath in (pickled([{"obs": payload}]), tmp_path / "a.npz", tmp_path / "a.npy"):
        assert "mkdir', which is not on the allow-list" in refusal(filepath)
    assert not (tmp_path / "made").exists()


def test_a_pickle_never_imports_what_it_names(tmp_path, refusal, monkeypatch):
    (tmp_path / "named_by_a_pickle.py").write_text("thing = 1")
    monkeypatch.syspath_prepend(str(tmp_path))
    (tmp_path / "a.pkl").write_bytes(b"cnamed_by_a_pickle\nthing\n.")
    assert "named_by_a_pickle.thing" in refusal(tmp_path / "a.pkl")
    assert "named_by_a_pickle" not in sys.modules


def test_an_array_that_is_not_needed_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", obs=np.eye(2), dones=[0, 1], infos=np.array([MakesFolder(str(tmp_path / "made"))]))
    assert len(load_expert_rollouts(tmp_path / "a.npz")) == 1
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",
        b"\x80\x04\x95" + (2**40).to_bytes(8, "little") + b"N.",
        b"\x80\x02]r\x00\x00\x00\x10.",
        b"(lp268435456\n.",
    ],
    ids=["bytes", "frame", "memo", "text memo"],
)
def test_a_pickle_that_declares_more_than_it_holds_is_refused(tmp_path, refusal, content):
    (tmp_path / "a.pkl").write_bytes(content)
    assert "the pickle is cut off or damaged" in refusal(tmp_path / "a.pkl")


def test_an_array_that_declares_more_than_it_holds_is_refused(tmp_path, refusal):
    data = pickle.dumps([{"obs": np.zeros(77)}], 0)
    (tmp_path / "a.pkl").write_bytes(data.replace(b"I77\n", b"I77000000000\n").replace(b"L77L\n", b"L77000000000L\n"))
    assert "its data does not fill" in refusal(tmp_path / "a.pkl")


def test_lists_that_repeat_past_the_limit_are_refused(pickled, refusal):
    assert "over the limit" in refusal(pickled([{"obs": [[[[0.0] * 1000] * 1000] * 1000] * 1000}]))


def test_a_pickle_with_a_large_memo_loads():
    items = [[index] for index in range(70_000)]
    assert load_all(pickle.dumps(items, 2)) == [items]


def test_joblib_and_torch_files_never_call_what_they_name(tmp_path, refusal):
    for write in (containers.as_joblib, containers.as_packed_joblib, containers.as_torch, containers.as_old_torch):
        write(tmp_path / "a", {"obs": np.eye(2), "infos": MakesFolder(str(tmp_path / "made"))})
        assert "mkdir', which is not on the allow-list" in refusal(tmp_path / "a")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("compress", ["gzip", "bz2", "xz", "lzma"])
def test_joblib_arrays_of_any_kind_survive_compression(tmp_path, compress):
    rows = np.asfortranarray(np.arange(12.0).reshape(6, 2))
    containers.as_joblib(
        tmp_path / "a", {"obs": containers.objects([rows, rows[:2]]), "next_obs": [rows + 1, rows[:2] + 1]}, compress
    )
    np.testing.assert_equal(
        [path["next_observations"] for path in load_expert_rollouts(tmp_path / "a")], [rows + 1, rows[:2] + 1]
    )
