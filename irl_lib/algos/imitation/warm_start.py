"""Starting an adversarial run from a cloned policy."""

from __future__ import annotations

from irl_lib.algos.core.algorithm import Algorithm
from irl_lib.algos.pretraining.cloning import Cloner
from irl_lib.algos.rl.off_policy import OffPolicyAlgorithm
from irl_lib.nn.ops import Arrays
from irl_lib.nn.params import flatten


class WarmStart:
    """Holds a cloned policy still for some iterations. With a `cloner`, it makes that clone too.

    In those the discriminator and the value function learn, whose first outputs would only push it about at random.
    """

    checkpointed = ("cloner", "held", "iterations_left")

    def __init__(self, algo: Algorithm, cloner: Cloner | None, iterations: int) -> None:
        self._algo, self.cloner, self.iterations_left = algo, cloner, iterations
        self.held: Arrays = {}

    def clone(self) -> None:
        """Clone until the held-out error stops falling, unless that is done."""
        if self.held or not self.cloner:
            return
        while not self.cloner.stopped:
            self.cloner.round()
        self.cloner.close()
        self.start(self.iterations_left)
        self._algo.logger.log(f"Cloned the policy, to an error of {self.cloner.best_error:.3g}.")

    def start(self, iterations: int) -> None:
        """Hold the learner's policy as it is now, for so many iterations."""
        algo, self.iterations_left = self._algo, iterations
        # A policy that predicts its own values keeps what that output learns.
        self.held = {name: value for name, value in algo.policy.params.items() if not name.startswith("value/")}
        algo.set_param_values(algo.get_param_values())
        if isinstance(algo, OffPolicyAlgorithm):
            # Its target networks and its exploration must start from the clone too, so it does the holding itself.
            algo.start_from_clone(iterations)

    def hold(self) -> bool:
        """Take back the learner's update if it is one of the first, and say whether it was."""
        if isinstance(self._algo, OffPolicyAlgorithm):
            return self._algo.holds_policy
        if not self.iterations_left:
            return False
        self.iterations_left -= 1
        self._algo.set_param_values(flatten({**self._algo.policy.params, **self.held}))
        return True
