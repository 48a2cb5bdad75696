"""Inverse soft-Q learning (Garg et al. 2021)."""

from __future__ import annotations

from irl_lib.algos.core.assembly import Assembly
from irl_lib.algos.imitation.replayed import ReplayImitator
from irl_lib.algos.rl.critics import CriticActions
from irl_lib.algos.rl.sac import SAC
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Array, Arrays, TensorFlowOps
from irl_lib.nn.params import under_prefix
from irl_lib.policies.distributions import LOGITS
from irl_lib.settings import positive

_TEMPERATURE = 0.01
#: With Box actions the policy and the critics chase each other in circles, unless the policy is much the slower.
_POLICY_RATE_SHARE = 0.1


class IQLearn(ReplayImitator):
    """Learns one soft Q function that stands for both the reward, r = Q(s, a) − γV(s′), and the policy.

    It gives SAC's critics another loss, and fixes SAC's `temperature`, by default at 0.01. It takes `Imitator`'s
    arguments, needs the expert's actions, and serves Box and discrete actions.
    """

    reward_penalty: float = positive(0.5, doc="The weight of the mean of r², which makes the divergence χ².")

    name = "iq"

    def _take_parts(self, parts: Assembly) -> None:
        algo, name = self.algo, "policy_learning_rate"
        if isinstance(algo, SAC) and algo.spaces.action.kind == "Box" and self._left_at_default(parts, name):
            algo.change_setting(name, _POLICY_RATE_SHARE * algo.qf_learning_rate)
        super()._take_parts(parts)

    def build_method(self) -> None:
        algo = self.algo
        if not isinstance(algo, SAC):
            raise UsageError(f"IQ-Learn needs soft values, which {type(algo).__name__} does not learn. Use SAC.")
        if algo.prioritized_replay:
            raise UsageError("IQ-Learn's critics have no targets to miss, so leave out prioritized_replay.")
        algo.refuse_changed(["scale_reward"], "a reward, and IQ-Learn is given none")
        if algo.temperature == 0:
            raise UsageError("IQ-Learn's values are soft ones, so it needs a temperature above 0.")
        if algo.temperature is None:
            algo.change_setting("temperature", _TEMPERATURE)
            try:
                algo.refuse_unused()
            except UsageError as error:
                raise UsageError(f"IQ-Learn has no tuned temperature, but {error}") from None
        self._actions = CriticActions(algo.spaces.action)
        algo.add_weights("qf", self.qf_loss)
        if self._actions.choices:
            algo.add_weights("policy", self.loss)

    def _values(self, critics: Arrays, policy: Arrays, inputs: Arrays) -> list[Array]:
        """Each critic's (N,) soft values: α·log Σ exp(Q/α) over discrete actions, or else Q + αH under the policy."""
        algo, ops = self.algo, TensorFlowOps()
        if not self._actions.choices:
            actions, entropy = algo.policy_actions(ops, policy, inputs, inputs["noise"])
            return [q + algo.temperature * entropy for q in algo.critic_values(ops, critics, inputs, actions)]
        values = []
        for outputs in self._action_values(critics, inputs):
            chances, entropy = self._actions.of_policy(ops, {LOGITS: ops.stop_gradient(outputs) / algo.temperature})
            values.append(ops.sum(chances * outputs, 1) + algo.temperature * entropy)
        return values

    def _action_values(self, critics: Arrays, inputs: Arrays) -> list[Array]:
        return [self.algo.qf.outputs(TensorFlowOps(), critics, name, inputs["observations"]) for name in ("q1", "q2")]

    def loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """For discrete actions Q gives the policy, softmax(Q/α). This is the network's cross-entropy with that."""
        ops, (first, second) = TensorFlowOps(), self._action_values(under_prefix("qf", batch), batch)
        wanted = ops.exp(self._actions.log_chances(ops, (first + second) / (2 * self.algo.temperature)))
        logs = self._actions.log_chances(ops, self.algo.policy.forward(ops, params, batch)[LOGITS])
        loss = -ops.mean(ops.sum(wanted * logs, 1))
        return loss, {"PolicyCrossEntropy": loss}

    def qf_loss(self, params: Arrays, batch: Arrays) -> tuple[Array, Arrays]:
        """Σ over the critics of −mean r on the expert's rows + mean (V(s) − γV(s′)) + `reward_penalty`·mean r².

        V(s′) is the lower of the target critics'. Returns the loss and the values to log.
        """
        ops, expert = TensorFlowOps(), batch["expert"]
        targets, policy, following = (under_prefix(name, batch) for name in ("target_qf", "policy", "next"))
        ahead = batch["discounts"] * ops.minimum(*self._values(targets, policy, following))
        rewards = [q - ahead for q in self.algo.critic_values(ops, params, batch, batch["actions"])]
        values = self._values(params, policy, batch)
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
