"""The names that other projects give to the same arrays."""

from __future__ import annotations

import re
from typing import Any, Iterable

# Within a field, the earlier name wins.
_NAMES = {
    "observations": "observations observation obs ob obs_b_t_do states state obs_buf",
    "next_observations": "next_observations next_observation next_obs next_ob next_states next_state obs_next"
    " new_obs obs2_buf",
    "actions": "actions action acts act acs ac a_b_t_da act_buf",
    # A learner's path keeps the environment's reward in `true_rewards`.
    "rewards": "true_rewards rewards reward rews rew r_b_t next.reward rew_buf",
    "terminated": "terminated terminations termination terminals terminateds is_terminal",
    "truncated": "truncated truncations truncation timeouts timeout truncateds",
    # These are also set at a time limit, so alone they do not say how an episode ended.
    "done": "dones done terminal next.done done_buf",
    "not_done": "not_done not_dones",
    "episode_ends": "episode_ends episode_end episode_terminals dones_float is_last",
    "episode_starts": "episode_starts episode_start is_first",
    "step_type": "step_type step_types",
    "episode_ids": "episode_ids episode_id episode episode_index eps_id",
    "episode_lengths": "episode_lengths len_b lens lengths ep_lens traj_lengths path_lengths",
    "episode_returns": "episode_returns ep_rets rets episode_return",
    "indices": "indices",
    "timesteps": "timesteps",
    "episode_length": "episode_length",
}
FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_RANKS = {name: rank for rank, name in enumerate(FIELDS)}
_MAX_LISTED = 12

EPISODE_WORDS = {"episode", "episodes", "ep", "traj", "trajectory", "demo", "rollout", "path", "run", "trial"}
OBSERVATIONS = ("observations", "next_observations")
#: The first three may also be given once for each episode.
FLAGS = ("terminated", "truncated", "done", "episode_ends", "episode_starts", "not_done")
MARKERS = (*FLAGS, "step_type", "episode_ids", "episode_lengths", "indices", "timesteps")
#: These may stand apart from the arrays that they describe, as in the `meta` group of Diffusion Policy's files.
SHARED = ("episode_ends", "episode_starts", "episode_lengths", "indices")


def find_fields(keys: Iterable[Any]) -> dict[str, Any]:
    """For each field that `keys` name, its key."""
    known = [key for key in keys if isinstance(key, str) and key.lower() in FIELDS]
    return {FIELDS[key.lower()]: key for key in sorted(known, key=lambda key: -_RANKS[key.lower()])}


def field_in(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The field that a longer name mentions, and its other words: run1_actions holds the actions of run 1."""
    words = re.findall(r"[a-z]+|[0-9]+", name.lower())
    for width in (2, 1):
        for index in range(len(words) - width + 1):
            known = "_".join(words[index : index + width])
            if known in FIELDS and known not in ("episode", "timesteps"):  # as in episode_3
                return FIELDS[known], (*words[:index], *words[index + width :])
    return None, tuple(words)


def without_number(key: Any) -> tuple[int | None, str]:
    """The one number in a key such as actions_3 or episode_3/actions, and the name that is left."""
    parts = re.fullmatch(r"(\D*)([0-9]+)(\D*)", str(key))
    if not parts:
        return None, str(key)
    before = re.sub(rf"(^|[_/.-])({'|'.join(EPISODE_WORDS)})[_/.-]?$", "", parts[1])
    return int(parts[2]), "_".join(filter(None, (before.strip("_/.- "), parts[3].strip("_/.- "))))


def listing(names: Iterable[Any]) -> str:
    shown = [repr(name)[:40] for name in names]
    rest = f" and {len(shown) - _MAX_LISTED} more" if len(shown) > _MAX_LISTED else ""
    return (", ".join(shown[:_MAX_LISTED]) or "(none)") + rest


def natural_order(name: Any) -> list[Any]:
    """A sort key that puts episode_2 before episode_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]
