import csv
import hashlib
import importlib
import os
import pathlib
import tarfile

import pytest

from tests.toys import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(str(ROOT / "benchmarks"))
    return importlib.import_module("download")


@pytest.mark.parametrize("path", ["data/steps.npz", ""])
def test_a_file_is_taken_by_its_path_or_its_checksum_and_never_if_it_differs(script, path, tmp_path):
    served, out = tmp_path / "host" / "owner" / "name", tmp_path / "out"
    (served / "raw" / "abc" / "data").mkdir(parents=True)
    (served / "raw" / "abc" / "a.txt").write_bytes(b"other")
    (served / "raw" / "abc" / "data" / "steps.npz").write_bytes(b"steps")
    (served / "archive").mkdir()
    with tarfile.open(served / "archive" / "abc.tar.gz", "w:gz") as archive:
        archive.add(served / "raw" / "abc", "name-abc")
    row = dict(file="a/b.npz", repository="owner/name", commit="abc", path=path)
    host, checksum = (tmp_path / "host").as_uri(), hashlib.sha256(b"steps").hexdigest()
    with pytest.raises(OSError, match="checksum"):
        script.download({**row, "sha256": "0"}, out, host)
    assert not out.exists()
    script.download({**row, "sha256": checksum}, out, host)
    with pytest.raises(OSError, match="another file"):
        script.download({**row, "sha256": "0"}, out, host)
    assert (out / "a" / "b.npz").read_bytes() == b"steps"


def test_the_list_has_every_benchmarks_file_with_its_checksum(script):
    rows = {row["file"]: row for row in csv.DictReader(script.LIST.read_text().splitlines())}
    assert {task.demos for task in importlib.import_module("common").TASKS.values()} <= rows.keys()
    folder = pathlib.Path(os.environ.get("IRL_LIB_DEMOS", ROOT / "benchmarks" / "demos"))
    for name in (name for name in rows if (folder / name).exists()):
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == rows[name]["sha256"]
