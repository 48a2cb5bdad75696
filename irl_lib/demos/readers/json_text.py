"""Reading JSON, and JSON Lines with a value for each step or each episode."""

from __future__ import annotations

import io
import json
import re
from typing import Any

from irl_lib.errors import DemonstrationError

SUFFIXES = (".json", ".jsonl", ".ndjson")
_START = re.compile(r"\s*(\{|\[\s*\{|\[\s*\[[^]]*\]+\s*,|\[\s*\n|\[\s*\[\s*\[)")
_SPACE = re.compile(r"\s*")


def text_of(data: bytes) -> io.TextIOWrapper:
    """Any of Unicode's encodings. Only numbers and names are used, so a title in another one does no harm."""
    return io.TextIOWrapper(io.BytesIO(data), encoding=json.detect_encoding(data), errors="replace")


def looks_like(data: bytes) -> bool:
    return bool(_START.match(text_of(data).read(520)))


def read(data: bytes) -> Any:
    text = text_of(data).read()
    decoder = json.JSONDecoder()
    values: list[Any] = []
    position = 0
    while True:
        position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            return values[0] if len(values) == 1 else values
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise DemonstrationError(
                f"the JSON is cut off or damaged at line {error.lineno}, column {error.colno}: {error.msg}."
            ) from error
        values.append(value)
