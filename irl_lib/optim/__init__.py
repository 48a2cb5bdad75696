"""Optimisers."""

from irl_lib.optim.adam import MinibatchAdam
from irl_lib.optim.kfac import KfacOptimizer
from irl_lib.optim.svgd import SVGD
from irl_lib.optim.trust_region import conjugate_gradient, linesearch, linesearch2

__all__ = ["SVGD", "KfacOptimizer", "MinibatchAdam", "conjugate_gradient", "linesearch", "linesearch2"]
