"""When a learner's policy is checked, and which policy the run then has."""

from __future__ import annotations

import contextlib
import zlib
from typing import Callable, Iterator

import numpy as np

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.selection.checks import Report
from irl_lib.algos.selection.halving import Selector
from irl_lib.nn.ops import Arrays
from irl_lib.policies.base import Policy, policy_with

#: Checks take at most this share of the training steps, and are at least so many steps apart.
_SHARE, _LEAST_GAP = 1 / 8, 12_000


class Keeper:
    """Offers a learner's policy to the `selector` now and then, while it is `watching`."""

    checkpointed = ("selector", "due_at", "checked")

    def __init__(self, algo: Algorithm, selector: Selector) -> None:
        self._algo, self.selector = algo, selector
        #: The step count from which the next check is due, and the fingerprint of the last policy checked.
        self.due_at = _LEAST_GAP
        self.checked: int | None = None
        self._source = algo.samplers.source
        self._left_as: int | None = None
        self._kept: tuple[Arrays, Policy] | None = None

    @property
    def policy(self) -> Policy | None:
        """The best policy. None if none has been checked, or if the user has changed the weights since `learn`."""
        self._drop_if_outdated()
        state = self.selector.state
        if state is None:
            return None
        if self._kept is None or self._kept[0] is not state:
            self._kept = state, policy_with(self._algo.policy, state)
        return self._kept[1]

    def _drop_if_outdated(self) -> None:
        """Weights that changed while nobody watched are the user's own doing, and must not be overruled."""
        if self._left_as not in (None, _fingerprint(self._algo.policy)):
            self._left_as = None
            self.selector.forget()

    @contextlib.contextmanager
    def watching(self, before_row: Callable[[], int]) -> Iterator[None]:
        """A block in which the learner calls `before_row` as each iteration ends."""
        self._drop_if_outdated()
        earlier, self._algo.before_row, self._left_as = self._algo.before_row, before_row, None
        try:
            yield
        finally:
            self._algo.before_row = earlier
            self._left_as = None if earlier else _fingerprint(self._algo.policy)

    @property
    def is_up_to_date(self) -> bool:
        """Whether the learner's policy is the last one checked."""
        return bool(self.selector.report) and self.checked == _fingerprint(self._algo.trained_policy)

    def consider(self, now: bool, room: float = np.inf, replace: bool = False) -> Report | None:
        """Check the learner's policy if that is due, or `now`, unless it just has been. Returns its report.

        With `replace`, it becomes the kept policy however it does.
        """
        algo, selector = self._algo, self.selector
        if algo.samplers.source is not self._source:  # results in another environment do not compare
            self._source, selector.checks.baseline = algo.samplers.source, {}
            selector.forget()
        if not (now or algo.total_timesteps >= self.due_at) or self.is_up_to_date:
            return None
        if replace:
            selector.forget()
        before = selector.steps
        report = selector.offer([algo.trained_policy], room)[1]
        self.skip(int((selector.steps - before) / _SHARE))
        return report

    def skip(self, steps: int = 0) -> None:
        """Count the learner's policy as checked just now, and wait for at least so many steps."""
        self.due_at = self._algo.total_timesteps + max(steps, _LEAST_GAP)
        self.checked = _fingerprint(self._algo.trained_policy)

    def get_state(self) -> dict[str, None]:
        """Nothing of its own, but a checkpoint must not hold a policy that is outdated."""
        self._drop_if_outdated()
        return {}

    def set_state(self, state: dict[str, None]) -> None:
        """The learner is restored first, so its weights are those that the kept policy goes with."""
        self._left_as = _fingerprint(self._algo.policy)


def _fingerprint(policy: Policy) -> int:
    return zlib.crc32(policy.get_param_values().tobytes())
