"""How `auto` meets a large task: wider networks, and fewer columns."""

from __future__ import annotations

from irl_lib.algos.core.assembly import Assembly
from irl_lib.envs.resets import StateSetter

#: Hidden layers get this many units for every so many entries of the action, up to the most.
_UNITS, _ENTRIES, _MOST_UNITS = 64, 9, 256
_OWN_SIZES = {"hidden_sizes", "hid_size", "num_hid_layers"}


def widen_networks(parts: Assembly) -> None:
    """Size the hidden layers by the number of actuators, in each network whose size the user has left open."""
    width = min(_UNITS * -(-parts.spaces.action.low.size // _ENTRIES), _MOST_UNITS)
    for part in ("policy", "value_function", "discriminator"):
        setting = part in parts.settings and parts.class_of(part).declared_settings().get("hidden_sizes")
        if setting and width > _UNITS and not _OWN_SIZES & parts.settings[part].keys():
            parts.settings[part]["hidden_sizes"] = tuple(max(width, usual) for usual in setting.default)


def ruling_state_columns(setter: StateSetter | None, size: int) -> tuple[int, ...]:
    """The columns that are left without those that follow from the simulator's state, if those are the majority.

    Forces and inertias add nothing to the state, and are spiky. A few, such as a goal's offset, are a help, and stay.
    """
    if not setter or 2 * len(setter.derived) <= size:
        return ()
    return tuple(sorted(set(range(size)) - set(setter.derived.tolist())))
