"""Our pictures and films carry a mark in their metadata, so that we replace no others."""

from __future__ import annotations

import pathlib
from typing import Any

from irl_lib.errors import UsageError
from irl_lib.runs.files import writing

MARK = "Drawn by irl_lib"
_EXIF_SOFTWARE = 0x0131


def marking(kind: str) -> dict[str, Any]:
    """The keywords with which matplotlib's `savefig` marks a picture of this type. Raw pixels have no room for one."""
    from PIL import Image  # matplotlib brings it

    if kind in ("png", "svg", "pdf", "ps", "eps"):
        return {"metadata": {"Software" if kind == "png" else "Creator": MARK}}
    exif = Image.Exif()
    exif[_EXIF_SOFTWARE] = MARK
    options = {"exif": exif.tobytes(), "software": MARK, "comment": MARK}
    return {"pil_kwargs": options} if kind in ("jpg", "jpeg", "tif", "tiff", "webp", "avif", "gif") else {}


def is_ours(path: pathlib.Path) -> bool:
    """Whether an existing file is one that we drew, or empty."""
    if not path.is_file():
        return False
    with writing(path):
        content = path.read_bytes()
    return not content or MARK.encode() in content


def check_replaceable(path: pathlib.Path) -> None:
    """Refuse to write a picture or film in the place of a file that we did not draw."""
    if path.exists() and not is_ours(path):
        raise UsageError(f"{path} exists, and is not marked as irl_lib's drawing. Choose another name, or remove it.")
