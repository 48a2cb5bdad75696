"""Inverse soft-Q learning (Garg et al. 2021)."""

from __future__ import annotations

from irl_lib.algos.imitation.replayed import ReplayImitator
from irl_lib.algos.rl.sac import SAC
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import under_prefix
from irl_lib.settings import positive

_TEMPERATURE = 0.01


class IQLearn(ReplayImitator):
    """Learns one soft Q function that stands for both the reward, r = Q(s, a) − γV(s′), and the policy.

    It gives SAC's critics another loss, and fixes SAC's `temperature`, by default at 0.01. It takes `Imitator`'s
    arguments, needs the expert's actions, and serves Box and discrete actions.
    """

    reward_penalty: float = positive(0.5, doc="The weight of the mean of r², which makes the divergence χ².")

    name = "iq"

    def build_method(self) -> None:
        algo = self.algo
        if not isinstance(algo, SAC):
            raise UsageError(f"IQ-Learn needs soft values, which {type(algo).__name__} does not learn. Use SAC.")
        if algo.prioritized_replay:
            raise UsageError("IQ-Learn's critics have no targets to miss, so leave out prioritized_replay.")
        algo.refuse_changed(["scale_reward"], "a reward, and IQ-Learn is given none")
        if algo.temperature is None:
            algo.refuse_changed(
                ["initial_temperature", "target_entropy"], "a tuned temperature, and that of IQ-Learn is fixed"
            )
            algo.change_setting("temperature", _TEMPERATURE)
        algo.add_weights("qf", self.qf_loss)

    def qf_loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ over the critics of −mean r on the expert's rows + mean (V(s) − γV(s′)) + `reward_penalty`·mean r².

        V(s′) comes from the target critics. Returns the loss and the values to log.
        """
        algo, ops, expert = self.algo, TensorFlowOps(), batch["expert"]
        targets, policy, following = (under_prefix(name, batch) for name in ("target_qf", "policy", "next"))
        ahead = batch["discounts"] * algo.soft_values(targets, policy, following, algo.temperature)
        actions, entropy = algo.policy_actions(ops, policy, batch, batch.get("noise"))
        rewards = [q - ahead for q in algo.critic_values(ops, params, batch, batch["actions"])]
        values = [q + algo.temperature * entropy for q in algo.critic_values(ops, params, batch, actions)]
        loss = sum(
            ops.mean(value - ahead + self.reward_penalty * reward * reward) - _mean_where(expert, reward)
            for reward, value in zip(rewards, values)
        )
        return loss, {
            "AverageQLoss": loss / len(rewards),
            "AverageQ": ops.mean(rewards[0] + ahead),
            "ExpertReward": _mean_where(expert, rewards[0]),
            "LearnerReward": _mean_where(1 - expert, rewards[0]),
        }


def _mean_where(chosen: Array, values: Array) -> Array:
    ops = TensorFlowOps()
    return ops.sum(chosen * values) / ops.sum(chosen)
