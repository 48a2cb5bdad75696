"""The demonstrations that come with the library."""

from __future__ import annotations

import pathlib

from irl_lib.errors import DemonstrationError


def bundled_demonstrations(env_id: str) -> str:
    """The file of bundled demonstrations for an environment, for `load_expert_rollouts`."""
    files = {file.stem: file for file in (pathlib.Path(__file__).parent / "data").glob("*.npz")}
    if env_id not in files:
        raise DemonstrationError(
            f"There are bundled demonstrations for {', '.join(sorted(files))}, but none for '{env_id}'. "
            "Give your own with --demos."
        )
    return str(files[env_id])
