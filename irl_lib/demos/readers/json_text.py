"""Reading JSON, and JSON Lines with a value for each step or each episode."""

from __future__ import annotations

import json
import re
from typing import Any

from irl_lib.errors import DemonstrationError

SUFFIXES = (".json", ".jsonl", ".ndjson")
_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{|\[\s*\{|\[\s*\[[^]]*\]+\s*,|\[\s*\n|\[\s*\[\s*\[)")
_SPACE = re.compile(r"\s*")


def looks_like(start: bytes) -> bool:
    return bool(_START.match(start))


def read(data: bytes) -> Any:
    text = data.decode("utf-8-sig", errors="replace")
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
            cause = "it is not UTF-8 text" if "\0" in text else error.msg
            raise DemonstrationError(
                f"the JSON is cut off or damaged at line {error.lineno}, column {error.colno}: {cause}."
            ) from error
        values.append(value)
