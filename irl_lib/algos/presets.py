"""Named sets of settings. The defaults themselves stand on the classes."""

from __future__ import annotations

from typing import Any

from irl_lib.settings import unknown_name

_PAPER = {
    "algo.timesteps_per_batch": 25000,
    "algo.whole_episodes": True,
    "algo.gamma": 0.995,
    "algo.lam": 0.97,
    "algo.max_kl": 0.01,
    "algo.kl_decay_share": 0.0,
    "algo.entcoeff": 0.0,
    "algo.cg_damping": 0.1,
    "algo.cg_iters": 50,
    "algo.fisher_stride": 1,
    "policy.hidden_sizes": (64, 64),
    "policy.initializer": "xavier",
    "policy.use_ob_rms": False,
    "policy.init_std": 1.0,
    "policy.scale_to_bounds": False,
    "value_function.hidden_sizes": (64, 64),
    "value_function.initializer": "xavier",
    "value_function.target": "returns",
    "value_function.mixfrac": 0.1,
    "value_function.l2_penalty_weight": 1e-3,
    "value_function.normalize": False,
    "value_function.optimizer": "lbfgs",
    "trainer.train_discriminator_first": False,
    "trainer.normalize_rewards": False,
    "trainer.absorbing_states": False,
    "trainer.max_gate_kl": None,
    "discriminator.inputs": "state",
    "discriminator.reward": "d",
    "discriminator.hidden_sizes": (64, 64),
    "discriminator.initializer": "uniform",
    "discriminator.learning_rate": 1e-3,
    "discriminator.num_epochs_per_step": 3,
    "discriminator.batch_size": None,
    "discriminator.use_expert_filter": False,
    "discriminator.l2_penalty_weight": 0.0,
    "discriminator.gradient_penalty_weight": 0.0,
    "discriminator.gradient_penalty_target": 1.0,
    "discriminator.gradient_penalty_clip": 10.0,
    "discriminator.gate_hidden_sizes": (32, 32),
    "discriminator.cross_entropy_reweighting": 1.0,
    "discriminator.lambda_s": 10.0,
    "discriminator.lambda_v": 1.0,
    "discriminator.mutual_info_penalty_weight": 0.1,
}
_PAPER_IRLGAN = {f"{part}.hidden_sizes": (128, 128) for part in ("policy", "value_function", "discriminator")}

#: The sources' budget: 500 iterations.
PAPER_STEPS = 12_500_000


def preset_settings(preset: str | None, method: str | None) -> dict[str, Any]:
    """The settings of a preset, as `part.name` keys. A part takes those that it has."""
    if preset is None:
        return {}
    if preset != "paper":
        raise unknown_name("preset", preset, ["paper"])
    return {**_PAPER, **(_PAPER_IRLGAN if method == "gail" else {})}
