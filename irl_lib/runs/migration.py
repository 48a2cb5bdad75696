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


#: For each stage of version 1's head start, the first of today's that is still to come.
_STAGES = "actions", "simulator", "inverse_model", "learned_model"
_FIRST_STAGE = {
    "untrained": 0,
    "file": 0,
    "simulator": 1,
    "inverse_model": 2,
    "linear_clone": 2,
    "rehearsal": 3,
    "done": 4,
}


def _keeper(old: dict[str, Any]) -> dict[str, Any]:
    """The kept policy stays. Version 1 measured it by another distance, so it has no report until its next check."""
    judge = old["judge"]
    selector = {"state": judge["kept_state"], "by_round": judge["kept_scores"][-1:], "steps": judge["steps"]}
    return {"@state": {}, "selector": selector}


def _rounds(old: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The explorer and the stage that version 1's rounds with an inverse model become."""
    explorer = {name: old["model"][name] for name in ("steps", "neighbours", "distances", "units")}
    return explorer, {
        "model": {"params": old["model"]["params"]},
        "newest": old["newest_state"],
        "rounds": old["rounds"],
    }


def _auto(old: dict[str, Any]) -> dict[str, Any]:
    """A stage that was recovering actions or cloning begins again. One that worked in rounds keeps its networks."""
    start = old["head_start"]
    first = _FIRST_STAGE[start["source"] if start["stage"] == "clones" else start["stage"]]
    workspace, stage = {"steps": start["steps"]}, None
    if start["inverse"]:
        workspace["explorer"], inverse = _rounds(start["inverse"])
        stage = inverse if start["stage"] == "inverse_model" else None
    if start["stage"] == "rehearsal":
        rounds = start["rehearsal"]
        stage = {"model": {"params": rounds["model"]["params"]}, "newest": rounds["state"], "rounds": rounds["rounds"]}
    return {
        "pretraining": {"@state": {"waiting": list(_STAGES[first:]), "stage": stage}, "workspace": workspace},
        "plateau": {"improved_at": old["gained_at"]},
        "playing": old["held"] is not None,
        "stopped": old["verdict_iteration"] > 0,
        "warm_start": old["warm_start"] or {},
    }


def _from_1(content: dict[str, Any]) -> dict[str, Any]:
    state = _plain_keys(content["state"])
    trainer = state["trainer"] or {}
    if trainer.get("keeper"):
        trainer["keeper"] = _keeper(trainer["keeper"])
    config = migrate_config(content["config"])
    if config.get("head_start"):
        config["settings"] = {**config["settings"], "trainer.state_columns": []}  # its discriminator saw them all
        trainer.update(_auto(trainer))
        for key in ("head_start", "played", "held", "gained_at", "mark", "rematch_mark", "headway", "verdict"):
            trainer.pop(key, None)
        del trainer["verdict_iteration"]
    elif isinstance(trainer.get("rounds"), dict) and "newest_state" in trainer["rounds"]:  # BCO
        explorer, rounds = _rounds(trainer["rounds"])
        trainer.update(workspace={"explorer": explorer}, rounds=rounds)
    return {**content, "config": config, "state": state}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """A config.json's content as this version would have written it. Version 1 had no name for `auto`."""
    return {**config, "method": "auto"} if config.get("head_start") else config


#: For each older version, what turns its content into that of the next.
_STEPS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_1}


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content, with its arrays in place, as this version would have written it."""
    while content["format_version"] in _STEPS:
        version = content["format_version"]
        content = {**_STEPS[version](content), "format_version": version + 1}
    return content
