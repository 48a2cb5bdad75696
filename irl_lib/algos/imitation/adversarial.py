"""Imitation as a game between any learner and any discriminator."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.core.streams import Stream, random_stream
from irl_lib.algos.core.trainer import RewardTrainer
from irl_lib.algos.imitation.absorbing import AbsorbingStates
from irl_lib.algos.imitation.gate import connect_gate, gate_for_policy, limited_gate
from irl_lib.algos.imitation.imitator import Imitator
from irl_lib.algos.imitation.scoring import Scoring
from irl_lib.algos.imitation.warm_start import WarmStart
from irl_lib.algos.pretraining.cloning import Cloner
from irl_lib.algos.rl.trpo import TRPO
from irl_lib.demos.checking.features import features_setting
from irl_lib.demos.checking.spread import excess, states_by_episode
from irl_lib.demos.checking.transitions import to_transitions
from irl_lib.discriminators.base import Discriminator, row_names, transition_rows
from irl_lib.discriminators.convolutional import FOR_IMAGES
from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.discriminators.policy_term import clipped_log_probs
from irl_lib.envs.resets import StateSetter
from irl_lib.envs.source import EnvSource
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Arrays
from irl_lib.samplers.paths import Path, concatenate
from irl_lib.samplers.starts import DemoStarts, state_setter_for
from irl_lib.settings import Need, count, flag, number, optional, positive, when
from irl_lib.workers.threads import one_blas_thread

#: The most expert rows in one step of the discriminator. Images get fewer, so that they hold at most so many values.
_MOST_EXPERT_ROWS, _MOST_EXPERT_NUMBERS = 50_000, 20_000_000


class AdversarialTrainer(Imitator, RewardTrainer):
    """Trains a learner on the reward of a discriminator, which learns to tell the learner's steps from the expert's.

    A discriminator with a gate shares it with a gated policy, which a learner that was given no policy then gets.

    Args:
        algo: the learner, already made.
        discriminator: the reward, already made.
        experts: the demonstrations, as `load_expert_rollouts` gives them.
    """

    inverse: bool = flag(
        True, doc="Learn from the discriminator. Off, the policy learns from the environment's reward."
    )
    train_discriminator_first: bool = flag(
        True, doc="Train the discriminator on a batch before it scores that batch. Off, it trains after the policy."
    )
    normalize_rewards: bool = flag(True, doc="Divide the discriminator's rewards by a running mean of their size.")
    reward_scale_decay: float = number(0.9, 0, 1, doc="The decay of that mean.", needs=when(normalize_rewards=True))
    imitation_weight: float = number(1.0, doc="The weight of the discriminator's reward, after that division.")
    extrinsic_weight: float = number(0.0, doc="The weight of the environment's own reward, which is added to it.")
    absorbing_states: bool = flag(True, doc="Give an episode's end the worth that the demonstrations imply.")
    demo_features: Any = features_setting(
        doc="The part of the observation that the demonstrations hold: columns, keys, or a function. None is all."
    )
    demo_starts: float | None = number(
        0.0, 0, 1, doc="The share of training episodes that start in a demonstrated state.", needs=when(resets=True)
    )
    max_gate_kl: float | None = optional(
        positive(
            0.01,
            doc="The most that a new gate may move the policy, as a mean KL divergence. None sets no limit.",
            needs=Need("a gate that the policy shares, as in OptionGAN", lambda trainer: trainer.shares_gate),
        )
    )
    warm_start: bool = flag(False, doc="Clone the expert's actions before the game starts.")
    warm_up_iterations: int = count(
        5,
        least=0,
        doc="First updates in which the clone is held still, while the reward and the values learn.",
        needs=when(warm_start=True),
    )

    algo_class: ClassVar[type[Algorithm] | None] = TRPO
    discriminator_class: ClassVar[type[Discriminator]] = MLPDiscriminator
    checkpointed: ClassVar[tuple[str, ...]] = ("absorbing", "reward_scale", "_rng", "_warm_start")
    _setter: StateSetter | None = None
    _tried_source: EnvSource | None = None

    def __init__(self, algo: Algorithm, discriminator: Discriminator, experts: Any, **settings: Any) -> None:
        super().__init__(algo, experts, discriminator=discriminator, **settings)

    def step(self) -> tuple[int, list[Path]]:
        """One iteration. Returns its number and its paths."""
        algo = self.algo
        self._start_in_demonstrations(self._demo_start_share())
        if self._warm_start:
            self._warm_start.clone()
        if not self.inverse:
            return self._step_on_true_reward()
        with one_blas_thread():
            # 1. The samplers collect a batch. An off-policy learner gives several, drawn from its pool.
            for paths in algo.batches(self):
                # 2. The discriminator learns to tell its rows from the expert's.
                if self.train_discriminator_first:
                    self.train_discriminator(paths)
                # 3. The discriminator scores the batch.
                self.reward_paths(paths)
                # 4. The learner updates the policy.
                learned_from = algo.update(paths, self)
                # 5. The discriminator's gate goes to the policy.
                self.after_update(learned_from)
            return algo.end_iteration()

    def train_discriminator(self, paths: list[Path]) -> None:
        """One step of the discriminator, on the learner's paths (label 0) and the expert's (label 1)."""
        discriminator, expert = self.discriminator, self._expert_rows()
        learner = self._features.of_rows({name: concatenate(paths, name) for name in row_names(discriminator)})
        if discriminator.needs_episodes:
            # A batch may cut an episode, and each piece then counts as one.
            lengths = [len(path["observations"]) for path in paths]
            learner["episodes"] = np.repeat(np.arange(len(paths)) + expert["episodes"].max() + 1, lengths)
        labels = np.repeat([0, 1], [len(learner["observations"]), len(expert["observations"])])
        if "actions" in learner:
            learner["actions"] = self.algo.spaces.action.clip(learner["actions"])
        rows = {name: np.concatenate([learner[name], expert[name]]) for name in learner}
        if discriminator.needs_log_probs:
            dist = self._distributions(paths, expert, rows["observations"])
            rows["log_probs"] = clipped_log_probs(
                self.algo.spaces.action, dist, rows["actions"], discriminator.bounds_as_density
            )
        discriminator.set_discount(self.algo.gamma)
        stats = discriminator.step(rows.pop("observations"), labels, **rows)
        self.logger.record_all({f"Discriminator{name}": value for name, value in (stats or {}).items()})
        self._unscored = paths if self.train_discriminator_first else None

    def reward_paths(self, paths: list[Path]) -> list[Path]:
        """Write the learned reward into a batch, and return it. The environment's moves to `true_rewards`.

        With `train_discriminator_first`, the discriminator trains on the batch now, unless it just has.
        """
        if self.train_discriminator_first and paths is not self._unscored:
            self.train_discriminator(paths)
        scoring, self._unscored = self.scorer(), None
        self.logger.record_all(scoring.apply(paths, adapt=True))
        self.reward_scale = scoring.scale
        return paths

    def after_update(self, paths: list[Path]) -> None:
        """Share the gate. Before that, a warm start takes an early update back, and a late discriminator trains."""
        if self._warm_start:
            self.logger.record_tabular("PolicyHeld", int(self._warm_start.hold()))
        if not self.train_discriminator_first:
            self.train_discriminator(paths)
        self.share_gate(concatenate(paths, "observations"))

    def share_gate(self, observations: np.ndarray) -> None:
        """Move the policy's gate towards the discriminator's, within a limit that is measured on these rows."""
        if self.shares_gate:
            limit = self.max_gate_kl and self.max_gate_kl * self.algo.step_scale()
            target = gate_for_policy(self.discriminator.get_external_parameters(), self._features, observations)
            gate, stats = limited_gate(self.algo.policy, target, observations, limit)
            self.logger.record_all(stats)
            self.algo.set_external_parameters(gate)

    def scorer(self) -> Scoring:
        return Scoring(
            self.discriminator,
            absorbing=self.absorbing if self.absorbing_states else None,
            gamma=self.algo.gamma,
            scale=self.reward_scale if self.normalize_rewards else 0.0,
            scale_decay=self.reward_scale_decay if self.normalize_rewards else None,
            imitation_weight=self.imitation_weight,
            extrinsic_weight=self.extrinsic_weight,
            policy=self.algo.policy if self.discriminator.needs_log_probs else None,
            features=self._features,
        )

    def stop_inverse(self) -> None:
        """Go on with the same policy and the environment's reward. The discriminator and its gate stay as they are."""
        self.inverse = False
        self.logger.log("Training goes on with the environment's reward.")

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options to the discriminator and the policy. The old ones keep their weights, and may be frozen."""
        self.discriminator.rebuild_net(extra_options, stop_old_option_gradients)
        if self.shares_gate:
            self.algo.rebuild_net(extra_options, stop_old_option_gradients)
            gate = gate_for_policy(self.discriminator.get_external_parameters(), self._features)
            self.algo.set_external_parameters(gate)

    @property
    def needs_actions(self) -> bool:
        return "actions" in row_names(self.discriminator) or self.warm_start

    @property
    def needs_next_observations(self) -> bool:
        return self.discriminator.needs_next_observations

    @property
    def uses_environment_reward(self) -> bool:
        return bool(self.extrinsic_weight)

    @property
    def clones(self) -> bool:
        return self.warm_start

    def _covered_part(self) -> Any:
        return self.demo_features

    def _state_setter(self) -> StateSetter | None:
        """What puts the simulator into an observed state, where that is allowed and safe. The first call tries it."""
        source = self.algo.samplers.source
        if self._tried_source is not source and self.resets:
            self._tried_source, (self._setter, steps) = source, state_setter_for(source)
            self.comparison_steps += steps
        return self._setter

    def _why_no_demo_starts(self) -> str:
        if not self._recorded.whole:
            return "whole states, but demo_features says that the demonstrations hold a part"
        if self.algo.samplers.source.is_vector:
            return "separate environments, since the copies in a vector environment reset themselves"
        if not self._state_setter():
            return (
                "a simulator whose state may be set: one of gymnasium's MuJoCo or classic control tasks whose "
                "observations show it, or an environment with a method set_observation(observation)"
            )
        return ""

    def _start_in_demonstrations(self, share: float | None) -> None:
        """Have the samplers start this share of their episodes in demonstrated states."""
        samplers = self.algo.samplers
        if not share:
            samplers.set_demo_starts(None)
        elif not samplers.demo_starts or samplers.demo_starts.share != share:
            lacking = self._why_no_demo_starts()
            if lacking:
                raise UsageError(f"demo_starts needs {lacking}.")
            assert self._setter
            states = to_transitions(self.experts, self.algo.spaces, need_actions=False, need_next=False).observations
            samplers.set_demo_starts(DemoStarts(self._setter, states[:: excess(states)], share))

    def _demo_start_share(self) -> float | None:
        return self.demo_starts

    def _reward_spaces(self) -> Spaces:
        return self._features.spaces

    def _take_parts(self, parts: Assembly) -> None:
        super()._take_parts(parts)
        algo, discriminator, demos = self.algo, self.discriminator, self.demos
        if not discriminator.learns_from_expert:
            raise UsageError(f"A {type(discriminator).__name__} learns from no expert. Give it to CuriosityTrainer.")
        if not (self.imitation_weight or self.extrinsic_weight):
            raise UsageError("With imitation_weight=0 and extrinsic_weight=0 there is no reward to learn from.")
        if not self._features.whole and (self.warm_start or discriminator.needs_log_probs):
            who = "warm_start" if self.warm_start else type(discriminator).__name__
            raise UsageError(f"{who} gives the policy the expert's whole observations, so leave out demo_features.")
        self._start_in_demonstrations(self.demo_starts)
        discriminator.set_discount(algo.gamma)
        discriminator.see_demonstrations(list(states_by_episode(demos).values()))
        self._rng = random_stream(algo.seed, Stream.EXPERT_ROWS)
        self._expert = transition_rows([demos._asdict()], discriminator)
        if discriminator.needs_episodes or (discriminator.needs_log_probs and algo.policy.has_memory):
            self._expert["episodes"] = demos.episodes
        self.absorbing = AbsorbingStates(demos, algo.spaces.max_pathlength, self._features)
        self.logger.log(self.absorbing.describe() if self.absorbing_states else "Absorbing states are off.")
        self._warn(self.absorbing.warnings if self.absorbing_states else [])
        #: The running mean size of the discriminator's reward.
        self.reward_scale = 0.0
        #: The batch that the discriminator has trained on and not scored yet.
        self._unscored = None
        #: Whether the policy mixes its options by the discriminator's gate.
        self.shares_gate = connect_gate(algo, discriminator, self._features)
        if self._may_start_from_clone() and algo.spaces.action.kind == "Box":
            for name, value in algo.clone_defaults.items():
                if self._left_at_default(parts, name):
                    algo.change_setting(name, value)
        self._warm_start = None
        if self.warm_start:
            algo.check_cloning()
            self._warm_start = WarmStart(algo, Cloner(algo.policy, demos, self, algo.seed), self.warm_up_iterations)

    def _may_start_from_clone(self) -> bool:
        return self.warm_start

    def _step_on_true_reward(self) -> tuple[int, list[Path]]:
        result = self.algo.step()
        if self._warm_start:
            self._warm_start.hold()
        return result

    def _expert_rows(self) -> Arrays:
        """All of them, or a fresh draw if they are many: of whole episodes, if those are needed."""
        expert, (rows, size) = self._expert, self._expert["observations"].shape
        most = int(np.clip(_MOST_EXPERT_NUMBERS // size, 1, _MOST_EXPERT_ROWS))
        if rows <= most:
            return expert
        if "episodes" in expert:
            lengths = np.bincount(expert["episodes"])
            order = self._rng.permutation(np.flatnonzero(lengths))
            fitting = max((np.cumsum(lengths[order]) <= most).sum(), 1)
            chosen = np.flatnonzero(np.isin(expert["episodes"], order[:fitting]))
        else:
            chosen = self._rng.integers(rows, size=most)
        return {name: values[chosen] for name, values in expert.items()}

    def _distributions(self, paths: list[Path], expert: Arrays, observations: np.ndarray) -> Arrays:
        """The policy's action distribution at `observations`, which are the learner's rows and then the expert's."""
        policy = self.algo.policy
        if not policy.has_memory:
            return policy.dist_info(observations)
        remembered = [path["info"]["memory"] for path in paths]
        remembered.append(policy.memory_along(expert["observations"], expert["episodes"]))
        return policy.step(observations, np.concatenate(remembered), None)[1]

    def method_name(self) -> str:
        """For a trainer that was given its parts, the method that has this very reward, or else the general one."""
        if not self.takes_parts:
            return super().method_name()
        methods = [each for each in AdversarialTrainer.family() if "name" in vars(each) and not each.takes_parts]
        own = type(self.discriminator)
        rewards = [own, *(usual for usual, for_images in FOR_IMAGES.items() if for_images is own)]
        fitting = [each for each in methods if vars(each).get("discriminator_class") in rewards]
        return (fitting or methods)[0].own_name()

    def get_config(self) -> dict[str, Any]:
        on, absorbing = self.absorbing_states, self.absorbing
        ending = {
            "absorbing_log_odds": absorbing.log_odds if on else None,
            "absorbing_floor": absorbing.saved_floor(self.discriminator) if on else 0.0,
        }
        return {**super().get_config(), **ending}
