"""The named adversarial methods, which only assemble parts."""

from __future__ import annotations

from typing import Any, ClassVar

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.imitation.adversarial import AdversarialTrainer
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.discriminators import MLPDiscriminator, OptionatedMLPDiscriminator
from irl_lib.discriminators.airl import AIRLDiscriminator
from irl_lib.discriminators.bayesian import TransitionClassifier

_PAPER_TRAINER = dict(
    train_discriminator_first=False, normalize_rewards=False, absorbing_states=False, max_gate_kl=None
)
_WIDE = dict(hidden_sizes=(128, 128))


class Method(AdversarialTrainer):
    """An adversarial method that makes its own parts. A subclass names its reward as `discriminator_class`.

    It then saves, loads, resumes and runs as `--method` with its class's name. Where several parts have a setting,
    say which: `policy=dict(hidden_sizes=(32, 32))`.

    Args:
        env: an id, a function that makes an environment, an instance, or a learner that is already made.
        experts: the demonstrations, as `load_expert_rollouts` gives them.
        env_kwargs: arguments for the environment.
        preset: "paper" for the values of the research code.
    """

    name = "adversarial"
    takes_parts = False
    paper: ClassVar[Parts] = {"trainer": _PAPER_TRAINER, "discriminator": OptionatedMLPDiscriminator.paper}

    def __init__(
        self,
        env: Any,
        experts: Any,
        *,
        env_kwargs: dict[str, Any] | None = None,
        preset: str | None = None,
        **settings: Any,
    ) -> None:
        Imitator.__init__(self, env, experts, env_kwargs=env_kwargs, preset=preset, **settings)


class GAIL(Method):
    """One discriminator (Ho and Ermon 2016). With `inputs="state"` it is IRLGAN. It takes `Method`'s arguments."""

    name = "gail"
    discriminator_class = MLPDiscriminator
    paper: ClassVar[Parts] = {
        "trainer": _PAPER_TRAINER,
        "discriminator": {**OptionatedMLPDiscriminator.paper, **_WIDE},
        "policy": _WIDE,
        "value_function": _WIDE,
    }


class OptionGAN(Method):
    """A mixture of discriminators whose gate also mixes the policy's options (Henderson et al. 2018).

    It takes `Method`'s arguments.
    """

    name = "optiongan"
    discriminator_class = OptionatedMLPDiscriminator


class BayesianGAIL(Method):
    """Several classifiers that stand for a posterior over rewards (Jeon, Seo and Kim 2018).

    It takes `Method`'s arguments.
    """

    name = "bgail"
    discriminator_class = TransitionClassifier
    paper: ClassVar[Parts] = {"trainer": _PAPER_TRAINER, "discriminator": TransitionClassifier.paper}


class AIRL(Method):
    """A discriminator whose form sets the reward apart from its shaping (Fu, Luo and Levine 2018).

    It takes `Method`'s arguments.
    """

    name = "airl"
    discriminator_class = AIRLDiscriminator
    paper: ClassVar[Parts] = {}  # only its learner has a source
