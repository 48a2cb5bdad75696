"""The mathematics of maximum causal entropy IRL (Ziebart 2010), on a finite horizon.

S states have A actions each. `transitions` is a sparse (S·A, S) matrix whose row s·A + a is P(·|s, a).
"""

from __future__ import annotations

from typing import Any

import numpy as np


def soft_values(transitions: Any, rewards: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """V₀, (S,), and the policy π_t(a|s), (horizon, S, A), by soft value iteration from V_horizon = 0.

    Q_t(s, a) = r(s) + Σ P(s′|s, a)·V_{t+1}(s′),   V_t(s) = log Σ exp Q_t(s, a),   π_t = exp(Q_t − V_t).
    """
    states = len(rewards)
    values, policy = np.zeros(states), np.empty((horizon, states, transitions.shape[0] // states))
    for step in reversed(range(horizon)):
        future = (transitions @ values).reshape(states, -1)
        best = future.max(axis=1)
        weights = np.exp(future - best[:, None])
        total = weights.sum(axis=1)
        values, policy[step] = rewards + best + np.log(total), weights / total[:, None]
    return values, policy


def visits(transitions: Any, policy: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How often an episode takes each action in each state, on average: (S, A). `starts` is the first distribution."""
    arrivals, present, total = transitions.T.tocsr(), starts, np.zeros(policy.shape[1:])
    for step_policy in policy:
        taken = present[:, None] * step_policy
        total += taken
        present = arrivals @ taken.ravel()
    return total


def dual(
    rewards: np.ndarray, transitions: Any, starts: np.ndarray, expert_visits: np.ndarray, horizon: int, l2: float
) -> tuple[float, np.ndarray]:
    """starts·V₀ − r·(the expert's visits) + ½·l2·‖r‖², which is convex in r, and its gradient.

    Without the penalty, the gradient is 0 where the soft policy visits each state as often as the expert.
    """
    values, policy = soft_values(transitions, rewards, horizon)
    gradient = visits(transitions, policy, starts).sum(axis=1) - expert_visits + l2 * rewards
    return starts @ values - rewards @ expert_visits + l2 / 2 * rewards @ rewards, gradient


def stationary_policy(transitions: Any, rewards: np.ndarray, starts: np.ndarray, horizon: int) -> np.ndarray:
    """The soft policy's share of each action over all its visits to a state: (S, A). It is π₀ where there are none."""
    policy = soft_values(transitions, rewards, horizon)[1]
    taken = visits(transitions, policy, starts) + 1e-12 * policy[0]
    return taken / taken.sum(axis=1, keepdims=True)
