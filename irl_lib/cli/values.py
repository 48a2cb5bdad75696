"""Values as people type them on a command line."""

from __future__ import annotations

import argparse
import ast
import contextlib
from typing import Any

from irl_lib.errors import UsageError

_WORDS = {"true": "True", "false": "False", "none": "None", "null": "None", "inf": "1e999", "infinity": "1e999"}


def whole_number(text: str) -> int:
    """400000, 400_000 or 4e5."""
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.parse(_WORDS.get(node.id.lower(), repr(node.id)), mode="eval").body


def parse_value(text: str) -> Any:
    """A Python or JSON literal, or else the text itself."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError):
        return text


def parse_pairs(flag: str, items: list[str]) -> dict[str, Any]:
    """KEY=VALUE items or JSON objects, as one dict in which later items come later."""
    pairs: dict[str, Any] = {}
    for item in items:
        key, equals, value = item.partition("=")
        parsed = parse_value(item) if item.lstrip().startswith("{") else equals and {key.strip(): parse_value(value)}
        if not isinstance(parsed, dict):
            raise UsageError(f"{flag} takes KEY=VALUE or a JSON object, not '{item}'.")
        pairs = {**{name: pairs[name] for name in pairs if name not in parsed}, **parsed}
    return pairs
