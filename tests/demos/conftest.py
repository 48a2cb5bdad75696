from __future__ import annotations

import pickle
from pathlib import Path

import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.errors import DemonstrationError

REAL_FILES = Path(__file__).resolve().parents[3] / "shared" / "demos"


@pytest.fixture
def real_files():
    if not REAL_FILES.is_dir():
        pytest.skip("other projects' demonstration files are not in ../shared/demos")
    return REAL_FILES


@pytest.fixture
def pickled(tmp_path):
    def write(data, name="demos.pkl", protocol=None):
        (tmp_path / name).write_bytes(pickle.dumps(data, protocol))
        return tmp_path / name

    return write


@pytest.fixture
def refusal():
    """The message for a file that must be refused, after checking that it is short and names the file."""

    def load(filepath, **options):
        with pytest.raises(DemonstrationError) as caught:
            load_expert_rollouts(filepath, **options)
        message = str(caught.value)
        assert str(filepath) in message
        assert "\n" not in message
        return message.replace(str(filepath), "FILE")

    return load
