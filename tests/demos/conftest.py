from __future__ import annotations

import os
import pickle
from pathlib import Path

import pytest

from irl_lib.demos import load_expert_rollouts
from irl_lib.errors import DemonstrationError


@pytest.fixture
def real_file():
    """The path of a file that another project published."""

    def find(name):
        folder = os.environ.get("IRL_LIB_DEMOS")
        if not folder:
            pytest.skip("IRL_LIB_DEMOS does not name a folder of other projects' demonstrations")
        if not Path(folder, name).exists():
            pytest.skip(f"the folder in IRL_LIB_DEMOS lacks {name}")
        return Path(folder, name)

    return find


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
