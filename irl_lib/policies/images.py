"""The convolutional trunk, which turns observations that hold images into features for any network."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

from irl_lib.envs.spaces import Space, is_image
from irl_lib.errors import UsageError
from irl_lib.nn.layers import init_dense, named_initializer
from irl_lib.nn.ops import NUMPY, Array, Arrays, Ops
from irl_lib.nn.running import RunningMeanStd
from irl_lib.settings import Need, Part, choice, optional, sizes

#: For images whose shorter side is at least the key: the kernel sizes and the strides. The first are Mnih et al.'s.
_FITTING_LAYERS = {64: ((8, 4), (4, 2)), 32: ((6, 3), (3, 2)), 16: ((4, 3), (2, 2)), 0: ((3, 3), (1, 2))}
# Frames that never get brighter than this hold small codes, as those of a grid world do.
_LARGEST_CODE = 31
#: The published random shift is 4 pixels of 84 (Kostrikov et al. 2020).
_SIDES_PER_SHIFT = 21


def has_images(space: Space) -> bool:
    """Whether the space is an image, or a Dict or Tuple with an image somewhere in it."""
    return any(is_image(leaf) for leaf, _ in _leaves(space))


def full_brightness(pixels: np.ndarray) -> float:
    """255, or the largest of these values if they are all small codes."""
    brightest = float(pixels.max(initial=0))
    return brightest if 0 < brightest <= _LARGEST_CODE else 255.0


def shift_frames(frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Move each row of (N, stack, H, W, colours) frames by its (N, 2) offsets, down and across. Edges repeat."""
    shifted, (height, width) = np.empty_like(frames), frames.shape[2:4]
    for down, across in np.unique(offsets, axis=0):
        rows = (offsets == (down, across)).all(axis=1)
        moved = frames[rows].take(np.arange(height) - down, axis=2, mode="clip")
        shifted[rows] = moved.take(np.arange(width) - across, axis=3, mode="clip")
    return shifted


def _leaves(space: Space, start: int = 0) -> Iterator[tuple[Space, slice]]:
    """Each space that has no parts, with its columns in a flat row."""
    if not space.parts:
        yield space, slice(start, start + space.size)
    for part in space.parts.values():
        yield from _leaves(part, start)
        start += part.size


def convolve(
    ops: Ops,
    params: Arrays,
    frames: Array,
    strides: Sequence[int],
    activation: str,
    prefix: str = "",
    brightest: float = 255,
) -> tuple[Array, Arrays]:
    """(N, H, W, C) frames from 0 to `brightest`, through the layers `{prefix}conv/0`, … of `params`.

    Returns the last layer's outputs as (N, width) rows, and each layer's outputs as `{prefix}conv1`, …
    """
    x, layers = frames if brightest == 1 else frames / np.float32(brightest), {}
    for index, stride in enumerate(strides):
        name = f"{prefix}conv/{index}"
        outputs = ops.conv2d(x, params[f"{name}/kernel"], stride) + params[f"{name}/bias"]
        x = layers[f"{prefix}conv{index + 1}"] = getattr(ops, activation)(outputs)
    return ops.reshape(x, (-1, int(x.shape[1]) * int(x.shape[2]) * int(x.shape[3]))), layers


class Image(NamedTuple):
    """One image of an observation: its columns in a flat row, and their layout there."""

    columns: slice
    stack: int
    height: int
    width: int
    colours: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, W, channels), as the convolutions see it."""
        return self.height, self.width, self.stack * self.colours

    @property
    def usual_shift(self) -> int:
        """The most pixels that it is moved by in training."""
        return round(min(self.height, self.width) / _SIDES_PER_SHIFT)

    def shift(self, rows: np.ndarray, offsets: np.ndarray) -> None:
        """Move this image within (N, size) flat rows, in place, by (N, 2) offsets."""
        frames = rows[:, self.columns].reshape(-1, self.stack, self.height, self.width, self.colours)
        rows[:, self.columns] = shift_frames(frames, offsets).reshape(len(rows), -1)

    def frames(self, rows: np.ndarray) -> np.ndarray:
        """This image of (N, size) flat rows, as (N, H, W, channels) floats."""
        pixels = rows if rows.shape[1] == np.prod(self.shape) else rows[:, self.columns]
        stacks = pixels.reshape(-1, self.stack, self.height, self.width, self.colours)
        return np.moveaxis(stacks, 1, 3).astype(np.float32, order="C").reshape(-1, *self.shape)


def images_of(space: Space, channels: str = "auto") -> list[Image]:
    """The images in a space, in the order of their columns. `channels` is as in `ConvolutionSettings`."""
    images = []
    for leaf, columns in _leaves(space):
        if is_image(leaf):
            shape = (1, *leaf.shape, 1) if len(leaf.shape) == 2 else leaf.shape
            if len(shape) == 3:
                first = shape[0] < shape[2] if channels == "auto" else channels == "first"
                shape = (*shape, 1) if first else (1, *shape)
            images.append(Image(columns, *shape))
    return images


class ImageFilter(RunningMeanStd):
    """An observation filter that standardises only the columns outside the images.

    Frames pass as they are, unless none of the first rows gets brighter than 31. Then they are stretched for good, so
    that the brightest of those rows' values is 255. Otherwise the network would see next to nothing of them.
    """

    def __init__(self, space: Space) -> None:
        self._parts = [(columns, is_image(leaf)) for leaf, columns in _leaves(space)]
        self._is_pixel = np.concatenate([np.full(leaf.size, is_image(leaf)) for leaf, _ in _leaves(space)])
        super().__init__(space.size, min_std=1e-4)

    def _divisor(self, rows: np.ndarray, columns: slice) -> np.float32:
        """What an image is divided by. Before the first update the rows at hand decide, so that this brings no jump."""
        if self.count or not isinstance(rows, np.ndarray):  # an export's rows have no values
            return self.std[columns.start]
        return np.float32(full_brightness(rows[:, columns]) / 255)

    def _take(self, method: str, rows: np.ndarray) -> None:
        """Call `update` or `freeze` on the columns outside the images."""
        others, mean, var = ~self._is_pixel, np.zeros(len(self._is_pixel)), np.ones(len(self._is_pixel))
        vectors = RunningMeanStd(min_std=self.min_std)
        vectors.set_state({"count": np.asarray(self.count), "mean": self._mean[others], "var": self.var[others]})
        getattr(vectors, method)(rows[:, others])
        state = vectors.get_state()
        mean[others], var[others] = state["mean"], state["var"]
        for columns, is_frame in self._parts:
            if is_frame:
                var[columns] = float(self._divisor(rows, columns)) ** 2
        self.set_state({"count": state["count"], "mean": mean, "var": var})

    def update(self, rows: np.ndarray) -> None:
        self._take("update", rows)

    def freeze(self, rows: np.ndarray) -> None:
        self._take("freeze", rows)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        parts = []
        for columns, is_frame in self._parts:
            part = rows[:, columns] if len(self._parts) > 1 else rows
            if is_frame:
                divisor = self._divisor(rows, columns)
                parts.append(part if divisor == 1 else part.astype(np.float32) / divisor)
            else:
                standard = NUMPY.clip((part - self.mean[columns]) / self.std[columns], -self.clip, self.clip)
                parts.append(standard.astype(np.float32))
        return np.hstack(parts) if len(parts) > 1 else parts[0]


class ConvolutionalTrunk:
    """Convolutions for each image of an observation. Their outputs and the other columns are its features.

    `ConvolutionSettings.make_trunk` makes one. It holds no weights: `init_params` draws them for its owner.

    Attributes:
        images: where the images lie in a flat row.
        input_shape: the shape of one row of what `arrange` gives.
        prefixes: what the names of each image's weights begin with.
        size, convolved_size: the width of the features, and of the part of them that the convolutions give.
    """

    def __init__(self, space: Space, settings: Any) -> None:
        self.images = images_of(space, settings.channels)
        self._layers = list(zip(settings.filters, settings.kernel_sizes, settings.strides))
        self._is_one_image = is_image(space)
        self.input_shape: tuple[int, ...] = self.images[0].shape if self._is_one_image else (space.size,)
        self._vectors = [columns for leaf, columns in _leaves(space) if not is_image(leaf)]
        self.prefixes = [""] if self._is_one_image else [f"image{index}/" for index in range(len(self.images))]
        self.convolved_size = 0
        for image in self.images:
            height, width, depth = image.shape
            for filters, _, stride in self._layers:
                height, width, depth = -(-height // stride), -(-width // stride), filters
            self.convolved_size += height * width * depth
        self.size = self.convolved_size + sum(columns.stop - columns.start for columns in self._vectors)

    def init_params(self, rng: np.random.Generator, initializer: str = "normc", observations: int = 1) -> Arrays:
        """The first weights: `conv/0/…`, `conv/1/…`, or for a Dict or Tuple `image0/conv/0/…` and so on.

        The first convolution takes the channels of that many `observations`.
        """
        params = {}
        for prefix, image in zip(self.prefixes, self.images):
            depth = observations * image.shape[-1]
            for index, (filters, side, _) in enumerate(self._layers):
                name, area = f"{prefix}conv/{index}", side * side
                params.update(init_dense(rng, name, area * depth, filters, named_initializer(initializer)))
                # Glorot's range counts the window on the side of the outputs too.
                scale = np.sqrt((area * depth + filters) / (area * (depth + filters))) if initializer == "xavier" else 1
                kernel = scale * params[f"{name}/kernel"].reshape(side, side, depth, filters)
                params[f"{name}/kernel"], depth = kernel.astype(np.float32), filters
        return params

    def arrange(self, rows: np.ndarray) -> np.ndarray:
        """(N, size) flat observations as the floats that the trunk takes, with each image's channels last.

        They are (N, H, W, channels) if the space is one image, and otherwise still (N, size).
        """
        rows = np.reshape(rows, (len(rows), -1))
        if self._is_one_image:
            return self.images[0].frames(rows)
        parts = {image.columns.start: image.frames(rows).reshape(len(rows), -1) for image in self.images}
        parts.update({columns.start: rows[:, columns].astype(np.float32) for columns in self._vectors})
        return np.hstack([parts[start] for start in sorted(parts)])

    def __call__(self, ops: Ops, params: Arrays, arranged: Array, activation: str = "relu") -> tuple[Array, Arrays]:
        """The (N, `size`) features of what `arrange` gave, and each layer's outputs by name."""
        features, layers, strides = [], {}, [stride for _, _, stride in self._layers]
        for prefix, image in zip(self.prefixes, self.images):
            frames = arranged if self._is_one_image else ops.reshape(arranged[:, image.columns], (-1, *image.shape))
            outputs, own_layers = convolve(ops, params, frames, strides, activation, prefix)
            features.append(outputs)
            layers.update(own_layers)
        features += [arranged[:, columns] for columns in self._vectors]
        return ops.concat(features) if len(features) > 1 else features[0], layers


def _per_layer(default: tuple[int, ...] | None, **about: Any) -> Any:
    expected = "a whole number for each convolution, such as [4, 2]"
    return sizes(**about)._replace(default=default, expected=expected)


def _first_kernel_fits(part: Any) -> bool:
    images = images_of(part.spaces.observation, part.channels)
    return all(max(part.kernel_sizes[:1], default=0) <= max(image.height, image.width) for image in images)


class ConvolutionSettings(Part):
    """The settings of a network that has a `ConvolutionalTrunk`.

    Frames are (H, W), (H, W, C), (stack, H, W) or (stack, H, W, C).
    """

    filters: tuple[int, ...] = _per_layer((16, 32), doc="The number of filters in each convolution.")
    kernel_sizes: tuple[int, ...] | None = optional(
        _per_layer(
            None,
            doc="The side of each convolution's window. None fits the image: 8 and 4 from 64 pixels, 3 and 3 below 16.",
            needs=Need("a first window that is no larger than the image", _first_kernel_fits),
        )
    )
    strides: tuple[int, ...] | None = optional(
        _per_layer(None, doc="The stride of each convolution. None fits the image: 4 and 2 from 64 pixels.")
    )
    channels: str = choice(
        "auto",
        "first",
        "last",
        doc="Which of a frame's three axes holds the channels. `auto` takes the shorter outer one.",
    )

    def make_trunk(self, space: Space) -> ConvolutionalTrunk:
        """The trunk for an observation space. `kernel_sizes` and `strides` that are None now fit its smallest image."""
        images = images_of(space, self.channels)
        if not images:
            raise UsageError(
                f"{type(self).__name__} needs images, as a uint8 Box from 0 to 255 with 2 to 4 axes, but the "
                f"environment has {space} of {space.dtype}. Leave the frames unscaled, or use ActorCriticPolicy or "
                "another network without convolutions."
            )
        if self.channels != "auto" and not any(is_image(leaf) and len(leaf.shape) == 3 for leaf, _ in _leaves(space)):
            raise UsageError(f"channels is for frames with three axes, but the environment has {space}. Leave it out.")
        side = min(min(image.height, image.width) for image in images)
        kernel_sizes, strides = next(layers for least, layers in _FITTING_LAYERS.items() if side >= least)
        if self.kernel_sizes is None:
            self.kernel_sizes = tuple(min(size, side) for size in kernel_sizes)
        if self.strides is None:
            # A stride that is longer than its window would skip pixels.
            self.strides = tuple(min(pair) for pair in zip(strides, self.kernel_sizes))
        if not len(self.filters) == len(self.kernel_sizes) == len(self.strides):
            raise UsageError("filters, kernel_sizes and strides need one entry for each convolution.")
        return ConvolutionalTrunk(space, self)
