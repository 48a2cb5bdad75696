"""Discriminators for images, which train on randomly shifted frames (Kostrikov et al. 2020)."""

from __future__ import annotations

import numpy as np

from irl_lib.discriminators.mlp import MLPDiscriminator
from irl_lib.discriminators.optionated import OptionatedMLPDiscriminator
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.ops import Array, Arrays, Ops
from irl_lib.policies.images import ConvolutionSettings, Image, convolve, full_brightness
from irl_lib.settings import count, optional


class ConvolutionalDiscriminator(MLPDiscriminator, ConvolutionSettings):
    """`MLPDiscriminator` on convolutions, for the observations that `ConvolutionalPolicy` takes.

    A state's frames and the next state's are the channels of one image. Actions and vectors join the convolutions'
    outputs. The filter scales frames to 0 to 1, and treats only the other columns as its settings say.
    """

    random_shift: int | None = optional(
        count(
            None,
            least=0,
            doc="The most pixels that a transition's frames are moved by in training. None is 4 for every 84.",
        )
    )
    activation = "relu"

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        if callable(self.activation):
            raise UsageError("Convolutions take their activation by name, such as 'relu'.")
        self.convolutions, size = self.make_trunk(spaces.observation), spaces.observation.size
        #: Where the state, and the next state if it is looked at, begin in a row of inputs.
        self._starts = [0, size + spaces.action.size * self.needs_actions][: 1 + self.needs_next_observations]
        self._is_pixel = np.zeros(self._starts[-1] + size + spaces.action.size * self.inputs.endswith("action"), bool)
        for image in self.convolutions.images:
            for columns in self._columns_of(image):
                self._is_pixel[columns] = True
        super().setup(spaces, rng)
        self._set_filter_columns(self._is_pixel, 0, 255.0**2)

    def _columns_of(self, image: Image) -> list[slice]:
        return [slice(start + image.columns.start, start + image.columns.stop) for start in self._starts]

    @property
    def _encoded_size(self) -> int:
        return self.convolutions.convolved_size + int((~self._is_pixel).sum())

    def _init_encoder(self, rng: np.random.Generator) -> Arrays:
        return self.convolutions.init_params(rng, self.initializer, observations=len(self._starts))

    def _encode(self, ops: Ops, params: Arrays, inputs: Array) -> Array:
        features = []
        for prefix, image in zip(self.convolutions.prefixes, self.convolutions.images):
            shape = (-1, image.height, image.width, image.colours)
            size = image.height * image.width * image.colours
            starts = [start for each in self._columns_of(image) for start in range(each.start, each.stop, size)]
            frames = ops.concat([ops.reshape(inputs[:, start : start + size], shape) for start in starts])
            features.append(convolve(ops, params, frames, self.strides or (), self.activation, prefix, brightest=1)[0])
        edges = np.flatnonzero(np.diff(np.r_[True, self._is_pixel, True])).reshape(-1, 2).tolist()
        return ops.concat(features + [inputs[:, start:stop] for start, stop in edges])

    def _update_filter(self, features: np.ndarray, learner: np.ndarray, expert: np.ndarray) -> None:
        # A pixel's own mean and deviation would tie the network to places, which the shifts are there to prevent.
        scale = self.filter.std[self._is_pixel] if self.filter.count else full_brightness(features[:, self._is_pixel])
        super()._update_filter(features, learner, expert)
        self._set_filter_columns(self._is_pixel, 0, np.square(scale, dtype=float))

    def make_batch(self, inputs: np.ndarray, labels: np.ndarray) -> Arrays:
        inputs = inputs.copy()
        for image in self.convolutions.images:
            most = image.usual_shift if self.random_shift is None else self.random_shift
            # Both states move alike, or the shift would look like motion.
            offsets = self._rng.integers(-most, most + 1, (len(inputs), 2))
            for columns in self._columns_of(image) if most else ():
                image._replace(columns=columns).shift(inputs, offsets)
        return super().make_batch(inputs, labels)


class OptionatedConvolutionalDiscriminator(ConvolutionalDiscriminator, OptionatedMLPDiscriminator):
    """`OptionatedMLPDiscriminator` whose options share the convolutions of `ConvolutionalDiscriminator`.

    The gate, which the policy shares, is a dense network on the scaled pixels.
    """


#: The class that takes each default's place where the observations hold images.
FOR_IMAGES = {
    MLPDiscriminator: ConvolutionalDiscriminator,
    OptionatedMLPDiscriminator: OptionatedConvolutionalDiscriminator,
}
