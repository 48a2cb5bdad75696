"""Conjugate gradient and the two backtracking line searches."""

from __future__ import annotations

from typing import Callable, Tuple

import numpy as np

LossAndKL = Callable[[np.ndarray], Tuple[float, float]]


def conjugate_gradient(
    f_Ax: Callable[[np.ndarray], np.ndarray], b: np.ndarray, cg_iters: int = 10, residual_tol: float = 1e-10
) -> np.ndarray:
    """Solve Ax = b for a positive definite A, given only the product `f_Ax`.

    Stops after `cg_iters` steps, or when the squared residual is below `residual_tol`.
    """
    residual = np.array(b, np.float64)
    x, direction, squared = np.zeros_like(residual), residual, residual @ residual
    for _ in range(cg_iters):
        product = f_Ax(direction)
        curvature = direction @ product
        if not curvature > 0:
            break
        x = x + squared / curvature * direction
        residual = residual - squared / curvature * product
        squared, previous = residual @ residual, squared
        if squared < residual_tol:
            break
        direction = residual + squared / previous * direction
    return x


def linesearch2(
    f: LossAndKL,
    x: np.ndarray,
    fullstep: np.ndarray,
    max_kl: float,
    max_backtracks: int = 20,
    backtrack_ratio: float = 0.8,
    allow_backwards_steps: bool = False,
) -> np.ndarray:
    """The first x − α·fullstep with a KL of at most `max_kl` and a lower loss, else x. `f` returns (loss, kl)."""
    start, _ = f(x)
    for alpha in backtrack_ratio ** np.arange(max_backtracks):
        candidate = x - alpha * fullstep
        loss, kl = f(candidate)
        if kl <= max_kl and (loss < start or (allow_backwards_steps and np.isfinite(loss))):
            return candidate
    return x


def linesearch(
    f: LossAndKL,
    x: np.ndarray,
    fullstep: np.ndarray,
    expected_improve_rate: float,
    max_backtracks: int = 10,
    accept_ratio: float = 0.1,
    backtrack_ratio: float = 0.5,
) -> np.ndarray:
    """The first x + α·fullstep that gains more than `accept_ratio` of the expected improvement, else x."""
    start, _ = f(x)
    for alpha in backtrack_ratio ** np.arange(max_backtracks):
        candidate = x + alpha * fullstep
        improvement = start - f(candidate)[0]
        if improvement > 0 and improvement > accept_ratio * alpha * expected_improve_rate:
            return candidate
    return x
