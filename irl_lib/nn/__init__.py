"""Layers that run on NumPy or TensorFlow, running statistics, and the one TensorFlow import."""

from irl_lib.nn.backend import tensorflow
from irl_lib.nn.features import add_pos_bias, flatten_two_dims, layernorm, unflatten_first_dim
from irl_lib.nn.layers import init_mlp, logit_bernoulli_entropy, mlp, normc_initializer
from irl_lib.nn.ops import TensorFlowOps
from irl_lib.nn.params import under_prefix
from irl_lib.nn.running import RunningMeanStd

__all__ = [
    "RunningMeanStd",
    "TensorFlowOps",
    "add_pos_bias",
    "flatten_two_dims",
    "init_mlp",
    "layernorm",
    "logit_bernoulli_entropy",
    "mlp",
    "normc_initializer",
    "tensorflow",
    "under_prefix",
    "unflatten_first_dim",
]
