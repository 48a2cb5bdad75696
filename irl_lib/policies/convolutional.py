"""The policy for images, with the network of Mnih et al. (2016)."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from irl_lib.envs.spaces import Space, Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_dense, named_initializer
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.actor_critic import ActorCriticPolicy, trunk_layers
from irl_lib.settings import choice, sizes


def is_image(space: Space) -> bool:
    """Whether the values are frames or stacks of frames: bytes from 0 to 255, on two to four axes."""
    return space.kind == "Box" and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4 and space.high.max() == 255


def build_shared_network(
    ops: Ops, params: Arrays, frames: Array, strides: Sequence[int] = (4, 2), activation: str = "relu"
) -> tuple[Array, Arrays]:
    """(N, H, W, C) frames from 0 to 255, through the layers `conv/0`, … and `trunk/0`, … of `params`.

    Returns the (N, width) features, and each layer's activations as `conv1`, …, `fc1`, …
    """
    x, layers = frames / np.float32(255), {}
    for index, stride in enumerate(strides):
        outputs = ops.conv2d(x, params[f"conv/{index}/kernel"], stride) + params[f"conv/{index}/bias"]
        x = layers[f"conv{index + 1}"] = getattr(ops, activation)(outputs)
    x = ops.reshape(x, (-1, int(x.shape[1]) * int(x.shape[2]) * int(x.shape[3])))
    dense_layers = trunk_layers(ops, params, x, activation)
    return [x, *dense_layers.values()][-1], {**layers, **dense_layers}


def _per_layer(*default: int, doc: str) -> Any:
    return sizes(*default, doc=doc)._replace(expected=f"a whole number for each convolution, such as {list(default)}")


class ConvolutionalPolicy(ActorCriticPolicy):
    """Convolutions and then dense layers as the trunk. Paths keep the frames as bytes.

    Frames are (H, W), (H, W, C), (stack, H, W) or (stack, H, W, C). Of three axes, `channels="auto"` takes
    the shorter of the outer two for the channels.
    """

    filters: tuple[int, ...] = _per_layer(16, 32, doc="The number of filters in each convolution.")
    kernel_sizes: tuple[int, ...] = _per_layer(8, 4, doc="The side of each convolution's window.")
    strides: tuple[int, ...] = _per_layer(4, 2, doc="The stride of each convolution.")
    channels: str = choice(
        "auto",
        "first",
        "last",
        doc="Which of a frame's three axes holds the channels. `auto` takes the shorter outer one.",
    )
    hidden_sizes = (256,)
    activation = "relu"
    use_ob_rms = False

    row_dtype = np.uint8

    @classmethod
    def serves(cls, spaces: Spaces) -> bool:
        return super().serves(spaces) and is_image(spaces.observation)

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        space = spaces.observation
        if not is_image(space):
            raise UsageError(
                f"{type(self).__name__} needs images, as a uint8 Box from 0 to 255 with 2 to 4 axes, but the "
                f"environment has {space} of {space.dtype}. Leave the frames unscaled, or use ActorCriticPolicy."
            )
        if not len(self.filters) == len(self.kernel_sizes) == len(self.strides):
            raise UsageError("filters, kernel_sizes and strides need one entry for each convolution.")
        if self.use_ob_rms:
            raise UsageError(f"{type(self).__name__} divides frames by 255 and has no filter. Leave out use_ob_rms.")
        shape = space.shape
        if self.channels != "auto" and len(shape) != 3:
            raise UsageError(f"channels is for frames with three axes, but the environment has {space}. Leave it out.")
        if len(shape) == 3:
            first = shape[0] < shape[2] if self.channels == "auto" else self.channels == "first"
            shape = (*shape, 1) if first else (1, *shape)
        #: (stack, H, W, C)
        self._layout = (1, *shape, 1) if len(shape) == 2 else shape
        super().setup(spaces, rng)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        stack, height, width, colours = self._layout
        params, depth = {}, stack * colours
        for index, (filters, size, stride) in enumerate(zip(self.filters, self.kernel_sizes, self.strides)):
            name, area = f"conv/{index}", size * size
            params.update(init_dense(rng, name, area * depth, filters, named_initializer(self.initializer)))
            # Glorot's range counts the window on the side of the outputs too.
            scale = (
                np.sqrt((area * depth + filters) / (area * (depth + filters))) if self.initializer == "xavier" else 1
            )
            params[f"{name}/kernel"] = scale * params[f"{name}/kernel"].reshape(size, size, depth, filters)
            height, width, depth = -(-height // stride), -(-width // stride), filters
        return {**params, **self._init_dense_layers(rng, height * width * depth)}

    def inputs(self, observations: np.ndarray) -> Arrays:
        """`observations` as (N, H, W, channels) floats from 0 to 255."""
        stack, height, width, colours = self._layout
        frames = np.moveaxis(np.reshape(observations, (-1, *self._layout)), 1, 3)
        return {"observations": frames.astype(np.float32, order="C").reshape(-1, height, width, stack * colours)}

    def trunk(self, ops: Ops, params: Arrays, inputs: Arrays) -> tuple[Array, Arrays]:
        return build_shared_network(ops, params, inputs["observations"], self.strides, self.activation)
