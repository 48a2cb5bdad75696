"""RMSProp on a flat vector, for gradients that were computed elsewhere."""

from __future__ import annotations

from typing import Any

import numpy as np


class RMSProp:
    """s ← decay·s + (1 − decay)·g²; θ ← θ − lr·g/√(s + ε). As in TensorFlow 1, s starts at 1. There is no momentum."""

    checkpointed = ("_squares",)

    def __init__(self) -> None:
        # It holds s + ε. Where the gradient is always zero, s alone would decay into slow subnormal numbers.
        self._squares: Any = None

    def step(self, gradient: np.ndarray, learning_rate: float, decay: float, epsilon: float) -> np.ndarray:
        """Take in a gradient, and return what to subtract from the weights."""
        # A network that has gained or lost weights starts afresh.
        before = self._squares if np.shape(self._squares) == gradient.shape else 1 + epsilon
        self._squares = decay * before + (1 - decay) * (gradient * gradient + epsilon)
        return learning_rate * gradient / np.sqrt(self._squares)
