"""Building a model's parts from one flat dict of settings."""

from __future__ import annotations

from typing import Any

from irl_lib.algos.core.algorithm import Algorithm, source_for
from irl_lib.algos.core.model import class_in
from irl_lib.algos.core.presets import preset_for, preset_settings
from irl_lib.algos.core.starting import starting_policy, with_options
from irl_lib.discriminators.base import Discriminator
from irl_lib.discriminators.convolutional import FOR_IMAGES
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.policies import Policy, ValueFunction
from irl_lib.policies.images import has_images
from irl_lib.samplers.evaluation import check_same_spaces
from irl_lib.settings import Setting, from_file, unknown_name

_FAMILIES: dict[str, Any] = {
    "algo": Algorithm,
    "policy": Policy,
    "value_function": ValueFunction,
    "discriminator": Discriminator,
}
_GATE_SETTINGS = ("num_options", "gate_hidden_sizes")
_SHARED_IF_BARE = (*_GATE_SETTINGS, "use_shared_layer", "compile", "xla", "device")


class Assembly:
    """Sorts settings to the parts `algo`, `policy`, `value_function` and any `more_parts`, and makes the parts.

    Args:
        env: an environment in any form that a learner takes, or a learner that is already made.
        settings: a key is `part.name`, or a bare name that one part has. The key `part` itself takes a class, the name
            of one, a dict of that part's settings, or a part that is already made.
        preset, method: a preset's name, and the method whose values it holds.
        more_parts: the default classes of further parts, or of `algo`.
        share: whether the gate's settings go to all parts that have them, even if they name one.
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
        #: The classes of the parts that are still to be made, and the parts that the user made.
        self._classes: dict[str, Any] = {"algo": Algorithm.usual_class(), **(more_parts or {})}
        self._made: dict[str, Any] = {}
        if isinstance(env, Algorithm):
            if "algo" in settings or env_kwargs:
                raise UsageError("A learner that is already made has its environment. Leave out algo and env_kwargs.")
            settings["algo"] = env
        self._init = settings.pop("init", None)
        if self._init is not None:
            if "policy" in settings:
                raise UsageError("init gives the policy, so leave out policy.")
            settings["policy"] = starting_policy(self._init)
        has_usual_reward = "discriminator" in self._classes and "discriminator" not in settings
        for part in _FAMILIES:
            if part in settings and (part != "discriminator" or part in self._classes):
                self._take_part(part, settings.pop(part))
        if "algo" in self._made:
            self._adopt_learner(env, env_kwargs)
        else:
            settings = self._without_aliases(settings)
            self._source = source_for(
                env, env_kwargs, settings.get("max_pathlength", settings.get("algo.max_pathlength"))
            )
            self._choose_networks(settings)
        if has_usual_reward:
            self._choose_reward(settings)

        self.settings: dict[str, dict[str, Any]] = {part: {} for part in self._classes}
        self._routes: list[str] = []
        for key, value in settings.items():
            owners = self._owners(key)
            for part in owners:
                self.settings[part][key.rpartition(".")[2]] = value
            if "." not in key and len(self._classes) > 1:
                self._routes.append(f"{key} goes to {' and '.join(owners)}")
        self._match_options()
        if self._init is not None:
            self._give_options()
        #: What the preset added, by `part.name`.
        self.preset_values: dict[str, Any] = {}
        classes = {**self._classes, **{part: type(made) for part, made in self._made.items()}}
        for part, values in preset_settings(preset, method, {"policy": None, **classes}, self._source.spaces).items():
            if part in self._classes:
                added = preset_for(self._classes[part], values, self.settings[part])
                self.settings[part].update(added)
                self.preset_values.update({f"{part}.{name}": value for name, value in added.items()})

    def _take_part(self, part: str, value: Any) -> None:
        if isinstance(value, _FAMILIES[part]):
            self._made[part] = value
            self._classes.pop(part, None)
        else:
            self._classes[part] = class_for(part, value)

    def _adopt_learner(self, env: Any, env_kwargs: dict[str, Any] | None) -> None:
        algo = self._made["algo"]
        self._source = algo.samplers.source
        for part in {"policy", "value_function"} & {*self._classes, *self._made}:
            raise UsageError(f"The learner is already made, so give the {part} to it.")
        if env is not None and env is not algo:
            named = source_for(env, env_kwargs, algo.max_pathlength)
            check_same_spaces(algo.policy, named)
            if named.describe() != self._source.describe():
                raise UsageError("The learner was made for another environment. Pass it in the environment's place.")

    def _without_aliases(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The learner's settings by their usual names. A bare name that the method or its reward has stays theirs."""
        aliases = self._classes["algo"].all_aliases()
        taken = {name for each in self._classes.values() if each for name in each.declared_settings()}
        renamed = {}
        for key, value in settings.items():
            prefix, _, name = key.rpartition(".")
            if name in aliases and (prefix == "algo" or not (prefix or name in taken)):
                key = f"algo.{aliases[name]}"
                if aliases[name] in settings:
                    raise UsageError(f"{name} is another name for {aliases[name]}. Give only one.")
            renamed[key] = value
        return renamed

    @property
    def spaces(self) -> Spaces:
        """The environment's."""
        return self._source.spaces

    def class_of(self, part: str) -> Any:
        """The class of a part, be it made or still to make. None if the model has no such part."""
        return type(self._made[part]) if part in self._made else self._classes.get(part)

    def _choose_networks(self, settings: dict[str, Any]) -> None:
        algo, spaces, reward = self._classes["algo"], self._source.spaces, self.class_of("discriminator")
        if reward:
            gated = "num_options" in reward.declared_settings()
        else:
            gated = "num_options" in settings or "policy.num_options" in settings
        if not self.class_of("policy"):
            self._classes["policy"] = algo.default_policy(spaces, gated)
        value_class = algo.default_value_function(spaces, self.class_of("policy"))
        if value_class and not self.class_of("value_function"):
            self._classes["value_function"] = value_class
        elif self.class_of("value_function") and not value_class:
            raise UsageError(f"{algo.__name__} with a {self.class_of('policy').__name__} takes no value_function.")

    def _choose_reward(self, settings: dict[str, Any]) -> None:
        """Images get convolutions, unless the reward sees only some features of them."""
        sees_all = all(settings.get(key) is None for key in ("demo_features", "trainer.demo_features"))
        if sees_all and has_images(self._source.spaces.observation):
            usual = self._classes["discriminator"]
            self._classes["discriminator"] = FOR_IMAGES.get(usual, usual)

    def _match_options(self) -> None:
        """A part that shares a gate with one that is already made gets as many options."""
        for made, other in (("discriminator", "policy"), ("policy", "discriminator")):
            options = getattr(self._made.get(made), "num_options", None)
            if options and other in self._classes and "num_options" in self._classes[other].declared_settings():
                self.settings[other].setdefault("num_options", options)

    def _give_options(self) -> None:
        """A plain policy that starts a method with a gate becomes as many equal options."""
        reward = self.class_of("discriminator")
        if reward and "num_options" in reward.declared_settings():
            given = (
                vars(self._made["discriminator"]) if "discriminator" in self._made else self.settings["discriminator"]
            )
            setting = reward.declared_settings()["num_options"]
            options = setting.check("num_options", given.get("num_options", setting.default))
            gated_class = self._classes["algo"].default_policy(self._source.spaces, gated=True)
            self._made["policy"] = with_options(self._made["policy"], gated_class, options)

    def _owners(self, key: str) -> list[str]:
        owners = _owners(self._classes, key, self._share)
        if owners:
            return owners
        prefix, _, name = key.rpartition(".")
        for part, made in self._made.items():
            if prefix in ("", part) and name in made.declared_settings():
                if part == "policy" and self._init is not None:
                    raise UsageError(f"The policy that init gives keeps its settings, so leave out {key}.")
                raise UsageError(f"The {part} is already made, so give {name} to {type(made).__name__}.")
        known = [f"{part}.{name}" for part, each in self._classes.items() for name in each.declared_settings()]
        bare = [*self._classes.keys() & _FAMILIES.keys(), *(name.partition(".")[2] for name in known)]
        raise unknown_name("setting", key, known if prefix else bare)

    def make(self, part: str) -> Any:
        """A part that takes only settings."""
        if part in self._made:
            return self._made[part]
        with from_file(self.preset_values):
            return self._classes[part](**self.settings[part])

    def make_algo(self) -> Algorithm:
        """The learner, with its policy and value function. Its log says which part took each bare name."""
        algo = self._made.get("algo")
        if algo is None:
            parts = {part: self.make(part) for part in ("policy", "value_function") if self.class_of(part)}
            with from_file(self.preset_values):
                algo = self._classes["algo"](self._source, **parts, **self.settings["algo"])
        if self._routes:
            algo.logger.log(f"Settings: {'; '.join(self._routes)}.")
        return algo


def _owners(classes: dict[str, Any], key: str, share: bool = True) -> list[str]:
    """The parts that a key goes to. A bare name that several have, and do not share, is refused."""
    prefix, _, name = key.rpartition(".")
    owners = [part for part, each in classes.items() if name in each.declared_settings()]
    if prefix:
        return [] if prefix not in owners else owners if share and name in _GATE_SETTINGS else [prefix]
    if len(owners) > 1 and name not in _SHARED_IF_BARE:
        owners = [part for part in owners if part != "value_function"]
        if len(owners) > 1:
            raise UsageError(f"Several parts have '{key}'. Say {' or '.join(f'{part}.{key}' for part in owners)}.")
    return owners


def describe_parts(classes: dict[str, Any]) -> dict[str, Setting]:
    """The settings of a model with these parts, by the shortest key that reaches each, and the parts themselves."""
    described = {
        part: Setting(
            None,
            "a part",
            lambda _: True,
            lambda same: same,
            f"A class or its name, a dict of its settings, or one that is already made. None is {each.__name__} here.",
        )
        for part, each in classes.items()
        if part in _FAMILIES
    }
    described["init"] = described["algo"]._replace(doc="A run's folder, a model or a policy to start from (--init).")
    declared = {part: each.declared_settings() for part, each in classes.items()}
    for part, settings in declared.items():
        for name, setting in settings.items():
            rivals = {other for other in declared if name in declared[other]} - {part, "value_function"}
            key = f"{part}.{name}" if rivals and name not in _SHARED_IF_BARE else name
            described.setdefault(key, setting._replace(doc=setting.doc if "." in key else f"[{part}] {setting.doc}"))
    return described


def _spread(settings: dict[str, Any]) -> dict[str, Any]:
    """{"policy": {"init_std": 1}} -> {"policy.init_std": 1}. A part that is None takes its default."""
    spread = {}
    for key, value in settings.items():
        if key in _FAMILIES and isinstance(value, dict):
            spread.update({f"{key}.{name}": entry for name, entry in value.items()})
        elif not (key in _FAMILIES and value is None):
            spread[key] = value
    return spread


def class_for(part: str, value: Any) -> Any:
    """The class that a setting such as `policy="MyPolicy"` names."""
    return class_in(_FAMILIES[part], part, value)
