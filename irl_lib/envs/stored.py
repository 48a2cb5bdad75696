"""What a run's files say of its environment: the arguments, as they were given, and the wrappers."""

from __future__ import annotations

import collections
import re
from typing import Any

from irl_lib.envs.adapter import wrappers
from irl_lib.errors import UsageError

_ITEMS, _TUPLE = "@items", "@tuple"
#: These change nothing that an agent sees, does or earns. The time limit is a setting.
_BOOKKEEPING = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "EnvCompatibility", "StepAPICompatibility"),
    *("RecordEpisodeStatistics", "RecordVideo", "Monitor", "RenderCollection", "HumanRendering", "DictInfoToList"),
}
_REWARD_ONLY = {"RewardWrapper", "VectorRewardWrapper", "NormalizeReward", "LearnedRewardWrapper"}


def encode(value: Any) -> Any:
    """A value as JSON, which by itself has no tuples and only text as keys. Raises TypeError for other objects."""
    if isinstance(value, dict):
        if all(isinstance(key, str) and key not in (_ITEMS, _TUPLE) for key in value):
            return {key: encode(entry) for key, entry in value.items()}
        return {_ITEMS: [[encode(key), encode(entry)] for key, entry in value.items()]}
    if isinstance(value, (list, tuple)):
        entries = [encode(entry) for entry in value]
        return {_TUPLE: entries} if isinstance(value, tuple) else entries
    if value is None or isinstance(value, (str, int, float)):
        return value
    raise TypeError(f"JSON cannot hold a {type(value).__name__}.")


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(entry) for entry in value]
    if not isinstance(value, dict):
        return str(value) if isinstance(value, str) else value
    if _ITEMS in value:
        return {decode(key): decode(entry) for key, entry in value[_ITEMS]}
    return tuple(decode(value[_TUPLE])) if _TUPLE in value else {key: decode(value[key]) for key in value}


def wrapper_names(raw: Any) -> dict[str, list[str]]:
    """The classes of the `wrappers` from the outside in, and apart from them the `reward_wrappers`."""
    *layers, inner = wrappers(raw)
    if getattr(inner, "envs", None) and hasattr(inner, "num_envs"):
        layers += list(wrappers(inner.envs[0]))[:-1]
    lineages = [[base.__name__ for base in type(layer).__mro__] for layer in layers]
    if type(inner).__name__ == "AsyncVectorEnv":
        # The copies live in other processes, but print as <Outer<Inner<Task instance>>>, or with <Task<its id>>.
        text = inner.call("__str__")[0]
        lineages += [[name] for name in re.findall(r"<(\w+)(?=<)", text)[: None if " instance>" in text else -1]]
    found: dict[str, list[str]] = {"wrappers": [], "reward_wrappers": []}
    for names in lineages:
        if names[0] not in _BOOKKEEPING:
            found["reward_wrappers" if _REWARD_ONLY.intersection(names) else "wrappers"].append(names[0])
    return found


def check_wrappers(config: dict[str, Any], present: dict[str, list[str]], rewards_matter: bool = False) -> None:
    """Refuse an environment that lacks a wrapper of the run with this config. `present` has its `wrapper_names`."""
    needed = [*config.get("wrappers", ()), *(config.get("reward_wrappers", ()) if rewards_matter else ())]
    missing = collections.Counter(needed) - collections.Counter(present["wrappers"] + present["reward_wrappers"])
    if missing:
        raise UsageError(
            f"The run's environment was wrapped in {', '.join(map(str, missing))}, and this one is not, so results "
            "would be wrong. Pass the function that made it: --env module:function, or in Python as env."
        )
