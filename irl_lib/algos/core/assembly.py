"""Building a learner and a discriminator from one flat dict of settings."""

from __future__ import annotations

from typing import Any

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.presets import preset_settings, still_applies
from irl_lib.algos.rl.a3c import A3C
from irl_lib.algos.rl.acktr import ACKTR
from irl_lib.algos.rl.ddpg import DDPG
from irl_lib.algos.rl.option_critic import OptionCritic
from irl_lib.algos.rl.ppo import PPO
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.source import EnvSource
from irl_lib.errors import UsageError
from irl_lib.policies import Policy, ValueFunction
from irl_lib.settings import from_file, unknown_name

ALGOS: dict[str, type[Algorithm]] = {
    "trpo": TRPO,
    "ppo": PPO,
    "acktr": ACKTR,
    "ddpg": DDPG,
    "a3c": A3C,
    "ppoc": OptionCritic,
}

_FAMILIES: dict[str, Any] = {
    "algo": Algorithm,
    "policy": Policy,
    "value_function": ValueFunction,
    "discriminator": Discriminator,
}
_GATE_SETTINGS = ("num_options", "gate_hidden_sizes")
_SHARED_IF_BARE = (*_GATE_SETTINGS, "use_shared_layer", "compile", "xla")


class Assembly:
    """Sorts settings to the parts `algo`, `policy`, `value_function` and any `more_parts` (by their default classes).

    A key is `part.name`, or a bare name that one part has. The key `part` itself takes a class, the name of one,
    or a dict of that part's settings. With `share`, the gate's settings go to all parts that have them.
    """

    def __init__(
        self,
        env: Any,
        settings: dict[str, Any],
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        method: str | None = None,
        more_parts: dict[str, Any] | None = None,
        share: bool = True,
    ) -> None:
        self._share = share
        settings = _spread(settings)
        self._classes: dict[str, Any] = {"algo": TRPO, **(more_parts or {})}
        for part in _FAMILIES:
            if part in settings and (part != "discriminator" or part in self._classes):
                self._classes[part] = class_for(part, settings.pop(part))
        algo = self._classes["algo"]
        settings = {_usual_name(key, algo.all_aliases()): value for key, value in settings.items()}
        limit = settings.get("max_pathlength", settings.get("algo.max_pathlength"))
        limit = Algorithm.declared_settings()["max_pathlength"].check("max_pathlength", limit)
        self._source = env if isinstance(env, EnvSource) else EnvSource(env, env_kwargs, limit)
        if "discriminator" in self._classes:
            gated = "num_options" in self._declared("discriminator")
        else:
            gated = "num_options" in settings or "policy.num_options" in settings
        if "policy" not in self._classes:
            self._classes["policy"] = algo.default_policy(self._source.spaces, gated)
        value_class = algo.default_value_function(self._source.spaces, self._classes["policy"])
        if value_class:
            self._classes.setdefault("value_function", value_class)
        elif "value_function" in self._classes:
            raise UsageError(f"{algo.__name__} with a {self._classes['policy'].__name__} takes no value_function.")

        self.settings: dict[str, dict[str, Any]] = {part: {} for part in self._classes}
        for key, value in settings.items():
            for part in self._owners(key):
                self.settings[part][key.rpartition(".")[2]] = value
        self.preset_values: dict[str, Any] = {}
        for part, values in preset_settings(preset, method, self._classes, self._source.spaces).items():
            given = self.settings.get(part, {})
            usable = {name: values[name] for name in self._declared(part) if name in values}
            added = {name: usable[name] for name in usable if name not in given and still_applies(name, given)}
            given.update(added)
            self.preset_values.update({f"{part}.{name}": value for name, value in added.items()})

    def _declared(self, part: str) -> dict[str, Any]:
        return self._classes[part].declared_settings() if part in self._classes else {}

    def _owners(self, key: str) -> list[str]:
        prefix, _, name = key.rpartition(".")
        owners = [part for part in self._classes if name in self._declared(part)]
        shared = name in _SHARED_IF_BARE if not prefix else self._share and name in _GATE_SETTINGS
        if prefix and prefix not in owners:
            owners = []
        elif prefix and not shared:
            owners = [prefix]
        elif len(owners) > 1 and not shared and "value_function" in owners:
            owners.remove("value_function")
        if not owners:
            known = [f"{part}.{name}" for part in self._classes for name in self._declared(part)]
            bare = [*self._classes.keys() & _FAMILIES.keys(), *(name.partition(".")[2] for name in known)]
            raise unknown_name("setting", key, known if prefix else bare)
        if len(owners) > 1 and not shared:
            raise UsageError(f"Several parts have '{key}'. Say {' or '.join(f'{part}.{key}' for part in owners)}.")
        return owners

    def make(self, part: str) -> Any:
        """A part that takes only settings."""
        with from_file(self.preset_values):
            return self._classes[part](**self.settings[part])

    def make_algo(self) -> Algorithm:
        """The learner, with its policy and value function."""
        parts = {part: self.make(part) for part in ("policy", "value_function") if part in self._classes}
        return self._classes["algo"](self._source, **parts, **self.settings["algo"])


def _usual_name(key: str, aliases: dict[str, str]) -> str:
    prefix, _, name = key.rpartition(".")
    return f"algo.{aliases[name]}" if prefix in ("", "algo") and name in aliases else key


def _spread(settings: dict[str, Any]) -> dict[str, Any]:
    """{"policy": {"init_std": 1}} -> {"policy.init_std": 1}"""
    spread = {}
    for key, value in settings.items():
        if key in _FAMILIES and isinstance(value, dict):
            spread.update({f"{key}.{name}": entry for name, entry in value.items()})
        else:
            spread[key] = value
    return spread


def class_for(part: str, value: Any) -> Any:
    """The class that a setting such as `policy="MyPolicy"` names."""
    family = _FAMILIES[part]
    if isinstance(value, str):
        return ALGOS[value] if part == "algo" and value in ALGOS else family.subclass_named(value)
    if not (isinstance(value, type) and issubclass(value, family)):
        raise UsageError(
            f"{part} takes a subclass of {family.__name__}, its name, or a dict of settings, not {value!r}. "
            "Parts that are already made go to AdversarialTrainer."
        )
    return value
