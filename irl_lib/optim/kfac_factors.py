"""Running Kronecker factors, their eigendecompositions, and the solve with them."""

from __future__ import annotations

import concurrent.futures
import contextlib
from typing import Any, Dict

import numpy as np

from irl_lib.nn.ops import Arrays

#: By block: its factors `A` and `G`, or their eigenvalues `e_A`, `e_G` and eigenvectors `Q_A`, `Q_G`.
Blocks = Dict[str, Arrays]


def decompose(factors: Blocks) -> Blocks:
    """The eigendecompositions of all blocks for which they succeed."""
    found = {}
    for name, block in factors.items():
        with contextlib.suppress(np.linalg.LinAlgError):
            basis = {}
            for side, factor in block.items():
                values, basis[f"Q_{side}"] = np.linalg.eigh(factor)
                basis[f"e_{side}"] = np.maximum(values, 0).ravel()  # rounding leaves some just below zero
            if all(np.isfinite(part).all() for part in basis.values()):
                found[name] = basis
    return found


def solve(basis: Arrays, gradient: np.ndarray, damping: float) -> np.ndarray:
    """V = Q_A [(Q_Aᵀ ∇ Q_G) ÷ (e_A e_Gᵀ + damping)] Q_Gᵀ, for an (inputs, outputs) gradient."""
    left, right = basis["Q_A"], basis["Q_G"]
    rows, columns = gradient.shape
    padded = np.zeros((len(basis["e_A"]), len(basis["e_G"])), gradient.dtype)
    padded[:rows, :columns] = gradient
    turned = _times(right.swapaxes(1, 2), _times(left.swapaxes(1, 2), padded).T)
    turned /= np.outer(basis["e_G"], basis["e_A"]) + damping
    return _times(left, _times(right, turned).T)[:rows, :columns]


def _times(diagonal: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The product with a block-diagonal matrix that is given as (parts, width, width)."""
    return (diagonal @ matrix.reshape(*diagonal.shape[:2], -1)).reshape(matrix.shape)


class Factors:
    """The factors' running `means`, and the last good decomposition of each block as `bases`."""

    def __init__(self) -> None:
        self.count = 0
        self.means: Blocks = {}
        self.bases: Blocks = {}
        self._next: Any = None

    def fits(self, batch: Blocks) -> bool:
        """Whether a batch's factors are of the network that the means are of."""
        ours, theirs = (
            {(name, side): factor.shape for name, block in blocks.items() for side, factor in block.items()}
            for blocks in (self.means, batch)
        )
        return ours == theirs

    def update(self, batch: Blocks, decay: float, plain_count: int) -> None:
        """Take in a batch's factors: by a plain mean for the first `plain_count` batches, and then by `decay`."""
        self.count += 1
        share = 1 / self.count if self.count <= max(plain_count, 1) else 1 - decay
        # New arrays, since the other thread and a checkpoint may be reading the old ones.
        self.means = {
            name: {
                side: (1 - share) * self.means[name][side] + share * factor if self.count > 1 else factor.copy()
                for side, factor in block.items()
            }
            for name, block in batch.items()
        }

    @property
    def ready(self) -> bool:
        """Whether every block has a decomposition."""
        return bool(self.means) and self.bases.keys() == self.means.keys()

    def refresh(self, asynchronous: bool) -> bool:
        """Decompose the means. Returns False if a block failed, which then keeps its last decomposition.

        An asynchronous one runs on a thread until the next call takes it up, so that timing never changes a result.
        """
        found, self._next = self._finished(), None
        if asynchronous and self.ready:
            thread = concurrent.futures.ThreadPoolExecutor(1)
            self._next = thread.submit(decompose, self.means)
            thread.shutdown(wait=False)
        else:
            found = decompose(self.means)
        self.bases = {**self.bases, **(found or {})}
        return found is None or len(found) == len(self.means)

    def _finished(self) -> Blocks | None:
        return self._next.result() if isinstance(self._next, concurrent.futures.Future) else self._next

    def get_state(self) -> dict[str, Any]:
        """Everything as arrays. It waits for a decomposition that is under way."""
        return {"count": self.count, "means": self.means, "bases": self.bases, "next": self._finished()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take the arrays from `get_state`."""
        self.count, self.means, self.bases, self._next = (state[name] for name in ("count", "means", "bases", "next"))

    __getstate__ = get_state
    __setstate__ = set_state
