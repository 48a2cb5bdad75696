"""Optimisers."""

from irl_lib.optim.trust_region import conjugate_gradient, linesearch, linesearch2

__all__ = ["conjugate_gradient", "linesearch", "linesearch2"]
