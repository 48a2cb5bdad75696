"""Named sets of settings. The values stand on the classes, as their attribute `paper`."""

from __future__ import annotations

from typing import Any, Dict

from irl_lib.algos.core.model import Model
from irl_lib.envs.spaces import Spaces
from irl_lib.settings import unknown_name

#: The sources' budget: 500 iterations of 25,000 steps.
PAPER_STEPS = 12_500_000

#: Settings by the part that they go to: `algo`, `policy`, `value_function`, `discriminator` or `trainer`.
Parts = Dict[str, Dict[str, Any]]

# Where the user switches a feature off, the preset's values for it stay out.
_DEPENDS_ON = {
    "timesteps_per_batch": ("n_steps", None),
    "soft_target_tau": ("soft_target", True),
    "desired_kl": ("lr_schedule", "adaptive"),
    "kl_decay_share": ("lr_schedule", "adaptive"),
}


def still_applies(name: str, given: dict[str, Any]) -> bool:
    """Whether a preset's value goes with the settings that the user gave the same part."""
    if name == "hidden_sizes" and (given.get("hid_size") or given.get("num_hid_layers") is not None):
        return False
    switch, needed = _DEPENDS_ON.get(name, ("", None))
    return given.get(switch, needed) == needed


def preset_settings(preset: str | None, method: str | None, classes: dict[str, Any], spaces: Spaces) -> Parts:
    """A preset's settings for the parts whose `classes` are given. A part takes those that it has.

    The method is the class `trainer`, or else the one that is called `method`.
    """
    if preset is None:
        return {}
    if preset != "paper":
        raise unknown_name("preset", preset, ["paper"])
    parts = {part: dict(values) for part, values in classes["algo"].paper_settings(spaces).items()}
    trainer = classes.get("trainer") or (Model.named(method) if method else None)
    for part, values in getattr(trainer, "paper", {}).items():
        if part in ("trainer", "discriminator"):
            parts[part] = dict(values)
        else:
            # A method's source changes its learner's networks only where that learner's source sets them too.
            parts.get(part, {}).update({name: values[name] for name in values.keys() & parts.get(part, {}).keys()})
    if getattr(classes["policy"], "predicts_values", False):
        parts.setdefault("algo", {})["normalize_values"] = False
        # These policies have no source among the dense ones.
        parts["policy"] = dict(use_ob_rms=False)
    return parts


def preset_for(part_class: Any, values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Those of a preset's `values` that a class takes, and that the `given` settings leave open."""
    aliases, declared = part_class.all_aliases(), part_class.declared_settings()
    given = {aliases.get(name, name): value for name, value in given.items()}
    return {
        name: values[name] for name in values if name in declared and name not in given and still_applies(name, given)
    }
