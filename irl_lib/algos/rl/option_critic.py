"""Proximal policy option-critic (Klissarov et al. 2017), with the deliberation cost of Harb et al. (2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from irl_lib.algos.core.presets import Parts
from irl_lib.algos.rl.on_policy import PAPER_NOISE
from irl_lib.algos.rl.ppo import PPO
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import NUMPY, Array, Arrays, TensorFlowOps
from irl_lib.nn.params import flatten
from irl_lib.policies.base import Policy
from irl_lib.policies.convolutional import ConvolutionalCategoricalOptionPolicy, ConvolutionalGaussianOptionPolicy
from irl_lib.policies.option_critic import CategoricalOptionPolicy, GaussianOptionPolicy, OptionHeads, OptionPolicy
from irl_lib.samplers.paths import Path, add_estimates, concatenate
from irl_lib.settings import argument, number, positive


def _state_value(heads: OptionHeads) -> np.ndarray:
    """V = Σ μ·Q: (N, 1)."""
    return (np.exp(heads.log_mu) * heads.q).sum(axis=1, keepdims=True)


class OptionCritic(PPO):
    """Learns options, when each should end, and which to take next.

    `dc` is what a termination costs, in rewards that `scale_reward` has multiplied. It takes the arguments of
    `OnPolicyAlgorithm` but for `value_function`, and `num_options`, the number of options of the default policy.
    """

    dc: float = number(0.0, doc="The deliberation cost: what ending an option takes from the scaled reward.")
    scale_reward: float = positive(0.1, doc="The factor on every reward.")
    option_entcoeff: float = number(0.5, doc="The weight of the entropy bonus on the choice among options.")
    termination_learning_rate: float = positive(1e-5, doc="Adam's step size for the termination probabilities.")

    name = "ppoc"
    policy_classes = (
        *(ConvolutionalGaussianOptionPolicy, ConvolutionalCategoricalOptionPolicy),
        *(GaussianOptionPolicy, CategoricalOptionPolicy),
    )
    policy_needs: ClassVar[dict[str, bool]] = {"chooses_options": True}
    paper: ClassVar[Parts] = {
        "algo": dict(
            timesteps_per_batch=2048,
            n_envs=1,
            gamma=0.99,
            entcoeff=0.0,
            optim_epochs=10,
            optim_batchsize=32,
            learning_rate=3e-4,
            termination_learning_rate=5e-7,
            schedule="constant",
            option_entcoeff=0.1,
            scale_reward=0.1,
        ),
        "policy": dict(PAPER_NOISE, head_norm=1.0),
    }

    if TYPE_CHECKING:
        policy: OptionPolicy = argument(default=None, kw_only=False)
        num_options: int | None = argument(default=None)
    else:

        def __init__(
            self, env: Any, policy: Policy | None = None, *args: Any, num_options: int | None = None, **kwargs: Any
        ) -> None:
            if policy and num_options is not None:
                raise UsageError("num_options sizes the default policy. Give it to your own policy instead.")
            super().__init__(env, policy, *args, **kwargs)
            if num_options is not None:
                self.use_policy(self.make_part("policy", type(self.policy), num_options=num_options))
                self.has_default_policy = False

    @classmethod
    def default_value_function(cls, spaces: Spaces, policy_class: type[Policy]) -> None:
        return None

    def add_advantages(self, paths: list[Path]) -> None:
        """As for PPO, with Q of the option taken as the baseline, and `dc` taken from the reward before each draw."""
        infos, ends = [path["info"] for path in paths], np.arange(len(paths))
        baseline = self.policy.get_vpred(concatenate(paths, "observations"), concatenate(infos, "option"))
        after = self.policy.get_heads([path["next_observations"][-1] for path in paths])
        on_arrival = (1 - after.beta) * after.q + after.beta * (_state_value(after) - self.dc)
        bootstrap = on_arrival[ends, [info["option"][-1] for info in infos]]
        terminations = np.concatenate([np.append(info["option_drawn"][1:], False) for info in infos])
        rewards = self.scale_reward * concatenate(paths, "rewards") - self.dc * terminations
        add_estimates(paths, rewards, baseline, bootstrap, self.gamma, self.lam)

    def make_batch(self, paths: list[Path]) -> Arrays:
        """PPO's arrays for the options taken, and the targets of the three heads.

        They are `q_targets`, `option_advantage` = Q − Σ μ·Q, and `previous_mask`, the one-hot option that ran before.
        """
        batch, policy, infos = super().make_batch(paths), self.policy, [path["info"] for path in paths]
        heads = policy.get_heads(concatenate(paths, "observations"))
        batch["option_mask"] = NUMPY.one_hot(concatenate(infos, "option"), policy.num_options)
        return {
            **batch,
            **self._before_update(paths, batch),
            "previous_mask": concatenate(infos, "memory"),
            "option_advantage": heads.q - _state_value(heads),
            "q_targets": policy.units.encode(concatenate(paths, "lambda_returns")),
        }

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """PPO's loss plus those of Q, μ and β, each of which trains its own head, and the values to log."""
        ops = TensorFlowOps()
        loss, stats = super().loss(params, batch)
        heads, advantage = self.policy.heads(ops, params, batch["observations"]), batch["option_advantage"]
        mu = ops.exp(heads.log_mu)
        entropy = -ops.mean(ops.sum(mu * heads.log_mu, 1))
        terms = {
            "ValueLoss": ops.mean((ops.sum(heads.q * batch["option_mask"], 1) - batch["q_targets"]) ** 2),
            # Q is known for every option, so the policy gradient's expectation is taken exactly.
            "OptionLoss": -ops.mean(ops.sum(mu * advantage, 1)) - self.option_entcoeff * entropy,
            "TerminationLoss": ops.mean(ops.sum(batch["previous_mask"] * heads.beta * (advantage + self.dc), 1)),
        }
        return loss + sum(terms.values()), {**stats, **terms, "OptionEntropy": entropy}

    def _learning_rates(self) -> np.ndarray:
        rates = {
            name: np.full(value.shape, self.termination_learning_rate if "termination/" in name else self.learning_rate)
            for name, value in self.policy.params.items()
        }
        return flatten(rates)

    def learn_paths(self, paths: list[Path]) -> dict[str, Any]:
        policy = self.policy
        self.add_advantages(paths)
        targets = concatenate(paths, "lambda_returns")
        untrained = not (self.iteration or self._pass_index)
        policy.units, policy.params = policy.units.fitted(targets, policy.params, first=untrained)
        batch = self.make_batch(paths)
        draws = concatenate([path["info"] for path in paths], "option_drawn").sum()
        return {
            **self._update(batch),
            "OptionShare": batch["option_mask"].mean(axis=0),
            "OptionLength": len(targets) / max(draws, 1),
        }
