"""Models that work through a learner: the bases of the methods."""

from __future__ import annotations

import contextlib
import inspect
import pathlib
from typing import Any, ClassVar, Iterator

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly, describe_parts
from irl_lib.algos.core.model import Model, settings_of
from irl_lib.algos.core.presets import Parts
from irl_lib.algos.core.reward_source import RewardSource
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.discriminators.base import Discriminator
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Spaces
from irl_lib.policies.base import Policy
from irl_lib.runs import folder as run_folder
from irl_lib.runs.progress import Progress
from irl_lib.samplers.paths import Path
from irl_lib.settings import Setting, from_file


class Trainer(Model):
    """A method. It shares the policy and the log of its learner `algo`, and is the part `trainer` in settings.

    Args:
        env: an environment, or a learner that is already made.
        env_kwargs: arguments for that environment.
        preset: "paper" for the values of the research code.
        **settings: its own, and those of the parts that it makes. See `described_settings`.
    """

    #: The class of the learner if the user names none. None is the library's usual one.
    algo_class: ClassVar[type[Algorithm] | None] = None
    #: The class of the learned reward if the user names none. None for a method that has no such part.
    discriminator_class: ClassVar[type[Discriminator] | None] = None
    #: Whether the constructor takes a learner and a reward that are already made, and no environment.
    takes_parts: ClassVar[bool] = False
    #: What `preset="paper"` sets, beside the learner's own values.
    paper: ClassVar[Parts] = {}
    _bar: Progress | None = None

    def __init__(
        self, env: Any = None, *, env_kwargs: dict[str, Any] | None = None, preset: str | None = None, **settings: Any
    ) -> None:
        parts = Assembly(env, settings, env_kwargs=env_kwargs, preset=preset, more_parts=self._part_classes())
        with from_file(parts.preset_values):
            super().__init__(**parts.settings["trainer"])
        self._choose_defaults(parts)
        self.algo = parts.make_algo()
        self.logger = self.algo.logger
        self._take_parts(parts)
        self.build_method()
        self.refuse_unused()

    @classmethod
    def _part_classes(cls) -> dict[str, Any]:
        classes = {"algo": cls.algo_class, "discriminator": cls.discriminator_class, "trainer": cls}
        return {part: each for part, each in classes.items() if each}

    def _choose_defaults(self, parts: Assembly) -> None:
        """Add to the settings of the parts, before they are made."""

    def _take_parts(self, parts: Assembly) -> None:
        """Keep the parts besides the learner."""

    def _left_at_default(self, parts: Assembly, name: str) -> bool:
        """Whether the user gave this setting of the learner neither here nor to a ready-made learner."""
        algo = self.algo
        return name not in parts.settings["algo"] and getattr(algo, name) == algo.declared_settings()[name].default

    def build_method(self) -> None:
        """Make what the method needs of its own. The settings, `algo` and any demonstrations are ready by now."""

    @classmethod
    def described_settings(cls, algo: type[Algorithm] | None = None) -> dict[str, Setting]:
        """The settings of the method and of its usual parts, for Box actions, with this learner or the usual one."""
        if cls.takes_parts or not (algo or cls.algo_class):
            return cls.declared_settings()
        classes = {**cls._part_classes(), "algo": algo or cls.algo_class}
        gated = "num_options" in getattr(cls.discriminator_class, "declared_settings", dict)()
        return describe_parts({**classes, **classes["algo"].usual_networks(gated)})

    @classmethod
    def from_settings(cls, source: EnvSource, experts: list[Path], settings: dict[str, Any]) -> Trainer:
        constructor: Any = cls
        demos = [experts] if experts else []
        # A subclass's own constructor may take a learner that is already made, as `AdversarialTrainer`'s does.
        if not (cls.takes_parts or next(iter(inspect.signature(cls).parameters)) == "algo"):
            return constructor(source, *demos, **settings)
        parts = Assembly(source, settings, more_parts=cls._part_classes(), share=False)
        reward = [parts.make("discriminator")] if "discriminator" in settings else []
        return constructor(parts.make_algo(), *reward, *demos, **parts.settings["trainer"])

    @property
    def policy(self) -> Policy:
        """The learned policy, with the gate that it last trained under. To change it, go through `algo`."""
        return self.algo.trained_policy

    def method_name(self) -> str:
        """The `method` in config.json, which `--method` takes."""
        return self.own_name()

    def get_config(self) -> dict[str, Any]:
        config = self.algo.get_config()
        own = {f"trainer.{name}": value for name, value in self.get_settings().items()}
        return {**config, "method": self.method_name(), "settings": {**config["settings"], **own}}

    def _say(self, message: str) -> None:
        """Log a line, and show it above the progress line."""
        self.logger.log(message)
        if self._bar:
            self._bar.say(message)

    @contextlib.contextmanager
    def _progress(self, steps: int | None) -> Iterator[Progress]:
        with super()._progress(steps) as self._bar:
            try:
                yield self._bar
            finally:
                self._bar = None

    def close(self) -> None:
        self.algo.close()


class RewardTrainer(Trainer, RewardSource):
    """Trains a learner, which is the first argument, on the reward of `discriminator`, which may learn too.

    A subclass writes the three methods of `RewardSource`.
    """

    discriminator_class: ClassVar[type[Discriminator]] = Discriminator
    takes_parts = True
    checkpointed: ClassVar[tuple[str, ...]] = ("discriminator",)

    def __init__(self, env: Any = None, discriminator: Any = None, **settings: Any) -> None:
        super().__init__(env, discriminator=discriminator, **settings)

    def _take_parts(self, parts: Assembly) -> None:
        self.discriminator: Any = parts.make("discriminator")
        self.algo.check_reward(self.discriminator)
        self.discriminator.size_for(self._reward_spaces(), random_stream(self.algo.seed, Stream.REWARD))
        super()._take_parts(parts)

    def _reward_spaces(self) -> Spaces:
        """The spaces as the reward sees them."""
        return self.algo.spaces

    def step(self) -> tuple[int, list[Path]]:
        return self.algo.step_against(self)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config["settings"].update(settings_of(discriminator=self.discriminator))
        return config

    def _write_networks(self, folder: pathlib.Path) -> None:
        super()._write_networks(folder)
        run_folder.write_network(folder / run_folder.DISCRIMINATOR, self.discriminator)

    def close(self) -> None:
        super().close()
        self.discriminator.close()
