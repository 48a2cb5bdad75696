"""Named sets of settings. The defaults themselves stand on the classes."""

from __future__ import annotations

from typing import Any, Dict

from irl_lib.envs.spaces import Spaces
from irl_lib.settings import unknown_name

#: The sources' budget: 500 iterations of OptionGAN.
PAPER_STEPS = 12_500_000

Parts = Dict[str, Dict[str, Any]]

_BATCHES = dict(timesteps_per_batch=25000, whole_episodes=True, gamma=0.995, lam=0.97, entcoeff=0.0)
_UNIT_NOISE = dict(init_std=1.0, scale_to_bounds=False)
_NETWORKS: Parts = {
    "policy": dict(hidden_sizes=(64, 64), initializer="xavier", use_ob_rms=False, **_UNIT_NOISE),
    "value_function": dict(
        hidden_sizes=(64, 64),
        initializer="xavier",
        target="returns",
        mixfrac=0.1,
        l2_penalty_weight=1e-3,
        normalize=False,
        optimizer="lbfgs",
    ),
}
_KFAC = dict(gamma=0.99, momentum=0.9, epsilon=0.01, stats_decay=0.99)
_LEARNERS: dict[str, Parts] = {
    "TRPO": {
        "algo": dict(_BATCHES, max_kl=0.01, kl_decay_share=0.0, cg_damping=0.1, cg_iters=50, fisher_stride=1),
        **_NETWORKS,
    },
    "PPO": {
        "algo": dict(_BATCHES, clip_param=0.2, optim_epochs=5, learning_rate=3e-4, schedule="constant"),
        **_NETWORKS,
    },
    "OptionCritic": {
        "algo": dict(
            timesteps_per_batch=2048,
            n_envs=1,
            optim_epochs=10,
            optim_batchsize=32,
            learning_rate=3e-4,
            termination_learning_rate=5e-7,
            schedule="constant",
            option_entcoeff=0.1,
            scale_reward=0.1,
        ),
        "policy": _UNIT_NOISE,
    },
    "ACKTR": {
        "algo": dict(
            _KFAC,
            lam=1.0,
            normalize_advantage=False,
            ent_coef=0.01,
            learning_rate=0.25,
            lr_schedule="linear",
            kfac_clip=0.001,
            kfac_update=1,
            cold_iter=10,
            max_grad_norm=0.5,
        ),
        "policy": dict(use_ob_rms=False),
    },
    "ACKTR, Box": {
        "algo": dict(
            _KFAC,
            timesteps_per_batch=2500,
            whole_episodes=True,
            lam=0.97,
            learning_rate=0.03,
            lr_schedule="adaptive",
            desired_kl=0.002,
            kl_decay_share=0.0,
            kfac_clip=0.01,
            kfac_update=2,
            cold_iter=1,
            weight_decay=3e-4,
        ),
        "policy": _UNIT_NOISE,
        "value_function": dict(
            normalize=False,
            target="returns",
            updates=25,
            batch_size=None,
            learning_rate=1e-3,
            cold_lr=1e-4,
            momentum=0.9,
            clip_kl=0.3,
            epsilon=0.1,
            stats_decay=0.95,
            kfac_update=2,
            cold_iter=50,
        ),
    },
    "DDPG": {
        "algo": dict(
            gamma=0.99,
            batch_size=64,
            epoch_length=1000,
            replay_pool_size=1_000_000,
            min_pool_size=10_000,
            uniform_warmup=False,
            es="ou",
            qf_learning_rate=1e-3,
            policy_learning_rate=1e-4,
            lr_decay_share=0.0,
            soft_target_tau=0.001,
            gradient_clip=1.5,
            policy_updates_ratio=1.0,
            qf_layer_norm=False,
            twin_critics=False,
            target_policy_noise=0.0,
        ),
        "policy": dict(use_ob_rms=False),
    },
    "A3C": {
        "algo": dict(
            learning_rate=2.5e-4,
            value_learning_rate=2.5e-4,
            rmsprop_decay=0.99,
            rmsprop_epsilon=1e-6,
            entcoeff=0.01,
            lam=1.0,
            lr_decay_share=0.0,
            normalize_values=False,
            n_steps=5,
        ),
        "policy": dict(use_ob_rms=False),
    },
}

_TRAINER = dict(train_discriminator_first=False, normalize_rewards=False, absorbing_states=False, max_gate_kl=None)
_OPTIONGAN = dict(
    inputs="state",
    reward="d",
    hidden_sizes=(64, 64),
    initializer="uniform",
    learning_rate=1e-3,
    num_epochs_per_step=3,
    batch_size=None,
    use_expert_filter=False,
    l2_penalty_weight=0.0,
    gradient_penalty_weight=0.0,
    gradient_penalty_target=1.0,
    gradient_penalty_clip=10.0,
    gate_hidden_sizes=(32, 32),
    cross_entropy_reweighting=1.0,
    lambda_s=10.0,
    lambda_v=1.0,
    mutual_info_penalty_weight=0.1,
)
_METHODS: dict[str | None, Parts] = {
    **{method: {} for method in (None, "airl", "bc", "curiosity")},  # only their learner has a source
    "bgail": {
        "trainer": _TRAINER,
        "discriminator": dict(
            num_particles=5,
            hidden_sizes=(100, 100),
            learning_rate=0.01,
            num_epochs_per_step=5,
            batch_size=None,
            classifier_entcoeff=1e-3,
            use_expert_filter=False,
            gradient_penalty_weight=0.0,
        ),
    },
    "optiongan": {"trainer": _TRAINER, "discriminator": _OPTIONGAN},
    "gail": {"trainer": _TRAINER, "discriminator": dict(_OPTIONGAN, hidden_sizes=(128, 128))},
}

# Where the user switches a feature off, the preset's values for it would be refused as unused.
_DEPENDS_ON = {
    "timesteps_per_batch": ("n_steps", None),
    "soft_target_tau": ("soft_target", True),
    "desired_kl": ("lr_schedule", "adaptive"),
    "kl_decay_share": ("lr_schedule", "adaptive"),
}


def still_applies(name: str, given: dict[str, Any]) -> bool:
    """Whether a preset's value goes with the settings that the user gave the same part."""
    switch, needed = _DEPENDS_ON.get(name, ("", None))
    return given.get(switch, needed) == needed


def preset_settings(preset: str | None, method: str | None, classes: dict[str, Any], spaces: Spaces) -> Parts:
    """A preset's settings for each of these parts. A part takes those that it has."""
    if preset is None:
        return {}
    if preset != "paper":
        raise unknown_name("preset", preset, ["paper"])
    learner = next((base.__name__ for base in classes["algo"].__mro__ if base.__name__ in _LEARNERS), "TRPO")
    if learner == "ACKTR" and spaces.action.kind == "Box":
        learner = "ACKTR, Box"
    # A user's own method is a variation of OptionGAN.
    parts = {**_LEARNERS[learner], **_METHODS.get(method, _METHODS["optiongan"])}
    parts = {part: dict(settings) for part, settings in parts.items()}
    if learner in ("TRPO", "PPO") and method == "gail":
        parts["policy"]["hidden_sizes"] = parts["value_function"]["hidden_sizes"] = (128, 128)
    if getattr(classes["policy"], "predicts_values", False):
        parts["algo"]["normalize_values"] = False
        # These policies have no source among the dense ones, and refuse a Gaussian's settings for discrete actions.
        parts["policy"] = dict(use_ob_rms=False)
    return parts
