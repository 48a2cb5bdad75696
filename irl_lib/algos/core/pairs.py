"""Which learner, policy and reward go together, judged by what each can do. The default policy follows from it."""

from __future__ import annotations

from typing import Any, NamedTuple

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.policies.base import Policy

#: A policy's abilities, as its class attributes, and the words for one that has each and one that has not.
_ABILITIES = {
    "stochastic": ("gives log π(a|s)", "is deterministic"),
    "predicts_values": ("also predicts values", "predicts no values"),
    "has_memory": ("has a memory", "has no memory"),
    "chooses_options": ("chooses among options itself", "has no hidden choice of option"),
}
#: Under option-critic, an action's probability depends on the running option, which no demonstration records.
_LOG_PROBS_OF_ANY_ROW = {"stochastic": True, "chooses_options": False}
_CLONING = {"chooses_options": False}


class Demand(NamedTuple):
    """`who` needs a policy whose attribute `ability` is `wanted`."""

    who: str
    ability: str
    wanted: bool


def demands(learner: Any, reward: Any = None, clones: bool = False) -> list[Demand]:
    """All that a learner's class, a reward (or its class) and cloning ask of the policy."""
    askers = {learner.__name__: learner.policy_needs}
    if reward is not None and reward.needs_log_probs:
        askers[_name(reward)] = _LOG_PROBS_OF_ANY_ROW
    if clones:
        askers["Cloning"] = _CLONING
    return [Demand(who, ability, wanted) for who, needs in askers.items() for ability, wanted in needs.items()]


def _name(part: Any) -> str:
    return (part if isinstance(part, type) else type(part)).__name__


def _unmet(policy: Any, asked: list[Demand]) -> list[Demand]:
    return [demand for demand in asked if bool(getattr(policy, demand.ability)) != demand.wanted]


def default_policy(learner: Any, spaces: Spaces, gated: bool) -> type[Policy]:
    """The first of a learner's `policy_classes` that serves the spaces, with a gate if `gated` and there is one."""
    serving = [policy for policy in learner.policy_classes if policy.serves(spaces)]
    # If none serves them, the first one's `setup` says why.
    return min(serving or learner.policy_classes, key=lambda policy: policy.gated != gated)


def check_pair(learner: Any, policy: Any, reward: Any = None, clones: bool = False) -> None:
    """Refuse a learner's class, a policy and a reward that cannot work together, and say what would."""
    for who, ability, wanted in _unmet(policy, demands(learner, reward, clones)):
        has, lacks = _ABILITIES[ability]
        spaces = getattr(policy, "spaces", None)
        serving = [each for each in learner.policy_classes if spaces is None or each.serves(spaces)]
        fitting = [each.__name__ for each in serving if not _unmet(each, demands(learner, reward, clones))]
        advice = f"Use {' or '.join(fitting[:2])}, for instance." if fitting else "Use another learner, such as TRPO."
        if who == learner.__name__:
            who = f"{who} cannot train a {_name(policy)}: it"
        else:
            advice = f"{learner.__name__}'s {_name(policy)} is not one. {advice}"
        raise UsageError(f"{who} needs a policy that {has if wanted else lacks}. {advice}")
    if reward is not None and reward.needs_whole_episodes and learner.replays_single_steps:
        raise UsageError(
            f"{_name(reward)} needs whole episodes, and {learner.__name__} learns from single steps out of a pool. "
            "Use TRPO or PPO with it."
        )
