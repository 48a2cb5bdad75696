"""The named imitation methods, which only assemble parts."""

from __future__ import annotations

from typing import Any, ClassVar

from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.imitation.adversarial import AdversarialTrainer
from irl_lib.algos.imitation.bc import BC
from irl_lib.discriminators import Discriminator, MLPDiscriminator, OptionatedMLPDiscriminator
from irl_lib.discriminators.airl import AIRLDiscriminator
from irl_lib.discriminators.bayesian import TransitionClassifier
from irl_lib.settings import from_file


class Method(AdversarialTrainer):
    """An `AdversarialTrainer` made from an environment, demonstrations and the settings of all its parts.

    Where several parts have a setting, say which: `policy=dict(hidden_sizes=(32, 32))`.
    """

    discriminator_class: ClassVar[type[Discriminator]]

    def __init__(
        self,
        env: Any,
        experts: Any,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        more_parts = {"discriminator": self.discriminator_class, "trainer": type(self)}
        parts = Assembly(env, settings, env_kwargs=env_kwargs, preset=preset, method=self.name, more_parts=more_parts)
        with from_file(parts.preset_values):
            super().__init__(parts.make_algo(), parts.make("discriminator"), experts, **parts.settings["trainer"])


class GAIL(Method):
    """One discriminator (Ho and Ermon 2016). With `inputs="state"` it is IRLGAN."""

    name = "gail"
    discriminator_class = MLPDiscriminator


class OptionGAN(Method):
    """A mixture of discriminators whose gate also mixes the policy's options (Henderson et al. 2018)."""

    name = "optiongan"
    discriminator_class = OptionatedMLPDiscriminator


class BayesianGAIL(Method):
    """Several classifiers that stand for a posterior over rewards (Jeon, Seo and Kim 2018)."""

    name = "bgail"
    discriminator_class = TransitionClassifier


class AIRL(Method):
    """A discriminator whose form sets the reward apart from its shaping (Fu, Luo and Levine 2018)."""

    name = "airl"
    discriminator_class = AIRLDiscriminator


METHODS: dict[str, Any] = {method.name: method for method in (OptionGAN, GAIL, BayesianGAIL, AIRL, BC)}
