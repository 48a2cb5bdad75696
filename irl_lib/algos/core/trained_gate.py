"""A policy that was given a new gate has not trained under it yet, so it must not be evaluated or saved with it."""

from __future__ import annotations

import contextlib
import copy
from typing import Iterator

import numpy as np

from irl_lib.policies.base import Policy


class TrainedGate:
    """Keeps a copy of the policy from before its gate changed, for as long as its weights have not moved since."""

    def __init__(self) -> None:
        self._before: Policy | None = None
        self._weights = np.zeros(0)

    def earlier(self, policy: Policy) -> Policy | None:
        """That copy, or None if `policy` has trained under the gate that it has."""
        if self._before and not np.array_equal(policy.get_param_values(), self._weights):
            self._before = None
        return self._before

    def keep(self, before: Policy | None, policy: Policy) -> None:
        """Let `before` stand for `policy` until that one's weights move."""
        self._before, self._weights = before, policy.get_param_values()

    @contextlib.contextmanager
    def changing(self, policy: Policy, trained: bool) -> Iterator[None]:
        """The gate of `policy` changes in this block. One that is not `trained` yet has nothing to keep."""
        before = self.earlier(policy) or (copy.deepcopy(policy) if trained else None)
        yield
        self.keep(before, policy)
