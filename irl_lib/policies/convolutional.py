"""Policies and a value function for images, with the network of Mnih et al. (2016)."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from irl_lib.envs.spaces import Spaces, row_dtype_for
from irl_lib.nn.layers import init_mlp, mlp
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.nn.running import RunningMeanStd
from irl_lib.policies.actor_critic import ActorCriticPolicy, trunk_layers
from irl_lib.policies.gated import GatedCategoricalMLPPolicy, GatedGaussianMLPPolicy
from irl_lib.policies.images import ConvolutionSettings, ImageFilter, convolve, has_images
from irl_lib.policies.mlp import MLPPolicy
from irl_lib.policies.option_critic import CategoricalOptionPolicy, GaussianOptionPolicy
from irl_lib.policies.value import MLPValueFunction, Path


def build_shared_network(
    ops: Ops, params: Arrays, frames: Array, strides: Sequence[int] = (4, 2), activation: str = "relu"
) -> tuple[Array, Arrays]:
    """(N, H, W, C) frames from 0 to 255, through the layers `conv/0`, … and `trunk/0`, … of `params`.

    Returns the (N, width) features, and each layer's activations as `conv1`, …, `fc1`, …
    """
    x, layers = convolve(ops, params, frames, strides, activation)
    dense_layers = trunk_layers(ops, params, x, activation)
    return [x, *dense_layers.values()][-1], {**layers, **dense_layers}


class ImagePolicy(MLPPolicy, ConvolutionSettings):
    """Puts convolutions before a policy's dense layers. Name it after that policy among the bases.

    The observations are an image, or a Dict or Tuple of images and anything else. Each image has convolutions of its
    own, and the other parts join their outputs.
    """

    hidden_sizes = (256,)
    activation = "relu"

    sees_images = True
    row_dtype = np.uint8

    @classmethod
    def serves(cls, spaces: Spaces) -> bool:
        return super().serves(spaces) and has_images(spaces.observation)

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self.convolutions = self.make_trunk(spaces.observation)
        self.row_dtype = row_dtype_for(spaces.observation)  # type: ignore[misc]
        super().setup(spaces, rng)
        self.ob_rms = ImageFilter(spaces.observation) if self.use_ob_rms else None

    def inputs(self, observations: np.ndarray) -> Arrays:
        """`observations` as floats with frames from 0 to 255: (N, H, W, channels), or (N, size) for a Dict or Tuple."""
        rows = super().inputs(np.reshape(observations, (-1, self.spaces.observation.size)))["observations"]
        return {"observations": self.convolutions.arrange(rows)}

    @property
    def _encoded_size(self) -> int:
        return self.convolutions.size

    def _init_encoder(self, rng: np.random.Generator) -> Arrays:
        return self.convolutions.init_params(rng, self.initializer)

    def _encode(self, ops: Ops, params: Arrays, observations: Array) -> tuple[Array, Arrays]:
        return self.convolutions(ops, params, observations, self.activation)


class ConvolutionalPolicy(ActorCriticPolicy, ImagePolicy):
    """Convolutions and then dense layers under an action head and a value head. It serves every kind of action.

    Observations are an image, or a Dict or Tuple that holds images. Frames are bytes: (H, W), (H, W, C),
    (stack, H, W) or (stack, H, W, C). The filter leaves them alone unless they are very dark.
    """


class GatedConvolutionalGaussianPolicy(GatedGaussianMLPPolicy, ImagePolicy):
    """`GatedGaussianMLPPolicy` on the convolutions of `ConvolutionalPolicy`, which all options share."""


class GatedConvolutionalCategoricalPolicy(GatedCategoricalMLPPolicy, ImagePolicy):
    """`GatedCategoricalMLPPolicy` on the convolutions of `ConvolutionalPolicy`, which all options share."""


class ConvolutionalGaussianOptionPolicy(GaussianOptionPolicy, ImagePolicy):
    """`GaussianOptionPolicy` on the convolutions of `ConvolutionalPolicy`, which the actions and Q both train."""


class ConvolutionalCategoricalOptionPolicy(CategoricalOptionPolicy, ImagePolicy):
    """`CategoricalOptionPolicy` on the convolutions of `ConvolutionalPolicy`, which the actions and Q both train."""


class ConvolutionalValueFunction(MLPValueFunction, ConvolutionSettings):
    """`MLPValueFunction` on convolutions of its own, for the observations that `ConvolutionalPolicy` takes."""

    hidden_sizes = (64,)
    activation = "relu"

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self.convolutions = self.make_trunk(spaces.observation)
        super().setup(spaces, rng)
        self.refuse_unused()

    def _make_filter(self) -> RunningMeanStd:
        return ImageFilter(self.spaces.observation)

    def _init_params(self, rng: np.random.Generator) -> Arrays:
        widths = [self.convolutions.size + 1, *self.hidden_sizes, 1]
        params = self.convolutions.init_params(rng, self.initializer)
        return {**params, **init_mlp(rng, "value", widths, self.initializer, self.output_norm)}

    def _features(self, path: Path) -> np.ndarray:
        rows = self._ob_rms(path["observations"]) if self.normalize else path["observations"]
        return np.hstack([self.convolutions.arrange(rows).reshape(len(rows), -1), self._elapsed_share(path)])

    def _outputs(self, ops: Ops, params: Arrays, features: Array) -> Array:
        arranged = ops.reshape(features[:, :-1], (-1, *self.convolutions.input_shape))
        encoded, _ = self.convolutions(ops, params, arranged, self.activation)
        return mlp(ops, params, "value", ops.concat([encoded, features[:, -1:]]), self.activation)[:, 0]
