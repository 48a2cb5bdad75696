"""Bringing the content of an older checkpoint to today's format, one version at a time."""

from __future__ import annotations

from typing import Any, Callable

#: The keys under which version 1 held the library's own objects. Any other may hold a user's dict, whose keys stay.
_OBJECTS_IN_1 = {
    *("algo", "episodes", "samplers", "evaluator", "value_function", "policy_estimator", "value_estimator"),
    *("optimizer", "adam", "monte_carlo_critic", "failure_critic"),
    *("trainer", "discriminator", "absorbing", "warm_start", "cloner", "keeper", "judge", "headway"),
    *("head_start", "inverse", "rounds", "maker", "model", "rehearsal", "tracker", "outlook"),
}


def _plain_keys(tree: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored attributes under their names, private or not."""
    plain = {}
    for name, branch in tree.items():
        key = name if name.lstrip("_") in tree else name.lstrip("_")
        plain[key] = _plain_keys(branch) if name.lstrip("_") in _OBJECTS_IN_1 and isinstance(branch, dict) else branch
    return plain


def _from_1(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "state": _plain_keys(content["state"])}


#: For each older version, what turns its content into that of the next.
_STEPS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_1}


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, with its arrays in place, as this version would have written it."""
    while content["format_version"] in _STEPS:
        version = content["format_version"]
        content = {**_STEPS[version](content), "format_version": version + 1}
    return content
