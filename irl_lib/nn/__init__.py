"""Layers that run on NumPy or TensorFlow, running statistics, and the one TensorFlow import."""

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.layers import init_mlp, logit_bernoulli_entropy, mlp, normc_initializer
from irl_lib.nn.ops import TensorFlowOps
from irl_lib.nn.running import RunningMeanStd

__all__ = [
    "RunningMeanStd",
    "TensorFlowOps",
    "init_mlp",
    "logit_bernoulli_entropy",
    "mlp",
    "normc_initializer",
    "tensorflow",
]
