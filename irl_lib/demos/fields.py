"""The names that other projects give to the same arrays."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping

from irl_lib.errors import DemonstrationError

# Within a field, the earlier name wins.
_NAMES = {
    "observations": "observations observation obs ob obs_b_t_do states state",
    "next_observations": "next_observations next_observation next_obs next_ob next_states next_state obs_next",
    "actions": "actions action acts act acs ac a_b_t_da",
    # A learner's path keeps the environment's reward in `true_rewards`.
    "rewards": "true_rewards rewards reward rews rew r_b_t",
    "terminated": "terminated terminations termination terminals",
    "truncated": "truncated truncations truncation timeouts timeout",
    # These are also set at a time limit, so alone they do not say how an episode ended.
    "done": "dones done terminal",
    "episode_ends": "episode_ends episode_end episode_terminals",
    "episode_starts": "episode_starts episode_start",
    "episode_ids": "episode_ids episode_id episode episode_index",
    "episode_lengths": "episode_lengths len_b lens lengths ep_lens",
    "episode_returns": "episode_returns ep_rets rets episode_return",
    "indices": "indices",
    "timesteps": "timesteps",
    "episode_length": "episode_length",
}
FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(FIELDS)}
_MAX_LISTED = 12


def find_fields(keys: Iterable[Any]) -> dict[str, Any]:
    """For each field that `keys` name, its key."""
    known = [key for key in keys if isinstance(key, str) and key.lower() in FIELDS]
    return {FIELDS[key.lower()]: key for key in sorted(known, key=lambda key: -_RANKS[key.lower()])}


def read_fields(data: Mapping[Any, Any]) -> dict[str, Any]:
    """The known arrays of `data` under our names. The others, such as `infos`, are never read."""
    fields = {field: data[key] for field, key in find_fields(data).items()}
    fields = {field: value for field, value in fields.items() if value is not None}
    if "observations" not in fields:
        raise unknown_layout(data)
    return fields


def unknown_layout(
    keys: Iterable[Any], kind: str = "keys", names: str = "'observations', 'obs' or 'state'"
) -> DemonstrationError:
    return DemonstrationError(f"unknown layout, with the {kind} {listing(keys)}. Name the observations {names}.")


def listing(names: Iterable[Any]) -> str:
    shown = [repr(name)[:40] for name in names]
    rest = f" and {len(shown) - _MAX_LISTED} more" if len(shown) > _MAX_LISTED else ""
    return (", ".join(shown[:_MAX_LISTED]) or "(none)") + rest


def natural_order(name: Any) -> list[Any]:
    """A sort key that puts episode_2 before episode_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]
