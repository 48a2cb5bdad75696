"""Imitation as a game between any learner and any discriminator."""

from __future__ import annotations

import pathlib
import warnings
from typing import Any

import numpy as np

from irl_lib.algos.absorbing import AbsorbingStates
from irl_lib.algos.base import Algorithm
from irl_lib.algos.model import Model, settings_of
from irl_lib.demos.layouts import check_paths
from irl_lib.demos.transitions import to_transitions
from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor, transition_rows
from irl_lib.nn.ops import NUMPY
from irl_lib.nn.options import Gate
from irl_lib.policies.base import Policy
from irl_lib.policies.gated import GatedMLPPolicy
from irl_lib.runs import folder as run_folder
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.settings import flag, number, optional, positive

_MOST_EXPERT_ROWS = 50_000
_GATE_KL_ROWS = 1000
_GATE_BACKTRACKS = 8


class AdversarialTrainer(Model):
    """Trains `algo` on the reward of `discriminator`, which learns to tell its paths from the `experts`' paths.

    A discriminator with a gate shares it with a gated policy, which a learner that was given no policy then gets.
    """

    inverse: bool = flag(True)
    train_discriminator_first: bool = flag(True)
    normalize_rewards: bool = flag(True)
    reward_scale_decay: float = number(0.9, 0, 1)
    absorbing_states: bool = flag(True)
    max_gate_kl: float | None = optional(positive(0.01))

    checkpointed = ("discriminator", "absorbing", "reward_scale", "_rng")

    def __init__(self, algo: Algorithm, discriminator: Discriminator, experts: Any, **settings: Any) -> None:
        super().__init__(**settings)
        self.algo, self.discriminator, self.logger = algo, discriminator, algo.logger
        getattr(algo, "check_reward", lambda _: None)(discriminator)
        self._rng = np.random.default_rng([algo.seed, 0, 0, 4])
        if not hasattr(discriminator, "spaces"):
            discriminator.setup(algo.spaces, np.random.default_rng([algo.seed, 0, 0, 5]))
        #: The demonstrations, as checked paths.
        self.experts = check_paths(experts, discriminator.needs_actions)
        demos = to_transitions(
            self.experts,
            algo.spaces,
            need_actions=discriminator.needs_actions,
            need_next=discriminator.needs_next_observations,
        )
        #: The demonstrations' mean return, or None. It is only shown.
        self.expert_return = demos.mean_return
        self._expert = transition_rows([demos._asdict()], discriminator)
        self.absorbing = AbsorbingStates(demos, algo.spaces.max_pathlength)
        self.logger.log(self.absorbing.describe() if self.absorbing_states else "Absorbing states are off.")
        for warning in demos.warnings + (self.absorbing.doubts if self.absorbing_states else []):
            self.logger.log(warning)
            warnings.warn(warning, stacklevel=2)
        self.reward_scale = 0.0
        self._shares_gate = self._connect_gate()

    def _connect_gate(self) -> bool:
        algo, gate = self.algo, self.discriminator.get_external_parameters()
        if gate is None:
            return False
        if algo.has_default_policy and not algo.iteration:
            algo.use_policy(algo.default_policy(algo.spaces, gated=True)(num_options=gate.num_options))
        if not isinstance(algo.policy, GatedMLPPolicy):
            self.logger.log(f"{type(algo.policy).__name__} has no gate, so the options are in the reward only.")
            return False
        # A gate that the policy has trained under stays, and moves to the new one within the usual limit.
        if not (algo.policy.gate and algo.policy.gate.fits(gate)):
            algo.set_external_parameters(gate)
        return True

    @property
    def policy(self) -> Policy:
        """The learned policy, with the gate that it last trained under. To change it, go through `algo`."""
        return self.algo.trained_policy

    def step(self) -> tuple[int, list[Path]]:
        return self.algo.step_against(self) if self.inverse else self.algo.step()

    def stop_inverse(self) -> None:
        """Go on with the same policy and the environment's reward. The discriminator and its gate stay as they are."""
        self.inverse = False
        self.logger.log("Training goes on with the environment's reward.")

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options to the discriminator and the policy. The old ones keep their weights, and may be frozen."""
        self.discriminator.rebuild_net(extra_options, stop_old_option_gradients)
        if self._shares_gate:
            self.algo.rebuild_net(extra_options, stop_old_option_gradients)
            self.algo.set_external_parameters(self.discriminator.get_external_parameters())

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        """Give a batch the learned reward, before the learner's update."""
        if self.train_discriminator_first:
            self.train_discriminator(paths)
        process_samples_with_reward_extractor(paths, self.discriminator)
        size = float(np.abs(concatenate(paths, "rewards")).mean())
        if self.absorbing_states:
            self.logger.record_all(self.absorbing.add_rewards(paths, self.discriminator, self.algo.gamma))
        if self.normalize_rewards:
            decay = self.reward_scale_decay if self.reward_scale else 0
            self.reward_scale = decay * self.reward_scale + (1 - decay) * size
            for path in paths:
                path["rewards"] /= self.reward_scale or 1
        return paths

    def after_update(self, paths: list[Path]) -> None:
        """What follows the learner's update on a batch."""
        if not self.train_discriminator_first:
            self.train_discriminator(paths)
        self.share_gate(concatenate(paths, "observations"))

    def share_gate(self, observations: np.ndarray) -> None:
        """Move the policy's gate towards the discriminator's, within a limit that is measured on these rows."""
        if self._shares_gate:
            self.algo.set_external_parameters(self._next_gate(observations))

    def train_discriminator(self, paths: list[Path]) -> None:
        """One step of the discriminator, on the learner's paths and the expert's."""
        learner, expert = transition_rows(paths, self.discriminator), self._expert
        if len(expert["observations"]) > _MOST_EXPERT_ROWS:
            chosen = self._rng.integers(len(expert["observations"]), size=_MOST_EXPERT_ROWS)
            expert = {name: values[chosen] for name, values in expert.items()}
        labels = np.repeat([0, 1], [len(learner["observations"]), len(expert["observations"])])
        if "actions" in learner:
            learner["actions"] = self.algo.spaces.action.clip(learner["actions"])
        rows = {name: np.concatenate([learner[name], expert[name]]) for name in learner}
        stats = self.discriminator.step(rows.pop("observations"), labels, **rows)
        self.logger.record_all({f"Discriminator{name}": value for name, value in (stats or {}).items()})

    def _next_gate(self, observations: np.ndarray) -> Gate:
        """The discriminator's gate, or as much of the way to it as moves the policy by a KL of `max_gate_kl`."""
        policy, target = self.algo.policy, self.discriminator.get_external_parameters()
        assert target is not None
        rows = observations[:: -(-len(observations) // _GATE_KL_ROWS)]
        current, old = policy.gate, policy.dist_info(rows)
        try:
            for share in [*(0.5**tries for tries in range(_GATE_BACKTRACKS)), 0.0]:
                policy.gate = gate = target if share == 1 else current.towards(target, share)
                kl = policy.distribution.kl(NUMPY, old, policy.dist_info(rows)).mean()
                if self.max_gate_kl is None or kl <= self.max_gate_kl * self.algo.step_scale():
                    break
        finally:
            policy.gate = current
        self.logger.record_all({"GateKL": kl, "GateStep": share})
        return gate

    def _progress_note(self) -> str:
        return "" if self.expert_return is None else f" (expert {self.expert_return:.0f})"

    def get_config(self) -> dict[str, Any]:
        config = self.algo.get_config()
        own = {f"trainer.{name}": value for name, value in self.get_settings().items()}
        settings = {**config["settings"], **settings_of(discriminator=self.discriminator), **own}
        method = "gail" if self.discriminator.get_external_parameters() is None else "optiongan"
        return {**config, "method": method, "expert_return": self.expert_return, "settings": settings}

    def _write_networks(self, folder: pathlib.Path) -> None:
        super()._write_networks(folder)
        run_folder.write_network(folder / run_folder.DISCRIMINATOR, self.discriminator)

    def close(self) -> None:
        self.algo.close()
        self.discriminator.close()
