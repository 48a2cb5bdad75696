"""Imitation as a game between any learner and any discriminator."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.trainer import Imitator, RewardTrainer, Scorer
from irl_lib.algos.imitation.absorbing import AbsorbingStates
from irl_lib.algos.imitation.cloning import Cloner, CloningSettings, check_densities
from irl_lib.algos.imitation.warm_start import WarmStart
from irl_lib.demos.transitions import Transitions
from irl_lib.discriminators.base import Discriminator, process_samples_with_reward_extractor, row_names, transition_rows
from irl_lib.discriminators.policy_term import clipped_log_probs
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Arrays
from irl_lib.nn.options import Gate
from irl_lib.policies.gated import GatedMLPPolicy
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.settings import count, flag, number, optional, positive

_MOST_EXPERT_ROWS = 50_000
_GATE_KL_ROWS = 1000
_GATE_BACKTRACKS = 8


class AdversarialTrainer(RewardTrainer, Imitator):
    """Trains `algo` on the reward of `discriminator`, which learns to tell its paths from the `experts`' paths.

    A discriminator with a gate shares it with a gated policy, which a learner that was given no policy then gets.
    """

    inverse: bool = flag(True)
    train_discriminator_first: bool = flag(True)
    normalize_rewards: bool = flag(True)
    reward_scale_decay: float = number(0.9, 0, 1)
    absorbing_states: bool = flag(True)
    max_gate_kl: float | None = optional(positive(0.01))
    warm_start: bool = flag(False)
    warm_up_iterations: int = count(5, least=0)

    checkpointed = ("absorbing", "reward_scale", "_rng", "_warm_start")

    def __init__(self, algo: Algorithm, discriminator: Discriminator, experts: Any, **settings: Any) -> None:
        super().__init__(algo, discriminator, **settings)
        if discriminator.method_name == "curiosity":
            raise UsageError(f"A {type(discriminator).__name__} learns from no expert. Give it to CuriosityTrainer.")
        if discriminator.needs_log_probs:
            check_densities(algo.policy, type(discriminator).__name__)
        discriminator.set_discount(algo.gamma)
        self._rng = np.random.default_rng([algo.seed, 0, 0, 4])
        need_actions = "actions" in row_names(discriminator) or self.warm_start
        demos = self._take_demonstrations(experts, need_actions, discriminator.needs_next_observations)
        self._expert = transition_rows([demos._asdict()], discriminator)
        if discriminator.needs_episodes:
            self._expert["episodes"] = demos.episodes
        self.absorbing = AbsorbingStates(demos, algo.spaces.max_pathlength)
        self.logger.log(self.absorbing.describe() if self.absorbing_states else "Absorbing states are off.")
        self._warn(demos.warnings + (self.absorbing.doubts if self.absorbing_states else []))
        self.reward_scale = 0.0
        self._shares_gate = self._connect_gate()
        self._warm_start = self._plan_warm_start(demos)

    @property
    def clones(self) -> bool:
        return self.warm_start

    def _plan_warm_start(self, demos: Transitions) -> WarmStart | None:
        if self.warm_start:
            return WarmStart(self.algo, Cloner(self.algo.policy, demos, self, self.algo.seed), self.warm_up_iterations)
        self.refuse_changed([*CloningSettings.declared_settings(), "warm_up_iterations"], "warm_start=True")
        return None

    def _connect_gate(self) -> bool:
        algo, gate = self.algo, self.discriminator.get_external_parameters()
        if gate is None:
            return False
        usual = algo.default_policy(algo.spaces, gated=True)
        if algo.has_default_policy and not algo.iteration and "num_options" in usual.declared_settings():
            algo.use_policy(usual(num_options=gate.num_options))
        if not isinstance(algo.policy, GatedMLPPolicy):
            self.logger.log(f"{type(algo.policy).__name__} has no gate, so the options are in the reward only.")
            return False
        # A gate that the policy has trained under stays, and moves to the new one within the usual limit.
        if not (algo.policy.gate and algo.policy.gate.fits(gate)):
            algo.set_external_parameters(gate)
        return True

    def step(self) -> tuple[int, list[Path]]:
        warm_start = self._warm_start
        if warm_start:
            warm_start.clone()
        if self.inverse:
            return self.algo.step_against(self)
        result = self.algo.step()
        if warm_start:
            warm_start.hold()
        return result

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

    def scorer(self) -> Scorer:
        absorbing = self.absorbing if self.absorbing_states else None
        scale = (self.normalize_rewards and self.reward_scale) or 1.0
        return functools.partial(_score, self.discriminator, absorbing, self.algo.gamma, scale)

    def after_update(self, paths: list[Path]) -> None:
        if self._warm_start:
            self.logger.record_tabular("PolicyHeld", int(self._warm_start.hold()))
        if not self.train_discriminator_first:
            self.train_discriminator(paths)
        self.share_gate(concatenate(paths, "observations"))

    def share_gate(self, observations: np.ndarray) -> None:
        """Move the policy's gate towards the discriminator's, within a limit that is measured on these rows."""
        if self._shares_gate:
            self.algo.set_external_parameters(self._next_gate(observations))

    def train_discriminator(self, paths: list[Path]) -> None:
        """One step of the discriminator, on the learner's paths and the expert's."""
        discriminator, expert = self.discriminator, self._expert_rows()
        learner = {name: concatenate(paths, name) for name in row_names(discriminator)}
        if discriminator.needs_episodes:
            # A batch may cut an episode, and each piece then counts as one.
            lengths = [len(path["observations"]) for path in paths]
            learner["episodes"] = np.repeat(np.arange(len(paths)) + expert["episodes"].max() + 1, lengths)
        labels = np.repeat([0, 1], [len(learner["observations"]), len(expert["observations"])])
        if "actions" in learner:
            learner["actions"] = self.algo.spaces.action.clip(learner["actions"])
        rows = {name: np.concatenate([learner[name], expert[name]]) for name in learner}
        if discriminator.needs_log_probs:
            dist = self.algo.policy.dist_info(rows["observations"])
            rows["log_probs"] = clipped_log_probs(self.algo.spaces.action, dist, rows["actions"])
        discriminator.set_discount(self.algo.gamma)
        stats = discriminator.step(rows.pop("observations"), labels, **rows)
        self.logger.record_all({f"Discriminator{name}": value for name, value in (stats or {}).items()})

    def _expert_rows(self) -> Arrays:
        """All of them, or a fresh draw if they are many: of whole episodes, if the discriminator sums over them."""
        expert, rows = self._expert, len(self._expert["observations"])
        if rows <= _MOST_EXPERT_ROWS:
            return expert
        if "episodes" in expert:
            lengths = np.bincount(expert["episodes"])
            order = self._rng.permutation(np.flatnonzero(lengths))
            fitting = max((np.cumsum(lengths[order]) <= _MOST_EXPERT_ROWS).sum(), 1)
            chosen = np.flatnonzero(np.isin(expert["episodes"], order[:fitting]))
        else:
            chosen = self._rng.integers(rows, size=_MOST_EXPERT_ROWS)
        return {name: values[chosen] for name, values in expert.items()}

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

    def get_config(self) -> dict[str, Any]:
        log_odds = self.absorbing.log_odds if self.absorbing_states else None
        return {**super().get_config(), "absorbing_log_odds": log_odds}


def _score(
    discriminator: Discriminator, absorbing: AbsorbingStates | None, gamma: float, scale: float, paths: list[Path]
) -> list[Path]:
    process_samples_with_reward_extractor(paths, discriminator)
    if absorbing:
        absorbing.add_rewards(paths, discriminator, gamma, update=False)
    for path in paths:
        path["rewards"] /= scale
    return paths
