"""A model that works through a learner."""

from __future__ import annotations

import pathlib
import warnings
from typing import Any, Callable, ClassVar, List

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.model import Model, settings_of
from irl_lib.algos.imitation.cloning import CloningSettings
from irl_lib.demos.layouts import check_paths
from irl_lib.demos.transitions import Transitions, to_transitions
from irl_lib.discriminators.base import Discriminator
from irl_lib.policies.base import Policy
from irl_lib.runs import folder as run_folder
from irl_lib.samplers.paths import Path

Scorer = Callable[[List[Path]], List[Path]]


class Trainer(Model):
    """Shares the policy and the logger of `algo`. Its own settings are those of the part `trainer`."""

    #: The `method` in config.json.
    name: ClassVar[str] = ""

    def __init__(self, algo: Algorithm, **settings: Any) -> None:
        super().__init__(**settings)
        self.algo, self.logger = algo, algo.logger

    @property
    def policy(self) -> Policy:
        """The learned policy, with the gate that it last trained under. To change it, go through `algo`."""
        return self.algo.trained_policy

    def get_config(self) -> dict[str, Any]:
        config = self.algo.get_config()
        own = {f"trainer.{name}": value for name, value in self.get_settings().items()}
        return {**config, "method": self.name, "settings": {**config["settings"], **own}}

    def close(self) -> None:
        self.algo.close()


class Imitator(Trainer, CloningSettings):
    """Learns from demonstrations, and can clone them."""

    def _take_demonstrations(self, experts: Any, need_actions: bool, need_next: bool) -> Transitions:
        #: The demonstrations, as checked paths.
        self.experts = check_paths(experts, need_actions)
        demos = to_transitions(self.experts, self.algo.spaces, need_actions=need_actions, need_next=need_next)
        #: The demonstrations' mean return, or None. It is only shown.
        self.expert_return = demos.mean_return
        return demos

    def _warn(self, doubts: list[str]) -> None:
        for doubt in doubts:
            self.logger.log(doubt)
            warnings.warn(doubt, stacklevel=3)

    def _progress_note(self) -> str:
        return "" if self.expert_return is None else f" (expert {self.expert_return:.0f})"

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "expert_return": self.expert_return}


class RewardTrainer(Trainer):
    """Trains `algo` on a reward that learns too. A subclass writes the hooks that `algo.step_against` calls."""

    checkpointed: ClassVar[tuple[str, ...]] = ("discriminator",)

    def __init__(self, algo: Algorithm, discriminator: Discriminator, **settings: Any) -> None:
        super().__init__(algo, **settings)
        algo.check_reward(discriminator)
        self.discriminator = discriminator
        if not hasattr(discriminator, "spaces"):
            discriminator.setup(algo.spaces, np.random.default_rng([algo.seed, 0, 0, 5]))

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        """Give a batch the learned reward, before the learner's update."""
        raise NotImplementedError

    def after_update(self, paths: list[Path]) -> None:
        """What follows the learner's update on a batch."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """A function that rewards paths as things stand, and learns nothing. It can be sent to a worker."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config["settings"].update(settings_of(discriminator=self.discriminator))
        gated = self.discriminator.get_external_parameters() is not None
        return {**config, "method": "optiongan" if gated else self.discriminator.method_name}

    def _write_networks(self, folder: pathlib.Path) -> None:
        super()._write_networks(folder)
        run_folder.write_network(folder / run_folder.DISCRIMINATOR, self.discriminator)

    def close(self) -> None:
        super().close()
        self.discriminator.close()
